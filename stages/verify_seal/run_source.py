"""Sealed bytes from a run's folder."""

from __future__ import annotations

import os
import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator

from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import io_failure, shown
from evibag.cas.base.streams import CHUNK
from evibag.cas.base.tree import Tree
from evibag.stages.verify_seal.sources import Opened, Source
from evibag.stages.verify_seal.witness import Witness


def _spellings(name: str) -> Iterable[str]:
    """A copy between systems may change a name's Unicode form. The digest still decides."""
    if name.isascii():
        return (name,)
    return dict.fromkeys((name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)))


def _contents(descriptor: int, size: int, name: str) -> Iterator[bytes]:
    """Read one byte past `size` at most, which is enough to show that a file has grown."""
    left = size + 1
    try:
        while left > 0 and (chunk := os.read(descriptor, min(left, CHUNK))):
            left -= len(chunk)
            yield chunk
    except OSError as error:
        raise io_failure(error, f"read {shown(name)}") from None


class RunSource(Source):
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.witness = Witness()

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | None:
        for name in names:
            for spelling in _spellings(name):
                if opened := self._open(spelling):
                    return opened
        return None

    def _open(self, name: str) -> Opened | None:
        now = time.time_ns()
        opened = self._tree.open(name)
        if opened is None:
            self.witness.absent(name)
            return None
        descriptor, status = opened
        if sys.platform == "linux":
            os.posix_fadvise(descriptor, 0, CHUNK, os.POSIX_FADV_WILLNEED)

        def close(digest: Digest | None) -> None:
            os.close(descriptor)
            if digest:
                self.witness.present(name, status, digest, now)

        return Opened(name, status.st_size, _contents(descriptor, status.st_size, name), close)

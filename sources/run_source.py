"""Sealed bytes from a run's folder or archive, with a witness of what was found."""

from __future__ import annotations

import os
import sys
import time
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Iterator

from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import io_failure, shown
from evibag.cas.base.streams import CHUNK
from evibag.cas.base.tree import Tree
from evibag.sources.run_archive import RunArchive
from evibag.sources.snapshot import Witness, settled_signature
from evibag.sources.source import Opened, Source


def _spellings(name: str) -> Iterable[str]:
    """A copy between systems may change a name's Unicode form. The digest still decides."""
    if name.isascii():
        return (name,)
    return dict.fromkeys((name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)))


def _contents(descriptor: int, size: int, name: str) -> Iterator[bytes]:
    """Read one byte past `size` at most, which is enough to show that a file has grown."""
    left = size + 1
    try:
        while left > 0 and (chunk := os.read(descriptor, asked := left if left < CHUNK else CHUNK)):
            left -= len(chunk)
            yield chunk
            if left == 1 and len(chunk) < asked:
                return  # That byte was asked for, and is not there.
    except OSError as error:
        raise io_failure(error, f"read {shown(name)}") from None


class WitnessedSource(Source):
    def __init__(self) -> None:
        self.witness = Witness()

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | None:
        for name in names:
            for spelling in _spellings(name):
                if opened := self._open(spelling):
                    return opened
                self.witness.absent(spelling)
        return None

    def saw(self, name: str, digest: Digest, signature: str | None) -> None:
        self.witness.present(name, digest, signature)

    @abstractmethod
    def _open(self, name: str) -> Opened | None: ...


class RunSource(WitnessedSource):
    forks = True

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree = tree

    def _open(self, name: str) -> Opened | None:
        now = time.time_ns()
        opened = self._tree.open(name)
        if opened is None:
            return None
        descriptor, status = opened
        signature = settled_signature(status, now)
        if sys.platform == "linux":
            os.posix_fadvise(descriptor, 0, CHUNK, os.POSIX_FADV_WILLNEED)

        def close(digest: Digest | None) -> None:
            os.close(descriptor)
            if digest:
                self.witness.present(name, digest, signature)

        return Opened(name, status.st_size, _contents(descriptor, status.st_size, name), close, signature)


class ArchiveSource(WitnessedSource):
    def __init__(self, archive: RunArchive) -> None:
        super().__init__()
        self._archive = archive

    def _open(self, name: str) -> Opened | None:
        member = self._archive.members.get(name)
        if member is None:
            return None

        def close(digest: Digest | None) -> None:
            if digest:
                self.witness.present(name, digest, self._archive.signature)

        return Opened(name, member.size, self._archive.contents(member), close)

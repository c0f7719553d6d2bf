"""Where sealed bytes come from: a run's folder, or an earlier gathering of the same closure."""

from __future__ import annotations

import os
import sys
import time
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from evibag.bundle.metadata.rows import Member
from evibag.bundle.reader.members import Bundle
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import io_failure, shown
from evibag.cas.base.streams import CHUNK
from evibag.cas.base.tree import Tree
from evibag.stages.values.sealed import Sealed
from evibag.stages.verify_seal.witness import Witness


class Opened(NamedTuple):
    name: str
    size: int
    chunks: Iterable[bytes]
    close: Callable[[Digest | None], None]
    """Call it once, with the digest of what was read if all of it was."""


class Omitted(NamedTuple):
    """A file that the earlier gathering checked and left out."""

    digest: Digest
    size: int
    checksums: Sequence[str]
    code: str


class Source(ABC):
    @abstractmethod
    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        """Find the file that has one of these run-relative names and should have this checksum."""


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


def _nothing_to_close(digest: Digest | None) -> None:
    pass


class BundleSource(Source):
    """A bundle holds its closure by checksum, and says what it omitted."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        row = self._bundle.by_checksum.get(checksum or "")
        if isinstance(row, Member):
            return Opened(row.path, row.size, self._bundle.stream(row.path), _nothing_to_close)
        return Omitted(row.digest, row.size or 0, row.checksums, row.code) if row and row.digest else None


class StoredSource(Source):
    """A recorded closure, so that this stage too can be run alone with the run gone."""

    def __init__(self, sealed: Sealed) -> None:
        self._sealed = sealed

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        file = self._sealed.by_checksum.get(checksum or "")
        if file is None:
            return None
        if file.omitted:
            return Omitted(file.digest, file.size, file.checksums, file.omitted)
        return Opened(file.digest, file.size, self._sealed.stream(file), _nothing_to_close)

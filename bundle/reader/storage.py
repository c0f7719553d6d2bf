"""Where an open bundle's bytes are. They can be read in any order, and nothing here checks them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from evibag.bundle.archive.containers import Folder
from evibag.cas.base.digest import Chunk
from evibag.cas.base.errors import attempting
from evibag.cas.base.files import write_all
from evibag.cas.base.streams import CHUNK, Cursor, read_range

_FAR = 64 << 20


class Storage(Protocol):
    def read(self, path: str, offset: int, size: int) -> Iterator[Chunk]:
        """A file of the bag, which a tar has at `offset`. Fewer bytes come if the tar ends first."""

    def inner(self, path: str, offset: int, size: int) -> Slice:
        """A file that is itself a tar, with a new descriptor that the caller closes."""


class Slice(NamedTuple):
    """Where a tar begins in an open file."""

    descriptor: int
    start: int

    def read(self, path: str, offset: int, size: int) -> Iterator[bytes]:
        return read_range(self.descriptor, self.start + offset, size)

    def inner(self, path: str, offset: int, size: int) -> Slice:
        return Slice(os.dup(self.descriptor), self.start + offset)


class Unpacked(NamedTuple):
    folder: Folder

    def read(self, path: str, offset: int, size: int) -> Iterator[Chunk]:
        return self.folder.stream(path, size)

    def inner(self, path: str, offset: int, size: int) -> Slice:
        return Slice(self.folder.open(path), 0)


def spool(descriptor: int, chunk: Chunk) -> None:
    with attempting("write a temporary file (TMPDIR chooses where)"):
        write_all(descriptor, chunk)


class Unrolling:
    """A tar that comes only in order. It is copied to a temporary file as far as it is read, and no further.

    If it can be read `again`, a long stretch that nobody asked for is not kept. Whoever goes back for it starts the
    stream once more, and then all is kept, so no order of reading costs more than two passes.
    """

    def __init__(self, chunks: Iterator[bytes], again: Callable[[], Iterator[bytes]] | None, descriptor: int) -> None:
        self._cursor, self._again, self._descriptor = Cursor(chunks), again, descriptor
        self._kept_from = 0
        self._lock = threading.Lock()

    def _keep(self, offset: int, end: int) -> None:
        with self._lock:
            if self._again and offset < self._kept_from:
                self._cursor, self._again, self._kept_from = Cursor(self._again()), None, 0
            cursor = self._cursor
            if self._again and offset - cursor.position > _FAR:
                self._kept_from = cursor.position + sum(map(len, cursor.pieces(offset - cursor.position)))
            os.lseek(self._descriptor, cursor.position, os.SEEK_SET)
            for piece in cursor.pieces(max(end - cursor.position, 0)):
                spool(self._descriptor, piece)

    def read(self, path: str, offset: int, size: int) -> Iterator[bytes]:
        for start in range(offset, offset + size, CHUNK):
            end = min(start + CHUNK, offset + size)
            self._keep(start, end)
            yield from read_range(self._descriptor, start, end - start)
            if self._cursor.position < end:
                return

    def inner(self, path: str, offset: int, size: int) -> Slice:
        self._keep(offset, offset + size)
        return Slice(os.dup(self._descriptor), offset)

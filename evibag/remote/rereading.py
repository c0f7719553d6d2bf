"""Reading a file twice and getting the same bytes, without copying it.

The first reading keeps a running digest at each chunk, 32 bytes a MiB. The second gives out a chunk
only once it has matched, so no byte that was changed in between is ever passed on.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evibag.cas.base.arguments import open_named
from evibag.cas.base.digest import finish
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.streams import CHUNK, read_range
from evibag.cas.objects import Blob
from evibag.remote.codes import RemoteCode


class Rereadable:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.size = os.fstat(descriptor).st_size
        self._path = path
        self._descriptor = descriptor
        self._hasher = hashlib.sha256()
        self._marks: list[bytes] = []

    def _chunks(self) -> Iterator[bytes]:
        with attempting(f"read {shown(self._path)}"):
            for offset in range(0, self.size, CHUNK):
                yield b"".join(read_range(self._descriptor, offset, min(CHUNK, self.size - offset)))

    def first(self) -> Iterator[bytes]:
        for chunk in self._chunks():
            self._hasher.update(chunk)
            self._marks.append(self._hasher.digest())
            yield chunk

    @property
    def blob(self) -> Blob:
        """What the first reading gave, once it has ended."""
        return Blob(finish(self._hasher), self.size)

    def again(self) -> Iterator[bytes]:
        hasher = hashlib.sha256()
        for chunk, mark in zip(self._chunks(), self._marks, strict=True):
            hasher.update(chunk)
            if hasher.digest() != mark:
                raise RemoteCode.LOCAL_CHANGED(f"{shown(self._path)} changed after it was verified, and was not saved.")
            yield chunk


@contextmanager
def rereadable(path: Path) -> Iterator[Rereadable]:
    with attempting(f"read {shown(path)}"):
        if path == Path("-") or (
            path.exists() and stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR)
        ):
            raise CasCode.USAGE(f"{shown(path)} cannot be read twice.", "Save it to a file, and give that.")
    with open_named(path) as file:
        yield Rereadable(path, file.fileno())

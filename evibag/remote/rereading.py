"""Reading a file twice, to verify it and then to upload it, with a guarantee that both readings give the same bytes.

The first reading records the running SHA-256 after each chunk. The second yields a chunk only if that digest
matches, so a byte that changed in between is never uploaded. The file is not copied.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evibag.cas.base.arguments import open_named
from evibag.cas.base.digest import Blob, finish
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.streams import CHUNK, read_range
from evibag.remote.codes import RemoteCode


class Rereadable:
    """An open file. Read all of `first()`, and then `again()` as often as needed."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.size = os.fstat(descriptor).st_size
        self._path = path
        self._descriptor = descriptor
        self._hasher = hashlib.sha256()
        self._checkpoints: list[bytes] = []

    def _chunks(self) -> Iterator[bytes]:
        with attempting(f"read {shown(self._path)}"):
            for offset in range(0, self.size, CHUNK):
                yield b"".join(read_range(self._descriptor, offset, min(CHUNK, self.size - offset)))

    def first(self) -> Iterator[bytes]:
        """Yield the file's chunks, and record their digests."""
        for chunk in self._chunks():
            self._hasher.update(chunk)
            self._checkpoints.append(self._hasher.digest())
            yield chunk

    @property
    def blob(self) -> Blob:
        """The file's digest and size, once `first()` has been read to its end."""
        return Blob(finish(self._hasher), self.size)

    def again(self) -> Iterator[bytes]:
        """Yield the same chunks as `first()` did, or raise `remote.local-changed`."""
        hasher = hashlib.sha256()
        for chunk, checkpoint in zip(self._chunks(), self._checkpoints, strict=True):
            hasher.update(chunk)
            if hasher.digest() != checkpoint:
                raise RemoteCode.LOCAL_CHANGED(f"{shown(self._path)} changed after it was verified, and was not saved.")
            yield chunk


@contextmanager
def rereadable(path: Path) -> Iterator[Rereadable]:
    """Open a regular file as a `Rereadable`. A pipe or standard input is a usage error."""
    with attempting(f"read {shown(path)}"):
        if path == Path("-") or (path.exists() and not path.is_file() and not path.is_dir()):
            raise CasCode.USAGE(f"{shown(path)} cannot be read twice.", "Save it to a file, and give that.")
    with open_named(path) as file:
        yield Rereadable(path, file.fileno())

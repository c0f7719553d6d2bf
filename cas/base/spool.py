"""Temporary storage for bytes that will be read again: in memory while they are few, then in a nameless file.

The file has no name on disk, so nothing is left behind even if the process is killed.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Lock
from typing import IO, Self

from evibag.cas.base.digest import Chunk
from evibag.cas.base.errors import attempting
from evibag.cas.base.streams import CHUNK, read_range

_IN_MEMORY = 8 << 20


class Spool:
    """An append-only sequence of bytes. Threads may append and read at once, and forked workers may read.

    `folder` is the store's working folder. Without one, the file is made in the system's temporary folder.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.size = 0
        self._folder = folder
        self._doing = "write to the store" if folder else "write a temporary file (TMPDIR chooses where)"
        self._file: IO[bytes] | None = None
        self._buffer = bytearray()  # The last bytes, which are not in the file yet.
        self._lock = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the disk space."""
        if self._file:
            with attempting(self._doing):
                self._file.close()

    def _descriptor(self) -> int:
        if self._file is None:
            import tempfile  # Slow to import, and a small bundle never needs it.

            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        return self._file.fileno()

    def _write_at(self, offset: int, data: Chunk) -> None:
        with attempting(self._doing):
            descriptor, view = self._descriptor(), memoryview(data)
            while view:
                written = os.pwrite(descriptor, view, offset)
                view, offset = view[written:], offset + written

    def _flush(self) -> None:
        self._write_at(self.size - len(self._buffer), memoryview(self._buffer))
        self._buffer = bytearray()

    def append(self, data: Chunk) -> int:
        """Add `data` at the end, and return its offset."""
        with self._lock:
            self._buffer += data
            self.size += len(data)
            if len(self._buffer) >= (CHUNK if self._file else _IN_MEMORY):
                self._flush()
            return self.size - len(data)

    def append_chunks(self, chunks: Iterable[bytes], size: int) -> int:
        """Reserve `size` bytes at the end, fill them from `chunks`, and return their offset.

        The chunks are read to their end, and any bytes past `size` are dropped. Other threads do not wait for this one.
        """
        with self._lock:
            self._flush()
            start = self.size
            self.size += size
        done = 0
        for chunk in chunks:
            self._write_at(start + done, chunk[: max(size - done, 0)])
            done += len(chunk)
        return start

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer if the spool ends first."""
        with self._lock:
            in_file = self.size - len(self._buffer)
            if offset >= in_file:
                return bytes(memoryview(self._buffer)[offset - in_file : offset - in_file + size])
            buffered = bytes(self._buffer[: max(offset + size - in_file, 0)])
        size = min(size, in_file - offset)
        # One call, where the system allows it, so that a large document is not held twice.
        data = os.pread(self._descriptor(), size, offset)
        return data + b"".join(read_range(self._descriptor(), offset + len(data), size - len(data))) + buffered

    def chunks(self, offset: int = 0, size: int | None = None, *, step: int = CHUNK) -> Iterator[bytes]:
        """Yield `size` bytes from `offset`, `step` at a time. By default, yield the whole spool."""
        end = self.size if size is None else offset + size
        return (self.read(start, min(step, end - start)) for start in range(offset, end, step))

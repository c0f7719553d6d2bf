"""Where bytes wait until it is known whether they ship: in files that have no name, and so outlive no process."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock

from evibag.cas.base.errors import attempting
from evibag.cas.base.streams import CHUNK, read_range

_WRITING = "write to the store"


class Spool:
    def __init__(self, folder: Path) -> None:
        with attempting(_WRITING):
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._end = 0
        self._pending = bytearray()
        self._lock = Lock()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _write(self, offset: int, data: bytes | bytearray) -> None:
        view = memoryview(data)
        with attempting(_WRITING):
            while view:
                written = os.pwrite(self._file.fileno(), view, offset)
                view, offset = view[written:], offset + written

    def _flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        self._write(self._end - len(pending), pending)

    def add(self, data: bytes) -> int:
        """Keep a small file, and return its offset."""
        with self._lock:
            self._pending += data
            self._end += len(data)
            if len(self._pending) >= CHUNK:
                self._flush()
            return self._end - len(data)

    def add_chunks(self, chunks: Iterable[bytes], size: int) -> int:
        """Keep the first `size` bytes of a large file, and return their offset. Many threads may do so at once."""
        with self._lock:
            self._flush()
            start, self._end = self._end, self._end + size
        done = 0
        for chunk in chunks:
            self._write(start + done, chunk[: max(size - done, 0)])
            done += len(chunk)
        return start

    def read_whole(self, offset: int, size: int) -> bytes:
        """In one call where the system allows, so that a large document is not held twice."""
        data = b"" if self._pending else os.pread(self._file.fileno(), size, offset)
        return data if len(data) == size else data + b"".join(self.read(offset + len(data), size - len(data)))

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        if self._pending:
            with self._lock:
                self._flush()
        return read_range(self._file.fileno(), offset, size)

"""Bytes that are set aside to be read again: in memory while they are few, and then in a nameless file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Self

from evibag.cas.base.digest import Chunk
from evibag.cas.base.errors import attempting
from evibag.cas.base.files import write_all
from evibag.cas.base.streams import CHUNK, read_range

_IN_MEMORY = 8 << 20


class Spool:
    """Reading moves no position, so forked workers can read side by side."""

    def __init__(self) -> None:
        self.size = 0
        self._held = bytearray()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def append(self, data: Chunk) -> None:
        self.size += len(data)
        if self.size <= _IN_MEMORY:
            self._held += data
            return
        with attempting("write a temporary file (TMPDIR chooses where)"):
            if self._file is None:
                import tempfile  # Loading it would add a twentieth to the time of a small `verify`.

                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                write_all(self._file.fileno(), memoryview(self._held))
                self._held = bytearray()
            write_all(self._file.fileno(), data)

    def read(self, offset: int, size: int) -> bytes:
        if self._file is None:
            return bytes(memoryview(self._held)[offset : offset + size])
        return b"".join(read_range(self._file.fileno(), offset, size))

    def chunks(self, size: int = CHUNK) -> Iterator[bytes]:
        return (self.read(offset, size) for offset in range(0, self.size, size))

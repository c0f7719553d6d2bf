"""Taking exact amounts from a stream of chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator


class Cursor:
    """Both ways of reading return less than was asked only at the end of the stream."""

    def __init__(self, chunks: Iterable[bytes], position: int = 0) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = b""
        self._at = 0
        self._passed = position

    @property
    def position(self) -> int:
        return self._passed + self._at

    def take(self, size: int) -> bytes:
        start = self._at
        if start + size <= len(self._chunk):
            self._at = start + size
            return self._chunk[start : start + size]
        return b"".join(self.pieces(size))

    def pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if self._at == len(self._chunk):
                self._passed += self._at
                self._chunk, self._at = next(self._chunks, b""), 0
                if not self._chunk:
                    return
            piece = memoryview(self._chunk)[self._at : self._at + size]
            self._at += len(piece)
            size -= len(piece)
            yield piece

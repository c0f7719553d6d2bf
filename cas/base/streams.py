"""Streams of bytes as iterators of chunks, so that no large file is ever held in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice, repeat, takewhile
from typing import IO, TypeVar

from evibag.cas.base.parallel import in_threads

CHUNK = 1 << 20

Progress = Callable[[str, int, int | None], None]
"""Called with what is being done, the amount done, and the total if it is known."""

Item = TypeVar("Item")


def silent(label: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


def read_chunks(descriptor: int) -> Iterator[bytes]:
    """Read a file descriptor to its end."""
    while chunk := os.read(descriptor, CHUNK):
        yield chunk


def file_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Read an open file to its end."""
    return iter(lambda: file.read(CHUNK), b"")


def read_range(descriptor: int, offset: int, size: int) -> Iterator[bytes]:
    """Read `size` bytes at `offset`, or fewer if the file ends first. Safe across threads."""
    end = offset + size
    while offset < end and (chunk := os.pread(descriptor, min(CHUNK, end - offset), offset)):
        offset += len(chunk)
        yield chunk


def reporting(chunks: Iterable[bytes], progress: Progress, label: str, total: int | None) -> Iterator[bytes]:
    """Pass chunks through, reporting the bytes so far to `progress`."""
    done = 0
    for chunk in chunks:
        done += len(chunk)
        progress(label, done, total)
        yield chunk


def passing_to(chunks: Iterable[Item], sink: Callable[[Item], object]) -> Iterator[Item]:
    """Pass chunks through, also giving each to `sink`."""
    for chunk in chunks:
        sink(chunk)
        yield chunk


def ahead(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Produce `items` on a thread while the caller consumes them. A short input starts no thread.

    Closing the generator waits for the item being produced, so the thread never outlives the files that it reads.
    """
    source = iter(items)
    for _ in range(5):
        if not (taken := list(islice(source, 1))):
            return
        yield taken[0]
    with closing(in_threads(lambda _: list(islice(source, 1)), repeat(None), 1)) as produced:
        for taken in takewhile(bool, produced):
            yield taken[0]


class Cursor:
    """Reads exact amounts from a stream of chunks. A read comes up short only at the end of the stream."""

    def __init__(self, chunks: Iterable[bytes], position: int = 0) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = b""
        self._at = 0
        self._passed = position

    @property
    def position(self) -> int:
        """The offset of the next byte."""
        return self._passed + self._at

    def take(self, size: int) -> bytes:
        """Return the next `size` bytes."""
        start = self._at
        if start + size <= len(self._chunk):
            self._at = start + size
            return self._chunk[start : start + size]
        return b"".join(self.pieces(size))

    def pieces(self, size: int) -> Iterator[memoryview]:
        """Yield the next `size` bytes as views of the chunks, without copying them."""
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

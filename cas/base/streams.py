"""Streams of bytes as iterators of chunks, so that no large file is ever held in memory."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import IO, TypeVar

CHUNK = 1 << 20

Progress = Callable[[str, int, int | None], None]
"""Called with what is being done, the amount done, and the total if it is known."""

Item = TypeVar("Item")


def silent(label: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


def read_chunks(descriptor: int) -> Iterator[bytes]:
    """Read to the end. A short read is not the end; an empty one is."""
    while chunk := os.read(descriptor, CHUNK):
        yield chunk


def file_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")


def read_range(descriptor: int, offset: int, size: int) -> Iterator[bytes]:
    """Read `size` bytes at `offset`, or fewer if the file ends first. Safe across threads."""
    end = offset + size
    while offset < end and (chunk := os.pread(descriptor, min(CHUNK, end - offset), offset)):
        offset += len(chunk)
        yield chunk


def reporting(chunks: Iterable[bytes], progress: Progress, label: str, total: int | None) -> Iterator[bytes]:
    done = 0
    for chunk in chunks:
        done += len(chunk)
        progress(label, done, total)
        yield chunk


def passing_to(chunks: Iterable[Item], sink: Callable[[Item], object]) -> Iterator[Item]:
    for chunk in chunks:
        sink(chunk)
        yield chunk


def ahead(items: Iterable[Item], depth: int = 4) -> Generator[Item, None, None]:
    """Produce `items` on a thread while the caller consumes them. Short inputs start no thread.

    Closing the generator waits for the item in hand, so the producer never outlives its files.
    """
    source = iter(items)
    yield from islice(source, depth)
    ready: queue.Queue[list[Item] | BaseException] = queue.Queue(depth)
    abandoned, stepping = threading.Event(), threading.Lock()

    def produce() -> None:
        try:
            while True:
                with stepping:
                    if abandoned.is_set():
                        return
                    batch = list(islice(source, 1))
                ready.put(batch)
                if not batch:
                    return
        except BaseException as error:
            ready.put(error)

    first = list(islice(source, 1))
    if not first:
        return
    thread = threading.Thread(target=produce, name="evibag-reader", daemon=True)
    try:
        thread.start()
        batch: list[Item] | BaseException = first
        while batch:
            if isinstance(batch, BaseException):
                raise batch
            yield batch[0]
            batch = ready.get()
    finally:
        abandoned.set()
        # Ctrl-C may come while the thread is starting, when it cannot be joined but is about to run.
        with stepping:
            while not ready.empty():
                ready.get()
        if thread.is_alive():
            thread.join()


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

"""Reading any range of a tar: in a file, at a URL, through a seek table, or in a stream. Callers check the bytes."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import takewhile
from typing import BinaryIO, NamedTuple, Protocol

from evibag.bundle.archive import zstd
from evibag.cas.base.digest import Chunk
from evibag.cas.base.errors import attempting
from evibag.cas.base.files import write_all
from evibag.cas.base.streams import CHUNK, Cursor, read_range

_CACHED_BYTES = 32 << 20
_SKIPPED_BYTES = 64 << 20


class Ranges(Protocol):
    """Bytes that can be read at any offset, from any thread."""

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        """Yield `size` bytes from `offset`, or fewer if the end comes first."""


class FileRanges(NamedTuple):
    """The bytes of an open file."""

    descriptor: int

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        return read_range(self.descriptor, offset, size)


class Temporary:
    """A nameless file in TMPDIR, which is made on its first use and closed with `held`."""

    def __init__(self, held: ExitStack) -> None:
        self._held = held.enter_context(ExitStack())

    @cached_property
    def _file(self) -> BinaryIO:
        import tempfile  # `verify` never needs it, and it is slow to import.

        return self._held.enter_context(tempfile.TemporaryFile())

    def write(self, offset: int | None, chunk: Chunk) -> None:
        """Write a chunk at `offset`, or else after the last one."""
        with attempting("write a temporary file (TMPDIR chooses where)"):
            if offset is not None:
                os.lseek(self._file.fileno(), offset, os.SEEK_SET)
            write_all(self._file.fileno(), chunk)

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        return read_range(self._file.fileno(), offset, size)


class StreamedTar:
    """A tar that can only be read in order. It is copied to a temporary file, only as far as it is read.

    If the stream can be restarted with `again`, a long range that is skipped is not copied. Reading that range later
    restarts the stream and copies everything, so no order of reads costs more than two passes.
    """

    def __init__(self, chunks: Iterator[bytes], again: Callable[[], Iterator[bytes]] | None, held: ExitStack) -> None:
        self._cursor, self._again, self._copy = Cursor(chunks), again, Temporary(held)
        self._kept_from = 0
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    def _keep(self, offset: int, end: int) -> None:
        """Make sure that the temporary file holds the bytes from `offset` to `end`."""
        if self._again and offset < self._kept_from:
            self._cursor, self._again, self._kept_from, self._failure = Cursor(self._again()), None, 0, None
        cursor = self._cursor
        if end <= cursor.position:
            return
        if self._failure:  # Raise the same error again, or the failed stream would look merely cut off.
            raise self._failure
        try:
            if self._again and offset - cursor.position > _SKIPPED_BYTES:
                self._kept_from = cursor.position + sum(map(len, cursor.pieces(offset - cursor.position)))
            for piece in cursor.pieces(end - cursor.position):
                self._copy.write(cursor.position - len(piece), piece)
        except Exception as failure:
            self._failure = failure
            raise

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        for start in range(offset, offset + size, CHUNK):
            end = min(start + CHUNK, offset + size)
            with self._lock:
                self._keep(start, end)
            yield from self._copy.read(start, end - start)
            if self._cursor.position < end:
                return


class Blocks:
    """A tar that is fetched in blocks of one size, so that small reads near each other cost one fetch.

    The latest blocks stay in memory. One that must be fetched a third time goes to a temporary file, so that reading
    a large bundle's files in any order costs at most three passes.
    """

    def __init__(self, fetch: Callable[[range], Iterator[bytes]], block_bytes: int, size: int, held: ExitStack) -> None:
        """`fetch` yields the blocks with the given numbers, of a tar of `size` bytes."""
        self._fetch, self._block_bytes, self._size = fetch, block_bytes, size
        self._latest: dict[int, bytes] = {}
        self._fetches = Counter[int]()
        self._copy, self._copied = Temporary(held), set[int]()
        self._lock = threading.Lock()

    def _is_absent(self, number: int) -> bool:
        return number not in self._latest and number not in self._copied

    def _keep(self, number: int, block: bytes) -> None:
        with self._lock:
            self._fetches[number] += 1
            if self._fetches[number] >= 3:
                self._copy.write(number * self._block_bytes, block)
                self._copied.add(number)
            else:
                self._latest[number] = block
                if len(self._latest) * self._block_bytes > _CACHED_BYTES:
                    del self._latest[next(iter(self._latest))]

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        end, step = min(offset + size, self._size), self._block_bytes
        fetched: Iterator[bytes] = iter(())
        fetched_until = 0
        numbers = range(offset // step, -(-end // step) if offset < end else 0)
        for number in numbers:
            start, stop = max(offset, number * step), min(end, (number + 1) * step)
            block = self._latest.get(number)
            if number >= fetched_until and block is None:
                if number in self._copied:
                    yield from self._copy.read(start, stop - start)
                    continue
                # One fetch, and so one request, serves all the absent blocks in a row.
                absent = takewhile(self._is_absent, range(number + 1, numbers.stop))
                fetched_until = max(absent, default=number) + 1
                fetched = self._fetch(range(number, fetched_until))
            if block is None or number < fetched_until:
                self._keep(number, block := next(fetched))
            yield block[start - number * step : stop - number * step]


def _pieces(file: Ranges, bounds: Callable[[int], int], numbers: range) -> Iterator[bytes]:
    """Read consecutive pieces of a file as one range. Piece N lies between `bounds(N)` and `bounds(N + 1)`."""
    cursor = Cursor(file.read(bounds(numbers.start), bounds(numbers.stop) - bounds(numbers.start)))
    for number in numbers:
        piece = cursor.take(bounds(number + 1) - bounds(number))
        if number == numbers[-1]:
            cursor.take(1)  # Reading to the end of a response leaves its connection fit for the next request.
        yield piece


def buffered(file: Ranges, size: int, held: ExitStack) -> Ranges:
    """Read an uncompressed tar of `size` bytes in cached blocks, for a `file` whose every read is an HTTP request."""
    return Blocks(lambda numbers: _pieces(file, lambda number: number * CHUNK, numbers), CHUNK, size, held)


class _WrongTable(Exception):
    """A frame is not where, or what, the seek table says."""


class SeekableTar:
    """A compressed tar that is read through its seek table, and through `in_order` once the table has proved wrong."""

    def __init__(self, file: Ranges, table: zstd.SeekTable, in_order: Ranges, held: ExitStack) -> None:
        self._file, self._table, self._in_order = file, table, in_order
        self._blocks = Blocks(self._frames, table.frame_bytes, table.tar_bytes, held)
        self._tar: Ranges = self._blocks

    def _frames(self, numbers: range) -> Iterator[bytes]:
        starts, frame_bytes, tar_bytes = self._table
        for number, frame in zip(numbers, _pieces(self._file, starts.__getitem__, numbers), strict=True):
            if (data := zstd.expand_frame(frame, min(frame_bytes, tar_bytes - number * frame_bytes))) is None:
                raise _WrongTable
            yield data

    def tail(self, size: int) -> bytes:
        """Return the last `size` bytes, or none if the table is wrong: it may put them terabytes into the stream."""
        with suppress(_WrongTable):
            return b"".join(self._blocks.read(max(self._table.tar_bytes - size, 0), size))
        return b""

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        end = offset + size
        with suppress(_WrongTable):
            for chunk in self._tar.read(offset, size):
                offset += len(chunk)
                yield chunk
        if offset < end:
            self._tar = self._in_order
            yield from self._in_order.read(offset, end - offset)

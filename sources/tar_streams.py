"""The bytes of a tar that lies in a file, plain or in gzip: once in order, and then by range, from any thread.

Memory is flat. The first pass over a gzip file writes nothing, and keeps a bounded number of points from which
inflation can resume. A long range is inflated afresh from the point before it. A short one comes from a nameless
file, into which each span between two points is inflated at most once, and only if something in it is asked for.
"""

from __future__ import annotations

import os
import tempfile
import threading
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from typing import IO, NamedTuple

from evibag.bundle.profiles import limits
from evibag.cas.base.cursor import Cursor
from evibag.cas.base.errors import attempting
from evibag.cas.base.streams import CHUNK, read_range
from evibag.sources.codes import SourceCode

GZIP_MAGIC = b"\x1f\x8b"
EXPANDED_BYTES = 64 << 30
"""The most that a gzip file may hold, whoever vouches for it. It is BigRAE's own limit."""

_GZIP = 16 + zlib.MAX_WBITS
_INPUT = 1 << 16
_POINTS = 512  # Each holds a 32 KiB window.


class TarStream(ABC):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.position = 0
        """How far the first pass has come."""

    @abstractmethod
    def take(self, size: int) -> bytes:
        """The next bytes of the first pass: fewer only at the end."""

    @abstractmethod
    def skip(self, size: int) -> None:
        """Pass over `size` bytes, or to the end."""

    @abstractmethod
    def read(self, offset: int, size: int) -> Iterator[bytes]:
        """Bytes that the first pass has passed."""

    @abstractmethod
    def close(self) -> None:
        """Free what reading took. The descriptor stays the caller's."""


class Plain(TarStream):
    def take(self, size: int) -> bytes:
        data = b"".join(read_range(self._descriptor, self.position, size))
        self.position += len(data)
        return data

    def skip(self, size: int) -> None:
        self.position = min(self.position + size, os.fstat(self._descriptor).st_size)

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        return read_range(self._descriptor, offset, size)

    def close(self) -> None:
        pass


class _Point(NamedTuple):
    expanded: int
    compressed: int
    inflater: zlib._Decompress


class Gzipped(TarStream):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._points = [_Point(0, 0, zlib.decompressobj(_GZIP))]
        self._spacing = CHUNK
        self._cursor = Cursor(self._first_pass())
        self._spool: IO[bytes] | None = None
        self._spooled: set[int] = set()
        self._lock = threading.Lock()

    def _inflate(self, start: _Point) -> Iterator[tuple[bytes, _Point]]:
        """Yield each chunk with the point after it, whose inflater is live. A file may be several gzip members."""
        expanded, at, inflater = start.expanded, start.compressed, start.inflater.copy()
        while True:
            data = os.pread(self._descriptor, 2 if inflater.eof else _INPUT, at)
            if inflater.eof:
                if not data or not GZIP_MAGIC.startswith(data):
                    return self._require_padding(at)
                inflater = zlib.decompressobj(_GZIP)
            try:
                chunk = inflater.decompress(data, CHUNK)
            except zlib.error:
                raise SourceCode.ARCHIVE_DAMAGED("The archive's gzip data is damaged.") from None
            if not (data or chunk or inflater.eof):
                raise SourceCode.ARCHIVE_CUT(f"The archive is cut off in its gzip data, after {at:,} bytes.")
            at += len(data) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
            expanded += len(chunk)
            yield chunk, _Point(expanded, at, inflater)

    def _require_padding(self, start: int) -> None:
        rest = read_range(self._descriptor, start, os.fstat(self._descriptor).st_size - start)
        if any(chunk.strip(b"\0") for chunk in rest):
            raise SourceCode.ARCHIVE_DAMAGED("Bytes follow the end of the archive's gzip data.")

    def _first_pass(self) -> Iterator[bytes]:
        for chunk, point in self._inflate(self._points[0]):
            self._require_room(point.expanded)
            if point.expanded - self._points[-1].expanded >= self._spacing and not point.inflater.eof:
                self._points.append(point._replace(inflater=point.inflater.copy()))
                if len(self._points) > _POINTS:
                    self._points, self._spacing = self._points[::2], 2 * self._spacing
            yield chunk

    @staticmethod
    def _require_room(size: int) -> None:
        limits.require(size, EXPANDED_BYTES, "The size of the archive once expanded")

    def take(self, size: int) -> bytes:
        data = self._cursor.take(size)
        self.position += len(data)
        return data

    def skip(self, size: int) -> None:
        self._require_room(self.position + size)
        self.position += sum(map(len, self._cursor.pieces(size)))

    def _span(self, offset: int) -> int:
        return bisect_right(self._points, offset, key=lambda point: point.expanded) - 1

    def _afresh(self, offset: int, end: int) -> Iterator[bytes]:
        for chunk, after in self._inflate(self._points[self._span(offset)]):
            start = after.expanded - len(chunk)
            if piece := chunk[max(offset - start, 0) : end - start]:
                yield piece
            if after.expanded >= end:
                return

    def _spool_with(self, spans: range) -> int:
        with self._lock, attempting("expand the archive in the temporary folder (TMPDIR)"):
            self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
            for span in spans:
                if span not in self._spooled:
                    end = self._points[span + 1].expanded if span + 1 < len(self._points) else self.position
                    self._spool.writelines(self._afresh(self._spool.seek(self._points[span].expanded), end))
                    self._spool.flush()
                    self._spooled.add(span)
            return self._spool.fileno()

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        if size >= self._spacing // 2:
            yield from self._afresh(offset, offset + size)
        elif size:
            spans = range(self._span(offset), self._span(offset + size - 1) + 1)
            yield from read_range(self._spool_with(spans), offset, size)

    def close(self) -> None:
        if self._spool:
            self._spool.close()


def tar_stream(descriptor: int) -> TarStream:
    return Gzipped(descriptor) if os.pread(descriptor, 2, 0) == GZIP_MAGIC else Plain(descriptor)

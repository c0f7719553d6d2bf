"""The bytes of a tar that lies in a file, plain or in gzip: once in order, and then by range, from any thread.

Memory is flat. The first pass over a gzip file writes nothing, and keeps a bounded number of points from which
inflation can resume. A long range is inflated afresh from the point before it. A short one comes from a nameless
file, into which each span between two points is inflated at most once, and only if something in it is asked for.

Listing the files of a tar that nobody has vouched for yet.

What ordinary tars have is accepted: a leading `./`, folders, GNU and PAX headers, and zero padding. Whatever two
tools could read differently is refused: links, special and sparse files, unsafe or repeated names, and trailing data.
`tarfile` decodes each header, but does not walk the archive: it takes a damaged header for the end.
"""

from __future__ import annotations

import os
import re
import tarfile
import tempfile
import threading
import unicodedata
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from typing import IO, NamedTuple

from evibag.bundle.profiles import limits
from evibag.cas.base.errors import EvibagError, attempting, shown
from evibag.cas.base.streams import CHUNK, Cursor, read_range
from evibag.cas.base.tree import is_relative_path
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


HEADER_BYTES = 1 << 20
NAME_BYTES = 256 << 20
"""All the names together, since they are held in memory."""

_BLOCK = tarfile.BLOCKSIZE
_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE)
_EXTENSIONS_IN_A_ROW = 8
_FILES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
_LINKS = {tarfile.SYMTYPE: "symbolic link", tarfile.LNKTYPE: "hard link"}
_PAX_RECORD = re.compile(rb"(\d{1,7}) ([^=\n]+)=")


class TarMember(NamedTuple):
    name: str
    offset: int
    size: int


def _cut(stream: TarStream, where: str) -> EvibagError:
    return SourceCode.ARCHIVE_CUT(f"The archive is cut off {where}, after {stream.position:,} bytes of tar.")


def _damaged(stream: TarStream) -> EvibagError:
    return SourceCode.ARCHIVE_DAMAGED(f"The archive has a damaged tar header before byte {stream.position:,}.")


def _take(stream: TarStream, size: int, where: str) -> bytes:
    if len(data := stream.take(size)) != size:
        raise _cut(stream, where)
    return data


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _pax(stream: TarStream, data: bytes) -> dict[str, str]:
    """The records that bear on a member's name or bytes."""
    records, at = {}, 0
    while at < len(data):
        record = _PAX_RECORD.match(data, at)
        end = at + int(record[1]) if record else 0
        if not record or end <= record.end() or data[end - 1 : end] != b"\n":
            raise _damaged(stream)
        key = "sparse" if record[2].startswith(b"GNU.sparse.") else _text(record[2])
        if key in ("path", "size", "sparse"):
            records[key] = _text(data[record.end() : end - 1])
        at = end
    return records


def _extension(stream: TarStream, header: tarfile.TarInfo) -> dict[str, str]:
    limits.require(header.size, HEADER_BYTES, "The size of a tar header")
    data = _take(stream, header.size + -header.size % _BLOCK, "in a header")[: header.size]
    if header.type == tarfile.GNUTYPE_LONGNAME:
        return {"path": _text(data.rstrip(b"\0"))}
    return {} if header.type == tarfile.GNUTYPE_LONGLINK else _pax(stream, data)


def _header(stream: TarStream) -> tarfile.TarInfo | None:
    """The next member's header with its extensions applied, or None at the end marker."""
    extended: dict[str, str] = {}
    for _ in range(_EXTENSIONS_IN_A_ROW):
        block = _take(stream, _BLOCK, "before its end marker")
        if not extended and not block.strip(b"\0"):
            return None
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.HeaderError:
            break
        if header.size < 0 or not re.fullmatch("[0-9]{1,20}", extended.get("size", "0")):
            break
        if header.type not in _EXTENSIONS:
            header.name, header.size = extended.get("path", header.name), int(extended.get("size", header.size))
            if "sparse" in extended:
                header.type = tarfile.GNUTYPE_SPARSE
            return header
        more = _extension(stream, header)
        if more and (header.type == tarfile.XGLTYPE or not more.keys().isdisjoint(extended)):
            raise SourceCode.ARCHIVE_UNSAFE("The archive's headers give a member two names or sizes.")
        extended |= more
    raise _damaged(stream)


def _name(header: tarfile.TarInfo) -> str:
    """The member's name, which is empty for the archive's own top folder."""
    name = header.name.removeprefix("./")
    if header.isdir():
        name = "" if name == "." else name.removesuffix("/")
        if not name and header.name:
            return name
    # Finder keeps a folder's icon in a file whose name ends in a carriage return.
    if not is_relative_path(name[:-1] if name.rpartition("/")[2] == "Icon\r" else name):
        raise SourceCode.ARCHIVE_UNSAFE(f"The archive holds {shown(header.name)}, which is not a plain relative path.")
    return name


def _require_plain(header: tarfile.TarInfo) -> None:
    if header.type in _LINKS:
        raise SourceCode.ARCHIVE_UNSAFE(
            f"{shown(header.name)} is a {_LINKS[header.type]} in the archive, and links are never read.",
            "Copy the run with `cp -RL RUN COPY`, which makes a plain file of each link, and archive the copy.",
        )
    if header.type not in _FILES and not (header.isdir() and header.size == 0):
        kind = "sparse" if header.type == tarfile.GNUTYPE_SPARSE else "special"
        raise SourceCode.ARCHIVE_UNSAFE(f"{shown(header.name)} is a {kind} file in the archive.")


class _Names:
    """Refuses a name that is, or looks like, that of an earlier file, and a file that is also a folder."""

    def __init__(self) -> None:
        self._is_folder: dict[str, bool] = {"": True}
        self._bytes = 0
        self._count = 0

    def add(self, name: str, folder: bool) -> None:
        self._count += 1
        limits.require(self._count, 2 * limits.MEMBERS, "The number of members in the archive")
        path = unicodedata.normalize("NFKC", name)
        while path not in self._is_folder:
            self._is_folder[path], self._bytes = folder, self._bytes + len(path) + 32
            path, folder = path.rpartition("/")[0], True
        if not (folder and self._is_folder[path]):
            raise SourceCode.ARCHIVE_UNSAFE(f"The archive holds {shown(path)} twice, or under two spellings.")
        limits.require(self._bytes, NAME_BYTES, "The size of the names in the archive")


def tar_members(stream: TarStream) -> Iterator[TarMember]:
    """Yield each file before its bytes are passed over. The archive is whole only if this ends without an error."""
    names = _Names()
    while header := _header(stream):
        _require_plain(header)
        names.add(name := _name(header), header.isdir())
        if header.isdir():
            continue
        yield TarMember(name, stream.position, header.size)
        end = stream.position + header.size + -header.size % _BLOCK
        stream.skip(end - stream.position)
        if stream.position != end:
            raise _cut(stream, f"in {shown(name)}")
    rest = _take(stream, _BLOCK, "in its end marker")
    while rest:
        if rest.strip(b"\0"):
            raise SourceCode.ARCHIVE_DAMAGED("Bytes follow the archive's end marker.")
        rest = stream.take(CHUNK)

"""Listing and reading the members of an untrusted tar or tar.gz, in constant memory for their contents.

What ordinary tars have is accepted: a leading `./`, folders, GNU and PAX headers, and zero padding. Whatever two
tools could read differently is refused: links, special and sparse files, unsafe or repeated names, and trailing data.
`tarfile` decodes each header, but does not walk the archive, because it takes a damaged header for the end.
"""

from __future__ import annotations

import os
import re
import tarfile
import tempfile
import threading
import unicodedata
import zlib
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
"""The limit on a tar.gz once expanded. BigRAE has the same limit."""

_GZIP = 16 + zlib.MAX_WBITS
_INPUT = 1 << 16
_CHECKPOINTS = 512  # Each holds a 32 KiB window.


class TarStream:
    """An uncompressed tar. One pass in order finds the members; `read` then serves any range, on any thread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.position = 0
        """How far the first pass has come."""

    def take(self, size: int) -> bytes:
        """Return the next `size` bytes of the first pass, or fewer at the end."""
        data = b"".join(read_range(self._descriptor, self.position, size))
        self.position += len(data)
        return data

    def skip(self, size: int) -> None:
        """Move the first pass on by `size` bytes, or to the end."""
        self.position = min(self.position + size, os.fstat(self._descriptor).st_size)

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        """Yield a range of bytes that the first pass has already covered."""
        return read_range(self._descriptor, offset, size)

    def close(self) -> None:
        """Free any temporary file. The caller closes the descriptor."""


class _Checkpoint(NamedTuple):
    """A place where inflation can resume: the offsets in the tar and in the gzip file, and zlib's state there."""

    expanded: int
    compressed: int
    inflater: zlib._Decompress


class _GzippedTar(TarStream):
    """A tar.gz, with random access by checkpoints.

    The first pass writes nothing, and keeps a bounded number of checkpoints. A long range is inflated again from the
    checkpoint before it. A short range is read from a nameless temporary file, into which the span between two
    checkpoints is inflated when it is first needed.

    Inflating everything into the temporary file would be simpler. But it would write up to 64 GiB before the run is
    authenticated, and where the temporary folder is a tmpfs, all of that is memory.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._checkpoints = [_Checkpoint(0, 0, zlib.decompressobj(_GZIP))]
        self._spacing = CHUNK
        self._cursor = Cursor(self._first_pass())
        self._spool: IO[bytes] | None = None
        self._spooled: set[int] = set()
        self._lock = threading.Lock()

    def _inflate(self, start: _Checkpoint) -> Iterator[tuple[bytes, _Checkpoint]]:
        """Yield each chunk from `start` on, with the checkpoint after it. The file may have several gzip members.

        To keep a checkpoint, copy its inflater, which is still in use.
        """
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
            yield chunk, _Checkpoint(expanded, at, inflater)

    def _require_padding(self, start: int) -> None:
        """Refuse anything but zeros after the gzip data."""
        rest = read_range(self._descriptor, start, os.fstat(self._descriptor).st_size - start)
        if any(chunk.strip(b"\0") for chunk in rest):
            raise SourceCode.ARCHIVE_DAMAGED("Bytes follow the end of the archive's gzip data.")

    def _first_pass(self) -> Iterator[bytes]:
        """Yield the whole tar and set checkpoints. When there are too many, drop every second one."""
        for chunk, point in self._inflate(self._checkpoints[0]):
            self._check_size(point.expanded)
            if point.expanded - self._checkpoints[-1].expanded >= self._spacing and not point.inflater.eof:
                self._checkpoints.append(point._replace(inflater=point.inflater.copy()))
                if len(self._checkpoints) > _CHECKPOINTS:
                    self._checkpoints, self._spacing = self._checkpoints[::2], 2 * self._spacing
            yield chunk

    @staticmethod
    def _check_size(size: int) -> None:
        limits.require(size, EXPANDED_BYTES, "The size of the archive once expanded")

    def take(self, size: int) -> bytes:
        data = self._cursor.take(size)
        self.position += len(data)
        return data

    def skip(self, size: int) -> None:
        self._check_size(self.position + size)
        self.position += sum(map(len, self._cursor.pieces(size)))

    def _span(self, offset: int) -> int:
        """Return the index of the last checkpoint at or before `offset`."""
        return bisect_right(self._checkpoints, offset, key=lambda point: point.expanded) - 1

    def _inflate_range(self, offset: int, end: int) -> Iterator[bytes]:
        """Yield the tar's bytes from `offset` to `end`, inflating from the nearest checkpoint."""
        for chunk, after in self._inflate(self._checkpoints[self._span(offset)]):
            start = after.expanded - len(chunk)
            if piece := chunk[max(offset - start, 0) : end - start]:
                yield piece
            if after.expanded >= end:
                return

    def _spool_with(self, spans: range) -> int:
        """Make sure that the temporary file holds these spans, each at its offset, and return its descriptor."""
        with self._lock, attempting("expand the archive in the temporary folder (TMPDIR)"):
            self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
            for span in spans:
                if span not in self._spooled:
                    end = self._checkpoints[span + 1].expanded if span + 1 < len(self._checkpoints) else self.position
                    self._spool.writelines(self._inflate_range(self._spool.seek(self._checkpoints[span].expanded), end))
                    self._spool.flush()
                    self._spooled.add(span)
            return self._spool.fileno()

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        if size >= self._spacing // 2:
            yield from self._inflate_range(offset, offset + size)
        elif size:
            spans = range(self._span(offset), self._span(offset + size - 1) + 1)
            yield from read_range(self._spool_with(spans), offset, size)

    def close(self) -> None:
        if self._spool:
            self._spool.close()


def tar_stream(descriptor: int) -> TarStream:
    """Return the stream of an open tar or tar.gz, which its first bytes tell apart."""
    return _GzippedTar(descriptor) if os.pread(descriptor, 2, 0) == GZIP_MAGIC else TarStream(descriptor)


HEADER_BYTES = 1 << 20
NAME_BYTES = 256 << 20
"""The limit on all the members' names together, since they are held in memory."""

_BLOCK = tarfile.BLOCKSIZE
_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE)
_EXTENSIONS_IN_A_ROW = 8
_FILES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
_LINKS = {tarfile.SYMTYPE: "symbolic link", tarfile.LNKTYPE: "hard link"}
_PAX_RECORD = re.compile(rb"(\d{1,7}) ([^=\n]+)=")


class TarMember(NamedTuple):
    """A file in a tar, and where its bytes lie in the uncompressed stream."""

    name: str
    offset: int
    size: int


def _truncated(stream: TarStream, where: str) -> EvibagError:
    return SourceCode.ARCHIVE_CUT(f"The archive is cut off {where}, after {stream.position:,} bytes of tar.")


def _damaged(stream: TarStream) -> EvibagError:
    return SourceCode.ARCHIVE_DAMAGED(f"The archive has a damaged tar header before byte {stream.position:,}.")


def _take(stream: TarStream, size: int, where: str) -> bytes:
    """Read exactly `size` bytes. `where` describes the place, for the error if the archive ends there."""
    if len(data := stream.take(size)) != size:
        raise _truncated(stream, where)
    return data


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _pax(stream: TarStream, data: bytes) -> dict[str, str]:
    """Parse a PAX header, and return its records about a member's path, size or sparseness."""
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
    """Read a GNU or PAX extension header, and return what it changes about the next member."""
    limits.require(header.size, HEADER_BYTES, "The size of a tar header")
    data = _take(stream, header.size + -header.size % _BLOCK, "in a header")[: header.size]
    if header.type == tarfile.GNUTYPE_LONGNAME:
        return {"path": _text(data.rstrip(b"\0"))}
    return {} if header.type == tarfile.GNUTYPE_LONGLINK else _pax(stream, data)


def _next_header(stream: TarStream) -> tarfile.TarInfo | None:
    """Return the next member's header with its extensions applied, or None at the end marker."""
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


def _checked_name(header: tarfile.TarInfo) -> str:
    """Return a member's name without `./`, and refuse an unsafe one. The archive's top folder has the empty name."""
    name = header.name.removeprefix("./")
    if header.isdir():
        name = "" if name == "." else name.removesuffix("/")
        if not name and header.name:
            return name
    # Finder keeps a folder's icon in a file whose name ends in a carriage return.
    if not is_relative_path(name[:-1] if name.rpartition("/")[2] == "Icon\r" else name):
        raise SourceCode.ARCHIVE_UNSAFE(f"The archive holds {shown(header.name)}, which is not a plain relative path.")
    return name


def _require_file_or_folder(header: tarfile.TarInfo) -> None:
    if header.type in _LINKS:
        raise SourceCode.ARCHIVE_UNSAFE(
            f"{shown(header.name)} is a {_LINKS[header.type]} in the archive, and links are never read.",
            "Copy the run with `cp -RL RUN COPY`, which makes a plain file of each link, and archive the copy.",
        )
    if header.type not in _FILES and not (header.isdir() and header.size == 0):
        kind = "sparse" if header.type == tarfile.GNUTYPE_SPARSE else "special"
        raise SourceCode.ARCHIVE_UNSAFE(f"{shown(header.name)} is a {kind} file in the archive.")


class _Names:
    """The names seen so far. Refuses a name that repeats another, even under NFKC, and a file that is also a folder."""

    def __init__(self) -> None:
        self._is_folder: dict[str, bool] = {"": True}
        self._bytes = 0

    def add(self, name: str, folder: bool) -> None:
        path = unicodedata.normalize("NFKC", name)
        while path not in self._is_folder:
            self._is_folder[path], self._bytes = folder, self._bytes + len(path) + 32
            path, folder = path.rpartition("/")[0], True
        if not (folder and self._is_folder[path]):
            raise SourceCode.ARCHIVE_UNSAFE(f"The archive holds {shown(path)} twice, or under two spellings.")
        limits.require(self._bytes, NAME_BYTES, "The size of the names in the archive")


def tar_members(stream: TarStream) -> Iterator[TarMember]:
    """Yield each file of the archive. The archive is known to be whole only when this ends without an error."""
    names = _Names()
    for count, header in enumerate(iter(lambda: _next_header(stream), None), 1):
        _require_file_or_folder(header)
        limits.require(count, 2 * limits.MEMBERS, "The number of members in the archive")
        names.add(name := _checked_name(header), header.isdir())
        if header.isdir():
            continue
        yield TarMember(name, stream.position, header.size)
        end = stream.position + header.size + -header.size % _BLOCK
        stream.skip(end - stream.position)
        if stream.position != end:
            raise _truncated(stream, f"in {shown(name)}")
    rest = _take(stream, _BLOCK, "in its end marker")
    while rest:
        if rest.strip(b"\0"):
            raise SourceCode.ARCHIVE_DAMAGED("Bytes follow the archive's end marker.")
        rest = stream.take(CHUNK)

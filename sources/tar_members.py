"""Listing the files of a tar that nobody has vouched for yet.

What ordinary tars have is accepted: a leading `./`, folders, GNU and PAX headers, and zero padding. Whatever two
tools could read differently is refused: links, special and sparse files, unsafe or repeated names, and trailing data.
`tarfile` decodes each header, but does not walk the archive: it takes a damaged header for the end.
"""

from __future__ import annotations

import re
import tarfile
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from evibag.bundle.profiles import limits
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.streams import CHUNK
from evibag.cas.base.tree import is_relative_path
from evibag.sources.codes import SourceCode
from evibag.sources.tar_streams import TarStream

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

"""Judging a tar, zip or compressed file by what it holds.

An archive is read once, as a stream, and nothing is extracted. It may come from an attacker, so the depth of nesting
and the expanded size are bounded. What was found before a bound or a fault was met still counts.
"""

from __future__ import annotations

import bz2
import errno
import io
import lzma
import re
import struct
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO, Any

import msgspec

from evibag.bundle.evidence import places
from evibag.bundle.metadata.classes import UNDECLARED, is_stricter
from evibag.cas.base.digest import new_hasher
from evibag.cas.base.streams import CHUNK, Cursor, file_chunks, passing_to
from evibag.stages.verify_seal.classes import secret_files

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 512
MAX_DEPTH = 8
"""Layers of packing. A tar.gz is two."""
BASE_EXPANSION, EXPANSION_RATIO = 256 << 20, 200
"""All layers of an archive together may expand to the base, plus this many times the archive's size."""

_MEMBER_COST = 4096  # Each member counts as this many more bytes, which bounds their number.
_INPUT_BYTES = 1 << 16
_IN_MEMORY = 8 << 20
_TAR_HEADER_BYTES = 1 << 20

# A tar is known by its octal size, time and checksum, since V7 has no magic number. A size past 8 GiB is not octal.
_SIGNATURES = {
    "tar": rb"(?!PK\x03\x04|\x1f\x8b|\x28\xb5|\xfd7).{124}[0-7 ]{11}[ \0][0-7 ]{11}[ \0][0-7 ]{6}[ \0]",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ|\x5d\0\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK(?:\x03\x04|\x05\x06|\x07\x08)|\#![^\n]*\nPK\x03\x04",
    "large_tar": rb".{257}ustar",
    "other": rb"\x1f\x9d|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|LZIP|\x89LZO|MSCF|xar!|hsqs|!<arch>\n"
    rb"|07070[127][0-9A-Fa-f]{70}|PACK\0\0\0|\# v[23] git bundle",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), each) for name, each in _SIGNATURES.items()), re.S)
_ARCHIVE_NAME = re.compile(r"\.(?:tar|tgz|gz|zip|7z|rar|bz2|xz|zst|lz4|br|zlib|zz|iso|dmg|cpio)$", re.IGNORECASE)
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": partial(zlib.decompressobj, 16 + zlib.MAX_WBITS),
    "zlib": zlib.decompressobj,
    "deflate": partial(zlib.decompressobj, -zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": partial(lzma.LZMADecompressor, memlimit=256 << 20),
    "zstd": zstd.ZstdDecompressor,
}
_ZIP_METHODS = {8: "deflate", 12: "bzip2", 14: "xz", 93: "zstd"}
_DESCRIPTOR_BYTES = 24  # The most that the sizes and checksum after a streamed zip member take.
# bz2 raises OSError for damage.
_FAULTS = (
    *(OSError, EOFError, ValueError, IndexError, OverflowError, RuntimeError, struct.error),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError),
)


class Contents(msgspec.Struct):
    """What was found in an archive, at any depth."""

    checksums: set[str] = set()
    """Of each member that is not empty."""
    unexplained: set[str] = set()
    """The digests of members that would be withheld if they lay loose in a run and nothing described them."""
    has_evaluator_path: bool = False
    complete: bool = True
    """False if any part of it could not be opened."""


def starts_like_an_archive(head: bytes) -> bool:
    """True if a file's first `HEAD_BYTES` are those of any archive or compressed format."""
    return bool(_SIGNATURE.match(head))


def named_like_an_archive(names: Iterable[str]) -> bool:
    """True if any of these paths has the suffix of such a format."""
    return any(map(_ARCHIVE_NAME.search, names))


def must_withhold(archive_class: str, contents: Contents, classes: Mapping[str, str], strictest: str) -> bool:
    """Decide whether an archive becomes `withheld`, given the class of each checksum and the strictest of them."""
    if contents.has_evaluator_path:
        return True
    if any(is_stricter(classes[held], archive_class) for held in contents.checksums if held in classes):
        return True
    if archive_class != UNDECLARED:
        return False
    return bool(contents.unexplained) or (not contents.complete and is_stricter(strictest, archive_class))


def contents_of(names: Collection[str], size: int, chunks: Iterable[bytes], algorithms: Sequence[str]) -> Contents:
    """Open an archive that has these paths in its run. Members are hashed with SHA-256 and with `algorithms`."""
    scan = _Scan(BASE_EXPANSION + EXPANSION_RATIO * size, ("sha256", *algorithms))
    try:
        scan.open_if_archive(names, iter(chunks), 0)
    except _TooLarge:
        scan.found.complete = False
    return scan.found


class _TooLarge(Exception):
    pass


class _ChunkFile(io.RawIOBase):
    """A stream of chunks as a file, for tarfile."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._cursor = Cursor(chunks)

    def read(self, size: int = -1) -> bytes:
        return self._cursor.take(size)


def _needs_a_description(name: str) -> bool:
    return bool(places.BLOBS.search(name) or places.ENV_FILE.search(name) or places.tool_of(name) == "version-control")


class _Scan:
    """One pass over an archive and the archives inside it."""

    def __init__(self, budget: int, algorithms: Sequence[str]) -> None:
        self.found = Contents()
        self._budget = budget
        self._algorithms = algorithms

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise _TooLarge

    def open_if_archive(self, names: Collection[str], chunks: Iterator[bytes], depth: int) -> None:
        head = b""
        while len(head) < HEAD_BYTES and (chunk := next(chunks, None)) is not None:
            head += chunk
        if match := _SIGNATURE.match(head):
            kind = str(match.lastgroup)
        elif head and named_like_an_archive(names):
            kind = "zlib"  # It has no signature of its own. Any other format fails as damaged zlib data.
        else:
            return
        if kind == "other" or depth >= MAX_DEPTH:
            self.found.complete = False
            return
        whole = chain((head,), chunks)
        with self._tolerating_faults():
            if kind.endswith("tar"):
                self._tar(whole, depth + 1)
            elif kind == "zip":
                self._zip(whole, depth + 1)
            else:
                self._member("", self._decompressed(whole, _DECOMPRESSORS[kind], depth + 1), depth + 1)

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        """Note damage inside the block as a part that could not be opened, and go on."""
        try:
            yield
        except _FAULTS as fault:
            # A full disk is the machine's fault, and must not change a class.
            if isinstance(fault, OSError) and fault.errno not in (None, errno.EINVAL):
                raise
            self.found.complete = False

    def _member(self, name: str, chunks: Iterable[bytes], depth: int) -> None:
        self._spend(_MEMBER_COST)
        self.found.has_evaluator_path |= bool(places.EVALUATOR.search(name))
        watched = self._hashed(chunks, _needs_a_description(name))
        self.open_if_archive((name,), watched, depth)
        deque(watched, 0)

    def _hashed(self, chunks: Iterable[bytes], unexplained: bool = False) -> Iterator[bytes]:
        """Pass a member's bytes on, and at their end record its checksums."""
        hashers, tail = [new_hasher(name) for name in self._algorithms], b""
        for chunk in chunks:
            self._spend(len(chunk))
            for hasher in hashers:
                hasher.update(chunk)
            text, is_first = tail + chunk, not tail
            if is_first:
                # A nested archive is judged by its members, not by its own bytes.
                is_leaf = not starts_like_an_archive(text)
            if is_leaf and (secret_files.holds_key(text) or (b"redaction_state" in text and b"withheld" in text)):
                unexplained = True
            tail = text[-4096:]
            yield chunk
        if tail:
            checksums = [f"{name}:{each.hexdigest()}" for name, each in zip(self._algorithms, hashers, strict=True)]
            self.found.checksums.update(checksums)
            if unexplained:
                self.found.unexplained.add(checksums[0])

    def _decompressed(
        self, chunks: Iterable[bytes], new_decompressor: Callable[[], Any], depth: int, *, padded: bool = True
    ) -> Iterator[bytes]:
        """Expand concatenated streams. Each is a member too, since `cat a.gz b.gz` holds two files."""
        cursor, rest = Cursor(chunks), b""

        def one_stream(data: bytes) -> Iterator[bytes]:
            nonlocal rest
            decompressor = new_decompressor()
            while True:
                yield (expanded := decompressor.decompress(data, CHUNK))
                if decompressor.eof:
                    rest = decompressor.unused_data
                    return
                if len(expanded) == CHUNK:
                    data = getattr(decompressor, "unconsumed_tail", b"")  # bz2 and lzma keep unread input.
                elif not (data := cursor.take(_INPUT_BYTES)):
                    raise EOFError

        is_first = True
        while data := rest or cursor.take(_INPUT_BYTES):
            rest = b""
            if data := data.lstrip(b"\0") if padded else data:
                self._spend(_MEMBER_COST)
                stream = filter(None, one_stream(data))
                yield from self._hashed(stream) if is_first else self._also_as_member(stream, depth)
                is_first = False

    def _also_as_member(self, chunks: Iterable[bytes], depth: int) -> Iterator[bytes]:
        """Pass a later stream on, and then judge it alone. It may be a mere fragment, so it need not open."""
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
            yield from passing_to(chunks, copy.write)
            copy.seek(0)
            was_complete = self.found.complete
            self._member("", file_chunks(copy), depth)
            self.found.complete = was_complete

    def _tar(self, chunks: Iterable[bytes], depth: int) -> None:
        found = self.found

        class Header(tarfile.TarInfo):
            @classmethod
            def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
                try:
                    return super().fromtarfile(tar)
                except tarfile.HeaderError as error:
                    # tarfile passes over a damaged header in silence, as it does the zeros between two tars.
                    found.complete &= type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError")
                    raise

            def _proc_member(self, tar: tarfile.TarFile) -> Any:
                if self.size < 0 or (self.size > _TAR_HEADER_BYTES and self.type in b"LKxXg"):
                    raise tarfile.ReadError  # tarfile would hold that header in memory.
                return super()._proc_member(tar)  # type: ignore[misc]

        with tarfile.open(fileobj=_ChunkFile(chunks), mode="r|", ignore_zeros=True, tarinfo=Header) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                file = tar.extractfile(member) if member.isreg() else None
                self._member("" if member.isdir() else member.name, file_chunks(file) if file else (), depth)

    def _zip(self, chunks: Iterable[bytes], depth: int) -> None:
        # A zip file is read from its end. The copy has no name, since it may hold what is to be omitted.
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
            for chunk in chunks:
                copy.write(chunk)
            size, end = copy.tell(), 0
            with zipfile.ZipFile(copy) as archive:
                for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
                    with self._tolerating_faults():
                        self._unlisted(copy, end, member.header_offset, depth)
                        # The local header is 30 bytes, and ends with the lengths of the name and the extra field.
                        lengths = struct.unpack("<HH", b"".join(_range_of(copy, member.header_offset + 26, 4)))
                        start = member.header_offset + 30 + sum(lengths)
                        end = start + member.compress_size
                        name = "" if member.is_dir() else member.filename.replace("\\", "/")
                        stored = _range_of(copy, start, member.compress_size)
                        self._member(name, self._zip_content(member, stored, depth), depth)
                        end += _DESCRIPTOR_BYTES if member.flag_bits & 8 else 0
                self._unlisted(copy, end, archive.start_dir, depth)
                last = max(size - (1 << 17), 0)
                end_record = last + b"".join(_range_of(copy, last, size - last)).rfind(b"PK\x05\x06")
                self._member("", [archive.comment], depth)
                self._unlisted(copy, end_record + 22 + len(archive.comment), size, depth)

    def _unlisted(self, file: IO[bytes], start: int, end: int, depth: int) -> None:
        """Judge bytes of a zip file that its directory does not account for, such as another file joined to it."""
        if start < end:
            self.found.complete = False
            self._member("", _range_of(file, start, end - start), depth)

    def _zip_content(self, member: zipfile.ZipInfo, stored: Iterator[bytes], depth: int) -> Iterator[bytes]:
        """Expand one member. zipfile's own reader puts no bound on the memory of bzip2 and LZMA."""
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, *_ZIP_METHODS):
            self.found.complete = False
            return stored
        if member.compress_type == zipfile.ZIP_STORED:
            return stored
        if member.compress_type == zipfile.ZIP_LZMA:
            # Rewrite its header as that of a .lzma file: five bytes of properties, then the size if no marker ends it.
            head, size = (
                next(stored, b""),
                b"\xff" * 8 if member.flag_bits & 2 else member.file_size.to_bytes(8, "little"),
            )
            stored = chain([head[4:9] + size + head[9:]], stored)
        return self._decompressed(stored, _DECOMPRESSORS[_ZIP_METHODS[member.compress_type]], depth, padded=False)


def _range_of(file: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    for offset in range(start, start + size, CHUNK):
        file.seek(offset)
        if not (chunk := file.read(min(CHUNK, start + size - offset))):
            raise EOFError
        yield chunk

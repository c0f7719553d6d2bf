"""Compressed bundles, in zstd's seekable format: independent frames, and then a table of their sizes.

The format is `contrib/seekable_format/zstd_seekable_compression_format.md` in zstd's source. To any other reader the
table is a skippable frame.

`decompress` does not use the table. It expands one block, at most 128 KiB, at a time and only as far as the caller
reads, so expansion is bounded by the sizes that the inventory declares and not by a ratio. It also reads the output of
other compressors: frames of any size, a window as large as `zstd -d` accepts, and zeros after the last frame.
"""

from __future__ import annotations

import re
import struct
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from types import ModuleType
from typing import NamedTuple

from evibag.bundle.codes import Code
from evibag.cas.base.errors import EvibagError, requiring
from evibag.cas.base.parallel import in_threads, usable_cores
from evibag.cas.base.streams import CHUNK, Cursor

MAGIC = b"\x28\xb5\x2f\xfd"
WINDOW_BYTES = 128 << 20
FRAME_BYTES = 7 << 19
"""How much of the tar each frame holds: 3.5 MiB. Reading one file of a study's run takes at most nine frames, which
fit the reader's 32 MiB cache. Smaller frames would more often repeat the schemas that a study's runs share."""

_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_RUN_LENGTH_BLOCK = 1

_TABLE_MAGIC, _FOOTER_MAGIC = 0x184D2A5E, 0x8F92EAB1
_TABLE_HEADER = struct.Struct("<II")  # The magic number, and the size of what follows.
_ENTRY = struct.Struct("<II")  # A frame's compressed and expanded sizes.
_FOOTER = struct.Struct("<IBI")  # The number of frames, the descriptor, and the magic number.
_HAS_CHECKSUMS, _RESERVED_BITS = 0x80, 0x7C
_USUAL_TABLE_BYTES, _MAX_TABLE_BYTES = 128 << 10, 16 << 20
_MIN_FRAME_BYTES, _MAX_FRAME_BYTES = 4 << 10, 4 << 20


def _library() -> ModuleType:
    with requiring("backports.zstd", "A compressed bundle"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    return zstd


def release() -> str:
    """Return the release of the zstd library, on which compressed bytes may depend."""
    return str(_library().zstd_version)


def is_compressed(head: bytes) -> bool:
    """True if a file that begins with these bytes is zstd. pzstd's files begin with a skippable frame."""
    return head.startswith(MAGIC) or bool(_SKIPPABLE.match(head))


def compress(chunks: Iterable[bytes], threads: int | None = None) -> Iterator[bytes]:
    """Compress a tar into frames and their seek table. The bytes depend on neither the chunks' sizes nor `threads`."""
    zstd, cursor, entries = _library(), Cursor(chunks), bytearray()
    setting = zstd.CompressionParameter
    options = {setting.compression_level: 3, setting.window_log: 22, setting.checksum_flag: 1}

    def framed(data: bytes) -> tuple[bytes, int]:
        frame = zstd.compress(data, options=options)
        if len(frame) * 24 < len(data):
            # In a study of very small runs a frame is mostly one copy of their schemas. Each frame must store
            # that copy again. A higher level makes up for those bytes, and is quick on such data.
            frame = zstd.compress(data, options=options | {setting.compression_level: 5})
        return frame, len(data)

    pieces = iter(lambda: cursor.take(FRAME_BYTES), b"")
    with closing(in_threads(framed, pieces, threads or min(usable_cores(), 8), ahead=1)) as frames:
        for frame, size in frames:
            entries += _ENTRY.pack(len(frame), size)
            yield frame
    footer = _FOOTER.pack(len(entries) // _ENTRY.size, 0, _FOOTER_MAGIC)
    yield _TABLE_HEADER.pack(_TABLE_MAGIC, len(entries) + len(footer)) + entries + footer


class SeekTable(NamedTuple):
    """The frame offsets and sizes in a seek table. The bundle's root does not cover them, so they may be wrong."""

    starts: array[int]
    """The offset of each frame in the file, and then that of the table."""
    frame_bytes: int
    """The expanded size of each frame but the last."""
    tar_bytes: int


def read_seek_table(read: Callable[[int, int], Iterable[bytes]], size: int) -> SeekTable | None:
    """Read the seek table of a file of `size` bytes, of which `read(offset, size)` gives a range.

    Returns None unless there is one that accounts for the whole file, in frames of one size of at most 4 MiB.
    """
    tail = b"".join(read(max(size - _USUAL_TABLE_BYTES, 0), min(size, _USUAL_TABLE_BYTES)))
    count, descriptor, magic = _FOOTER.unpack(tail[-_FOOTER.size :].rjust(_FOOTER.size, b"\0"))
    entry = struct.Struct("<II4x") if descriptor & _HAS_CHECKSUMS else _ENTRY
    length = _TABLE_HEADER.size + count * entry.size + _FOOTER.size
    if magic != _FOOTER_MAGIC or descriptor & _RESERVED_BITS or not count or length > min(size, _MAX_TABLE_BYTES):
        return None
    table = (b"".join(read(size - length, max(length - len(tail), 0))) + tail)[-length:]
    if len(table) != length or not table.startswith(_TABLE_HEADER.pack(_TABLE_MAGIC, length - _TABLE_HEADER.size)):
        return None
    entries = table[_TABLE_HEADER.size : -_FOOTER.size]
    frame_bytes = max(entry.unpack_from(entries)[1], _MIN_FRAME_BYTES)
    starts, tar_bytes = array("Q", [0]), 0
    for number, (compressed, expanded) in enumerate(entry.iter_unpack(entries)):
        is_regular = tar_bytes == number * frame_bytes and expanded <= frame_bytes <= _MAX_FRAME_BYTES
        # zstd stores what it cannot compress, at a cost of a few bytes a block.
        if not is_regular or compressed > frame_bytes + 1024:
            return None
        starts.append(starts[-1] + compressed)
        tar_bytes += expanded
    return SeekTable(starts, frame_bytes, tar_bytes) if starts[-1] == size - length else None


def expand_frame(frame: bytes, size: int) -> bytes | None:
    """Expand one frame. Returns None unless it is valid and holds exactly `size` bytes. Stops just past `size`."""
    zstd = _library()
    decoder = zstd.ZstdDecompressor()
    try:
        data: bytes = decoder.decompress(frame, size + 1)
    except zstd.ZstdError:
        return None
    return data if len(data) == size and decoder.eof and not decoder.unused_data else None


def _cut() -> EvibagError:
    return Code.BUNDLE_TRUNCATED("The compressed bundle is cut off.")


def _take(cursor: Cursor, size: int) -> bytes:
    if len(data := cursor.take(size)) != size:
        raise _cut()
    return data


def _frame(cursor: Cursor, zstd: ModuleType) -> Iterator[bytes]:
    """Expand the frame whose magic number has just been taken. RFC 8878, section 3.1.1, gives its fields."""
    (flags,) = _take(cursor, 1)
    single_segment, has_checksum = flags >> 5 & 1, flags & 4
    fields = _take(cursor, 1 - single_segment + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6])
    frame = zstd.get_frame_info(head := MAGIC + bytes([flags]) + fields)
    window = frame.decompressed_size if single_segment else (8 + (fields[0] & 7)) << (7 + (fields[0] >> 3))
    if window is None or window > WINDOW_BYTES:
        raise Code.NOT_A_BUNDLE(
            f"This was compressed with a window of over {WINDOW_BYTES >> 20} MiB, as by `zstd --long=N`, "
            "and evibag reads none that large.",
            "Run `zstd -d --long=31` on it, and verify the tar.",
        )
    if frame.dictionary_id:
        raise Code.NOT_A_BUNDLE(
            "The zstd header asks for a dictionary: either `zstd -D` made this file, or the header is damaged.",
            "Run `zstd -d -D DICTIONARY` on it, and verify the tar. If there is no dictionary, copy the file again.",
        )
    decoder = zstd.ZstdDecompressor()
    decoder.decompress(head)
    last, pending = False, bytearray()
    while not last:
        block = _take(cursor, 3)
        header = int.from_bytes(block, "little")
        last, kind, size = bool(header & 1), header >> 1 & 3, header >> 3
        # Three zero bytes are an empty block that is not the last. No compressor writes one, so this is damage.
        if not header:
            raise zstd.ZstdError
        pending += decoder.decompress(block + _take(cursor, 1 if kind == _RUN_LENGTH_BLOCK else size))
        if last or len(pending) >= CHUNK:
            yield bytes(pending)
            pending.clear()
    if has_checksum:
        decoder.decompress(_take(cursor, 4))


def decompress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Expand zstd frames, as far as the caller reads. Raises `EvibagError` for damage or trailing bytes."""
    zstd, cursor = _library(), Cursor(chunks)
    while is_compressed(start := cursor.take(len(MAGIC))):
        if start != MAGIC:
            size = int.from_bytes(_take(cursor, 4), "little")
            if sum(map(len, cursor.pieces(size))) != size:
                raise _cut()
            continue
        try:
            yield from _frame(cursor, zstd)
        except zstd.ZstdError:
            raise Code.BUNDLE_DAMAGED("The bundle's zstd frame is damaged.") from None
    if start and any(magic.startswith(start) for magic in (MAGIC, _TABLE_MAGIC.to_bytes(4, "little"))):
        raise _cut()
    while start:
        if start.count(0) != len(start):
            raise Code.BUNDLE_DAMAGED(
                "Bytes follow the end of the bundle's zstd frame.",
                "Run `zstd -dc FILE > NEW.tar`, which stops at them, and verify that.",
            )
        start = cursor.take(CHUNK)

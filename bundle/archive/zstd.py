"""The zstd profile, version 1: one frame, level 3, a 2 MiB window, with a checksum.

The bytes do not depend on the number of threads. Reading expands one block, at most 128 KiB, at a
time and only as far as the verifier asks, so expansion is bounded by the sizes that the inventory
declares and not by a ratio.

Reading also takes what other compressors make of the same tar: several frames, skippable frames, a
window as large as `zstd -d` accepts unasked, and zeros after the last frame.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from evibag.bundle.codes import Code
from evibag.cas.base.errors import EvibagError, requiring
from evibag.cas.base.parallel import usable_cores
from evibag.cas.base.streams import CHUNK, Cursor

if TYPE_CHECKING:
    from zstandard import ZstdDecompressor

MAGIC = b"\x28\xb5\x2f\xfd"
WINDOW_BYTES = 128 << 20

_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_RUN_LENGTH_BLOCK = 1


def is_compressed(head: bytes) -> bool:
    """True if a file that begins with these bytes is zstd. pzstd's files begin with a skippable frame."""
    return head.startswith(MAGIC) or bool(_SKIPPABLE.match(head))


def compress(chunks: Iterable[bytes], threads: int | None = None) -> Iterator[bytes]:
    """Compress a tar into one frame."""
    with requiring("zstandard", "Compression"):
        import zstandard
    # Any number of workers from one up gives the same bytes. Zero would not.
    workers = threads or min(usable_cores(), 8)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=21, write_checksum=True, threads=workers, job_size=4 << 20
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    yield from filter(None, map(compressor.compress, chunks))
    yield compressor.flush()


def _cut() -> EvibagError:
    return Code.BUNDLE_TRUNCATED("The compressed bundle is cut off.")


def _take(cursor: Cursor, size: int) -> bytes:
    if len(data := cursor.take(size)) != size:
        raise _cut()
    return data


def _frame(cursor: Cursor, decompressor: ZstdDecompressor) -> Iterator[bytes]:
    """Expand the frame whose magic number has just been taken."""
    import zstandard

    head = MAGIC + _take(cursor, 1)
    head += _take(cursor, zstandard.frame_header_size(head.ljust(18, b"\0")) - len(head))
    frame = zstandard.get_frame_parameters(head)
    if frame.window_size > WINDOW_BYTES:
        raise Code.NOT_A_BUNDLE(
            f"This was compressed with a window of {frame.window_size >> 20:,} MiB, as by `zstd --long=N`, "
            f"and evibag reads up to {WINDOW_BYTES >> 20} MiB.",
            "Run `zstd -d --long=31` on it, and verify the tar.",
        )
    if frame.dict_id:
        raise Code.NOT_A_BUNDLE(
            "The zstd header asks for a dictionary: either `zstd -D` made this file, or the header is damaged.",
            "Run `zstd -d -D DICTIONARY` on it, and verify the tar. If there is no dictionary, copy the file again.",
        )
    decoder = decompressor.decompressobj()
    decoder.decompress(head)
    last, pending = False, bytearray()
    while not last:
        block = _take(cursor, 3)
        fields = int.from_bytes(block, "little")
        last, kind, size = bool(fields & 1), fields >> 1 & 3, fields >> 3
        # A block of zeros is an empty one, which no compressor writes before the last.
        if not fields:
            raise zstandard.ZstdError
        pending += decoder.decompress(block + _take(cursor, 1 if kind == _RUN_LENGTH_BLOCK else size))
        if last or len(pending) >= CHUNK:
            yield bytes(pending)
            pending.clear()
    if frame.has_checksum:
        decoder.decompress(_take(cursor, 4))


def decompress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Expand zstd frames, as far as the caller reads. Raises `EvibagError` for damage or trailing bytes."""
    with requiring("zstandard", "Reading a compressed bundle"):
        import zstandard
    cursor, decompressor = Cursor(chunks), zstandard.ZstdDecompressor(max_window_size=WINDOW_BYTES)
    while is_compressed(start := cursor.take(len(MAGIC))):
        if start != MAGIC:
            size = int.from_bytes(_take(cursor, 4), "little")
            if sum(map(len, cursor.pieces(size))) != size:
                raise _cut()
            continue
        try:
            yield from _frame(cursor, decompressor)
        except zstandard.ZstdError:
            raise Code.BUNDLE_DAMAGED("The bundle's zstd frame is damaged.") from None
    if start and MAGIC.startswith(start):
        raise _cut()
    while start:
        if start.count(0) != len(start):
            raise Code.BUNDLE_DAMAGED(
                "Bytes follow the end of the bundle's zstd frame.",
                "Run `zstd -dc FILE > NEW.tar`, which stops at them, and verify that.",
            )
        start = cursor.take(CHUNK)

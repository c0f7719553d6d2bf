"""The zstd profile, version 1: one frame, level 3, a 2 MiB window, with a checksum.

The bytes do not depend on the number of threads. Reading expands one block, at most 128 KiB, at a
time and only as far as the verifier asks, so expansion is bounded by the sizes that the inventory
declares and not by a ratio.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from evibag.bundle.codes import Code
from evibag.bundle.profiles import limits
from evibag.cas.base.cursor import Cursor
from evibag.cas.base.errors import requiring
from evibag.cas.base.streams import CHUNK

MAGIC = b"\x28\xb5\x2f\xfd"
_RUN_LENGTH_BLOCK = 1


def compress(chunks: Iterable[bytes], threads: int | None = None) -> Iterator[bytes]:
    with requiring("zstandard", "Compression"):
        import zstandard
    # Any number of workers from one up gives the same bytes. Zero would not.
    workers = threads or min(os.cpu_count() or 1, 8)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=21, write_checksum=True, threads=workers, job_size=4 << 20
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    yield from filter(None, map(compressor.compress, chunks))
    yield compressor.flush()


def decompress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    with requiring("zstandard", "Reading a compressed bundle"):
        import zstandard
    cursor = Cursor(chunks)

    def take(size: int) -> bytes:
        if len(data := cursor.take(size)) != size:
            raise Code.BUNDLE_TRUNCATED("The compressed bundle is cut off.")
        return data

    decoder = zstandard.ZstdDecompressor(max_window_size=limits.ZSTD_WINDOW_BYTES).decompressobj()
    try:
        head = take(5)
        head += take(zstandard.frame_header_size(head.ljust(18, b"\0")) - 5)
        decoder.decompress(head)
        last, pending = False, bytearray()
        while not last:
            block = take(3)
            fields = int.from_bytes(block, "little")
            last, kind, size = bool(fields & 1), fields >> 1 & 3, fields >> 3
            expanded = decoder.decompress(block + take(1 if kind == _RUN_LENGTH_BLOCK else size))
            if not expanded and not last:
                raise zstandard.ZstdError
            pending += expanded
            if last or len(pending) >= CHUNK:
                yield bytes(pending)
                pending.clear()
        if zstandard.get_frame_parameters(head).has_checksum:
            decoder.decompress(take(4))
    except zstandard.ZstdError:
        raise Code.BUNDLE_DAMAGED("The bundle's zstd frame is damaged, or needs a window above the limit.") from None
    if cursor.take(1):
        raise Code.BUNDLE_DAMAGED("Bytes follow the end of the bundle's zstd frame.")

"""Bytes carried in JSON, with their length and SHA-256, and the bounded expansion of gzip."""

from __future__ import annotations

import zlib

from msgspec import field

from evibag.ald import limits
from evibag.ald.codes import AldCode
from evibag.ald.typed_json import Count, Exact, Sha256
from evibag.cas.base.digest import digest_of, hex_of
from evibag.cas.base.errors import CasCode

GZIP_MAGIC = b"\x1f\x8b"

_GZIP = 16 + zlib.MAX_WBITS
_SLICE = 4096  # Deflate expands about a thousandfold at most, so to 4 MiB.


def sha256_of(data: bytes) -> str:
    return hex_of(digest_of(data))


class Payload(Exact, frozen=True):
    size: Count = field(name="bytes")
    sha256: Sha256
    data: bytes = field(name="data_base64")

    def checked(self, limit: int, what: str) -> bytes:
        limits.require(len(self.data), limit, what)
        if len(self.data) != self.size:
            raise AldCode.DAMAGED(f"{what} does not have the length that is stated for it.")
        if sha256_of(self.data) != self.sha256:
            raise AldCode.DAMAGED(f"{what} does not have the SHA-256 that is stated for it.")
        return self.data


def _expanded_size(data: bytes, limit: int, what: str) -> int:
    inflater, size = zlib.decompressobj(_GZIP), 0
    for start in range(0, len(data), _SLICE):
        size += len(inflater.decompress(data[start : start + _SLICE]))
        if size > limit:
            raise CasCode.LIMIT(f"Expanded, {what} has more than the limit of {limit:,} bytes.", limits.REMEDY)
        if inflater.unused_data:
            raise AldCode.MALFORMED(f"More bytes follow the one gzip member of {what}.")
    if not inflater.eof:
        raise AldCode.DAMAGED(f"The gzip data of {what} is cut off.")
    return size


def expand(data: bytes, limit: int, what: str) -> bytes:
    """Expand one gzip member. A first pass keeps nothing, so the size is known before it is allocated."""
    if not data.startswith(GZIP_MAGIC):
        raise AldCode.MALFORMED(f"Cannot read {what}: it is not gzip data.", "Give it as the app wrote it, compressed.")
    try:
        return zlib.decompress(data, _GZIP, _expanded_size(data, limit, what) + 1)
    except zlib.error:
        raise AldCode.DAMAGED(f"The gzip data of {what} is damaged.") from None

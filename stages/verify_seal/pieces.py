"""Cutting a large JSON array into smaller ones, so that only a part of it is ever parsed at once.

The pieces hold the same items, byte for byte, and each is still to be read as strictly as the whole would be.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterator

import msgspec

_PIECE = 1 << 20


def _cut(items: list[msgspec.Raw]) -> Iterator[bytes]:
    start, size = 0, 0
    for end, item in enumerate(items, 1):
        size += len(item)
        if size >= _PIECE or end == len(items):
            yield b"[%b]" % b",".join(items[start:end])
            start, size = end, 0


def pieces_of(data: bytes) -> Iterator[bytes]:
    """Whatever is small, or is not plainly an array of several items, is its own one piece."""
    if len(data) > _PIECE:
        start = len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0
        try:
            items = msgspec.json.decode(memoryview(data)[start:], type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError):
            items = []
        if len(items) > 1:
            return _cut(items)
    return iter((data,))

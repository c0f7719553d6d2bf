"""Cutting the inventory into blocks that can be checked side by side.

The cuts follow from the inventory alone, so no verdict depends on the number of cores. Nothing is
taken on trust here: a block's rows are parsed in full when it is checked, and must fill its length.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.metadata.rows import sizes_in, whole_lines
from evibag.cas.base.spool import Spool

ROW_BYTES = 512 << 10
TAR_BYTES = 8 << 20


class Block(NamedTuple):
    offset: int
    size: int
    """Where its rows are in the inventory."""
    rows_before: int
    rows: int
    length: int
    """The bytes that its members take in the tar."""


def _halved(lines: bytes) -> Iterator[tuple[int, int, int]]:
    sizes = sizes_in(lines)
    length = sum(map(ustar.entry_size, sizes))
    middle = lines.find(b"\n", len(lines) // 2, -1) + 1 or lines.rfind(b"\n", 0, -1) + 1
    if length > TAR_BYTES and middle:
        yield from _halved(lines[:middle])
        yield from _halved(lines[middle:])
    else:
        yield len(lines), len(sizes), length


def blocks_of(inventory: Spool) -> Iterator[Block]:
    offset = before = 0
    for lines in whole_lines(inventory.chunks(step=ROW_BYTES), paths.INVENTORY):
        for size, rows, length in _halved(lines):
            yield Block(offset, size, before, rows, length)
            offset, before = offset + size, before + rows

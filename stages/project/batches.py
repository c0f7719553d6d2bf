"""Cutting a stream into bounded groups, whose bounds follow from the data and never from the number of cores.

Rows on their way to a Parquet table, as JSON Lines.

A batch's bounds and weight follow from the evidence alone, never from the length of that JSON, which a library spells.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

from evibag.cas.base.strict_json import Json

Item = TypeVar("Item")

ITEMS = 1024
WEIGHT = 1 << 20


def grouped(weighed: Iterable[tuple[Item, int]], limit: int) -> Iterator[tuple[list[Item], int]]:
    """Each group, and its weight. An item that is over the limit is a group of its own."""
    group: list[Item] = []
    total = 0
    for item, weight in weighed:
        if group and (len(group) == ITEMS or total + weight > limit):
            yield group, total
            group, total = [], 0
        group.append(item)
        total += weight
    if group:
        yield group, total


_encode_lines = msgspec.json.Encoder().encode_lines


class Batch(NamedTuple):
    table: str
    rows: int
    weight: int
    """About how many bytes of source it stands for."""
    lines: bytes


def batch_of(table: str, rows: list[Json], weight: int) -> Batch:
    return Batch(table, len(rows), weight, _encode_lines(rows))


def batched(table: str, weighed: Iterable[tuple[Json, int]]) -> Iterator[Batch]:
    return (batch_of(table, rows, weight) for rows, weight in grouped(weighed, WEIGHT))


def packed(batches: Iterable[Batch]) -> Iterator[bytes]:
    for table, rows, weight, lines in batches:
        yield f"{table} {rows} {weight} {len(lines)}\n".encode()
        yield lines


def unpacked(file: BinaryIO) -> Iterator[Batch]:
    while header := file.readline():
        table, rows, weight, size = header.decode().split()
        yield Batch(table, int(rows), int(weight), file.read(int(size)))

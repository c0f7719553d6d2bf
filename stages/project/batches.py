"""Batches of rows for a Parquet table, as JSON Lines, and the rule that cuts rows into batches.

Row groups end where batches do, so the cuts shape a table's bytes. They depend on the evidence alone: never on the
number of cores, nor on the length of the JSON, which may change with the library that writes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

from evibag.cas.base.strict_json import Json

Item = TypeVar("Item")

ITEMS = 1024
WEIGHT = 1 << 20

_encode_lines = msgspec.json.Encoder().encode_lines


def grouped(weighed: Iterable[tuple[Item, int]], limit: int) -> Iterator[tuple[list[Item], int]]:
    """Cut (item, weight) pairs into lists of at most `ITEMS` items and `limit` weight. Yield each with its weight.

    An item that is over the limit gets a list of its own.
    """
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


class Batch(NamedTuple):
    """Consecutive rows of one table."""

    table: str
    rows: int
    weight: int
    """About how many bytes of evidence the rows stand for."""
    lines: bytes


def batch_of(table: str, rows: list[Json], weight: int) -> Batch:
    """Encode the rows as one batch."""
    return Batch(table, len(rows), weight, _encode_lines(rows))


def batched(table: str, weighed: Iterable[tuple[Json, int]]) -> Iterator[Batch]:
    """Cut (row, weight) pairs into batches."""
    return (batch_of(table, rows, weight) for rows, weight in grouped(weighed, WEIGHT))


def dump(batches: Iterable[Batch]) -> Iterator[bytes]:
    """Serialise batches for the store: a header line for each, and then its rows."""
    for table, rows, weight, lines in batches:
        yield f"{table} {rows} {weight} {len(lines)}\n".encode()
        yield lines


def load(file: BinaryIO) -> Iterator[Batch]:
    """Read the batches that `dump` wrote."""
    while header := file.readline():
        table, rows, weight, size = header.decode().split()
        yield Batch(table, int(rows), int(weight), file.read(int(size)))

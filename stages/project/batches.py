"""Rows on their way to a Parquet table, as JSON Lines.

A batch's bounds and weight follow from the evidence alone, never from the length of that JSON, which a library spells.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import msgspec

from evibag.cas.base.strict_json import Json
from evibag.stages.project import grouping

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
    return (batch_of(table, rows, weight) for rows, weight in grouping.grouped(weighed, grouping.WEIGHT))


def packed(batches: Iterable[Batch]) -> Iterator[bytes]:
    for table, rows, weight, lines in batches:
        yield f"{table} {rows} {weight} {len(lines)}\n".encode()
        yield lines


def unpacked(file: BinaryIO) -> Iterator[Batch]:
    while header := file.readline():
        table, rows, weight, size = header.decode().split()
        yield Batch(table, int(rows), int(weight), file.read(int(size)))

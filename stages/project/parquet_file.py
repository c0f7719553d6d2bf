"""Writing one Parquet file, the same bytes every time, a bounded batch at a time.

Parquet's bytes depend on how the input is chunked and on the writer's options. Here the row groups
follow from the rows alone, each is one chunk, and every option is fixed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet

from evibag.bundle.codes import Code
from evibag.cas.base.strict_json import Json
from evibag.cas.objects import Blob, Objects
from evibag.stages.project.parquet_tables import Table

Item = TypeVar("Item")
Rows = Iterable[tuple[Json, int]]
"""Each row, with about how many bytes of source it stands for."""

_BATCH_BYTES = 1 << 20
_GROUP_BYTES = 24 << 20
_WRITER = {
    "version": "2.6",
    "data_page_version": "1.0",
    "compression": "snappy",
    "use_dictionary": True,
    "write_statistics": True,
    "write_page_index": False,
    "write_page_checksum": False,
    "use_compliant_nested_type": True,
    "store_schema": False,
    "data_page_size": 1 << 20,
    "dictionary_pagesize_limit": 1 << 20,
    "write_batch_size": 1024,
}


def _grouped(items: Iterable[tuple[Item, int]], limit: int) -> Iterator[tuple[list[Item], int]]:
    group: list[Item] = []
    total = 0
    for item, weight in items:
        group.append(item)
        total += weight
        if total >= limit:
            yield group, total
            group, total = [], 0
    if group:
        yield group, total


def _write(row_type: pa.StructType, rows: Rows) -> tuple[pa.Buffer, list[int]]:
    sink, counts = pa.BufferOutputStream(), []
    batches = (
        (pa.RecordBatch.from_struct_array(pa.array(batch, row_type)), size)
        for batch, size in _grouped(rows, _BATCH_BYTES)
    )
    with pyarrow.parquet.ParquetWriter(sink, pa.schema(row_type), **_WRITER) as writer:
        for group, _ in _grouped(batches, _GROUP_BYTES):
            table = pa.Table.from_batches(group).combine_chunks()
            writer.write_table(table, row_group_size=len(table))
            counts.append(len(table))
    return sink.getvalue(), counts


def _reads_back(data: pa.Buffer, row_type: pa.StructType, counts: list[int]) -> bool:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    found = [len(file.read_row_group(group, use_threads=False)) for group in range(file.num_row_groups)]
    return found == counts and bool(file.schema_arrow.equals(pa.schema(row_type)))


def _validated(table: Table, rows: Rows) -> tuple[pa.Buffer, int]:
    try:
        data, counts = _write(table.row_type, rows)
        if _reads_back(data, table.row_type, counts):
            return data, sum(counts)
    except pa.ArrowInvalid:
        pass
    raise Code.PROJECTION_INVALID(f"The Parquet table {table.name} does not read back as it was written.")


@cache
def _empty(table: Table) -> tuple[pa.Buffer, int]:
    """A wide table costs milliseconds even without rows, and a batch has the same empty ones in every run."""
    return _validated(table, ())


def write_table(objects: Objects, table: Table, rows: Rows) -> tuple[Blob, int]:
    """Store the table once it has been read back. Return it and its row count."""
    rest = iter(rows)
    first = next(rest, None)
    data, count = _empty(table) if first is None else _validated(table, chain([first], rest))
    return objects.add([memoryview(data)]), count

"""Writing one Parquet file, the same bytes every time, a bounded batch at a time.

Parquet's bytes depend on how the input is chunked and on the writer's options. Here the row groups
follow from the rows alone, each is one chunk, and every option is fixed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from cas.objects import Blob, Objects
from stages.bundle.codes import Code

_GROUP_BYTES = 16 << 20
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


def _groups(blocks: Iterable[bytes]) -> Iterator[bytearray]:
    group = bytearray()
    for block in blocks:
        group += block
        if len(group) >= _GROUP_BYTES:
            yield group
            group = bytearray()
    if group:
        yield group


def _write(schema: pa.Schema, blocks: Iterable[bytes]) -> tuple[pa.Buffer, list[int]]:
    sink, counts = pa.BufferOutputStream(), []
    parse = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    with pyarrow.parquet.ParquetWriter(sink, schema, **_WRITER) as writer:
        for group in _groups(blocks):
            options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(group) + 1)
            table = pyarrow.json.read_json(pa.BufferReader(group), options, parse).combine_chunks()
            table.validate(full=True)
            writer.write_table(table, row_group_size=len(table))
            counts.append(group.count(b"\n"))
    return sink.getvalue(), counts


def _reads_back(data: pa.Buffer, schema: pa.Schema, counts: list[int]) -> bool:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    found = [len(file.read_row_group(group, use_threads=False)) for group in range(file.num_row_groups)]
    return found == counts and bool(file.schema_arrow.equals(schema))


def write_table(objects: Objects, name: str, schema: pa.Schema, blocks: Iterable[bytes]) -> tuple[Blob, int]:
    """Store the table whose rows are these blocks of JSON Lines, once it reads back. Return it and its row count."""
    try:
        data, counts = _write(schema, blocks)
        valid = _reads_back(data, schema, counts)
    except pa.ArrowInvalid:
        valid = False
    if not valid:
        raise Code.PROJECTION_INVALID(f"The Parquet table {name} does not read back as it was written.")
    return objects.add([memoryview(data)]), sum(counts)

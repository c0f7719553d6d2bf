"""Writing one Parquet file, the same bytes every time, a bounded row group at a time.

Parquet's bytes depend on how the input is chunked and on the writer's options. Here the row groups follow from
the rows alone, each is one chunk, and every option is fixed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet

from evibag.bundle.codes import Code
from evibag.cas.objects import Blob, Objects
from evibag.stages.project.batches import Batch
from evibag.stages.project.parquet_tables import Table
from evibag.stages.project.row_group import RowGroup

# Only the columns that order the rows, and times. Of any other, Arrow would hold several copies of the longest text.
_WITH_STATISTICS = ("label", "source_digest", "document_digest", "digest")
_WRITER = {
    "version": "2.6",
    "data_page_version": "1.0",
    "compression": "snappy",
    "use_dictionary": True,
    "write_page_index": False,
    "write_page_checksum": False,
    "use_compliant_nested_type": True,
    "store_schema": False,
    "data_page_size": 1 << 20,
    "dictionary_pagesize_limit": 1 << 20,
    "write_batch_size": 1024,
}


def _thrift_string(text: str) -> bytes:
    """As the compact protocol has it: the length, seven bits at a time from the lowest, and then the bytes."""
    data, prefix = text.encode(), bytearray()
    length = len(data)
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + data


def _created_by(release: str) -> str:
    return f"parquet-cpp-arrow version {release}"


def _as_written_by(release: str, data: pa.Buffer) -> pa.Buffer:
    """The file, naming that release as its writer. No offset lies past `created_by`, and nor does any other text."""
    own = _created_by(pa.cpp_version)
    if own == _created_by(release):
        return data
    whole = memoryview(data)
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    before, _, after = bytes(whole[start:-8]).rpartition(_thrift_string(own))
    footer = before + _thrift_string(_created_by(release)) + after
    sink = pa.BufferOutputStream()
    for piece in (whole[:start], footer, len(footer).to_bytes(4, "little"), whole[-4:]):
        sink.write(piece)
    return sink.getvalue()


class TableFile:
    """A table that is being written. It is stored only once it has been read back."""

    def __init__(self, table: Table, release: str) -> None:
        self.table = table
        self._release = release
        self._sink = pa.BufferOutputStream()
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        self._group = RowGroup(table.schema)
        self._written: list[int] = []

    def add(self, opening: bytes, batch: Batch) -> None:
        """A full group waits until now to be written, so that a large document's other copies are gone."""
        with self._refusing():
            if self._group.full:
                self._write_group()
            self._group.add(opening, batch)

    def store(self, objects: Objects) -> tuple[Blob, int]:
        """Return the file and its row count."""
        data = self._finished() if self._group.rows else _empty(self.table, self._release)
        return objects.add([memoryview(data)]), sum(self._written)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            message = f"The Parquet table {self.table.name} does not read back as it was written."
            raise Code.PROJECTION_INVALID(message) from error

    def _opened(self) -> pyarrow.parquet.ParquetWriter:
        if self._writer is None:
            schema = self.table.schema
            ordered = [name for name in schema.names if name in _WITH_STATISTICS or name.endswith("_utc")]
            self._writer = pyarrow.parquet.ParquetWriter(self._sink, schema, write_statistics=ordered, **_WRITER)
        return self._writer

    def _write_group(self) -> None:
        self._opened().write_table(self._group.table(), row_group_size=self._group.rows)
        self._written.append(self._group.rows)
        self._group = RowGroup(self.table.schema)
        pa.default_memory_pool().release_unused()

    def _finished(self) -> pa.Buffer:
        with self._refusing():
            if self._group.rows:
                self._write_group()
            self._opened().close()
            data = _as_written_by(self._release, self._sink.getvalue())
            file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), pre_buffer=False)
            groups = [len(file.read_row_group(group, use_threads=False)) for group in range(file.num_row_groups)]
            expected = (self._written, self.table.schema, _created_by(self._release))
            if (groups, file.schema_arrow, file.metadata.created_by) != expected:
                raise pa.ArrowInvalid("The rows, the schema or the writer's name differ.")
        return data


@lru_cache(maxsize=16)
def _empty(table: Table, release: str) -> pa.Buffer:
    """A wide table costs milliseconds even without rows, and many exports have the same empty ones."""
    return TableFile(table, release)._finished()

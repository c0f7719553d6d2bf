"""Writing one Parquet file, the same bytes every time, a bounded row group at a time.

Parquet's bytes depend on how the input is chunked and on the writer's options. Here the row groups follow from
the rows alone, each is one chunk, and every option is fixed. Arrow opens the file itself, so it holds nothing
of Python's.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet

from evibag.bundle.codes import Code
from evibag.cas.base.streams import CHUNK, file_chunks
from evibag.cas.objects import Blob, Objects
from evibag.stages.project.arrow_json import FRUGAL_POOL, RowGroup
from evibag.stages.project.batches import Batch
from evibag.stages.project.parquet_tables import Table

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
    "memory_pool": FRUGAL_POOL,
}
# A wide table costs milliseconds even without rows, and many exports have the same empty ones.
_empty_files: dict[tuple[str, int, str], bytes] = {}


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


def _name_as_writer(release: str, path: bytes) -> None:
    """No offset lies past `created_by`, and nor does any other text."""
    own = _created_by(pa.cpp_version)
    if own == _created_by(release):
        return
    with open(path, "r+b") as file:
        file.seek(-8, os.SEEK_END)
        size, magic = int.from_bytes(file.read(4), "little"), file.read(4)
        start = file.seek(-8 - size, os.SEEK_END)
        before, _, after = file.read(size).rpartition(_thrift_string(own))
        footer = before + _thrift_string(_created_by(release)) + after
        file.seek(start)
        file.write(footer + len(footer).to_bytes(4, "little") + magic)
        file.truncate()


class TableFile:
    """A table that is being written to a working file. It is stored only once it has been read back."""

    def __init__(self, table: Table, release: str, objects: Objects) -> None:
        self.table = table
        self._release = release
        self._objects = objects
        self._held = ExitStack()
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        self._group = RowGroup(table.schema)
        self._written: list[int] = []

    def __enter__(self) -> Self:
        self._path = self._held.enter_context(self._objects.working_file())
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._writer:
            # Or it would try again as it is collected, and print why it could not.
            with suppress(OSError):
                self._writer.close()
        self._held.__exit__(*failure)

    def add(self, opening: bytes, batch: Batch) -> None:
        """A full group waits until now to be written, so that a large document's other copies are gone."""
        with self._refusing():
            if self._group.full:
                self._write_group()
            self._group.add(opening, batch)

    def write(self, rows: pa.Table) -> None:
        """Write one row group, whose columns must each be one chunk."""
        with self._refusing():
            self._opened().write_table(rows, row_group_size=len(rows))
        self._written.append(len(rows))

    def store(self) -> tuple[Blob, int]:
        """Return the file and its row count."""
        if self._group.rows or self._written:
            return self._objects.add(self._finished()), sum(self._written)
        key = (self.table.name, len(self.table.leading), self._release)
        if key not in _empty_files:
            _empty_files[key] = b"".join(self._finished())
        return self._objects.add([_empty_files[key]]), 0

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            message = f"The Parquet table {self.table.name} does not read back as it was written."
            raise Code.PROJECTION_INVALID(message) from error

    def _opened(self) -> pyarrow.parquet.ParquetWriter:
        if self._writer is None:
            schema, sink = self.table.schema, self._held.enter_context(pa.OSFile(self._path, "wb"))
            ordered = [name for name in schema.names if name in _WITH_STATISTICS or name.endswith("_utc")]
            self._writer = pyarrow.parquet.ParquetWriter(sink, schema, write_statistics=ordered, **_WRITER)
        return self._writer

    def _write_group(self) -> None:
        self.write(self._group.table())
        self._group = RowGroup(self.table.schema)
        pa.default_memory_pool().release_unused()

    def _finished(self) -> Iterator[bytes]:
        with self._refusing():
            if self._group.rows:
                self._write_group()
            self._opened().close()
            _name_as_writer(self._release, self._path)
            data = self._held.enter_context(pa.OSFile(self._path, memory_pool=FRUGAL_POOL))
            file = pyarrow.parquet.ParquetReader(FRUGAL_POOL)
            file.open(data, buffer_size=CHUNK, pre_buffer=False)
            groups = [len(file.read_row_group(group, use_threads=False)) for group in range(file.num_row_groups)]
            expected = (self._written, self.table.schema, _created_by(self._release))
            if (groups, file.schema_arrow, file.metadata.created_by) != expected:
                raise pa.ArrowInvalid("The rows, the schema or the writer's name differ.")
        data.seek(0)
        return file_chunks(data)

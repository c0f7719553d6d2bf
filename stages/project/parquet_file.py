"""Writing one Parquet file, a bounded row group at a time, with the same bytes every time.

Parquet's bytes depend on how the input is chunked and on the writer's options. Here the row groups depend on the rows
alone, each is one chunk, and every option is fixed. Arrow opens the file itself, so it holds no Python object.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import pyarrow as pa
import pyarrow.parquet

from evibag.bundle.codes import Code
from evibag.cas.base.digest import Blob
from evibag.cas.base.streams import CHUNK, file_chunks
from evibag.cas.store import Store
from evibag.stages.project import parquet_tables
from evibag.stages.project.arrow_json import POOL, array_of, joined, read_lines
from evibag.stages.project.batches import Batch
from evibag.stages.project.parquet_tables import Table

# A row group ends with the batch that reaches either limit.
_GROUP_ROWS = 8_192
_GROUP_WEIGHT = 8 << 20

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
    "memory_pool": POOL,
}
_INSTANT = pa.timestamp("us", "UTC")

# A wide table costs milliseconds even without rows, and every export of a batch has the same empty tables.
_empty_files: dict[tuple[str, int, str], bytes] = {}

Leading = tuple[str | None, ...]
"""One run's values for a table's leading columns."""


@cache
def _arrow_type(kind: str, instant: pa.DataType) -> pa.DataType:
    """Return the Arrow type for a kind. `instant` is the type for `utc`, which is an integer in a row's JSON."""
    if kind in parquet_tables.LEAF_TYPES:
        return instant if kind == "utc" else pa.type_for_alias(parquet_tables.LEAF_TYPES[kind])
    if kind[0] == "[":
        return pa.list_(_arrow_type(kind[1:-1], instant))
    if kind[0] == "{":
        return pa.list_(pa.struct({"key": pa.string(), "value": _arrow_type(kind[1:-1], instant)}))
    parts = (
        parquet_tables.SCALAR_PARTS
        if kind == "scalar"
        else parquet_tables.with_companions(parquet_tables.STRUCTURES[kind])
    )
    return _struct_type(parts, instant)


def _struct_type(kinds: Mapping[str, str], instant: pa.DataType) -> pa.StructType:
    return pa.struct({name: _arrow_type(kind, instant) for name, kind in kinds.items()})


def _thrift_string(text: str) -> bytes:
    """Encode text in Thrift's compact protocol: its length, seven bits at a time from the lowest, then its bytes."""
    data, prefix = text.encode(), bytearray()
    length = len(data)
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + data


def _created_by(release: str) -> str:
    return f"parquet-cpp-arrow version {release}"


def _set_created_by(path: bytes, release: str) -> None:
    """Make the footer name the recorded pyarrow release as its writer. No offset or other text follows that field."""
    if release == pa.cpp_version:
        return
    with open(path, "r+b") as file:
        file.seek(-8, os.SEEK_END)
        size, magic = int.from_bytes(file.read(4), "little"), file.read(4)
        start = file.seek(-8 - size, os.SEEK_END)
        before, _, after = file.read(size).rpartition(_thrift_string(_created_by(pa.cpp_version)))
        footer = before + _thrift_string(_created_by(release)) + after
        file.seek(start)
        file.write(footer + len(footer).to_bytes(4, "little") + magic)
        file.truncate()


def _close(writer: pyarrow.parquet.ParquetWriter) -> None:
    with suppress(OSError):
        writer.close()


class TableFile:
    """A table that is being written to a working file. It enters the store only once it has been read back.

    Give it rows as JSON with `add`, or as Arrow columns with `add_columns`, but not both. Leaving `held` closes
    and removes the working file.
    """

    def __init__(self, table: Table, release: str, objects: Store, held: ExitStack) -> None:
        self.table = table
        self._release = release
        self._objects = objects
        self._parsed_type = _struct_type(table.kinds, pa.int64())
        self._schema = pa.schema(_struct_type({each.column: "text" for each in table.leading} | table.kinds, _INSTANT))
        self._held = held
        self._path = held.enter_context(objects.working_file())
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        self._group_sizes: list[int] = []
        self._start_group()

    def _start_group(self) -> None:
        self._unparsed: list[bytes] = []
        self._parsed: list[pa.StructArray] = []
        self._rows_by_run = Counter[Leading]()
        self._rows = self._weight = self._unparsed_size = 0

    def add(self, leading: Leading, batch: Batch) -> None:
        """Append a batch of one run's rows."""
        # Write a full row group only now, when the caller has freed its copies of the last large document.
        if self._rows >= _GROUP_ROWS or self._weight >= _GROUP_WEIGHT:
            self.end_group()
        self._rows_by_run[leading] += batch.rows
        self._rows += batch.rows
        self._weight += batch.weight
        if self._unparsed_size + len(batch.lines) > CHUNK:
            self._parse()
        self._unparsed.append(batch.lines)
        self._unparsed_size += len(batch.lines)

    def add_columns(self, leading: Leading, columns: list[pa.Array]) -> None:
        """Append rows of one run, given as every column but the leading ones. The caller ends each row group."""
        self._parsed.append(pa.StructArray.from_arrays(columns, fields=list(self._parsed_type)))
        self._rows_by_run[leading] += len(columns[0])
        self._rows += len(columns[0])

    def _parse(self) -> None:
        if self._unparsed:
            with self._as_projection_error():
                self._parsed.append(read_lines(self._unparsed, self._parsed_type))
            self._unparsed, self._unparsed_size = [], 0

    def end_group(self) -> None:
        """Write the rows that were added since the last row group as the next one."""
        if not self._rows:
            return
        self._parse()
        with self._as_projection_error():
            columns, counts = [], self._rows_by_run.values()
            for values in zip(*self._rows_by_run, strict=True):
                cells = zip(array_of(values, pa.string()), counts, strict=True)
                columns.append(joined([pa.repeat(cell, count, POOL) for cell, count in cells]))
            columns += joined(self._parsed).flatten(POOL)
            typed = [column.view(kind) for column, kind in zip(columns, self._schema.types, strict=True)]
            rows = pa.Table.from_arrays(typed, schema=self._schema)
            if self._weight >= _GROUP_WEIGHT:
                # The C library would keep what parsing a large document freed, on top of what writing it needs.
                POOL.release_unused()
            self._start_group()
            self._opened().write_table(rows, row_group_size=len(rows))
        self._group_sizes.append(len(rows))

    def store(self) -> tuple[Blob, int]:
        """Finish the file, check it and store it. Return it and its number of rows."""
        self.end_group()
        if self._group_sizes:
            return self._objects.add(self._checked_bytes()), sum(self._group_sizes)
        key = (self.table.name, len(self.table.leading), self._release)
        if key not in _empty_files:
            _empty_files[key] = b"".join(self._checked_bytes())
        return self._objects.add([_empty_files[key]]), 0

    @contextmanager
    def _as_projection_error(self) -> Iterator[None]:
        """Report Arrow's complaints as `projection.invalid`. An error of the system, such as a full disk, passes."""
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            message = f"The Parquet table {self.table.name} does not read back as it was written."
            raise Code.PROJECTION_INVALID(message) from error

    def _opened(self) -> pyarrow.parquet.ParquetWriter:
        if self._writer is None:
            sink = self._held.enter_context(pa.OSFile(self._path, "wb"))
            ordered = [name for name in self._schema.names if name in _WITH_STATISTICS or name.endswith("_utc")]
            self._writer = pyarrow.parquet.ParquetWriter(sink, self._schema, write_statistics=ordered, **_WRITER)
            # An open writer would try to close itself when it is collected, and print why it could not.
            self._held.callback(_close, self._writer)
        return self._writer

    def _checked_bytes(self) -> Iterator[bytes]:
        """Close the file, read every row group back, and return the file's bytes."""
        with self._as_projection_error():
            self._opened().close()
            _set_created_by(self._path, self._release)
            data = self._held.enter_context(pa.OSFile(self._path, memory_pool=POOL))
            file = pyarrow.parquet.ParquetReader(POOL)
            file.open(data, buffer_size=CHUNK, pre_buffer=False)
            sizes = [len(file.read_row_group(group, use_threads=False)) for group in range(file.num_row_groups)]
            expected = (self._group_sizes, self._schema, _created_by(self._release))
            if (sizes, file.schema_arrow, file.metadata.created_by) != expected:
                raise pa.ArrowInvalid("The rows, the schema or the writer's name differ.")
        data.seek(0)
        return file_chunks(data)

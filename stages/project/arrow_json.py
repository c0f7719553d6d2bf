"""Arrow's values from JSON, read by Arrow. What is too long for its reader is taken apart first.

Arrow is given only memory of its own: a buffer that Python owns, if one of Arrow's threads releases it as Python
exits, aborts the process.

One row group of a table, gathered from batches of JSON Lines. Its values do not depend on how they are parsed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import msgspec
import pyarrow as pa
import pyarrow.json
from msgspec import Raw

from evibag.stages.project import arrow_json, batches
from evibag.stages.project.batches import Batch

# The JSON reader of pyarrow 27 refuses a line of 1,000,000 bytes.
LONGEST_LINE = 900_000

# For what may be large. Arrow's default pool keeps much of what it has freed.
FRUGAL_POOL = pa.system_memory_pool()

_NULL = Raw(b"null")
fields_decoder = msgspec.json.Decoder(dict[str, Raw])
_items_decoder = msgspec.json.Decoder(list[Raw])


def read_lines(lines: pa.Buffer, schema: pa.Schema) -> pa.Table:
    """No line may be longer than `LONGEST_LINE`."""
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=lines.size)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
    return pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)


def structures(rows: Sequence[Mapping[str, Raw]], kind: pa.StructType) -> pa.StructArray:
    """From the JSON of each field, which may have any length."""
    if set().union(*rows) - {field.name for field in kind}:
        raise pa.ArrowInvalid("A row has an unexpected field.")
    columns = [_array((row.get(field.name, _NULL) for row in rows), field.type) for field in kind]
    return pa.StructArray.from_arrays(columns, fields=list(kind))


def _array(values: Iterable[Raw], kind: pa.DataType) -> pa.Array:
    groups = batches.grouped(((value, len(value)) for value in values), LONGEST_LINE)
    parts = [_long(group[0], kind) if length > LONGEST_LINE else _short(group, kind) for group, length in groups]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts, FRUGAL_POOL)


def _short(values: Iterable[Raw], kind: pa.DataType) -> pa.Array:
    lines = pa.BufferOutputStream()
    lines.write(msgspec.json.Encoder().encode_lines([{"value": value} for value in values]))
    table = read_lines(lines.getvalue(), pa.schema({"value": kind}))
    return pa.concat_arrays(table["value"].chunks, FRUGAL_POOL)


def _long(value: Raw, kind: pa.DataType) -> pa.Array:
    if pa.types.is_struct(kind):
        return structures([fields_decoder.decode(value)], kind)
    if pa.types.is_list(kind):
        items = _array(_items_decoder.decode(value), kind.value_type)
        return pa.ListArray.from_arrays(_short([Raw(b"0"), Raw(b"%d" % len(items))], pa.int32()), items, kind)
    return pa.array([msgspec.json.decode(value)], kind)


_WEIGHT = 8 << 20
_ROWS = 8_192
_PARSED_AT = 1 << 20


def _as_parsed(kind: pa.DataType) -> pa.DataType:
    """A row gives an instant as an integer, which the JSON reader would not take for a timestamp."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_as_parsed(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_as_parsed(kind.value_type))
    return pa.int64() if pa.types.is_timestamp(kind) else kind


def _has_long_line(lines: bytes, longest: int) -> bool:
    start = 0
    while len(lines) - start > longest:
        end = lines.rfind(b"\n", start, start + max(longest, 0))
        if end < 0:
            return True
        start = end + 1
    return False


class RowGroup:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._lines = pa.BufferOutputStream()
        self._parsed: list[pa.Table] = []
        self._weight = 0
        self.rows = 0

    @property
    def full(self) -> bool:
        return self.rows >= _ROWS or self._weight >= _WEIGHT

    @cached_property
    def _parsed_type(self) -> pa.StructType:
        return _as_parsed(pa.struct(self._schema))

    def add(self, opening: bytes, batch: Batch) -> None:
        """Add the rows, with `opening` in place of the brace that starts each."""
        self.rows += batch.rows
        self._weight += batch.weight
        if _has_long_line(batch.lines, arrow_json.LONGEST_LINE - len(opening)):
            self._parse()
            self._parse_long(opening, batch.lines)
            return
        self._lines.write(opening)
        self._lines.write(memoryview(batch.lines.replace(b"\n{", b"\n" + opening))[1:])
        if self._lines.tell() >= _PARSED_AT:
            self._parse()

    def table(self) -> pa.Table:
        """The rows as one chunk, since chunks shape Parquet's pages."""
        self._parse()
        parsed, self._parsed = self._parsed, []
        columns = zip(pa.concat_tables(parsed).combine_chunks().columns, self._schema.types, strict=True)
        typed = [pa.chunked_array([chunk.view(kind) for chunk in column.chunks]) for column, kind in columns]
        return pa.Table.from_arrays(typed, schema=self._schema)

    def _parse(self) -> None:
        if not self._lines.tell():
            return
        lines, self._lines = self._lines.getvalue(), pa.BufferOutputStream()
        self._parsed.append(arrow_json.read_lines(lines, pa.schema(self._parsed_type)))

    def _parse_long(self, opening: bytes, lines: bytes) -> None:
        leading = arrow_json.fields_decoder.decode(opening.removesuffix(b",") + b"}")
        rows = [leading | row for row in arrow_json.fields_decoder.decode_lines(lines)]
        self._parsed.append(pa.Table.from_struct_array(arrow_json.structures(rows, self._parsed_type)))

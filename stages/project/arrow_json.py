"""Arrow's values from JSON, read by Arrow. What is too long for its reader is taken apart first.

Arrow is given only memory of its own: a buffer that Python owns, if one of Arrow's threads releases it as Python
exits, aborts the process.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import pyarrow as pa
import pyarrow.json
from msgspec import Raw

from evibag.stages.project import grouping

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
    groups = grouping.grouped(((value, len(value)) for value in values), LONGEST_LINE)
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

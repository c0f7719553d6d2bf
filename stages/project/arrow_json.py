"""Arrow arrays from JSON of any length, made by Arrow's own JSON reader.

`pyarrow.array` is not used, since it would import pandas into a program that calls evibag. Arrow is given only memory
of its own: if one of its threads releases a buffer that Python owns while Python exits, the process aborts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import msgspec
import pyarrow as pa
import pyarrow.json
from msgspec import Raw

from evibag.cas.base.strict_json import Json
from evibag.stages.project import batches

# The JSON reader of pyarrow 27 refuses a line of 1,000,000 bytes.
LONGEST_LINE = 900_000

# Arrow's default pool keeps much of what it has freed.
POOL = pa.system_memory_pool()

_NULL = Raw(b"null")
_fields = msgspec.json.Decoder(dict[str, Raw])
_items = msgspec.json.Decoder(list[Raw])


def arrow_buffer(*chunks: bytes) -> pa.Buffer:
    """Copy the chunks into one buffer that Arrow owns."""
    buffer = pa.allocate_buffer(sum(map(len, chunks)), POOL)
    writer = pa.FixedSizeBufferWriter(buffer)
    for chunk in chunks:
        writer.write(chunk)
    return buffer


def read_short_lines(chunks: Sequence[bytes], kind: pa.StructType, unknown_fields: str = "error") -> pa.StructArray:
    """Parse JSON Lines, none longer than `LONGEST_LINE`. `unknown_fields` is `error` or `ignore`."""
    lines = arrow_buffer(*chunks)
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=lines.size + 1)
    parsing = pyarrow.json.ParseOptions(pa.schema(kind), unexpected_field_behavior=unknown_fields)
    (batch,) = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing, POOL).to_batches()
    return batch.to_struct_array()


def read_lines(chunks: Sequence[bytes], kind: pa.StructType) -> pa.StructArray:
    """Parse chunks of whole JSON Lines. If a line is too long for Arrow, the lines are parsed field by field."""
    if any(map(_has_long_line, chunks)):
        return _structs([row for chunk in chunks for row in _fields.decode_lines(chunk)], kind)
    return read_short_lines(chunks, kind)


def array_of(values: Iterable[Json], kind: pa.DataType) -> pa.Array:
    """Make an array from one or more Python values, as `pyarrow.array` does."""
    return _array((Raw(msgspec.json.encode(value)) for value in values), kind)


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """Concatenate arrays. A single array is not copied."""
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts, POOL)


def _has_long_line(lines: bytes) -> bool:
    start = 0
    while len(lines) - start > LONGEST_LINE:
        end = lines.rfind(b"\n", start, start + LONGEST_LINE)
        if end < 0:
            return True
        start = end + 1
    return False


def _structs(rows: Sequence[dict[str, Raw]], kind: pa.StructType) -> pa.StructArray:
    """Make a struct array from the JSON text of each field of each row."""
    if set().union(*rows) - {field.name for field in kind}:
        raise pa.ArrowInvalid("A row has an unexpected field.")
    columns = [_array((row.get(field.name, _NULL) for row in rows), field.type) for field in kind]
    return pa.StructArray.from_arrays(columns, fields=list(kind))


def _array(values: Iterable[Raw], kind: pa.DataType) -> pa.Array:
    """Make an array from the JSON text of each value."""
    groups = batches.grouped(((value, len(value)) for value in values), LONGEST_LINE)
    return joined([_long(group[0], kind) if size > LONGEST_LINE else _short(group, kind) for group, size in groups])


def _short(values: Iterable[Raw], kind: pa.DataType) -> pa.Array:
    lines = b'{"value":%b}' % b'}\n{"value":'.join(values)
    return read_short_lines([lines], pa.struct({"value": kind})).field(0)


def _long(value: Raw, kind: pa.DataType) -> pa.Array:
    """Make an array of one value that is too long for Arrow's reader, from its fields, its items or its text."""
    if pa.types.is_struct(kind):
        return _structs([_fields.decode(value)], kind)
    if pa.types.is_list(kind):
        items = _array(_items.decode(value), kind.value_type)
        return pa.ListArray.from_arrays(array_of([0, len(items)], pa.int32()), items, kind)
    text = arrow_buffer(msgspec.json.decode(value).encode())
    return pa.Array.from_buffers(kind, 1, [None, array_of([0, text.size], pa.int32()).buffers()[1], text])

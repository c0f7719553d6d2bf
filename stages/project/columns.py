"""What follows from a declared type: its Arrow type, and its columns' entries in the dictionary."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import pyarrow as pa

from evibag.stages.project.declaration import Column
from evibag.stages.project.fields import STRUCTURES, SUFFIXES
from evibag.stages.project.meanings import meaning_of

ENCODINGS = {
    "text": "The string, unchanged. A digit-shaped ID stays a string.",
    "boolean": "The boolean, unchanged.",
    "integer": "The integer if it fits in 64 bits; otherwise null. The _json column beside it has its digits.",
    "timestamp": "The timestamp's text, unchanged, with its offset and precision.",
    "utc": "The same instant in UTC, cut to microseconds. Null for a leap second, a year outside 1678 to 2261, or "
    "text that is not RFC 3339.",
    "scalar": "A value that may be a string, number or boolean. json is its exact JSON, and each of text, integer, "
    "number and boolean that can hold it is set too. number is an integer that a double holds exactly, or the double "
    "nearest to a number written with a fraction or an exponent.",
    "json": "Exact JSON text, for what the contract leaves open or defines recursively. Numbers keep their spelling, "
    "and strings are escaped as in RFC 8785.",
    "key": "The key of a map, which is stored as a list of key and value pairs in the sealed order.",
    "derived": "Made by the export; see the column's meaning.",
}

_SCALAR_PARTS = {
    "text": (pa.string(), "a string"),
    "integer": (pa.int64(), "an integer of 64 bits"),
    "number": (pa.float64(), "a number, as a double"),
    "boolean": (pa.bool_(), "a boolean"),
}
_LEAVES = {
    "text": pa.string(),
    "timestamp": pa.string(),
    "utc": pa.timestamp("us", "UTC"),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "json": pa.string(),
    "scalar": pa.struct({"json": pa.string()} | {part: arrow for part, (arrow, _) in _SCALAR_PARTS.items()}),
}
_BESIDE = {"timestamp": ("utc", "The instant of {}, in UTC."), "integer": ("json", "The exact digits of {}.")}


@cache
def arrow_type(kind: str) -> pa.DataType:
    if kind in _LEAVES:
        return _LEAVES[kind]
    if kind[0] == "[":
        return pa.list_(arrow_type(kind[1:-1]))
    if kind[0] == "{":
        return pa.list_(pa.struct({"key": pa.string(), "value": arrow_type(kind[1:-1])}))
    return pa.struct([field for name in STRUCTURES[kind] for field in arrow_fields(kind, name)])


def arrow_fields(structure: str, name: str) -> Iterator[pa.Field]:
    kind = STRUCTURES[structure][name]
    yield pa.field(name, arrow_type(kind))
    if kind in _BESIDE:
        yield pa.field(name + SUFFIXES[kind], arrow_type(_BESIDE[kind][0]))


def columns(kind: str, column: str, source: str, meaning: str) -> Iterator[Column]:
    """An entry for every leaf column. `[]` in a name is any item of a list."""
    if kind == "scalar":
        yield Column(f"{column}.json", "string", kind, meaning, source)
        for part, (arrow, what) in _SCALAR_PARTS.items():
            yield Column(f"{column}.{part}", str(arrow), kind, f"The value in json, if it is {what}.", source)
    elif kind in _LEAVES:
        yield Column(column, str(_LEAVES[kind]), kind, meaning, source)
    elif kind[0] == "[":
        yield from columns(kind[1:-1], f"{column}[]", f"{source}/*", meaning)
    elif kind[0] == "{":
        yield Column(
            f"{column}[].key", "string", "key", f"An entry's name in {column.rpartition('.')[2]}.", f"{source}/*"
        )
        yield from columns(kind[1:-1], f"{column}[].value", f"{source}/*", meaning)
    else:
        for name in STRUCTURES[kind]:
            yield from field_columns(kind, name, f"{column}.", source)


def field_columns(structure: str, name: str, prefix: str = "", source: str = "") -> Iterator[Column]:
    kind, column, source = STRUCTURES[structure][name], prefix + name, f"{source}/{name}"
    yield from columns(kind, column, source, meaning_of(structure, name))
    if kind in _BESIDE:
        encoding, meaning = _BESIDE[kind]
        yield from columns(encoding, column + SUFFIXES[kind], source, meaning.format(name))

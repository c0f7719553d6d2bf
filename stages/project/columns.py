"""Declared field types, and what follows from each: its Arrow type, its dictionary entries, and its encoder.

A type is `text`, `boolean`, `integer`, `timestamp`, `scalar`, `json`, `[item]`, `{value}`, or the name
of a structure. Encoders turn a source value into the value that Arrow takes for that type, and raise
`Misfit` for anything that the declaration does not describe.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import pyarrow as pa

from evibag.cas.base.strict_json import Json
from evibag.stages.project.declaration import Column

ENCODINGS = {
    "text": "The string, unchanged. A digit-shaped ID stays a string.",
    "boolean": "The boolean, unchanged.",
    "integer": "The integer if it fits in 64 bits; otherwise null. The _json column beside it has its digits.",
    "timestamp": "The timestamp's text, unchanged, with its offset and precision.",
    "utc": "The same instant in UTC nanoseconds, if that is exact. Null for a leap second, digits below a "
    "nanosecond, a year outside 1678 to 2261, or text that is not RFC 3339.",
    "scalar": "A value that may be a string, number or boolean. json is its exact JSON; the one of text, integer, "
    "number and boolean that matches is set too. number is the nearest double, and is never set for an integer.",
    "json": "Exact JSON text, for what the contract leaves open or defines recursively. Numbers keep their spelling.",
    "key": "The key of a map, which is stored as a list of key and value pairs in the sealed order.",
    "derived": "Made by the export; see the column's meaning.",
}

decode_exact = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
"""Decodes a document so that no number passes through a float."""

_encode = msgspec.json.Encoder().encode
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt]((?:[01]\d|2[0-3]):\d\d:\d\d)(?:\.(\d{1,9})0*)?([Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)",
    re.ASCII,
)
_SCALAR_PARTS = {
    "json": pa.string(),
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
}

Encoder = Callable[[Json, str, list[str]], Json]
"""Takes a value that is not null, its JSON Pointer, and the list that collects the pointers of nulls."""


class Misfit(Exception):
    """The document has a field, or a type of value, that the mapping does not declare."""


def _exactly(kind: type) -> Encoder:
    def encode(value: Json, at: str, nulls: list[str]) -> Json:
        if type(value) is not kind:
            raise Misfit("wrong-type")
        return value

    return encode


def _json(value: Json, *_: object) -> str:
    return _encode(value).decode()


def _integer(value: Json, *_: object) -> int | None:
    # JSON Schema counts 6036.0 as an integer, so a number is no misfit here.
    if type(value) is not int and type(value) is not msgspec.Raw:
        raise Misfit("wrong-type")
    return value if type(value) is int and -(2**63) <= value < 2**63 else None


def _scalar(value: Json, *_: object) -> Json:
    if type(value) is int:
        return {"json": _json(value), "integer": _integer(value)}
    if type(value) is msgspec.Raw:
        return {"json": _json(value), "number": float(bytes(value))}
    if type(value) is str or type(value) is bool:
        return {"json": _json(value), "text" if type(value) is str else "boolean": value}
    raise Misfit("wrong-type")


def utc_nanoseconds(text: str) -> int | None:
    """Nanoseconds since the epoch, if they hold the timestamp's instant exactly."""
    match = _RFC_3339.fullmatch(text)
    if match is None or not "1678" <= text[:4] <= "2261":
        return None
    try:
        elapsed = datetime.fromisoformat(f"{match[1]}T{match[2]}{match[4].upper()}") - _EPOCH
    except ValueError:
        return None
    return (elapsed.days * 86_400 + elapsed.seconds) * 10**9 + int((match[3] or "").ljust(9, "0"))


class _Leaf(NamedTuple):
    arrow: pa.DataType
    encode: Encoder


class _Sibling(NamedTuple):
    """A second column, beside a field's own."""

    suffix: str
    encoding: str
    arrow: pa.DataType
    encode: Callable[[Json], Json]


_LEAVES = {
    "text": _Leaf(pa.string(), _exactly(str)),
    "timestamp": _Leaf(pa.string(), _exactly(str)),
    "boolean": _Leaf(pa.bool_(), _exactly(bool)),
    "integer": _Leaf(pa.int64(), _integer),
    "json": _Leaf(pa.string(), _json),
    "scalar": _Leaf(pa.struct(_SCALAR_PARTS), _scalar),
}
_SIBLINGS = {
    "timestamp": _Sibling("_utc", "utc", pa.timestamp("ns", "UTC"), utc_nanoseconds),
    "integer": _Sibling("_json", "json", pa.string(), _json),
}


class Types:
    """A set of named structures, each a map from field name to type."""

    def __init__(self, structures: Mapping[str, Mapping[str, str]]) -> None:
        self._structures = structures
        self._encoders = {name: leaf.encode for name, leaf in _LEAVES.items()}
        self._arrow = {name: leaf.arrow for name, leaf in _LEAVES.items()}

    def arrow(self, kind: str) -> pa.DataType:
        if kind not in self._arrow:
            if kind[0] == "[":
                made = pa.list_(self.arrow(kind[1:-1]))
            elif kind[0] == "{":
                made = pa.list_(pa.struct({"key": pa.string(), "value": self.arrow(kind[1:-1])}))
            else:
                fields = []
                for name, field in self._structures[kind].items():
                    fields.append((name, self.arrow(field)))
                    if sibling := _SIBLINGS.get(field):
                        fields.append((name + sibling.suffix, sibling.arrow))
                made = pa.struct(fields)
            self._arrow[kind] = made
        return self._arrow[kind]

    def columns(self, kind: str, column: str = "", source: str = "") -> Iterator[Column]:
        """An entry for every leaf column. `[]` in a name is any item of a list."""
        if kind == "scalar":
            yield from (Column(f"{column}.{part}", str(arrow), kind, source) for part, arrow in _SCALAR_PARTS.items())
        elif kind in _LEAVES:
            yield Column(column, str(_LEAVES[kind].arrow), kind, source)
        elif kind[0] == "[":
            yield from self.columns(kind[1:-1], f"{column}[]", f"{source}/*")
        elif kind[0] == "{":
            yield Column(f"{column}[].key", "string", "key", f"{source}/*")
            yield from self.columns(kind[1:-1], f"{column}[].value", f"{source}/*")
        else:
            for name, field in self._structures[kind].items():
                path = f"{column}.{name}" if column else name
                yield from self.columns(field, path, f"{source}/{name}")
                if sibling := _SIBLINGS.get(field):
                    yield Column(path + sibling.suffix, str(sibling.arrow), sibling.encoding, f"{source}/{name}")

    def encoder(self, kind: str) -> Encoder:
        if kind not in self._encoders:
            self._encoders[kind] = {"[": self._list, "{": self._map}.get(kind[0], self._structure)(kind)
        return self._encoders[kind]

    def _list(self, kind: str) -> Encoder:
        item = self.encoder(kind[1:-1])

        def encode(value: Json, at: str, nulls: list[str]) -> Json:
            if type(value) is not list:
                raise Misfit("wrong-type")
            return [None if each is None else item(each, f"{at}/{index}", nulls) for index, each in enumerate(value)]

        return encode

    def _map(self, kind: str) -> Encoder:
        item = self.encoder(kind[1:-1])

        def encode(value: Json, at: str, nulls: list[str]) -> Json:
            if type(value) is not dict:
                raise Misfit("wrong-type")
            places = ((key, each, f"{at}/{key.replace('~', '~0').replace('/', '~1')}") for key, each in value.items())
            return [
                {"key": key, "value": None if each is None else item(each, place, nulls)} for key, each, place in places
            ]

        return encode

    def _structure(self, kind: str) -> Encoder:
        declared = self._structures[kind]
        texts = {name for name, field in declared.items() if field == "text"}
        fields = {name: (self.encoder(field), _SIBLINGS.get(field)) for name, field in declared.items()}

        def encode(value: Json, at: str, nulls: list[str]) -> Json:
            """The value was decoded for this, so it is changed in place."""
            if type(value) is not dict:
                raise Misfit("wrong-type")
            beside = {}
            for name, each in value.items():
                if type(each) is str and name in texts:
                    continue
                if name not in fields:
                    raise Misfit("undeclared-field")
                if each is None:
                    nulls.append(f"{at}/{name}")
                    continue
                field, sibling = fields[name]
                value[name] = field(each, f"{at}/{name}", nulls)
                if sibling:
                    beside[name + sibling.suffix] = sibling.encode(each)
            if beside:
                value.update(beside)
            return value

        return encode

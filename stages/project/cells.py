"""Turning a document's values into the cells of a row, by their declared types. No column is ever guessed.

A cell is the JSON value that Arrow reads for its column. Text that ends in a table is spelled by RFC 8785, or as
it was sealed, and never as a library happens to write it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache

import msgspec

from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.strict_json import Json
from evibag.stages.project.fields import STRUCTURES, SUFFIXES

decode_exact = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
"""Decodes a document so that no number passes through a float."""

Encoder = Callable[[Json, str, list[str]], Json]
"""Takes a value that is not null, its JSON Pointer, and the list that collects the pointers of nulls."""

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt]((?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d)(?:(\.\d{1,6})\d*)?"
    r"([Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)",
    re.ASCII,
)


class Misfit(Exception):
    """The document has a field, or a type of value, that the mapping does not declare."""


def _exactly(kind: type) -> Encoder:
    def encode(value: Json, at: str, nulls: list[str]) -> Json:
        if type(value) is not kind:
            raise Misfit("wrong-type")
        return value

    return encode


def _json(value: Json, *_: object) -> str:
    if type(value) is msgspec.Raw:
        return bytes(value).decode()
    if type(value) is list:
        return f"[{','.join(map(_json, value))}]"
    if type(value) is dict:
        return "{" + ",".join([f"{_json(key)}:{_json(item)}" for key, item in value.items()]) + "}"
    return str(value) if type(value) is int else canonical_json(value).decode()


def _integer(value: Json, *_: object) -> int | None:
    # JSON Schema counts 6036.0 as an integer, so a number is no misfit here.
    if type(value) is not int and type(value) is not msgspec.Raw:
        raise Misfit("wrong-type")
    return value if type(value) is int and -(2**63) <= value < 2**63 else None


def _exact_double(integer: int) -> float | None:
    try:
        return float(integer) if float(integer) == integer else None
    except OverflowError:
        return None


def _scalar(value: Json, *_: object) -> Json:
    if type(value) is int:
        return {"json": _json(value), "integer": _integer(value), "number": _exact_double(value)}
    if type(value) is msgspec.Raw:
        return {"json": _json(value), "number": float(bytes(value))}
    if type(value) is str or type(value) is bool:
        return {"json": _json(value), "text" if type(value) is str else "boolean": value}
    raise Misfit("wrong-type")


def _instant(text: str) -> int | None:
    """Microseconds since 1970, for the years that every reader can hold, some as 64 bits of nanoseconds."""
    match = _RFC_3339.fullmatch(text)
    if match is None or not "1678" <= text[:4] <= "2261":
        return None
    try:
        instant = datetime.fromisoformat(f"{match[1]}T{match[2]}{match[3] or ''}{match[4].upper()}")
    except ValueError:
        return None
    return (instant - _EPOCH) // _MICROSECOND


_LEAVES: dict[str, Encoder] = {
    "text": _exactly(str),
    "timestamp": _exactly(str),
    "boolean": _exactly(bool),
    "integer": _integer,
    "json": _json,
    "scalar": _scalar,
}
_BESIDE: dict[str, Callable[[Json], Json]] = {"timestamp": _instant, "integer": _json}


@cache
def encoder(kind: str) -> Encoder:
    if kind in _LEAVES:
        return _LEAVES[kind]
    if kind[0] == "[":
        return _list(encoder(kind[1:-1]))
    if kind[0] == "{":
        return _map(encoder(kind[1:-1]))
    return _structure(STRUCTURES[kind])


def _list(item: Encoder) -> Encoder:
    def encode(value: Json, at: str, nulls: list[str]) -> Json:
        if type(value) is not list:
            raise Misfit("wrong-type")
        return [None if each is None else item(each, f"{at}/{index}", nulls) for index, each in enumerate(value)]

    return encode


def _map(item: Encoder) -> Encoder:
    def encode(value: Json, at: str, nulls: list[str]) -> Json:
        if type(value) is not dict:
            raise Misfit("wrong-type")
        places = ((key, each, f"{at}/{key.replace('~', '~0').replace('/', '~1')}") for key, each in value.items())
        return [
            {"key": key, "value": None if each is None else item(each, place, nulls)} for key, each, place in places
        ]

    return encode


def _structure(declared: dict[str, str]) -> Encoder:
    texts = {name for name, field in declared.items() if field == "text"}
    fields = {name: (encoder(field), _BESIDE.get(field)) for name, field in declared.items()}

    def encode(value: Json, at: str, nulls: list[str]) -> Json:
        """The value was decoded for this, so it is changed in place."""
        if type(value) is not dict:
            raise Misfit("wrong-type")
        more = {}
        for name, each in value.items():
            if type(each) is str and name in texts:
                continue
            if name not in fields:
                raise Misfit("undeclared-field")
            if each is None:
                nulls.append(f"{at}/{name}")
                continue
            field, beside = fields[name]
            value[name] = field(each, f"{at}/{name}", nulls)
            if beside:
                more[name + SUFFIXES[declared[name]]] = beside(each)
        if more:
            value.update(more)
        return value

    return encode

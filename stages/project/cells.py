"""Turning a document's values into the cells of a row, by their declared kinds, with nothing lost or guessed.

A cell is the JSON value that Arrow reads for its column. A value that has no column, or not its column's type, or on
which parsers disagree, is set aside as exact JSON, and its cell is null. No number passes through a float, and text is
spelled by RFC 8785 or as it was sealed, never as a library happens to write it.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

import msgspec

from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.json_parts import flaw_in, parts_of
from evibag.cas.base.strict_json import Json
from evibag.stages.project.parquet_tables import COMPANIONS, STRUCTURES

_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


@dataclass(frozen=True)
class Flawed:
    """The sealed text of a number that is not finite, or of a string or an object's key with a lone surrogate."""

    text: str


@dataclass(frozen=True)
class Repeated:
    """The values of a key that an object has more than once."""

    values: list[Json]


def decode(text: bytes, flaw: str | None) -> Json:
    """Parse JSON exactly. `flaw` is why parsers disagree on the text, if they do.

    A number with a fraction or an exponent stays text, as a `msgspec.Raw`. A flawed part is `Flawed` or `Repeated`.
    """
    if not flaw:
        return _decode(text)
    opening = text.lstrip()[:1]
    if opening == b"[":
        return [decode(item, flaw_in(item)) for item in parts_of(text)]
    if opening != b"{":
        return Flawed(text.decode())
    parts = list(parts_of(text))
    keys, values = parts[::2], parts[1::2]
    if any(map(flaw_in, keys)):
        # Neither a JSON Pointer in UTF-8 nor a map's key column can hold that key, so the object stays whole.
        return Flawed(text.decode().strip())
    by_key = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        by_key[json.loads(key)].append(decode(value, flaw_in(value)))
    return {key: given[0] if len(given) == 1 else Repeated(given) for key, given in by_key.items()}


def values_of(field: Json) -> list[Json]:
    """Return each value that an object gives for one key: several if the key is repeated."""
    return field.values if type(field) is Repeated else [field]


def _holds_flaw(value: Json) -> bool:
    if type(value) is list or type(value) is dict:
        return any(map(_holds_flaw, value.values() if type(value) is dict else value))
    return type(value) is Flawed or type(value) is Repeated


def spell(value: Json) -> str:
    """Write a value from `decode` as exact JSON text."""
    if type(value) is msgspec.Raw:
        return bytes(value).decode()
    if type(value) is list:
        return f"[{','.join(map(spell, value))}]"
    if type(value) is dict:
        fields = [f"{spell(key)}:{spell(each)}" for key, field in value.items() for each in values_of(field)]
        return f"{{{','.join(fields)}}}"
    if type(value) is Flawed:
        return value.text
    return str(value) if type(value) is int else canonical_json(value).decode()


class SetAside(msgspec.Struct, gc=False):
    """What the cells of one document do not show."""

    nulls: list[str] = []
    """The JSON Pointer of each field that was sealed as null."""
    others: list[tuple[str, str]] = []
    """The JSON Pointer and the exact JSON of each value that fits no column."""

    def keep(self, value: Json, at: str) -> Json:
        """Set a value aside under its JSON Pointer, and return its cell, which is null."""
        self.others += [(at, spell(each)) for each in values_of(value)]
        return None


Encoder = Callable[[Json, str, SetAside], Json]
"""Takes a value that is not null, its JSON Pointer, and the document's `SetAside`. Returns the value's cell."""

_NUMBERS = (int, msgspec.Raw)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_RFC_3339 = re.compile(
    r"\d{4}-\d\d-\d\d[Tt](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)",
    re.ASCII,
)


def _escaped(key: str) -> str:
    """Escape a key for a JSON Pointer."""
    return key.replace("~", "~0").replace("/", "~1")


def _exactly(kind: type) -> Encoder:
    """Make the encoder that keeps a value of this Python type, and sets any other aside."""

    def encode(value: Json, at: str, aside: SetAside) -> Json:
        return value if type(value) is kind else aside.keep(value, at)

    return encode


def _json(value: Json, at: str, aside: SetAside) -> Json:
    return aside.keep(value, at) if _holds_flaw(value) else spell(value)


def _int64(number: Json) -> int | None:
    return number if type(number) is int and -(2**63) <= number < 2**63 else None


def _integer(value: Json, at: str, aside: SetAside) -> Json:
    # JSON Schema counts 6036.0 as an integer, so any number belongs here, in the column of digits.
    return _int64(value) if type(value) in _NUMBERS else aside.keep(value, at)


def _exact_double(integer: int) -> float | None:
    try:
        return float(integer) if float(integer) == integer else None
    except OverflowError:
        return None


def _scalar(value: Json, at: str, aside: SetAside) -> Json:
    """Encode a string, number or boolean as its exact JSON, and in each typed column that can hold it."""
    if type(value) is int:
        return {"json": spell(value), "integer": _int64(value), "number": _exact_double(value)}
    if type(value) is msgspec.Raw:
        return {"json": spell(value), "number": float(bytes(value))}
    if type(value) is str or type(value) is bool:
        return {"json": spell(value), "text" if type(value) is str else "boolean": value}
    return aside.keep(value, at)


def _instant(text: Json) -> int | None:
    """Convert RFC 3339 text to microseconds since 1970. None outside the years that 64 bits of nanoseconds hold."""
    if type(text) is not str or not _RFC_3339.fullmatch(text) or not "1678" <= text[:4] <= "2261":
        return None
    try:
        return (datetime.fromisoformat(text.upper()) - _EPOCH) // _MICROSECOND
    except ValueError:
        return None


_LEAVES: dict[str, Encoder] = {
    "text": _exactly(str),
    "timestamp": _exactly(str),
    "boolean": _exactly(bool),
    "integer": _integer,
    "json": _json,
    "scalar": _scalar,
}
_COMPANION_CELLS: dict[str, Callable[[Json], Json]] = {
    "utc": _instant,
    "json": lambda value: spell(value) if type(value) in _NUMBERS else None,
}


@cache
def encoder(kind: str) -> Encoder:
    """Return the function that makes the cell for a value of this kind."""
    if kind in _LEAVES:
        return _LEAVES[kind]
    if kind[0] == "[":
        return _list(encoder(kind[1:-1]))
    if kind[0] == "{":
        return _map(encoder(kind[1:-1]))
    return _structure(STRUCTURES[kind])


def _list(item: Encoder) -> Encoder:
    def encode(value: Json, at: str, aside: SetAside) -> Json:
        if type(value) is not list:
            return aside.keep(value, at)
        return [None if each is None else item(each, f"{at}/{index}", aside) for index, each in enumerate(value)]

    return encode


def _map(item: Encoder) -> Encoder:
    """Make the encoder for an object with free keys, whose cell is a list of key and value pairs."""

    def encode(value: Json, at: str, aside: SetAside) -> Json:
        if type(value) is not dict:
            return aside.keep(value, at)
        places = ((key, each, f"{at}/{_escaped(key)}") for key, each in value.items())
        return [
            {"key": key, "value": None if each is None else item(each, place, aside)} for key, each, place in places
        ]

    return encode


def _structure(declared: dict[str, str]) -> Encoder:
    """Make the encoder for an object with the declared fields. It notes their nulls, and sets other fields aside."""
    texts = {name for name, field in declared.items() if field == "text"}
    fields = {name: (encoder(field), COMPANIONS.get(field)) for name, field in declared.items()}

    def encode(value: Json, at: str, aside: SetAside) -> Json:
        """Change the decoded object, in place, into its cell."""
        if type(value) is not dict:
            return aside.keep(value, at)
        companions, undeclared = {}, []
        for name, each in value.items():
            if type(each) is str and name in texts:
                continue
            if name not in fields:
                aside.keep(each, f"{at}/{_escaped(name)}")
                undeclared.append(name)
                continue
            if each is None:
                aside.nulls.append(f"{at}/{name}")
                continue
            field, companion = fields[name]
            value[name] = field(each, f"{at}/{name}", aside)
            if companion:
                companions[f"{name}_{companion}"] = _COMPANION_CELLS[companion](each)
        for name in undeclared:
            del value[name]
        value.update(companions)
        return value

    return encode

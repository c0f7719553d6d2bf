"""Decoding a document and spelling its values again, with nothing lost on the way.

No number passes through a float. Text is spelled by RFC 8785, or as it was sealed, and never as a library happens
to write it. A value on which parsers disagree gets a type that no column takes.
"""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass

import msgspec

from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.json_parts import flaw_in, parts_of
from evibag.cas.base.strict_json import Json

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
    """A number with a fraction or an exponent is a `msgspec.Raw`. `flaw` is the text's flaw, if it has one."""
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
    """Each value that an object gives for one key."""
    return field.values if type(field) is Repeated else [field]


def holds_flaw(value: Json) -> bool:
    if type(value) is list or type(value) is dict:
        return any(map(holds_flaw, value.values() if type(value) is dict else value))
    return type(value) is Flawed or type(value) is Repeated


def spell(value: Json) -> str:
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

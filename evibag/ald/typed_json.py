"""Turning JSON into typed values with exact key sets. A refusal names the place, and never quotes a value."""

from __future__ import annotations

import re
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from evibag.ald.codes import AldCode
from evibag.cas.base import strict_json
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.strict_json import Json

Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]
Amount = Annotated[float, Meta(ge=0)]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]

Value = TypeVar("Value")

_PLACE = re.compile(r" - at `\$\.?([\w.\[\]]{1,200})`\Z", re.ASCII)
_KEY = re.compile(r"Object (?:missing required|contains unknown) field `(\w{1,40})`", re.ASCII)
_TYPE = re.compile(r"Expected `([a-z |]+)`, got ")


class Exact(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An object with exactly these keys. Those with a default may be absent."""


def misshapen(error: msgspec.ValidationError, what: str) -> EvibagError:
    """Restate msgspec's message, which may quote the input."""
    text = str(error)
    place, key = _PLACE.search(text[-250:]), _KEY.match(text)
    subject = f"In {what}, {place[1]}" if place else f"The top level of {what}"
    if text.startswith("Object contains unknown"):
        field = f"the field {shown(key[1])}" if key else "a field"
        return AldCode.MALFORMED(f"{subject} has {field}, which is not allowed.", "Remove it: the fields are fixed.")
    if key:
        return AldCode.MALFORMED(f"{subject} lacks the field {shown(key[1])}.")
    if expected := _TYPE.match(text):
        return AldCode.MALFORMED(f"{subject} has the wrong type: it must be {expected[1]}.")
    if text.startswith("Invalid base64"):
        return AldCode.MALFORMED(f"{subject} is not standard, padded base64.")
    return AldCode.MALFORMED(f"{subject} has a value or a length that the format does not allow.")


def json_of(data: bytes, what: str) -> Json:
    try:
        return strict_json.parse(data)
    except strict_json.JsonError as error:
        raise AldCode.MALFORMED(f"Cannot read {what}: it {error}.") from None


def shaped(value: Json, shape: type[Value], what: str) -> Value:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise misshapen(error, what) from None


def read(data: bytes, shape: type[Value], what: str) -> Value:
    return shaped(json_of(data, what), shape, what)


def agree(one: object, other: object, what: str, with_what: str) -> None:
    if one != other:
        raise AldCode.UNBOUND(f"{what} does not match {with_what}.")

"""Reading JSON from outside: bounded, the same on every Python, and honest about its flaws.

A byte-order mark is accepted. Integers are exact. Three things that parsers disagree on are
reported as a flaw, which the caller refuses or discloses: duplicate keys, numbers that are not
finite, and lone surrogates.
"""

from __future__ import annotations

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

MAX_DEPTH = 64
MAX_DIGITS = 600  # Below the least that Python's own, adjustable, limit can be.

Json = Any

_FLAWS = {
    "duplicate-key": "a duplicate key",
    "non-finite-number": "a number that is not finite",
    "lone-surrogate": "a lone surrogate",
}
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


class JsonError(ValueError):
    """The bytes are not JSON within the bounds. The text completes "it ..." and quotes nothing."""


class _Flawed(Exception):
    pass


def _unique(pairs: list[tuple[str, Json]]) -> Json:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise _Flawed("duplicate-key")
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise _Flawed("non-finite-number")
    return value


def _bounded(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise JsonError(f"holds an integer of more than {MAX_DIGITS} digits")
    return int(text)


_STRICT = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite, parse_int=_bounded)
_LENIENT = json.JSONDecoder(parse_int=_bounded)


def brackets_in(data: bytes) -> tuple[bytes, bool]:
    """Return the brackets and braces outside strings, all as `[` and `]`, and whether `data` ends inside a string."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_AS_SQUARE, _NOT_STRUCTURE)
    return re.sub(rb'"[^"]*+"?', b"", marks.replace(b'""', b"")), marks.count(b'"') % 2 == 1


def too_deep(data: bytes) -> bool:
    """True if arrays and objects are nested more than `MAX_DEPTH` deep."""
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return False
    brackets, _ = brackets_in(data)
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # Each pass removes one level of leaves.
    return b"[]" in brackets or brackets.count(b"[") > MAX_DEPTH


def _decode(decoder: json.JSONDecoder, data: bytes) -> Json:
    if too_deep(data):
        raise JsonError(f"is nested more than {MAX_DEPTH} deep")
    try:
        return decoder.decode(data.removeprefix(BOM_UTF8).decode())
    except UnicodeDecodeError:
        raise JsonError("is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise JsonError(f"is not valid JSON (line {error.lineno}, column {error.colno})") from None


def parse_lenient(data: bytes, condense: Callable[[Json], Json] | None = None) -> Json:
    """Return the value, flawed or not. Of duplicate keys, the last counts. `condense` replaces each object."""
    return _decode(json.JSONDecoder(parse_int=_bounded, object_hook=condense) if condense else _LENIENT, data)


def parse_flawed(data: bytes) -> tuple[Json, str | None]:
    """Return what `parse_lenient` does, and the name of its first flaw if it has one."""
    try:
        value = _decode(_STRICT, data)
        if b"\\" in data and (b"\\ud" in data or b"\\uD" in data):
            json.dumps(value, ensure_ascii=False).encode()
    except _Flawed as flaw:
        return parse_lenient(data), str(flaw)
    except UnicodeEncodeError:
        return parse_lenient(data), "lone-surrogate"
    return value, None


def parse(data: bytes) -> Json:
    """Return the value, refusing any flaw."""
    value, flaw = parse_flawed(data)
    if flaw:
        raise JsonError(f"holds {_FLAWS[flaw]}")
    return value

"""The value of each line of a log, as `strict_json` gives it, several times faster.

msgspec decodes lines only where the two are shown to agree; `strict_json` decides all the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from itertools import chain

import msgspec

from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json

_AT_ONCE = 128
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
_AS_MARKS = bytes.maketrans(b"{123456789", b"[000000000")
_NOT_OPENING = bytes(set(range(256)) - set(b"[{\n"))
# With fewer digits than a double's largest value has, a number is within every bound but its exponent's.
_LONG_NUMBER = b"0" * 300
_MAYBE_DEEP = b"[" * (strict_json.MAX_DEPTH + 1)


class NoValue(Enum):
    BLANK = "blank"
    TOO_LONG = "row-too-long"
    NOT_JSON = "not-json"


def _strictly(line: bytes) -> Json:
    if len(line) > limits.OCSF_ROW_BYTES:
        return NoValue.TOO_LONG
    if not line.strip():
        return NoValue.BLANK
    try:
        return strict_json.parse(line)
    except strict_json.JsonError:
        return NoValue.NOT_JSON


def _quickly(lines: list[bytes]) -> list[Json] | None:
    """None unless every line is blank or plainly sound. msgspec itself refuses lone surrogates and infinities."""
    text = b"\n".join(lines)
    if max(map(len, lines)) > limits.OCSF_ROW_BYTES or _LONG_NUMBER in text.translate(_AS_MARKS):
        return None
    if _MAYBE_DEEP in text.translate(_AS_MARKS, _NOT_OPENING):
        return None
    try:
        values = [_decode(line) if line and line != b"\r" else NoValue.BLANK for line in lines]
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    # A duplicate key loses its colon in decoding, and only an escaped colon could make up the count.
    escaped = b"\\" in text and (b"\\u003a" in text or b"\\u003A" in text)
    return None if escaped or _encode(values).count(b":") != text.count(b":") else values


def values_of(lines: list[bytes]) -> Iterator[Json]:
    """For each line, its value or a `NoValue`."""
    groups = (lines[start : start + _AT_ONCE] for start in range(0, len(lines), _AT_ONCE))
    return chain.from_iterable(_quickly(group) or map(_strictly, group) for group in groups)

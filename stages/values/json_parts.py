"""Taking JSON apart as text, so that a flaw in one part does not spoil the others.

The flaws are those of `strict_json`: a duplicate key, a number that is not finite, or a lone surrogate.
msgspec can split sound JSON much faster, but it refuses the last two.
"""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from evibag.cas.base.strict_json import parse_flawed

_SEPARATORS = re.compile(r"[ \t\r\n,:]*")
_decode_at = json.JSONDecoder().raw_decode


def parts_of(container: bytes) -> Iterator[bytes]:
    """The exact text of an array's items, or of an object's keys and values in turn. It must be known to parse."""
    text, end = container.removeprefix(BOM_UTF8).decode().strip()[1:-1], 0
    while (gap := _SEPARATORS.match(text, end)) and gap.end() < len(text):
        _, end = _decode_at(text, gap.end())
        yield text[gap.end() : end].encode()


def flaw_in(text: bytes) -> str | None:
    return parse_flawed(text)[1]

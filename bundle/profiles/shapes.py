"""Checking packaging metadata against its JSON Schema, with no schema library at hand.

That metadata holds only fixed keys, text and safe integers, so its RFC 8785 form is a regular language.
One match of the pattern that a schema compiles to proves that a document is both valid and canonical.
"""

from __future__ import annotations

import json
import re

from evibag.cas.base.strict_json import Json

_COUNT = "(?:0|[1-9][0-9]{0,14})"
_ANY_TEXT = "^[ -~]*$"
_PROSE = r'"(?:[ !#-\[\]-~]|\\["\\])*+"'
_UNICODE = r'"(?:[^"\\\x00-\x1f\ud800-\udfff]|\\["\\bfnrt]|\\u00(?:0[0-7bef]|1[0-9a-f]))*+"'


def _object(schema: Json) -> str:
    fields = (
        rf'(?:"{name}":{pattern_of(field)}(?:,(?=")|(?=\}})))' + ("" if name in schema["required"] else "?+")
        for name, field in sorted(schema["properties"].items())
    )
    return rf"\{{{''.join(fields)}\}}"


def pattern_of(schema: Json) -> str:
    """A string's own pattern must match neither a quote nor a backslash, unless it admits any text."""
    match schema:
        case {"const": value}:
            return re.escape(json.dumps(value))
        case {"enum": values}:
            return "(?:" + "|".join(re.escape(json.dumps(value)) for value in values) + ")"
        case {"type": "integer"}:
            return _COUNT
        case {"type": "string", "pattern": pattern}:
            return _PROSE if pattern == _ANY_TEXT else f'"{pattern[1:-1]}"'
        case {"type": "string"}:
            return _UNICODE
        case {"type": "array", "items": item}:
            return rf"\[(?:{pattern_of(item)}(?:,(?!\])|(?=\])))*+\]"
        case {"type": "object", "additionalProperties": False}:
            return _object(schema)
    raise ValueError("A packaging schema uses a form that has no pattern.")

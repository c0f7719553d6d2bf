"""Checking packaging metadata against its JSON Schema, with the standard library alone.

That metadata holds only fixed keys, text and safe integers, so its RFC 8785 form is a regular language. A schema is
compiled to a regular expression, and one match proves that a document is both valid and canonical. A schema that
asks for anything that the expression would not enforce is refused.
"""

from __future__ import annotations

import json
import re

from evibag.cas.base.strict_json import Json

_ANNOTATIONS = frozenset({"$id", "$schema", "title", "description"})
_LARGEST_COUNT = 999_999_999_999_999
_COUNT = "(?:0|[1-9][0-9]{0,14})"
_ANY_ASCII = "^[ -~]*$"
_ASCII_STRING = r'"(?:[ !#-\[\]-~]|\\["\\])*+"'
_UNICODE_STRING = r'"(?:[^"\\\x00-\x1f\ud800-\udfff]|\\["\\bfnrt]|\\u00(?:0[0-7bef]|1[0-9a-f]))*+"'


def pattern_of(schema: Json) -> str:
    """Return a regular expression for the canonical documents that `schema` admits.

    A string's own pattern must have the form `^(?:...)$` and match neither a quote nor a backslash, unless it admits
    any printable ASCII. Raises ValueError for a keyword, or a value of one, that is not among the cases here.
    """
    match {keyword: value for keyword, value in schema.items() if keyword not in _ANNOTATIONS}:
        case {"const": value, **others} if not others:
            return re.escape(json.dumps(value))
        case {"enum": values, **others} if not others:
            return "(?:" + "|".join(re.escape(json.dumps(value)) for value in values) + ")"
        case {"type": "integer", "minimum": 0, **others} if others == {"maximum": _LARGEST_COUNT}:
            return _COUNT
        case {"type": "string", **others} if not others:
            return _UNICODE_STRING
        case {"type": "string", **others} if others == {"pattern": _ANY_ASCII}:
            return _ASCII_STRING
        case {"type": "string", "pattern": pattern, **others} if not others and re.fullmatch(r"\^\(\?:.*\)\$", pattern):
            return f'"{pattern[1:-1]}"'
        case {"type": "array", "items": item, **others} if not others:
            return rf"\[(?:{pattern_of(item)}(?:,(?!\])|(?=\])))*+\]"
        case {"type": "object", "properties": properties, "required": required, **others} if others == {
            "additionalProperties": False
        } and set(required) <= set(properties):
            return _object_pattern(properties, required)
        case keywords:
            raise ValueError(f"A packaging schema asks for what evibag cannot enforce: {', '.join(sorted(keywords))}.")


def _object_pattern(properties: Json, required: list[str]) -> str:
    """The fields in the order of their names, each followed by a comma and another field, or by the end."""
    fields = (
        rf'(?:"{re.escape(name)}":{pattern_of(field)}(?:,(?=")|(?=\}})))' + ("" if name in required else "?+")
        for name, field in sorted(properties.items())
    )
    return rf"\{{{''.join(fields)}\}}"

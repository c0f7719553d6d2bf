"""Declaring a packaging document once, for both its JSON Schema and the verifier.

Packaging metadata holds only printable ASCII and safe integers, so its RFC 8785 form is a regular
language. One match of a shape's pattern therefore proves that a document is both valid and
canonical, with no schema library at hand.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from cas.strict_json import Json


@dataclass(frozen=True)
class Shape:
    pattern: str
    schema: Mapping[str, Json]

    def meaning(self, description: str) -> Shape:
        return replace(self, schema={**self.schema, "description": description})

    @cached_property
    def canonical(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.ASCII)


def text(pattern: str) -> Shape:
    """A string. `pattern` must match neither a quote nor a backslash."""
    return Shape(f'"(?:{pattern})"', {"type": "string", "pattern": f"^(?:{pattern})$"})


def one_of(values: Iterable[str]) -> Shape:
    ordered = sorted(values)
    return Shape('"(?:' + "|".join(map(re.escape, ordered)) + ')"', {"enum": ordered})


def list_of(item: Shape) -> Shape:
    return Shape(rf"\[(?:{item.pattern}(?:,(?!\])|(?=\])))*+\]", {"type": "array", "items": item.schema})


def record(required: Mapping[str, Shape], optional: Mapping[str, Shape] | None = None) -> Shape:
    fields = dict(sorted({**required, **(optional or {})}.items()))
    pattern = "".join(
        rf'(?:"{name}":{shape.pattern}(?:,(?=")|(?=\}})))' + ("" if name in required else "?+")
        for name, shape in fields.items()
    )
    schema = {
        "type": "object",
        "properties": {name: shape.schema for name, shape in fields.items()},
        "required": sorted(required),
        "additionalProperties": False,
    }
    return Shape(rf"\{{{pattern}\}}", schema)


COUNT = Shape("(?:0|[1-9][0-9]{0,14})", {"type": "integer", "minimum": 0, "maximum": 10**15 - 1})
TRUE = Shape("true", {"const": True})
PROSE = Shape(r'"(?:[ !#-\[\]-~]|\\["\\])*+"', {"type": "string", "pattern": "^[ -~]*$"})
DIGEST = text("sha256:[0-9a-f]{64}")

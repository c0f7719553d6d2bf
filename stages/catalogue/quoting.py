"""Text from outside, written so that it stays text in Markdown, BibTeX and JSON."""

from __future__ import annotations

import json
import re

from evibag.cas.base.strict_json import Json

# A doubled backslash before a bracket would open a formula on Hugging Face.
_MARKDOWN = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\\": "&#92;"} | {mark: f"\\{mark}" for mark in "`*_[]#|~${}"}
)
_OPENS_A_BLOCK = re.compile(r"^([0-9]+(?=[.)](?: |$))|(?=[-+=:]))", re.MULTILINE)
_TEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_"}
    | {"\\": r"\textbackslash{}", "{": r"\textbraceleft{}", "}": r"\textbraceright{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def markdown(text: str) -> str:
    """For text whose lines are not indented."""
    return _OPENS_A_BLOCK.sub(r"\1\\", text.translate(_MARKDOWN))


def tex(text: str) -> str:
    return text.translate(_TEX)


def json_text(value: Json, indent: int | None = None) -> str:
    """JSON that is also YAML, and that can be put in a page's `script` element, as Croissant is."""
    return json.dumps(value, ensure_ascii=False, indent=indent).replace("<", "\\u003c")


def present(fields: dict[str, Json]) -> dict[str, Json]:
    """The fields that have a value."""
    return {key: value for key, value in fields.items() if value not in (None, [], ())}

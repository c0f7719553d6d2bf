"""Writing Markdown, BibTeX and JSON, with the authors' text escaped so that it is never read as markup."""

from __future__ import annotations

import json
import re

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue.about import Author, Work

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
    """Escape text for Markdown. Its lines must not be indented."""
    return _OPENS_A_BLOCK.sub(r"\1\\", text.translate(_MARKDOWN))


def tex(text: str) -> str:
    """Escape text for TeX."""
    return text.translate(_TEX)


def json_text(value: Json, indent: int | None = None) -> str:
    """Return JSON that is also valid YAML, and is safe inside a page's `script` element, where Croissant goes."""
    return json.dumps(value, ensure_ascii=False, indent=indent).replace("<", "\\u003c")


def present(fields: dict[str, Json]) -> dict[str, Json]:
    """Return the fields whose value is neither None nor an empty list."""
    return {key: value for key, value in fields.items() if value not in (None, [], ())}


def _name_part(part: str) -> str:
    """Escape part of a name. Braces keep BibTeX from splitting it at a comma or an `and`."""
    return f"{{{tex(part)}}}" if re.search(r",|\band\b", part, re.ASCII | re.IGNORECASE) else tex(part)


def _bibtex_name(author: Author) -> str:
    if author.family and author.given:
        return ", ".join(map(_name_part, filter(None, (author.family, author.suffix, author.given))))
    return f"{{{tex(author.name)}}}"


def bibtex(work: Work) -> str:
    """Return a `@misc` entry for the work, with one field on each line."""
    words = re.findall("[A-Za-z0-9]+", work.title)[:3] or ["study"]
    key = "_".join([*words, *re.findall("[0-9]+", work.year or "")]).lower()
    fields = {
        "author": " and ".join(map(_bibtex_name, work.authors)),
        "title": f"{{{tex(work.title)}}}",
        "year": work.year and tex(work.year),
        "version": work.version and tex(work.version),
        # Styles print these two verbatim, so they are not escaped as text is.
        "doi": work.doi if work.doi and not re.search(r"[{}\\<>`]", work.doi) else None,
        "url": work.link,
    }
    lines = [f"  {name} = {{{value}}}," for name, value in fields.items() if value]
    return "\n".join([f"@misc{{{key},", *lines, "}"])

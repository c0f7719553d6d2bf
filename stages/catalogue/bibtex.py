"""A BibTeX entry for the study. Each field is one line, and its braces balance."""

from __future__ import annotations

import re

from evibag.stages.catalogue.citation import Author, Work
from evibag.stages.catalogue.quoting import tex


def _whole(part: str) -> str:
    """Braces keep BibTeX from splitting a name at a comma or an `and`."""
    return f"{{{tex(part)}}}" if re.search(r",|\band\b", part, re.ASCII | re.IGNORECASE) else tex(part)


def _name(author: Author) -> str:
    if author.family and author.given:
        return ", ".join(map(_whole, filter(None, (author.family, author.suffix, author.given))))
    return f"{{{tex(author.name)}}}"


def bibtex(work: Work) -> str:
    words = re.findall("[A-Za-z0-9]+", work.title)[:3] or ["study"]
    fields = {
        "author": " and ".join(map(_name, work.authors)),
        "title": f"{{{tex(work.title)}}}",
        "year": work.year and tex(work.year),
        "version": work.version and tex(work.version),
        # Styles print these two verbatim, so they are not escaped as text is.
        "doi": work.doi if work.doi and not re.search(r"[{}\\<>`]", work.doi) else None,
        "url": work.link,
    }
    lines = [f"  {name} = {{{value}}}," for name, value in fields.items() if value]
    return "\n".join([f"@misc{{{'_'.join(words).lower()}_{work.year},", *lines, "}"])

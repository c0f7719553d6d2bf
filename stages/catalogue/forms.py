"""The forms of dates and identifiers. Each gives the usual spelling, or says in a `ValueError` what it expects."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from urllib.parse import quote, unquote

_DATE = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)(?:[T ]\d\d:\d\d[\d:.]*(?: ?(?:Z|[+-][\d:]+))?)?", re.ASCII)
_RESOLVER = re.compile(r"(?:https?://)?(?:dx\.|www\.)?doi\.org/", re.ASCII | re.IGNORECASE)
_DOI = re.compile(r"(?:doi: ?)?(10\.\d{4,9}(?:\.\d+)*/[!-~]+)", re.ASCII | re.IGNORECASE)
_ORCID = re.compile(r"(?:(?:https?://)?(?:www\.)?orcid\.org/)?((?:\d{4}-){3}\d{3}[\dX])/?", re.ASCII | re.IGNORECASE)
_URL = re.compile(r"(?:https?|s?ftp)://[^ \n/?#][^ \n]*", re.ASCII | re.IGNORECASE)


def day(text: str) -> str:
    if match := _DATE.fullmatch(text):
        with suppress(ValueError):
            return date(*map(int, match.groups())).isoformat()
    raise ValueError("a date in the form YYYY-MM-DD.")


def doi(text: str) -> str:
    match = _DOI.fullmatch(unquote(_RESOLVER.sub("", text, 1)) if _RESOLVER.match(text) else text)
    if not match:
        raise ValueError("a DOI, such as 10.5281/zenodo.1234.")
    return match[1]


def doi_among(urls: Iterable[str]) -> str | None:
    """The DOI of the first URL that is one."""
    for each in urls:
        with suppress(ValueError):
            return doi(each)
    return None


def doi_url(name: str) -> str:
    return f"https://doi.org/{quote(name, safe='/:;')}"


def orcid(text: str) -> str:
    match = _ORCID.fullmatch(text)
    if not match:
        raise ValueError("an ORCID, such as https://orcid.org/0000-0000-0000-0001.")
    name, total = match[1].upper(), 0
    for digit in name[:-1].replace("-", ""):
        total = (total + int(digit)) * 2
    if "0123456789X"[(12 - total) % 11] != name[-1]:
        raise ValueError("an ORCID: its check digit is wrong. Look for a slip.")
    return name


def url(text: str) -> str:
    """What could end a link in Markdown, HTML or BibTeX is percent-encoded."""
    if not _URL.fullmatch(text):
        raise ValueError("a URL that begins with https:// and has no spaces.")
    return quote(text, safe="%/:?#@!$&*+,;=", errors="replace")

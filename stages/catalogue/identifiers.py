"""Dates, DOIs, ORCIDs, URLs and SPDX licence identifiers, as people type them.

`day`, `doi`, `orcid`, `url` and `licence` return the standard spelling. They raise `ValueError` with words that
complete "which is not ...".
SPDX's list and Zenodo's are checked in, so that no library's release decides the output.
"""

from __future__ import annotations

import pkgutil
import re
from contextlib import suppress
from datetime import date
from functools import cache
from urllib.parse import quote, unquote

_DATE = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)(?:[T ]\d\d:\d\d[\d:.]*(?: ?(?:Z|[+-][\d:]+))?)?", re.ASCII)
_RESOLVER = re.compile(r"(?:https?://)?(?:dx\.|www\.)?doi\.org/", re.ASCII | re.IGNORECASE)
_DOI = re.compile(r"(?:doi: ?)?(10\.\d{4,9}(?:\.\d+)*/[!-~]+)", re.ASCII | re.IGNORECASE)
_ORCID = re.compile(r"(?:(?:https?://)?(?:www\.)?orcid\.org/)?((?:\d{4}-){3}\d{3}[\dX])/?", re.ASCII | re.IGNORECASE)
_URL = re.compile(r"(?:https?|s?ftp)://[^ \n/?#][^ \n]*", re.ASCII | re.IGNORECASE)

_SAME_ON_THE_HUB = """
    afl-3.0 agpl-3.0 apache-2.0 artistic-2.0 bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 cc-by-2.0
    cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0
    cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0
    cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0 ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2
    gpl-2.0 gpl-3.0 isc lgpl-2.1 lgpl-3.0 lppl-1.3c mit mpl-2.0 ms-pl ncsa ofl-1.1 osl-3.0 postgresql unlicense wtfpl
    zlib
"""
_ON_THE_HUB = {name: name for name in _SAME_ON_THE_HUB.split()} | {
    "c-uda-1.0": "c-uda",
    "lgpllr": "lgpl-lr",
    "odbl-1.0": "odbl",
    "odc-by-1.0": "odc-by",
    "pddl-1.0": "pddl",
}


def day(text: str) -> str:
    """Return a date as YYYY-MM-DD, without any time that follows it."""
    if match := _DATE.fullmatch(text):
        with suppress(ValueError):
            return date(*map(int, match.groups())).isoformat()
    raise ValueError("a date in the form YYYY-MM-DD.")


def doi(text: str) -> str:
    """Return the bare DOI, given bare, with `doi:`, or as a URL at doi.org."""
    match = _DOI.fullmatch(unquote(_RESOLVER.sub("", text, 1)) if _RESOLVER.match(text) else text)
    if not match:
        raise ValueError("a DOI, such as 10.5281/zenodo.1234.")
    return match[1]


def doi_at(address: str) -> str | None:
    """Return the DOI that a URL at doi.org resolves, or None for any other URL."""
    with suppress(ValueError):
        return doi(address)
    return None


def doi_url(name: str) -> str:
    """Return the URL that resolves a DOI."""
    return f"https://doi.org/{quote(name, safe='/:;')}"


def orcid(text: str) -> str:
    """Return the bare ORCID, given bare or as a URL, after testing its check digit."""
    match = _ORCID.fullmatch(text)
    if not match:
        raise ValueError("an ORCID, such as https://orcid.org/0000-0000-0000-0001.")
    name, total = match[1].upper(), 0
    for digit in name[:-1].replace("-", ""):
        total = (total + int(digit)) * 2
    if "0123456789X"[(12 - total) % 11] != name[-1]:
        raise ValueError("an ORCID: its check digit is wrong. Look for a typing mistake.")
    return name


def url(text: str) -> str:
    """Return the URL, percent-encoding any character that could end a link in Markdown, HTML or BibTeX."""
    if not _URL.fullmatch(text):
        raise ValueError("a URL that begins with https:// and has no spaces.")
    return quote(text, safe="%/:?#@!$&*+,;=", errors="replace")


@cache
def _listed(owner: str) -> dict[str, str]:
    listed = pkgutil.get_data("evibag.stages.catalogue", f"data/identifiers.{owner}.txt") or b""
    return {name.lower(): name for name in listed.decode().split()}


def spdx_licences() -> dict[str, str]:
    """Map the lower case of each SPDX identifier to its standard spelling."""
    return _listed("spdx")


def licence(text: str) -> str:
    """Return the SPDX identifier that `text` spells in any letter case."""
    if identifier := spdx_licences().get(text.strip().lower()):
        return identifier
    raise ValueError("an SPDX identifier, which license must be (for other terms, give license-url instead)")


def licences_among(text: str) -> list[str]:
    """Return the SPDX identifiers that are words of `text`, such as both of `MIT OR Apache-2.0`."""
    known = spdx_licences()
    return list(dict.fromkeys(known[word] for word in re.findall(r"[\w.+-]+", text.lower()) if word in known))


def spdx_url(identifier: str) -> str:
    """Return the address of SPDX's page about a licence."""
    return f"https://spdx.org/licenses/{identifier}.html"


def hub_name(identifier: str) -> str | None:
    """Return Hugging Face's name for an SPDX licence, or None if the Hub does not list it."""
    return _ON_THE_HUB.get(identifier.lower().removesuffix("-only").removesuffix("-or-later"))


def zenodo_name(identifier: str) -> str | None:
    """Return Zenodo's ID for an SPDX licence, or None if its vocabulary lacks the licence."""
    return _listed("zenodo").get(identifier.lower())

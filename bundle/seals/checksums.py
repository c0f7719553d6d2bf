"""Parsing `checksums.sha256`, the list that `sha256sum` writes. A run must agree with it, but it is no marker."""

from __future__ import annotations

import re

from evibag.bundle.codes import Code
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.errors import shown

NAME = "checksums.sha256"

_GNU = re.compile(r"(?:sha256:)?(?P<hex>[0-9a-f]{64})[ \t]++\*?(?P<path>.+)", re.IGNORECASE)
_BSD = re.compile(r"sha2?-?256 ?\((?P<path>.+)\) ?= ?(?P<hex>[0-9a-f]{64})", re.IGNORECASE)


def parse_checksums(data: bytes, path: str = NAME) -> list[Listing]:
    """Parse GNU or BSD lines. Separators become `/` and `./` is dropped; a path may still be absolute or have `..`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Code.SEAL_MALFORMED(f"{shown(path)} is not UTF-8 text.", "If it is UTF-16, save it as UTF-8.")
    listings = []
    for number, line in enumerate(re.split(r"\r\n|[\r\n]", text), 1):
        # sha256sum begins a line with a backslash if it has escaped the name.
        line = line.strip().removeprefix("\\")
        if not line or line.startswith("#"):
            continue
        match = _GNU.fullmatch(line) or _BSD.fullmatch(line)
        if match is None:
            raise Code.SEAL_MALFORMED(
                f"Line {number:,} of {shown(path)} is not a SHA-256 and a file's name.",
                "Restore it from a good copy of the run, as `sha256sum` wrote it.",
            )
        name = re.sub(r"[\\/]+(?:\.[\\/]+)*+", "/", match["path"]).removeprefix("./")
        listings.append(Listing(name, "sha256:" + match["hex"].lower()))
    limits.require(len(listings), limits.MEMBERS, f"The number of files in {shown(path)}")
    return listings

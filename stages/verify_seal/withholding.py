"""Finding what is withheld by records that cannot be read as documents.

A record in broken JSON, in JSON Lines, inside a wrapper, of a later contract or with duplicate keys
has no pointers to follow. Its content may be sealed all the same, and must not ship unasked.
"""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8

from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import Pointer
from evibag.cas.base import strict_json
from evibag.cas.base.digest import HEX_LENGTH
from evibag.cas.base.strict_json import Json


def _in_json(text: bytes) -> list[Pointer]:
    found: list[Pointer] = []

    def visit(pairs: list[tuple[str, Json]]) -> Json:
        # Parsers disagree on which of two keys counts, so every one does.
        if any(key == "redaction_state" and documents.state_in(value) == "withheld" for key, value in pairs):
            holders = documents.holders_in([value for key, value in pairs if key == "raw_content"])
            found.extend(map(documents.pointer_in, holders))
        return dict(pairs)

    strict_json.parse_lenient(text)
    json.loads(text.removeprefix(BOM_UTF8), object_pairs_hook=visit)
    return found


def _in_text(text: bytes) -> list[Pointer]:
    """Anything that could be a checksum or a URI of its content."""
    digits = {found.decode().lower() for found in re.findall(rb'"([0-9a-fA-F]{64,128})"', text)}
    checksums = [
        f"{name}:{each}" for each in sorted(digits) for name, length in HEX_LENGTH.items() if len(each) == length
    ]
    uris = [uri.decode(errors="replace") for uri in re.findall(rb'uri"\s*:\s*"([^"]+)"', text)]
    return [Pointer(checksum, None, None) for checksum in checksums] + [Pointer(None, uri, None) for uri in uris]


def withheld_by(data: bytes) -> list[Pointer]:
    if not re.search(rb"withheld", data, re.IGNORECASE):
        return []
    for parts in ([data], [line for line in data.split(b"\n") if line.strip()]):
        try:
            return [pointer for part in parts for pointer in _in_json(part)]
        except strict_json.JsonError:
            continue
    return _in_text(data)

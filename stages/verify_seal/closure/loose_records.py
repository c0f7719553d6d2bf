"""What evidence records say about their content, also when they cannot be read as documents.

A loose record is one in broken JSON, in JSON Lines, inside a wrapper, of a later contract or with duplicate keys. Its
pointers are not followed, but its content may be sealed all the same. Whatever a record does not plainly say counts as
the strictest that it could say.
"""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple

from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.metadata.classes import SENSITIVITIES, WITHHELD
from evibag.cas.base import strict_json
from evibag.cas.base.digest import HEX_LENGTH
from evibag.cas.base.json_parts import pieces_of
from evibag.cas.base.strict_json import Json


class Disclosure(NamedTuple):
    """What a record says of its content: its sensitivity, any of `loss`, `redacted` and `withheld`, and its purpose."""

    sensitivity: str
    labels: tuple[str, ...]
    requirement: str | None


# Equal disclosures share one object, since a large run has only a few different ones.
_disclosure = lru_cache(maxsize=1024)(Disclosure)


def disclosure_of(record: Json) -> Disclosure:
    """Read a record's disclosure. A record without a sensitivity has the strictest."""
    content, requirement = record.get("raw_content"), record.get("capture_requirement_ref")
    labels: tuple[str, ...] = ("loss",) if type(content) is dict and content.get("loss_disclosure") else ()
    if record.get("redaction_state") != "none":
        if documents.withholds(record):
            labels += (WITHHELD,)
        elif documents.state_in(record["redaction_state"]) == "redacted":
            labels += ("redacted",)
    sensitivity = documents.sensitivity_in(record) or SENSITIVITIES[-1]
    return _disclosure(sensitivity, labels, requirement if type(requirement) is str else None)


_DECIDING = ("raw_content", "redaction_state", "sensitivity", "capture_requirement_ref")
_ONLY_IN_RECORDS = ("evidence_record_id", "schema_version", "sensitivity", "capture_requirement_ref")
_DIGITS = re.compile(rb"(?<![0-9a-fA-F])[0-9a-fA-F]{64,128}+")
_RECORD_ID = re.compile(rb'evidence_record_id\\?"\s*:\s*\\?"([^"\\]{1,4096})')
_QUOTED = re.compile(rb"""uri\\?["']?\s*[:=]\s*(?:\\?"([^"\n]{1,4096})|'?([^\s',}]{1,4096}))""")
_CONTENT_URI = re.compile(rb"""content_uri\\?["']?\s*[:=]\s*(?:\\?"[^"\n]{1,4096}"|'?[^\s"',}]{1,4096}[\s',}])""")
_CONTENT_CHECKSUM = re.compile(rb"content_checksum[^}]{0,256}?[0-9a-fA-F]{64,128}+")
_RECORD_LIST = re.compile(rb'"evidence_record_refs"\s*:\s*\[([^\]]*)')
_REF_ID = re.compile(rb'"ref_id"\s*:\s*"([^"\\]{1,4096})"')

NO_POINTER = Pointer(None, None, None)


class Loose(NamedTuple):
    """One pointer of a loose record. `inline` is true if the record holds that content in itself."""

    disclosure: Disclosure
    pointer: Pointer
    inline: bool


@dataclass
class Records:
    """The records that were found anywhere in a file, and the content that they withhold."""

    parsed: bool = True
    ids: list[str | None] = field(default_factory=list)
    """One for each record. It is None for a record that has no ID, or no pointer to its content."""
    withholding: int = 0
    withheld: list[Pointer] = field(default_factory=list)
    loose: list[Loose] = field(default_factory=list)


def record_id_of(record: Json) -> str | None:
    """Return a record's ID, if it has one that is text."""
    return name if type(name := record.get("evidence_record_id")) is str else None


def ids_in_text(chunks: Iterable[bytes]) -> list[str | None]:
    """The ID of each record that broken JSON shows, and None for each record that it shows without one."""
    ids, pointers = set[str | None](), 0
    for text in chunks:
        ids.update(found.decode(errors="replace") for found in _RECORD_ID.findall(text))
        pointers += text.count(b"raw_content")
    return [*ids, *[None] * (max(pointers, 1) - len(ids))]


def may_hide(plan: bytes) -> bool:
    """True if a capture plan's text may hold `evaluator-only` or `apparatus-only`."""
    return b"-only" in plan.lower()


def named_in_text(chunks: Iterable[bytes]) -> list[Pointer]:
    """Return a pointer for everything in the text that could be a checksum or a URI."""
    digits, uris = set[str](), set[str]()
    for text in chunks:
        digits.update(found.decode().lower() for found in _DIGITS.findall(text))
        for quoted, bare in _QUOTED.findall(text):
            uris.add((quoted or bare).replace(b"\\", b"").decode(errors="replace"))
    checksums = (f"{name}:{each}" for each in sorted(digits) for name, size in HEX_LENGTH.items() if len(each) == size)
    return [Pointer(checksum, None, None) for checksum in checksums] + [
        Pointer(None, uri, None) for uri in sorted(uris)
    ]


def content_in_text(chunks: Iterable[bytes]) -> list[Pointer]:
    """Return a pointer for each whole `content_uri` and `content_checksum` in broken JSON."""
    patterns = _CONTENT_URI, _CONTENT_CHECKSUM
    return named_in_text(found for text in chunks for pattern in patterns for found in pattern.findall(text))


def records_listed_in(text: bytes) -> list[str]:
    """Return the record IDs that the text of an unreadable run document lists."""
    names = (name for listed in _RECORD_LIST.findall(text) for name in _REF_ID.findall(listed))
    return [name.decode(errors="replace") for name in names]


def anything_named_in(record: Json) -> list[Pointer]:
    """Return every checksum and path that a record with a damaged pointer may mean."""
    content = record.get("raw_content")
    texts = content.values() if type(content) is dict else [content]
    named = named_in_text([json.dumps(record, ensure_ascii=False).encode(errors="replace")])
    named += map(documents.pointer_in, documents.holders_in(content))
    return named + [Pointer(None, text, None) for text in texts if type(text) is str]


def _looks_like_a_record(value: Json) -> bool:
    """Tools such as web search also have a field `raw_content`, so text under that name alone makes no record."""
    if "redaction_state" in value or type(value.get("raw_content")) in (dict, list):
        return True
    return "raw_content" in value and not value.keys().isdisjoint(_ONLY_IN_RECORDS)


def _add_records(text: bytes, found: Records) -> None:
    def visit(pairs: list[tuple[str, Json]]) -> Json:
        record = dict(pairs)
        if _looks_like_a_record(record):
            # Parsers disagree on which of two keys counts, so every one does.
            overridden = ((key, value) for key, value in pairs if key in _DECIDING and value is not record[key])
            versions = [record, *(record | {key: value} for key, value in overridden)]
            pointers = []
            for version in versions:
                for pointer in map(documents.pointer_in, documents.holders_in(version.get("raw_content"))):
                    inline = documents.inline_size(version, pointer.checksum) is not None
                    found.loose.append(Loose(disclosure_of(version), pointer, inline))
                    pointers.append(pointer)
            if not pointers and ("raw_content" in record or "evidence_record_id" in record):
                found.loose += (Loose(disclosure_of(version), NO_POINTER, inline=False) for version in versions)
            found.ids.append(record_id_of(record) if pointers else None)
            if any(map(documents.withholds, versions)):
                found.withholding += 1
                usable = pointers and all(pointer.checksum for pointer in pointers)
                found.withheld += pointers if usable else pointers + anything_named_in(record)
        return record

    strict_json.parse_lenient(text)
    json.loads(text.removeprefix(BOM_UTF8), object_pairs_hook=visit)


def read_records(data: bytes) -> Records:
    """Find every object that looks like a record, reading the file as JSON or else as JSON Lines."""
    for parts in (pieces_of(data), (line.removesuffix(b"\n") for line in BytesIO(data) if line.strip())):
        found = Records()
        try:
            for part in parts:
                _add_records(part, found)
        except strict_json.JsonError:
            continue
        return found
    return Records(parsed=False)

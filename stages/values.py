"""The values that stages pass to each other through the store, as JSON and JSON Lines.

A value that is copied into a bundle declares its fields in sorted order and holds only ASCII and
safe integers, so that its encoding is RFC 8785. The verifier holds it to that before publication.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import msgspec

from cas.digest import Digest
from cas.objects import Blob, Objects
from cas.streams import CHUNK
from stages.bundle.limitations import Limitation

Value = TypeVar("Value")

FINDINGS = "limitations.jsonl"
MEMBERS = "members.jsonl"

encode = msgspec.json.Encoder().encode


class Row(msgspec.Struct, omit_defaults=True, gc=False):
    """A value without cycles, whose defaults are left out of its JSON."""


class Finding(Row, kw_only=True):
    """One limitation: a line of `data/limitations.jsonl`."""

    at: str | None = None
    bound_by: tuple[str, ...] = ()
    check: str | None = None
    checksums: tuple[str, ...] = ()
    code: str
    digest: Digest | None = None
    places: int = 1
    reason: str | None = None
    referrers: tuple[Digest, ...] = ()
    size: int | None = None
    source: Digest | None = None


def finding(
    limitation: Limitation,
    source: Digest | None = None,
    at: str | None = None,
    check: str | None = None,
    reason: str | None = None,
) -> Finding:
    return Finding(code=limitation.code, source=source, at=at or None, check=check, reason=reason)


class Generated(Row):
    """A file that a stage adds to the bundle."""

    path: str
    role: str
    digest: Digest
    size: int
    media_type: str
    mapping: str | None = None


def generated(path: str, role: str, blob: Blob, media_type: str = "application/json") -> Generated:
    return Generated(path, role, blob.digest, blob.size, media_type)


class Annotation(Row):
    """What the other sealed documents say about one sealed file."""

    digest: Digest
    visibility: str | None = None
    clock: str | None = None
    provenance: list[str] = []


class Link(Row):
    """One reference and its fate: a row of the `references` table."""

    document_digest: Digest
    position: int | None
    from_contract: str
    from_id: str | None
    at: str
    to_kind: str
    to_id: str
    to_version: str | None
    to_digest: str | None
    resolved: bool
    status: str
    target_digest: Digest | None


class Verdict(Row):
    """A document that did not pass validation: `conforms` is False, or None if nothing could check it."""

    digest: Digest
    position: int | None
    conforms: bool | None


def canonical(value: object) -> bytes:
    """RFC 8785, for values of ASCII text and safe integers."""
    return msgspec.json.encode(value, order="sorted")


def as_lines(rows: Iterable[object]) -> Iterator[bytes]:
    source, encoder = iter(rows), msgspec.json.Encoder()
    while batch := list(islice(source, 1024)):
        yield encoder.encode_lines(batch)


def put_lines(objects: Objects, rows: Iterable[object]) -> Digest:
    return objects.add(as_lines(rows)).digest


def load_lines(objects: Objects, digest: Digest, kind: type[Value], containing: bytes = b"") -> Iterator[Value]:
    """Decode each line. Lines without the bytes `containing` are passed over, which is far cheaper."""
    decoder = msgspec.json.Decoder(kind)
    with objects.open(digest) as file:
        while block := file.read(CHUNK) + file.readline():
            if not containing:
                yield from decoder.decode_lines(block)
            elif containing in block:
                yield from (decoder.decode(line) for line in block.split(b"\n") if containing in line)

"""The values that stages pass to each other through the store, as JSON and JSON Lines.

A value that is copied into a bundle declares its fields in sorted order and holds only ASCII and safe integers, so that
its encoding is RFC 8785. The verifier holds it to that before publication.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args, get_type_hints

import msgspec

from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.cas.base.digest import Blob, Digest

Kind = TypeVar("Kind")

encode = msgspec.json.Encoder().encode


class Row(msgspec.Struct, omit_defaults=True, gc=False):
    """A value without cycles, whose defaults are left out of its JSON."""


def _writable(name: str, row: type[Kind], **names: str) -> type[Kind]:
    """Derive a struct from one of the bundle's row classes, so that msgspec encodes it as that row's canonical line."""
    hints, fields = get_type_hints(row), []
    for field in sorted(dataclasses.fields(cast(Any, row)), key=lambda field: names.get(field.name, field.name)):
        default = msgspec.NODEFAULT if field.default is dataclasses.MISSING else field.default
        # msgspec omits an empty default only if it decodes as a tuple too, so declare the field as one.
        kind = tuple[get_args(hints[field.name])[0], ...] if default == () else hints[field.name]  # type: ignore[misc]
        fields.append((field.name, kind, default))
    return cast(type[Kind], msgspec.defstruct(name, fields, bases=(Row,), module=__name__, kw_only=True, rename=names))


if TYPE_CHECKING:
    Finding = LimitationRow
    InventoryRow = Member
else:
    Finding = _writable("Finding", LimitationRow, file_class="class")
    InventoryRow = _writable("InventoryRow", Member, file_class="class")


def in_places(first: Finding, places: int) -> Finding:
    """Return `first` as one row that stands for this many like it."""
    return cast(Finding, msgspec.structs.replace(cast(Any, first), places=places))


def finding(
    limitation: Limitation,
    source: Digest | None = None,
    at: str | None = None,
    check: str | None = None,
    reason: str | None = None,
) -> Finding:
    """Return the row for a limitation of the file `source`, at the JSON Pointer `at`."""
    return Finding(code=limitation.code, source=source, at=at or None, check=check, reason=reason)


class Made(Row):
    """A file that a stage adds to the bundle."""

    path: str
    role: str
    digest: Digest
    size: int
    media_type: str
    mapping: str | None = None


def made(path: str, role: str, blob: Blob, media_type: str = "application/json") -> Made:
    """Return the row for a stored object that is to be the member at `path`."""
    return Made(path, role, blob.digest, blob.size, media_type)


class Annotation(Row):
    """What the other sealed documents say about one sealed file."""

    digest: Digest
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


class Stored(Row, kw_only=True):
    """Where a sealed file's bytes are."""

    digest: Digest
    size: int
    checksums: tuple[str, ...] = ()
    omitted: str | None = None
    """The limitation that explains why they are not in the store."""
    pack: int = 0
    offset: int | None = None
    """Where they are in their pack, if they are in one."""


class InlineContent(Row):
    """Content that a record holds in its own `payload_summary`."""

    checksum: str
    size: int
    file_class: str


class SealedFile(Stored, kw_only=True):
    """A file of the closure, shipped or omitted. Most fields become those of its inventory row."""

    role: str = ""
    media_type: str = ""
    bound_by: tuple[str, ...] = ()
    referrers: tuple[Digest, ...] = ()
    contracts: tuple[str, ...] = ()
    items: list[str | None] | None = None
    """For an array file, the RAES contract of each item."""
    flaw: str | None = None
    unread: str | None = None
    """Why something in it that looks like a document could not be read as one."""
    sealed_after_run: bool = False
    sensitivity: str | None = None
    disclosures: tuple[str, ...] = ()
    visibility: str | None = None
    """The strictest that a sealed capture plan gives it, or for a record its content."""
    file_class: str | None = None
    ground: str | None = None
    names: tuple[str, ...] = ()
    """Its paths in the run, as the seal and the shipped documents give them, in order."""
    inline: tuple[InlineContent, ...] = ()


class Block(Row):
    """A range of rows of the port `DOCUMENTS`: up to 1,024 files or about 1 MiB of them. A larger file is alone."""

    offset: int
    size: int
    files: int
    file_bytes: int


class Absent(Row):
    """Bytes that sealed documents point to, and that the closure does not have."""

    checksum: str
    role: str
    size: int | None
    referrers: list[Digest]


class Summary(Row):
    """What `verify-seal` found of the run as a whole."""

    source: Digest
    """The run's identity: the digest of its marker, or else of its attestation."""
    files: Digest
    """A digest of the marker and of every sealed file, which does not depend on who attested them."""
    run: Digest | None
    run_id: str | None
    status: tuple[str, str] | None
    classes: tuple[ClassTotal, ...]
    written_with: str | None
    """The RAES release that the run names as its processor."""
    idle_globs: tuple[str, ...] = ()
    """The globs of `--omit-path` that matched nothing in this run."""
    key_ids: tuple[str, ...] = ()
    """The IDs of the keys that sealed the run, trusted or not."""


class Part(Row):
    """A range of an object. An archive is a list of them."""

    digest: Digest
    offset: int
    size: int
    path: str | None = None
    """In `PLACES`, set if the range is one member's content. Otherwise the range is already in tar form."""


def append_part(parts: list[Part], digest: Digest, offset: int, size: int) -> None:
    """Add a range that is in tar form. One that continues the last range is joined to it."""
    last = parts[-1] if parts else None
    if last and last.path is None and last.digest == digest and last.offset + last.size == offset:
        last.size += size
    elif size:
        parts.append(Part(digest, offset, size))


class ShippedSchema(Row):
    """An entry of the dictionary's `contracts`."""

    contract: str
    raes: str
    schema: str
    digest: Digest
    publication: str | None = None


_MEDIA_TYPES = {
    "cff": "application/yaml",
    "csv": "text/csv",
    "html": "text/html",
    "json": "application/json",
    "md": "text/markdown",
    "parquet": "application/vnd.apache.parquet",
    "pdf": "application/pdf",
    "txt": "text/plain",
    "yaml": "application/yaml",
    "yml": "application/yaml",
}


def media_type_of(name: str) -> str:
    """Return the media type of a study's own file, by its suffix."""
    _, dot, suffix = name.lower().rpartition(".")
    return _MEDIA_TYPES[suffix] if dot and suffix in _MEDIA_TYPES else "application/octet-stream"

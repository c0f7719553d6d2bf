"""The rows of a bundle's JSON Lines files: the inventory, the limitations, and a study's runs.

Each row is checked here, once, to be canonical and valid under its profile's schema.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict, TypeVar

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.bundle.profiles.profile import LIMITATION, MEMBER, Profile
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.strict_json import Json

Row = TypeVar("Row")

# A row's keys are sorted, so only `visibility` can follow its `size`. An earlier `size` is that of inline content.
_SIZE = re.compile(rb'ze":([0-9]{1,15})(?:,"visibility":"[a-z-]+")?\}\n')

Inline = TypedDict("Inline", {"class": str, "files": int, "size": int})
"""Content of one class that the records in a file hold in themselves."""


@dataclass(frozen=True)
class Member:
    """One file in `data/`. The bundle's `contents-row` schema describes each field."""

    path: str
    digest: Digest
    size: int
    role: str
    media_type: str
    origin: str
    """`canonical` for sealed bytes as they were; `derived` for what the export made."""
    bound_by: Sequence[str] = ()
    checksums: Sequence[str] = ()
    referrers: Sequence[Digest] = ()
    contracts: Sequence[str] = ()
    mapping: str | None = None
    sealed_after_run: bool = False
    sensitivity: str | None = None
    visibility: str | None = None
    disclosures: Sequence[str] = ()
    provenance: Sequence[str] = ()
    clock: str | None = None
    limitations: Sequence[str] = ()
    file_class: str | None = None
    """The row's `class`: who may see it. None for documents, the seal, what the export made, and in format 1."""
    ground: str | None = None
    inline: Sequence[Inline] = ()

    @property
    def canonical(self) -> bool:
        """True for a file that is shipped exactly as it was given, and False for one that the export made."""
        return self.origin == "canonical"


@dataclass(frozen=True)
class LimitationRow:
    """One line of `data/limitations.jsonl`. The bundle's `limitation-row` schema describes each field."""

    code: str
    source: Digest | None = None
    at: str | None = None
    check: str | None = None
    reason: str | None = None
    places: int = 1
    digest: Digest | None = None
    size: int | None = None
    bound_by: Sequence[str] = ()
    checksums: Sequence[str] = ()
    referrers: Sequence[Digest] = ()
    file_class: str | None = None
    ground: str | None = None


@dataclass(frozen=True)
class FormerRow:
    """What a row of a study's previous version said of a run. The fields are those of `RunRow`."""

    label: str
    state: str
    seal: Digest | None = None
    condition: str | None = None
    shipped: Digest | None = None
    note: str | None = None


@dataclass(frozen=True)
class RunRow:
    """One line of a study's `data/runs.jsonl`. Its `run-row` schema describes each field."""

    label: str
    state: str
    run_id: str | None = None
    status: str | None = None
    outcome: str | None = None
    seal: Digest | None = None
    root: Digest | None = None
    reason: str | None = None
    role: str | None = None
    condition: str | None = None
    note: str | None = None
    """Why the run was withdrawn, in the publisher's words."""
    names: tuple[str, ...] = ()
    """The other names that the run has been known by."""
    shipped: Digest | None = None
    """The digest of the list of sealed files that the run's bundle ships."""
    was: tuple[FormerRow, ...] = ()
    """The rows of the previous version that this row continues. It has several if they proved to be one run."""

    def as_json(self) -> dict[str, Json]:
        """Every field, as `--json` prints it."""
        return _fields(self) | {"names": list(self.names), "was": [_fields(former) for former in self.was]}

    def encode(self) -> bytes:
        """Return this row's line of `data/runs.jsonl`."""
        fields = _given_fields(self)
        if self.was:
            fields["was"] = [_given_fields(former) for former in self.was]
        return canonical_json(fields) + b"\n"


def _fields(row: RunRow | FormerRow) -> dict[str, Json]:
    # `vars` would miss the defaults of a row that msgspec decoded.
    return {name: getattr(row, name) for name in row.__dataclass_fields__}


def _given_fields(row: RunRow | FormerRow) -> dict[str, Json]:
    return {name: value for name, value in _fields(row).items() if value not in (None, ())}


INCLUDED, REPEATED, WITHDRAWN = "included", "repeated", "withdrawn"
LIMITATION_OF_STATE = {
    "absent": Limitation.RUN_ABSENT,
    "refused": Limitation.RUN_REFUSED,
    REPEATED: Limitation.RUN_REPEATED,
    "unsealed": Limitation.RUN_UNSEALED,
    WITHDRAWN: Limitation.RUN_WITHDRAWN,
}


def whole_lines(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """Regroup the chunks of the file `name` so that each ends at a line end. Refuse a line that is over the limit."""
    pending: list[bytes] = []
    held = 0
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join([*pending, memoryview(chunk)[:end]])
            pending, held = [], 0
        pending.append(chunk[end:])
        limits.require(held := held + len(chunk) - end, limits.ROW_BYTES, f"The size of a line of {name}")
    if held:
        raise Code.BUNDLE_MALFORMED(f"The last line of {name} has no end.")


def sizes_in(lines: bytes) -> list[int]:
    """The size that each row of an inventory gives, found without parsing it. A row that is malformed may give none."""
    return list(map(int, _SIZE.findall(lines)))


def _rows(
    chunks: Iterable[bytes], shape: re.Pattern[str], name: str, encoding: str = "latin-1", before: int = 0
) -> Iterator[Json]:
    """Parse each line, which must match `shape`. `before` counts earlier lines, for the number in an error."""
    matches = shape.fullmatch
    for block in whole_lines(chunks, name):
        lines = block.decode(encoding, "surrogateescape").split("\n")[:-1]
        limits.require(max(map(len, lines)) + 1, limits.ROW_BYTES, f"The size of a line of {name}")
        if not all(map(matches, lines)):
            number = before + next(number for number, line in enumerate(lines, 1) if not matches(line))
            raise Code.BUNDLE_MALFORMED(f"Line {number} of {name} is not a canonical row.")
        before += len(lines)
        yield from json.loads(f"[{','.join(lines)}]")


def _from_fields(kind: type[Row], fields: Json) -> Row:
    # The constructor of a frozen dataclass makes a call for each field, which would add a fifth to "verify many".
    object.__setattr__(row := object.__new__(kind), "__dict__", fields)
    return row


def out_of_order(path: str) -> EvibagError:
    """The error for a path that does not sort after the one before it."""
    return Code.BUNDLE_MALFORMED(f"{path} is listed twice or out of order in {paths.INVENTORY}.")


def parse_members(chunks: Iterable[bytes], profile: Profile, rows_before: int = 0) -> Iterator[Member]:
    """Yield the inventory's rows, refusing any whose path is out of order or not the one its role gives it."""
    previous, total, class_field = "", 0, profile.class_key
    sealed, others = ({}, paths.STUDY_PATHS) if profile.is_study else (paths.SOURCE_PATHS, paths.GENERATED_PATHS)
    for fields in _rows(chunks, profile.shape(MEMBER), paths.INVENTORY, before=rows_before):
        if "class" in fields:
            fields[class_field] = fields.pop("class")
        path, role, size, canonical = fields["path"], fields["role"], fields["size"], fields["origin"] == "canonical"
        if template := sealed.get(role):
            fits_role = canonical and path == template % fields["digest"][7:]
        else:
            fits_role = canonical == (role in ("seal", paths.ABOUT)) and bool(re.fullmatch(others.get(role, ""), path))
        if not fits_role:
            raise Code.BUNDLE_MALFORMED(f"The path or class of {path} is not the one that its role gives it.")
        if path <= previous:
            raise out_of_order(path)
        previous, total = path, total + size
        if size > limits.MEMBER_BYTES or total > limits.TOTAL_BYTES:
            limits.require(size, limits.MEMBER_BYTES, f"The size of {path}")
            limits.require(total, limits.TOTAL_BYTES, "The size of all members")
        yield _from_fields(Member, fields)


def parse_limitations(chunks: Iterable[bytes], profile: Profile) -> Iterator[LimitationRow]:
    """Yield the rows of `data/limitations.jsonl`."""
    for fields in _rows(chunks, profile.shape(LIMITATION), paths.LIMITATIONS):
        if "class" in fields:
            fields["file_class"] = fields.pop("class")
        yield _from_fields(LimitationRow, fields)


def parse_runs(chunks: Iterable[bytes], profile: Profile) -> Iterator[RunRow]:
    """Yield a study's rows, which must be canonical and in the order of their labels."""
    previous = None
    for fields in _rows(chunks, profile.shape("run-row"), paths.RUNS, "utf-8"):
        names, was = tuple(fields.pop("names", ())), tuple(FormerRow(**former) for former in fields.pop("was", ()))
        row = RunRow(**fields, names=names, was=was)
        if previous is not None and row.label <= previous:
            raise Code.BUNDLE_MALFORMED(f"{shown(row.label)} is listed twice or out of order in {paths.RUNS}.")
        if (row.state == INCLUDED) != bool(row.root):
            raise Code.BUNDLE_MALFORMED(f"The row of {shown(row.label)} in {paths.RUNS} contradicts itself.")
        previous = row.label
        yield row

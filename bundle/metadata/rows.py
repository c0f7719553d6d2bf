"""The inventory row and the limitation row. Each is checked here, once, against its profile's schema."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.bundle.profiles.profile import LIMITATION, MEMBER, Profile
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import shown
from evibag.cas.base.strict_json import Json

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

    def encode(self) -> bytes:
        return canonical_json({name: value for name, value in vars(self).items() if value is not None}) + b"\n"


INCLUDED = "included"
LIMITATION_OF_STATE = {
    "absent": Limitation.RUN_ABSENT,
    "refused": Limitation.RUN_REFUSED,
    "repeated": Limitation.RUN_REPEATED,
    "unsealed": Limitation.RUN_UNSEALED,
}


def _blocks(chunks: Iterable[bytes], name: str, encoding: str) -> Iterator[str]:
    """Whole lines, many at a time. No line is held past its limit."""
    pending: list[bytes] = []
    held = 0
    for chunk in chunks:
        whole, end, rest = chunk.rpartition(b"\n")
        if end:
            yield b"".join([*pending, whole]).decode(encoding, "surrogateescape")
            pending, held = [], 0
        pending.append(rest)
        limits.require(held := held + len(rest), limits.ROW_BYTES, f"The size of a line of {name}")
    if held:
        raise Code.BUNDLE_MALFORMED(f"The last line of {name} has no end.")


def _rows(chunks: Iterable[bytes], shape: re.Pattern[str], name: str, encoding: str = "latin-1") -> Iterator[Json]:
    matches, before = shape.fullmatch, 0
    for block in _blocks(chunks, name, encoding):
        lines = block.split("\n")
        limits.require(max(map(len, lines)) + 1, limits.ROW_BYTES, f"The size of a line of {name}")
        if not all(map(matches, lines)):
            number = before + next(number for number, line in enumerate(lines, 1) if not matches(line))
            raise Code.BUNDLE_MALFORMED(f"Line {number} of {name} is not a canonical row.")
        before += len(lines)
        yield from json.loads(f"[{','.join(lines)}]")


def parse_members(chunks: Iterable[bytes], profile: Profile) -> Iterator[Member]:
    """Yield the inventory's rows, refusing any whose path is out of order or not the one its role gives it."""
    previous, total, create, adopt = "", 0, object.__new__, object.__setattr__
    sealed, others = ({}, paths.STUDY_PATHS) if profile.is_study else (paths.SOURCE_PATHS, paths.GENERATED_PATHS)
    for fields in _rows(chunks, profile.shape(MEMBER), paths.INVENTORY):
        if "class" in fields:
            fields["file_class" if profile.classed else "origin"] = fields.pop("class")
        # A frozen dataclass sets each of its fields through a call, which adds a tenth to the time of `verify`.
        adopt(member := create(Member), "__dict__", fields)
        path = member.path
        if template := sealed.get(member.role):
            owned = member.canonical and path == template % member.digest[7:]
        else:
            owned = member.canonical == (member.role in ("seal", paths.ABOUT)) and bool(
                re.fullmatch(others.get(member.role, ""), path)
            )
        if not owned:
            raise Code.BUNDLE_MALFORMED(f"The path or class of {path} is not the one that its role gives it.")
        if path <= previous:
            raise Code.BUNDLE_MALFORMED(f"{path} is listed twice or out of order in {paths.INVENTORY}.")
        previous, total = path, total + member.size
        if member.size > limits.MEMBER_BYTES or total > limits.TOTAL_BYTES:
            limits.require(member.size, limits.MEMBER_BYTES, f"The size of {path}")
            limits.require(total, limits.TOTAL_BYTES, "The size of all members")
        yield member


def parse_limitations(chunks: Iterable[bytes], profile: Profile) -> Iterator[LimitationRow]:
    return (
        LimitationRow(file_class=fields.pop("class", None), **fields)
        for fields in _rows(chunks, profile.shape(LIMITATION), paths.LIMITATIONS)
    )


def parse_runs(chunks: Iterable[bytes], profile: Profile) -> Iterator[RunRow]:
    """Yield a study's rows, which must be canonical and in the order of their labels."""
    previous = None
    for fields in _rows(chunks, profile.shape("run-row"), paths.RUNS, "utf-8"):
        row = RunRow(**fields)
        if previous is not None and row.label <= previous:
            raise Code.BUNDLE_MALFORMED(f"{shown(row.label)} is listed twice or out of order in {paths.RUNS}.")
        if (row.state == INCLUDED) != bool(row.root):
            raise Code.BUNDLE_MALFORMED(f"The row of {shown(row.label)} in {paths.RUNS} contradicts itself.")
        previous = row.label
        yield row

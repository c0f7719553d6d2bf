"""Reading inventory and limitation rows. Each is checked here, once, against its declared shape."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from cas.digest import Digest
from cas.strict_json import Json
from stages.bundle import limits, packaging, paths
from stages.bundle.codes import Code
from stages.bundle.shapes import Shape


class Member(NamedTuple):
    """One file in `data/`. The bundle's `contents-row` schema describes each field."""

    path: str
    digest: Digest
    size: int
    role: str
    media_type: str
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

    @property
    def canonical(self) -> bool:
        """True for sealed bytes as they were; False for what the export made."""
        return self.role in paths.SOURCE_ROLES or self.role == "seal"


class LimitationRow(NamedTuple):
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


def read_lines(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.readline(limits.ROW_BYTES + 1), b"")


def _rows(lines: Iterable[bytes], shape: Shape, name: str) -> Iterator[Json]:
    matches, decode = shape.canonical.fullmatch, json.JSONDecoder().raw_decode
    for number, line in enumerate(lines, 1):
        text = line.decode("latin-1")
        if len(text) > limits.ROW_BYTES or text[-1] != "\n" or not matches(text, 0, len(text) - 1):
            limits.require(len(line), limits.ROW_BYTES, f"The size of line {number} of {name}")
            raise Code.BUNDLE_MALFORMED(f"Line {number} of {name} is not a canonical row.")
        yield decode(text)[0]


def parse_members(lines: Iterable[bytes]) -> Iterator[Member]:
    """Yield the inventory's rows, refusing any whose path is out of order or not the one its role gives it."""
    previous, total = "", 0
    for fields in _rows(lines, packaging.ROW, paths.INVENTORY):
        canonical = fields.pop("class") == "canonical"
        member = Member(**fields)
        path = member.path
        if member.role in paths.SOURCE_ROLES:
            owned = canonical and path == paths.source_path(member.role, member.digest)
        else:
            owned = canonical == member.canonical and bool(re.fullmatch(paths.GENERATED_PATHS[member.role], path))
        if not owned:
            raise Code.BUNDLE_MALFORMED(f"The path or class of {path} is not the one that its role gives it.")
        if path <= previous:
            raise Code.BUNDLE_MALFORMED(f"{path} is listed twice or out of order in {paths.INVENTORY}.")
        previous, total = path, total + member.size
        if member.size > limits.MEMBER_BYTES or total > limits.TOTAL_BYTES:
            limits.require(member.size, limits.MEMBER_BYTES, f"The size of {path}")
            limits.require(total, limits.TOTAL_BYTES, "The size of all members")
        yield member


def parse_limitations(lines: Iterable[bytes]) -> Iterator[LimitationRow]:
    return (LimitationRow(**fields) for fields in _rows(lines, packaging.LIMITATION, paths.LIMITATIONS))

"""Reading inventory and limitation rows. Each is checked here, once, against its declared shape."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cas.digest import Digest
from cas.strict_json import Json
from stages.bundle import limits, packaging, paths
from stages.bundle.codes import Code
from stages.bundle.shapes import Shape


@dataclass(frozen=True)
class Member:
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


def _blocks(chunks: Iterable[bytes], name: str) -> Iterator[str]:
    """Whole lines, many at a time. No line is held past its limit."""
    pending: list[bytes] = []
    held = 0
    for chunk in chunks:
        whole, end, rest = chunk.rpartition(b"\n")
        if end:
            yield b"".join([*pending, whole]).decode("latin-1")
            pending, held = [], 0
        pending.append(rest)
        limits.require(held := held + len(rest), limits.ROW_BYTES, f"The size of a line of {name}")
    if held:
        raise Code.BUNDLE_MALFORMED(f"The last line of {name} has no end.")


def _rows(chunks: Iterable[bytes], shape: Shape, name: str) -> Iterator[Json]:
    matches, before = shape.canonical.fullmatch, 0
    for block in _blocks(chunks, name):
        lines = block.split("\n")
        limits.require(max(map(len, lines)) + 1, limits.ROW_BYTES, f"The size of a line of {name}")
        if not all(map(matches, lines)):
            number = before + next(number for number, line in enumerate(lines, 1) if not matches(line))
            raise Code.BUNDLE_MALFORMED(f"Line {number} of {name} is not a canonical row.")
        before += len(lines)
        yield from json.loads(f"[{','.join(lines)}]")


def parse_members(chunks: Iterable[bytes]) -> Iterator[Member]:
    """Yield the inventory's rows, refusing any whose path is out of order or not the one its role gives it."""
    previous, total, create, adopt = "", 0, object.__new__, object.__setattr__
    for fields in _rows(chunks, packaging.ROW, paths.INVENTORY):
        canonical = fields.pop("class") == "canonical"
        # The row's shape is proven and the defaults are the class's own, so its fields can be adopted as they are.
        adopt(member := create(Member), "__dict__", fields)
        path = member.path
        if template := paths.SOURCE_PATHS.get(member.role):
            owned = canonical and path == template % member.digest[7:]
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


def parse_limitations(chunks: Iterable[bytes]) -> Iterator[LimitationRow]:
    return (LimitationRow(**fields) for fields in _rows(chunks, packaging.LIMITATION, paths.LIMITATIONS))

"""What a bundle says of itself, summed up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from evibag.bundle.metadata.rows import LimitationRow
from evibag.bundle.reader.members import Bundle
from evibag.bundle.verifier.one_pass import Verified

_EXAMPLES = 5


@dataclass(frozen=True)
class Holding:
    role: str
    files: int
    size: int


@dataclass(frozen=True)
class Check:
    """One entry of `data/validation.json`."""

    check: str
    description: str
    status: str
    contract: str | None = None
    passed: int = 0
    failed: int = 0
    not_run: int = 0
    reason: str | None = None


@dataclass(frozen=True)
class Inspection:
    verified: Verified
    compressed: bool
    holdings: tuple[Holding, ...]
    checks: tuple[Check, ...]
    examples: Mapping[str, list[LimitationRow]]
    """The first few limitations of each code."""


def summarize(bundle: Bundle) -> Inspection:
    files, sizes = Counter[str](), Counter[str]()
    for member in bundle.members():
        files[member.role] += 1
        sizes[member.role] += member.size
    examples: dict[str, list[LimitationRow]] = {}
    for row in bundle.limitations():
        if len(examples.setdefault(row.code, [])) < _EXAMPLES:
            examples[row.code].append(row)
    holdings = tuple(Holding(role, files[role], sizes[role]) for role in sorted(files))
    checks = tuple(Check(**check) for check in bundle.validation()["checks"])
    return Inspection(bundle.verified, bundle.compressed, holdings, checks, examples)

"""What a bundle says of itself, summed up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.metadata.rows import LimitationRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer, Explanation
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
    explanations: Mapping[str, list[Explanation]]
    """The first few limitations of each code, or all if that was asked for."""
    titles: Mapping[str, str]
    """If all were asked for, the name in the run of each of their referrers."""
    html: Path | None = None


def summarize(bundle: Bundle, *, every: bool = False) -> Inspection:
    files, sizes = Counter[str](), Counter[str]()
    for member in bundle.members():
        files[member.role] += 1
        sizes[member.role] += member.size
    examples: dict[str, list[LimitationRow]] = {}
    for row in bundle.limitations():
        if len(examples.setdefault(row.code, [])) < _EXAMPLES or every:
            examples[row.code].append(row)
    holdings = tuple(Holding(role, files[role], sizes[role]) for role in sorted(files))
    checks = tuple(Check(**check) for check in bundle.validation()["checks"])
    explain = Explainer(bundle).explain
    explanations = {code: list(map(explain, rows)) for code, rows in examples.items()}
    referrers = {digest for listed in explanations.values() for each in listed for digest in each.referrers}
    titles: dict[str, str] = {digest: bundle.names.title(digest) for digest in referrers} if every else {}
    return Inspection(bundle.verified, bundle.compressed, holdings, checks, explanations, titles)

"""The page's checks. A bundle describes each by what holds if it passes, so only those that passed keep that."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.summary import Check, Inspection
from evibag.bundle.report.reasons import FAILED_CHECKS

# These share their rows: a fault that both the schema and the model find is disclosed once.
_OF_ONE_DOCUMENT = ("conformance", "json", "schema", "model", "datetimes", "observability")
_UNFOLLOWED = (Limitation.REFERENCE_MISMATCH, Limitation.REFERENCE_AMBIGUOUS, Limitation.REFERENCE_UNRESOLVED)


@dataclass(frozen=True)
class Failure:
    title: str
    checks: list[Check]
    codes: tuple[str, ...]
    """The limitations that give its documents and reasons."""
    check: str | None = None
    """If given, only their rows for this check."""


@dataclass(frozen=True)
class Validation:
    raes: str
    scope: str
    failures: list[Failure]
    others: list[Check]


def _failure(name: str, checks: list[Check]) -> Failure:
    if name == "conformance":
        return Failure("Some documents do not conform to RAES.", checks, (Limitation.NONCONFORMING.code,))
    if name == "references":
        codes = tuple(each.code for each in _UNFOLLOWED)
        return Failure("Some references do not lead to one document in the bundle.", checks, codes)
    clause = FAILED_CHECKS.get(name, f"the check {name} failed")
    return Failure(f"{clause[0].upper()}{clause[1:]}.", checks, (Limitation.CHECK_FAILED.code,), name)


def validation_of(bundle: Bundle, found: Inspection) -> Validation:
    failed, others = defaultdict[str, list[Check]](list), []
    for check in found.checks:
        shown = check if check.status == "passed" else replace(check, description="")
        if check.status == "failed":
            failed["conformance" if check.check in _OF_ONE_DOCUMENT else check.check].append(shown)
        else:
            others.append(shown)
    report = bundle.validation()
    return Validation(report["raes"], report["scope"], [_failure(*item) for item in failed.items()], others)

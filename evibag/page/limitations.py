"""The page's lists of limitations, most serious first, and of validation checks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from evibag.bundle.metadata.limitations import BY_CODE, GRAVE, OMISSIONS, Limitation, LimitationCount
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer
from evibag.bundle.reader.inspection import Check, Inspection
from evibag.bundle.report.reasons import FAILED_CHECKS
from evibag.cas.base.errors import printable
from evibag.page.files import Inventory


class Place(NamedTuple):
    """One limitation row. `detail` is an index into `Limitations.details`."""

    file: int | None
    """A row of the inventory."""
    run: int | None
    """A row of a study's runs."""
    detail: int
    check: str | None
    referrers: list[int]
    """The rows of all the files that name what is absent, or point to what was left out."""


@dataclass(frozen=True)
class Kind:
    """The texts for one limitation code. `tone` chooses its colour."""

    code: str
    meaning: str
    advice: str
    unit: str
    """What one of its rows stands for."""
    tone: str


@dataclass(frozen=True)
class Limitations:
    """Every limitation of a bundle, with the places grouped by code."""

    kinds: list[Kind]
    places: dict[str, list[Place]]
    details: list[str]
    """Each distinct clause once, as a hundred thousand records may have the same fault."""


def _tone(code: str) -> str:
    if code in OMISSIONS:
        return "omitted"
    if code == Limitation.REFERENCE_EXTERNAL.code:
        return "plain"
    return "bad" if code in GRAVE or code.startswith("run.") else "warn"


def kinds_of(counts: dict[str, LimitationCount]) -> list[Kind]:
    """The texts for these codes, most serious first. Codes of a later release come last, with the bundle's text."""
    codes = [*(code for code in BY_CODE if code in counts), *sorted(counts.keys() - BY_CODE.keys())]
    return [
        Kind(code, printable(counts[code].meaning), counts[code].advice, counts[code].unit, _tone(code))
        for code in codes
    ]


def limitations_of(bundle: Bundle, inventory: Inventory) -> Limitations:
    """Explain every limitation row, and link it to the page's rows of files and runs."""
    runs = {run.label: number for number, run in enumerate(bundle.runs())}
    places, details = defaultdict[str, list[Place]](list), dict[str, int]()
    for each in Explainer(bundle):
        places[each.row.code].append(
            Place(
                inventory.numbers.get(each.file or ""),
                runs.get(each.label) if each.label is not None else None,
                details.setdefault(each.detail, len(details)),
                each.row.check,
                inventory.numbers_of(each.referrers),
            )
        )
    counts = {each.code: each for each in bundle.verified.envelope.limitations}
    return Limitations(kinds_of(counts), places, list(details))


# These checks are shown as one failure, since a fault that several of them find has one limitation row.
_OF_ONE_DOCUMENT = ("conformance", "json", "schema", "model", "datetimes", "observability")
_UNFOLLOWED = (Limitation.REFERENCE_MISMATCH, Limitation.REFERENCE_AMBIGUOUS, Limitation.REFERENCE_UNRESOLVED)


@dataclass(frozen=True)
class Failure:
    """A heading for failed checks, with the limitations that explain them."""

    title: str
    checks: list[Check]
    codes: tuple[str, ...]
    """The limitations that give its documents and reasons."""
    check: str | None = None
    """If given, only their rows for this check."""


@dataclass(frozen=True)
class Validation:
    """The checks of `data/validation.json`: the failures, and the others, which passed or were not run."""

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
    """Group the checks. A check's description states what holds if it passes, so only passed checks keep theirs."""
    failed, others = defaultdict[str, list[Check]](list), []
    for check in found.checks:
        shown = check if check.status == "passed" else replace(check, description="")
        if check.status == "failed":
            failed["conformance" if check.check in _OF_ONE_DOCUMENT else check.check].append(shown)
        else:
            others.append(shown)
    report = bundle.validation()
    return Validation(report["raes"], report["scope"], [_failure(*item) for item in failed.items()], others)

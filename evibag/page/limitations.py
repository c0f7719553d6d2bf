"""The page's lists of limitations, most serious first, and of validation checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from evibag.bundle.metadata.limitations import BY_CODE, GRAVE, OMISSIONS, Limitation, LimitationCount
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer
from evibag.bundle.reader.inspection import Check, Inspection
from evibag.bundle.report.reasons import FAILED_CHECKS
from evibag.cas.base.errors import printable
from evibag.page.files import Inventory, Section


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
class Limitations:
    """Every limitation of a bundle, with the places grouped by code."""

    kinds: list[Section]
    places: dict[str, list[Place]]
    details: list[str]
    """Each distinct clause once, as a hundred thousand records may have the same fault."""


def _tone(code: str) -> str:
    """The name of the colour for a limitation."""
    if code in OMISSIONS:
        return "omitted"
    if code == Limitation.REFERENCE_EXTERNAL.code:
        return "plain"
    return "bad" if code in GRAVE or code.startswith("run.") else "warn"


def _kind(count: LimitationCount) -> Section:
    texts = {"meaning": printable(count.meaning), "advice": count.advice, "unit": count.unit}
    return {"code": count.code, **texts, "tone": _tone(count.code)}


def kinds_of(counts: Iterable[LimitationCount]) -> list[Section]:
    """The texts for these limitations, most serious first. Codes of a later release come last, with their own text."""
    by_code = {each.code: each for each in counts}
    codes = [*(code for code in BY_CODE if code in by_code), *sorted(by_code.keys() - BY_CODE.keys())]
    return [_kind(by_code[code]) for code in codes]


def limitations_of(bundle: Bundle, inventory: Inventory) -> Limitations:
    """Explain every limitation row, and link it to the page's rows of files and runs."""
    runs = {run.label: number for number, run in enumerate(bundle.runs())}
    places, details = defaultdict[str, list[Place]](list), dict[str, int]()
    for each in Explainer(bundle):
        file, referrers = inventory.numbers.get(each.file or ""), inventory.numbers_of(each.referrers)
        run = runs.get(each.label) if each.label is not None else None
        detail = details.setdefault(each.detail, len(details))
        places[each.row.code].append(Place(file, run, detail, each.row.check, referrers))
    return Limitations(kinds_of(bundle.envelope.limitations), places, list(details))


# These checks are shown as one failure, since a fault that several of them find has one limitation row.
_OF_ONE_DOCUMENT = ("conformance", "json", "schema", "model", "datetimes", "observability")
_UNFOLLOWED = (Limitation.REFERENCE_MISMATCH, Limitation.REFERENCE_AMBIGUOUS, Limitation.REFERENCE_UNRESOLVED)


def _failure(name: str, checks: list[Check]) -> Section:
    """A heading for failed checks. The limitation rows with one of `codes`, and with `check` if set, explain them."""
    check = None
    if name == "conformance":
        title, codes = "Some documents do not conform to RAES.", [Limitation.NONCONFORMING.code]
    elif name == "references":
        title, codes = "Some references do not lead to one document in the bundle.", [each.code for each in _UNFOLLOWED]
    else:
        clause = FAILED_CHECKS.get(name, f"the check {name} failed")
        title, codes, check = f"{clause[0].upper()}{clause[1:]}.", [Limitation.CHECK_FAILED.code], name
    return {"title": title, "checks": checks, "codes": codes, "check": check}


def validation_of(bundle: Bundle, found: Inspection) -> Section:
    """Group the checks. A check's description states what holds if it passes, so only passed checks keep theirs."""
    failed, others = defaultdict[str, list[Check]](list), []
    for check in found.checks:
        shown = check if check.status == "passed" else replace(check, description="")
        if check.status == "failed":
            failed["conformance" if check.check in _OF_ONE_DOCUMENT else check.check].append(shown)
        else:
            others.append(shown)
    report, failures = bundle.validation(), [_failure(*item) for item in failed.items()]
    return {"raes": report["raes"], "scope": report["scope"], "failures": failures, "others": others}

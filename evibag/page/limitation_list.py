"""The page's limitations, most serious first. Each has a place for every row, so its count is that of the envelope."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle.metadata.limitations import BY_CODE, GRAVE, OMISSIONS, Limitation, LimitationCount
from evibag.bundle.metadata.remedies import ADVICE, UNITS
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer
from evibag.cas.base.errors import printable
from evibag.page.file_table import Inventory


class Place(NamedTuple):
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
    code: str
    meaning: str
    advice: str
    unit: str
    """What one of its rows stands for."""
    tone: str


@dataclass(frozen=True)
class Limitations:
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
    """A code that only a later release knows comes last, in the bundle's own words."""
    codes = [*(code for code in BY_CODE if code in counts), *sorted(counts.keys() - BY_CODE.keys())]
    return [
        Kind(code, printable(counts[code].meaning), ADVICE.get(code, ""), UNITS.get(code, "case"), _tone(code))
        for code in codes
    ]


def limitations_of(bundle: Bundle, inventory: Inventory) -> Limitations:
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

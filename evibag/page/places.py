"""The page's limitations: each in plain words, most serious first, with every place that the bundle gives for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle.metadata.limitations import BY_CODE
from evibag.bundle.metadata.remedies import REMEDIES
from evibag.bundle.metadata.rows import LimitationRow
from evibag.bundle.reader.members import Bundle
from evibag.bundle.report.words import size_in_words
from evibag.cas.base.digest import Digest


class Place(NamedTuple):
    file: int | Digest | None
    """A row of the inventory, or the digest of a file that has none."""
    at: str
    note: str
    referrers: list[int]
    """For a file that was left out, the rows of the documents that point to it."""


@dataclass(frozen=True)
class Disclosure:
    code: str
    meaning: str
    remedy: str
    places: list[Place]


def _note(row: LimitationRow) -> str:
    parts = (
        row.check if row.check != "references" else None,
        row.reason,
        row.size is not None and size_in_words(row.size),
        row.places > 1 and f"the first of {row.places:,} places",
    )
    return ", ".join(part for part in parts if part)


def disclosures_of(bundle: Bundle, numbers: Mapping[Digest, int]) -> list[Disclosure]:
    places: dict[str, list[Place]] = defaultdict(list)
    for row in bundle.limitations():
        file = numbers.get(row.source, row.source) if row.source else row.digest
        referrers = [numbers[digest] for digest in row.referrers if digest in numbers]
        places[row.code].append(Place(file, row.at or "", _note(row), referrers))
    return [
        Disclosure(code, known.meaning, REMEDIES[code], places[code])
        for code, known in BY_CODE.items()
        if code in places
    ]

"""Where a RAES study puts each run. What its memberships do not agree on is left null."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple, TypeVar

from evibag.bundle.evidence.references import Reference, parts_at, text_at
from evibag.bundle.metadata.rows import RunRow
from evibag.cas.base.strict_json import Json
from evibag.stages.values.sealed import SealedDocument
from evibag.stages.values.study import Placement

Said = TypeVar("Said")


class Added(NamedTuple):
    """A document in a file that was given to `--add`."""

    document: SealedDocument
    value: Json
    whole: Json
    """The value of its file."""


def _agreed(claims: Iterable[Said | None]) -> Said | None:
    said = [claim for claim in claims if claim is not None]
    return said[0] if said and all(claim == said[0] for claim in said) else None


def _claim(label: str, study: Json, member: Json) -> Placement:
    grouping, allocation = text_at(member, "grouping"), study.get("run_allocation")
    assignments = allocation.get("condition_assignments") if type(allocation) is dict else None
    # A grouping is free text. In a study that declares its conditions, it is a condition only if it names one.
    if type(assignments) is not dict:
        return Placement(label, text_at(member, "role"), grouping)
    if grouping not in assignments:
        return Placement(label, text_at(member, "role"))
    levels = {
        str(name): level for name, level in parts_at(assignments[grouping], "factor_levels") if type(level) is str
    }
    return Placement(label, text_at(member, "role"), grouping, dict(sorted(levels.items())) or None)


class Placements:
    def __init__(self, rows: Iterable[RunRow]) -> None:
        self._labels: set[str] = set()
        self._left_out: dict[str, set[str]] = defaultdict(set)
        self._absent: dict[Reference, RunRow] = {}
        self._claims: dict[str, list[Placement]] = defaultdict(list)
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        for row in rows:
            self._labels.add(row.label)
            if row.state not in ("included", "repeated"):
                self._left_out[row.run_id or row.label].add(row.label)

    def place(self, label: str, study: Json, member: Json) -> None:
        self._claims[label].append(_claim(label, study, member))

    def place_absent(self, reference: Reference, study: Json, member: Json) -> None:
        """A run that no included run is. One that was refused or unsealed has its row already."""
        if labels := self._left_out.get(reference.id):
            if len(labels) == 1:
                self.place(min(labels), study, member)
            return
        if reference not in self._absent:
            label = reference.id
            while label in self._labels:
                label = f"{reference.id}#{next(self._suffixes[reference.id])}"
            self._labels.add(label)
            self._absent[reference] = RunRow(label, "absent", run_id=reference.id, reason="study")
        self.place(self._absent[reference].label, study, member)

    def absent(self) -> list[RunRow]:
        return sorted(self._absent.values(), key=lambda row: row.label)

    def rows(self) -> Iterator[Placement]:
        """One for each label, in order."""
        for label in sorted(self._labels):
            claims = self._claims.get(label, ())
            condition = _agreed(claim.condition for claim in claims)
            levels = _agreed(claim.factor_levels for claim in claims) if condition else None
            yield Placement(label, _agreed(claim.role for claim in claims), condition, levels)

"""The role, condition and factor levels that RAES study documents give each run of a study.

A run may have several memberships. A value on which they disagree is left null.
"""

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

Value = TypeVar("Value")


class Added(NamedTuple):
    """A document in a file that was given to `--add`."""

    document: SealedDocument
    value: Json
    whole: Json
    """The value of its file."""


def _agreed(values: Iterable[Value | None]) -> Value | None:
    """The value that all the given values equal, ignoring None. None if they differ."""
    given = [value for value in values if value is not None]
    return given[0] if given and all(value == given[0] for value in given) else None


def _placement(label: str, study: Json, member: Json) -> Placement:
    """What one entry of a study's `membership` says about its run."""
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
    """Collects the memberships of each run, by the label of the run's row in the roster."""

    def __init__(self, rows: Iterable[RunRow]) -> None:
        self._labels: set[str] = set()
        self._left_out: dict[str, set[str]] = defaultdict(set)
        self._absent: dict[Reference, RunRow] = {}
        self._placements: dict[str, list[Placement]] = defaultdict(list)
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        for row in rows:
            self._labels.add(row.label)
            if row.state not in ("included", "repeated"):
                self._left_out[row.run_id or row.label].add(row.label)

    def place(self, label: str, study: Json, member: Json) -> None:
        """Note that `member`, an entry of the study's `membership`, names the run with this label."""
        self._placements[label].append(_placement(label, study, member))

    def place_absent(self, reference: Reference, study: Json, member: Json) -> None:
        """Note a member that names no included run. It gets an `absent` row, unless the roster has a row for it."""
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
        """The roster rows for the runs that are named but absent, by label."""
        return sorted(self._absent.values(), key=lambda row: row.label)

    def rows(self) -> Iterator[Placement]:
        """The placement of every run, by label."""
        for label in sorted(self._labels):
            placements = self._placements.get(label, ())
            condition = _agreed(each.condition for each in placements)
            levels = _agreed(each.factor_levels for each in placements) if condition else None
            yield Placement(label, _agreed(each.role for each in placements), condition, levels)

"""Joining each evidence record to its run, its capture spec and its capture plan.

The joins are the checks `capture-requirement`, `run-join` and `visibility`. They also give the inventory's rows
their clock and provenance. Records that name the same things form a group, which is joined once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence.documents import state_in
from evibag.bundle.evidence.references import Reference, parts_at, reference_in, text_at
from evibag.bundle.evidence.targets import Place, Targets, pointer_to
from evibag.bundle.metadata.classes import HIDDEN, WITHHELD
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.raes_release import NotRun
from evibag.stages.validate.report import Tally
from evibag.stages.values.rows import Annotation


class _Record(NamedTuple):
    """The fields of an evidence record that the joins read."""

    run: Reference | None
    task: Reference | None
    apparatus: Reference | None
    spec: Reference | None
    requirement: str | None
    window: str | None
    withheld: bool


class _Group(NamedTuple):
    """What the documents of a group have in common. `record` is None for documents that are not evidence records."""

    record: _Record | None
    has_provenance: bool


class _Run(NamedTuple):
    """The fields of a run record that the joins read. `clock` is the address of its `clock_context`."""

    task: Reference | None
    apparatus: Reference | None
    clock: str | None


_Outcome = list[str] | NotRun
"""The reasons why a check fails, which are none if it passes, or else why it was not run."""


def _agree(named: Reference | None, actual: Reference | None) -> bool:
    """True if a record names nothing, or names the ID that its run has and no other version."""
    if named is None or actual is None:
        return named is None
    return named.id == actual.id and (None in (named.version, actual.version) or named.version == actual.version)


def _follow(reference: Reference | None, targets: Targets) -> tuple[str, Place | None]:
    """The status of a reference, and the place of its target."""
    status, target = targets.resolve(reference) if reference else ("", None)
    return status, target.place if target else None


def _check_visibility(record: _Record, hidden: Mapping[str | None, bool]) -> _Outcome:
    """A record must say that it is withheld if a capture plan hides its requirement from the participants."""
    if record.requirement not in hidden:
        return NotRun("No sealed capture plan gives the record a visibility.")
    return ["not-withheld"] if hidden[record.requirement] and not record.withheld else []


class Joins:
    """Collects the records, runs and capture specs of one block or of several, and then joins them."""

    def __init__(self) -> None:
        self._groups: dict[_Group, list[Place]] = defaultdict(list)
        self._runs: dict[Place | None, _Run] = {}
        self._windows: dict[Place | None, dict[object, set[str]]] = {}
        """For each capture spec, the windows of each of its requirements."""

    def extend(self, other: Joins) -> None:
        """Add all that another block collected."""
        for group, places in other._groups.items():
            self._groups[group] += places
        self._runs |= other._runs
        self._windows |= other._windows

    def group_for(self, place: Place, contract: str, value: Json) -> list[Place]:
        """Read a document, and return the list of its group. The caller appends each member's place to it."""
        get, record = value.get, None
        if contract == paths.RECORD:
            record = _Record(
                reference_in(get("run_ref")),
                reference_in(get("task_ref")),
                reference_in(get("apparatus_context_ref")),
                reference_in(get("capture_spec_ref")),
                text_at(value, "capture_requirement_ref"),
                text_at(value, "capture_window_ref"),
                state_in(get("redaction_state")) == WITHHELD,
            )
        elif contract == paths.RUN:
            digest, position = place
            name = text_at(value, "apparatus_context", "apparatus_context_id")
            version = text_at(value, "apparatus_context", "context_version")
            apparatus = Reference("apparatus-context", name, version) if name else None
            clock = f"{digest}#{pointer_to(position)}/clock_context" if get("clock_context") else None
            self._runs[place] = _Run(reference_in(get("task_ref")), apparatus, clock)
        elif contract == paths.CAPTURE_SPEC:
            self._windows[place] = {
                name: {window for _, window in parts_at(requirement, "window_refs") if type(window) is str}
                for name, requirement in parts_at(value, "capture_requirements")
            }
        return self._groups[_Group(record, bool(get("provenance_refs")))]

    def _check_requirement(self, record: _Record, targets: Targets) -> _Outcome:
        """A record must name a requirement of its capture spec, and a window of that requirement."""
        status, place = _follow(record.spec, targets)
        if (windows := self._windows.get(place)) is None:
            return NotRun.for_want_of("The record's capture spec", status)
        if record.requirement not in windows:
            return ["unknown-requirement"]
        return [] if record.window in windows[record.requirement] else ["unknown-window"]

    def _check_run(self, record: _Record, targets: Targets) -> tuple[_Outcome, str | None]:
        """A record must name its run's task and apparatus. Also returns that run's clock."""
        status, place = _follow(record.run, targets)
        if (run := self._runs.get(place)) is None:
            return NotRun.for_want_of("The record's run", status), None
        pairs = {"other-task": (record.task, run.task), "other-apparatus": (record.apparatus, run.apparatus)}
        return [reason for reason, pair in pairs.items() if not _agree(*pair)], run.clock

    def check(self, targets: Targets, planned: Iterable[tuple[str, str]], tally: Tally) -> dict[Digest, str]:
        """Join every record, and tally the checks. Returns the clock of each file whose records agree on one.

        `planned` is the (requirement, visibility) pairs of the capture plans. A file's own visibility would not
        do, since the records in one file may differ.
        """
        hidden: dict[str | None, bool] = {}
        for requirement, visibility in planned:
            hidden[requirement] = hidden.get(requirement) or visibility in HIDDEN
        clocks: dict[Digest, str] = {}
        mixed: set[Digest] = set()
        failures: list[tuple[Place, str, list[str]]] = []
        for (record, _), places in self._groups.items():
            if record is None:
                continue
            run_join, clock = self._check_run(record, targets)
            outcomes = {
                "capture-requirement": self._check_requirement(record, targets),
                "run-join": run_join,
                "visibility": _check_visibility(record, hidden),
            }
            for check, outcome in outcomes.items():
                if isinstance(outcome, NotRun):
                    tally.not_run(check, str(outcome), times=len(places))
                elif not outcome:
                    tally.count(check, True, times=len(places))
                else:
                    failures += ((place, check, outcome) for place in places)
            if clock:
                mixed.update(digest for digest, _ in places if clocks.setdefault(digest, clock) != clock)
        for place, check, reasons in sorted(failures):
            tally.record(check, place, reasons)
        for digest in mixed:
            del clocks[digest]
        return clocks

    def annotations(self, clocks: dict[Digest, str], run: Digest | None, backend: list[str]) -> Iterator[Annotation]:
        """The clock and provenance of each file that has either, in digest order.

        `run` is the file of the run's own record, whose provenance also includes the `backend` files.
        """
        provenance: dict[Digest, list[str]] = {}
        places = [place for group, places in self._groups.items() if group.has_provenance for place in places]
        for digest, position in sorted(places):
            provenance.setdefault(digest, []).append(f"{digest}#{pointer_to(position)}/provenance_refs")
        if run:
            provenance.setdefault(run, []).extend(backend)
            own = [each.clock for place, each in self._runs.items() if place and place[0] == run and each.clock]
            if len(own) == 1:
                clocks[run] = own[0]
        for digest in sorted(clocks | provenance):
            yield Annotation(digest, clocks.get(digest), provenance.get(digest, []))

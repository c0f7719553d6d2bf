"""Joining each evidence record to its run, its capture spec and its capture plan.

The joins are checks, and they also give inventory rows their clock and provenance.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence.documents import state_in
from evibag.bundle.evidence.references import Reference, parts_at, reference_in, text_at
from evibag.bundle.evidence.targets import Place, Target, Targets
from evibag.bundle.metadata.classes import HIDDEN, WITHHELD
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.report import NotRun, Tally
from evibag.stages.values.rows import Annotation
from evibag.stages.values.sealed import SealedDocument


class _Ties(msgspec.Struct, frozen=True, gc=False):
    """What a record ties itself to. Most records of a run share theirs."""

    run: Reference | None
    task: Reference | None
    apparatus: Reference | None
    spec: Reference | None
    requirement: str | None
    window: str | None
    withheld: bool


class _Run(NamedTuple):
    task: Reference | None
    apparatus: Reference | None
    clock: str | None


class _Joined(NamedTuple):
    outcomes: dict[str, list[str] | NotRun]
    """For each check, the reasons why it fails."""
    clock: str | None


def _agree(named: Reference | None, actual: Reference | None) -> bool:
    if named is None or actual is None:
        return named is None
    return named.id == actual.id and (None in (named.version, actual.version) or named.version == actual.version)


def _at(position: int | None) -> str:
    return "" if position is None else f"/{position}"


class Joins:
    """What the documents of one block, or of several, give the joins."""

    def __init__(self) -> None:
        self._records: dict[_Ties, list[Place]] = {}
        self._with_provenance: list[Place] = []
        self._runs: dict[Place, _Run] = {}
        self._specs: dict[Place, dict[object, set[str]]] = {}

    def take(self, other: Joins) -> None:
        for ties, places in other._records.items():
            self._records.setdefault(ties, []).extend(places)
        self._with_provenance += other._with_provenance
        self._runs |= other._runs
        self._specs |= other._specs

    def add(self, document: SealedDocument, value: Json) -> None:
        place, get = (document.file.digest, document.position), value.get
        if get("provenance_refs"):
            self._with_provenance.append(place)
        if document.contract == paths.RECORD:
            ties = _Ties(
                reference_in(get("run_ref")),
                reference_in(get("task_ref")),
                reference_in(get("apparatus_context_ref")),
                reference_in(get("capture_spec_ref")),
                text_at(value, "capture_requirement_ref"),
                text_at(value, "capture_window_ref"),
                state_in(get("redaction_state")) == WITHHELD,
            )
            self._records.setdefault(ties, []).append(place)
        elif document.contract == paths.RUN:
            name, version = (
                text_at(value, "apparatus_context", key) for key in ("apparatus_context_id", "context_version")
            )
            clock = f"{document.file.digest}#{document.at}/clock_context" if get("clock_context") else None
            apparatus = Reference("apparatus-context", name, version) if name else None
            self._runs[place] = _Run(reference_in(get("task_ref")), apparatus, clock)
        elif document.contract == paths.CAPTURE_SPEC:
            self._specs[place] = {
                name: {window for _, window in parts_at(requirement, "window_refs") if type(window) is str}
                for name, requirement in parts_at(value, "capture_requirements")
            }

    def _join(self, ties: _Ties, targets: Targets, hidden: Mapping[str | None, bool]) -> _Joined:
        def follow(reference: Reference | None) -> tuple[str, Place]:
            found: tuple[str, Target | None] = targets.resolve(reference) if reference else ("", None)
            return found[0], found[1].place if found[1] else (Digest(""), None)

        outcomes: dict[str, list[str] | NotRun] = {}
        status, place = follow(ties.spec)
        if (requirements := self._specs.get(place)) is None:
            outcomes["capture-requirement"] = NotRun.for_want_of("The record's capture spec", status)
        elif ties.requirement not in requirements:
            outcomes["capture-requirement"] = ["unknown-requirement"]
        else:
            outcomes["capture-requirement"] = (
                [] if ties.window in requirements[ties.requirement] else ["unknown-window"]
            )
        status, place = follow(ties.run)
        if (run := self._runs.get(place)) is None:
            outcomes["run-join"] = NotRun.for_want_of("The record's run", status)
        else:
            pairs = {"other-task": (ties.task, run.task), "other-apparatus": (ties.apparatus, run.apparatus)}
            outcomes["run-join"] = [reason for reason, pair in pairs.items() if not _agree(*pair)]
        if ties.requirement not in hidden:
            outcomes["visibility"] = NotRun("No sealed capture plan gives the record a visibility.")
        else:
            outcomes["visibility"] = ["not-withheld"] if hidden[ties.requirement] and not ties.withheld else []
        return _Joined(outcomes, run and run.clock)

    def check(self, targets: Targets, plans: list[dict[str, str]], tally: Tally) -> dict[Digest, str]:
        """Make the joins and tally them. Returns the clock of each file of records that have just one.

        Each capture plan gives requirements their visibility. A file's own is no guide, as records may share one.
        """
        hidden: dict[str | None, bool] = {}
        for requirement, visibility in (pair for plan in plans for pair in plan.items()):
            hidden[requirement] = hidden.get(requirement) or visibility in HIDDEN
        clocks: dict[Digest, str] = {}
        mixed: set[Digest] = set()
        failures: list[tuple[Place, str, list[str]]] = []
        for ties, places in self._records.items():
            outcomes, clock = self._join(ties, targets, hidden)
            for check, outcome in outcomes.items():
                if isinstance(outcome, NotRun):
                    tally.not_run(check, str(outcome), times=len(places))
                elif not outcome:
                    tally.count(check, True, times=len(places))
                else:
                    failures += ((place, check, outcome) for place in places)
            if clock:
                mixed.update(digest for digest, _ in places if clocks.setdefault(digest, clock) != clock)
        for (digest, position), check, reasons in sorted(failures):
            tally.fail(check, digest, _at(position), *reasons)
        for digest in mixed:
            del clocks[digest]
        return clocks

    def annotations(self, clocks: dict[Digest, str], run: Digest | None, backend: list[str]) -> Iterator[Annotation]:
        """What the inventory's rows gain, by digest. `backend` is the provenance of the run itself."""
        provenance: dict[Digest, list[str]] = {}
        for digest, position in sorted(self._with_provenance):
            provenance.setdefault(digest, []).append(f"{digest}#{_at(position)}/provenance_refs")
        if run:
            provenance.setdefault(run, []).extend(backend)
            own = [each.clock for (digest, _), each in self._runs.items() if digest == run and each.clock]
            if len(own) == 1:
                clocks[run] = own[0]
        for digest in sorted(clocks | provenance):
            yield Annotation(digest, clocks.get(digest), provenance.get(digest, []))

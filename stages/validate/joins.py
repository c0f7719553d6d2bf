"""Joining each evidence record to its run, its capture spec and its capture plan.

The joins are checks, and they also give inventory rows their clock, provenance and visibility.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from evibag.bundle import paths
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.references import Reference, References, parts_at, reference_in, text_at
from evibag.stages.validate.tally import Tally
from evibag.stages.values.rows import Annotation
from evibag.stages.values.sealed import Sealed, SealedDocument


class _Ties(NamedTuple):
    """What a record ties itself to. Most records of a run share theirs."""

    run: Reference | None
    task: Reference | None
    apparatus: Reference | None
    spec: Reference | None
    requirement: str | None
    window: str | None


class _Run(NamedTuple):
    task: Reference | None
    apparatus_id: str | None
    clock: str | None


class Joins:
    def __init__(self, sealed: Sealed, references: References, tally: Tally) -> None:
        self._sealed = sealed
        self._references = references
        self._tally = tally
        self._provenance = [f"{file.digest}#" for file in sealed.with_role("backend/provenance")]
        self._annotations: dict[Digest, Annotation] = {}
        self._records: list[tuple[Digest, str, _Ties]] = []
        self._shared: dict[_Ties, _Ties] = {}
        self._runs: dict[tuple[Digest, str], _Run] = {}
        self._specs: dict[tuple[Digest, str], dict[object, set[str]]] = {}

    def _annotation(self, digest: Digest) -> Annotation:
        return self._annotations.get(digest) or self._annotations.setdefault(digest, Annotation(digest))

    def add(self, document: SealedDocument, value: Json) -> None:
        digest, at = document.file.digest, document.at
        if value.get("provenance_refs"):
            self._annotation(digest).provenance.append(f"{digest}#{at}/provenance_refs")
        if document.contract == paths.RECORD:
            self._add_record(digest, at, value)
        elif document.contract == paths.RUN:
            clock = f"{digest}#{at}/clock_context" if value.get("clock_context") else None
            apparatus_id = text_at(value, "apparatus_context", "apparatus_context_id")
            self._runs[digest, at] = _Run(reference_in(value.get("task_ref")), apparatus_id, clock)
            if digest == self._sealed.summary.run:
                self._annotation(digest).clock = clock
                self._annotation(digest).provenance += self._provenance
        elif document.contract == paths.CAPTURE_SPEC:
            self._specs[digest, at] = {
                name: {window for _, window in parts_at(requirement, "window_refs") if type(window) is str}
                for name, requirement in parts_at(value, "capture_requirements")
            }

    def _add_record(self, digest: Digest, at: str, record: Json) -> None:
        get = record.get
        ties = _Ties(
            reference_in(get("run_ref")),
            reference_in(get("task_ref")),
            reference_in(get("apparatus_context_ref")),
            reference_in(get("capture_spec_ref")),
            text_at(record, "capture_requirement_ref"),
            text_at(record, "capture_window_ref"),
        )
        self._records.append((digest, at, self._shared.setdefault(ties, ties)))

    def _place(self, reference: Reference | None) -> tuple[Digest, str]:
        target = self._references.resolve(reference)[1] if reference else None
        return (target.file.digest, "".join(f"/{step}" for step in target.steps)) if target else (Digest(""), "")

    def annotations(self) -> Iterator[Annotation]:
        """Make the joins, tally them, and yield what they add to the inventory."""
        found = {
            ties: (self._runs.get(self._place(ties.run)), self._specs.get(self._place(ties.spec)))
            for ties in self._shared
        }
        for digest, at, ties in self._records:
            run, requirements = found[ties]
            if requirements is None:
                self._tally.not_run("capture-requirement", "The record's capture spec is not in the closure.")
            else:
                self._tally.cross(
                    "capture-requirement", ties.window in requirements.get(ties.requirement, ()), digest, at
                )
            if run is None:
                self._tally.not_run("run-join", "The record's run is not in the closure.")
                continue
            same_task = ties.task is None or (
                run.task is not None and ties.task.id == run.task.id and _agree(ties.task, run.task)
            )
            self._tally.cross(
                "run-join", same_task and (ties.apparatus is None or ties.apparatus.id == run.apparatus_id), digest, at
            )
            if run.clock:
                annotation = self._annotation(digest)
                annotation.clock = annotation.clock or run.clock
        return (self._annotations[digest] for digest in sorted(self._annotations))


def _agree(one: Reference, other: Reference) -> bool:
    return None in (one.version, other.version) or one.version == other.version

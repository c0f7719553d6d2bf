"""RAES's public checks across documents, such as a run against its task.

A check runs when the bundle has its inputs, and otherwise the report says why it did not. If an input could be any
of several documents, none is chosen and the check is not run.
"""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import Any

from evibag.bundle import paths
from evibag.bundle.evidence.references import Reference
from evibag.bundle.evidence.targets import AMBIGUOUS, MISMATCH, Entry, Place, Target, Targets, content_of
from evibag.cas.base.streams import Cursor
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.faults import reason_for
from evibag.stages.validate.raes_release import Model, NotRun
from evibag.stages.validate.report import Tally
from evibag.stages.validate.study_check import Member, study_faults
from evibag.stages.values.rows import Verdict
from evibag.stages.values.sealed import Sealed

RAES_ITEM_BOUND = 1024
"""RAES refuses to check a run against more evidence records, or more capture specs, than this."""
_BOUNDS = "It is past RAES's own bounds on the number or size of the items."

_Reasons = list[str] | None
"""The reasons why a check fails. A check may also fail by letting RAES's exception through."""


def abridge(run: Model) -> Model:
    """Cut a run's list of evidence records to one past RAES's bound: 100,000 of them take 70 MB as models.

    An abridged run serves only to find the inputs of its checks. RAES is always given the whole run, from `Models.at`.
    """
    del run.traceability.evidence_record_refs[RAES_ITEM_BOUND + 1 :]
    return run


def _content(model: Model) -> bytes:
    return content_of(model.model_dump(mode="json"))


class Models:
    """RAES's model of each conforming document. A model that was not kept is built again when it is asked for."""

    def __init__(
        self, entries: Iterable[Entry], kept: dict[Place, Model], refused: Iterable[Verdict], targets: Targets
    ) -> None:
        self.targets = targets
        self._built = kept | {(verdict.digest, verdict.position): None for verdict in refused}
        self._abridged: dict[Place, Model] = {}
        self._documents: dict[str, list[Target]] = defaultdict(list)
        for place, _, outline in entries:
            # No check goes through all the evidence records, and there may be very many.
            if outline.contract != paths.RECORD:
                self._documents[outline.contract].append(Target(*place, outline.contract))
                run = kept.get(place) if outline.contract == paths.RUN else None
                if run and len(run.traceability.evidence_record_refs) > RAES_ITEM_BOUND:
                    self._abridged[place] = self._built.pop(place)

    def _whole(self, target: Target) -> Model:
        """The model of the document that is or holds the target, or None if the document does not conform."""
        if target.place not in self._built:
            entry, value = raes.published(target.contract)[0], self.targets.value(target._replace(steps=()))
            self._built[target.place] = raes.check_model(target.contract, entry, value).model
        return self._built[target.place]

    def documents(self, contract: str) -> Iterator[tuple[Target, Model]]:
        """Each document of a contract, with its model: None if it does not conform, and abridged for a large run."""
        for document in self._documents[contract]:
            yield document, self._abridged.get(document.place) or self._whole(document)

    def distinct(self, contract: str) -> dict[bytes, Model]:
        """The models of a contract's conforming documents, without duplicates, by the hash of their content."""
        return {_content(model): model for _, model in self.documents(contract) if model is not None}

    def find(self, reference: Model, what: str) -> Target:
        """The target of a reference. Raises `NotRun`, naming the input as `what`, if there is not exactly one.

        A digest that matches chooses among documents with the same ID. A wrong digest is left for the check to judge.
        """
        plain = Reference(reference.ref_kind, reference.ref_id, reference.ref_version)
        digest = getattr(reference, "ref_digest", None)
        status, target = self.targets.resolve(plain._replace(digest=digest and digest.lower()))
        if status == MISMATCH:
            status, target = self.targets.resolve(plain)
        if target is None or not target.contract:
            raise NotRun.for_want_of(what, status)
        return target

    def at(self, target: Target, what: str = "The document") -> Model:
        """The whole model of a target. Raises `NotRun` if its document does not conform."""
        model = self._whole(target)
        if model is None:
            raise NotRun.for_want_of(what)
        for step in target.steps:
            model = getattr(model, str(step))
        return model

    def of(self, reference: Model, what: str) -> Model:
        """The model of a reference's target."""
        return self.at(self.find(reference, what), what)

    def by_id(self, references: Iterable[Model], what: str) -> dict[str, Model]:
        """The model of each reference's target, by its ID."""
        found = [(reference.ref_id, self.find(reference, what)) for reference in references]
        # Build them in digest order, so that a file of many documents is parsed once.
        for _, target in sorted(found, key=lambda pair: pair[1].digest):
            self.at(target, what)
        return {name: self.at(target, what) for name, target in found}


class _Reader(io.RawIOBase):
    """A binary file that is opened at the first read and closed at its end, so that few are open at once."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self._cursor, self._size = Cursor(chunks), size

    def read(self, size: int = -1) -> bytes:
        data = self._cursor.take(self._size if size < 0 else size)
        if self._cursor.position >= self._size:
            self._cursor.take(1)
        return data


def _only(models: list[Model], what: str) -> Model:
    """The one model in the list. Raises `NotRun` if there are none or several."""
    if len(models) != 1:
        raise NotRun.for_want_of(what, AMBIGUOUS if models else "")
    return models[0]


class CrossChecks:
    """One method for each check of `report.CHECKS` that compares documents. Each takes a document and its model."""

    def __init__(self, sealed: Sealed, models: Models) -> None:
        self._sealed = sealed
        self._models = models
        self._distinct, self._by = cache(models.distinct), cache(self._index)

    def run(self, tally: Tally) -> None:
        """Run each check on each document that it applies to."""
        checks: dict[str, tuple[str, Callable[[Target, Model], _Reasons]]] = {
            "run-task": (paths.RUN, self._run_task),
            "run-evidence": (paths.RUN, self._run_evidence),
            "run-time-model": (paths.RUN, self._run_time_model),
            "run-trial-plan": (paths.RUN, self._run_trial_plan),
            "run-difficulty": (paths.RUN, self._run_difficulty),
            "apparatus-manifests": (paths.RUN, self._apparatus_manifests),
            "study": (paths.STUDY, self._study),
            "artifact-manifest": (paths.ARTIFACT_MANIFEST, self._artifact_manifest),
        }
        for check, (contract, attempt) in checks.items():
            for document, model in self._models.documents(contract):
                try:
                    tally.attempt(check, document.place, model, partial(attempt, document, model))
                except (LookupError, TypeError, ValueError) as error:
                    tally.record(check, document.place, [reason_for(str(error))])

    def _index(self, contract: str, field: str) -> dict[str, list[Model]]:
        """Index a contract's documents by an ID field, for documents that are named by a plain ID."""
        index: dict[str, list[Model]] = {}
        for model in self._distinct(contract).values():
            index.setdefault(getattr(model, field), []).append(model)
        return index

    def _readers(self, artifacts: Iterable[Model], held: ExitStack) -> dict[str, _Reader]:
        """A reader of each artifact's bytes, by artifact ID. `held` closes them."""
        readers = {}
        for artifact in artifacts:
            file = self._sealed.by_checksum.get(f"{artifact.checksum.algorithm}:{artifact.checksum.value.lower()}")
            if file is None or file.omitted:
                raise NotRun("An artifact's bytes are not in the bundle.")
            chunks: Any = self._sealed.stream(file)
            readers[artifact.artifact_id] = _Reader(held.enter_context(closing(chunks)), file.size)
        return readers

    def _run_task(self, document: Target, run: Model) -> None:
        # Early releases have only the second function, and there it checks structure alone.
        check = raes.required("validate_experiment_run_structure_against_task", "validate_experiment_run_against_task")
        check(self._models.of(run.task_ref, "The task"), self._models.at(document))

    def _run_evidence(self, document: Target, run: Model) -> None:
        inputs = raes.required("ExperimentRunEvidenceInputs")
        task, links = self._models.of(run.task_ref, "The task"), run.traceability
        if max(len(links.capture_spec_refs), len(links.evidence_record_refs)) > RAES_ITEM_BOUND:
            raise NotRun(_BOUNDS)
        if getattr(task, "evidence_requirement_relations", ()) or getattr(run, "evidence_requirement_relations", ()):
            raise NotRun("It needs the scenario, which is not a sealed JSON document.")
        specs = self._models.by_id(links.capture_spec_refs, "A capture spec")
        records = self._models.by_id(links.evidence_record_refs, "An evidence record")
        with ExitStack() as held:
            readers = self._readers(run.evidence_artifacts, held)
            evidence = inputs(capture_specs=specs, evidence_records=records, artifact_readers=readers)
            check = raes.required("validate_experiment_run_against_task")
            try:
                check(task, self._models.at(document), evidence=evidence)
            except ValueError as error:
                if str(error).endswith("the bounded validation limit"):
                    raise NotRun(_BOUNDS) from None
                if str(error).endswith("has no content verifier"):
                    raise NotRun("RAES cannot check content that is under a redaction policy.") from None
                raise

    def _run_time_model(self, document: Target, run: Model) -> None:
        check, sealed = raes.required("validate_experiment_run_time_model"), self._distinct("time-model/v1")
        if not sealed:
            raise NotRun.for_want_of("The time model")
        # A run holds a copy of its time model. If no sealed model equals that copy, the run fails against any.
        own = _content(run.realized_time_model.declared_model) if run.realized_time_model else b""
        check(self._models.at(document), sealed.get(own) or next(iter(sealed.values())))

    def _run_trial_plan(self, document: Target, run: Model) -> _Reasons:
        check, linkage = raes.required("validate_admitted_trial_run"), run.trial_provenance
        plans = self._by("admitted-trial-plan/v1", "plan_id")
        if linkage is None and plans:
            return ["no-trial-provenance"]
        named = plans.get(linkage.plan_id, []) if linkage else []
        plan = _only([each for each in named if each.plan_digest == linkage.plan_digest] or named, "The trial plan")
        sealed = self._by("trial-cleanup-receipt/v1", "receipt_id")
        names = [attempt.cleanup_receipt_ref for attempt in linkage.execution_attempts]
        receipts = [_only(sealed.get(name, []), "A cleanup receipt") for name in names]
        check(plan, self._models.at(document), receipts)
        return None

    def _run_difficulty(self, document: Target, run: Model) -> _Reasons:
        check = raes.required("validate_experiment_difficulty_against_spec")
        if run.difficulty_provenance is None:
            raise NotRun("The run has no difficulty provenance.")
        spec = self._models.of(run.difficulty_provenance.design_ref, "The authoring input")
        reasons = set()
        # The run does not name its condition, so it passes if it suits any. "other-difficulty" rules one out.
        allocation = spec.run_plan.allocation
        conditions = allocation.condition_assignments if allocation else ()
        for condition in conditions:
            try:
                check(spec, self._models.at(document), condition)
            except ValueError as error:
                reasons.add(reason_for(str(error)))
            else:
                return None
        return sorted(reasons - {"other-difficulty"}) or ["other-difficulty"]

    def _apparatus_manifests(self, document: Target, run: Model) -> None:
        check = raes.required("validate_experiment_apparatus_context_against_manifests")
        manifests, digests = [], {}
        for kind in ("processor", "backend"):
            reference, what = run.apparatus_context.components[kind].manifest_ref, f"The {kind} manifest"
            target = self._models.find(reference, what)
            manifests.append(self._models.at(target, what))
            if given := reference.ref_digest:
                exact = Reference("manifest", reference.ref_id, reference.ref_version, given.lower())
                digests[f"{kind}_manifest_digest"] = given if self._models.targets.resolve(exact)[1] else target.digest
        check(run.apparatus_context, *manifests, **digests)

    def _study(self, document: Target, study: Model) -> _Reasons:
        def find(key: str, what: str) -> Member:
            target = self._models.find(study.membership[key].target_ref, what)
            model = self._models.at(target, what)
            controls = [control.control_id for control in getattr(model, "stochastic_controls", ())]
            return Member(target.place, lambda: model, controls)

        return study_faults(study, find)

    def _artifact_manifest(self, document: Target, manifest: Model) -> _Reasons:
        parent = self._models.of(manifest.parent_ref, "The manifest's parent")
        with ExitStack() as held:
            codes = raes.artifact_manifest_faults(manifest, parent, self._readers(manifest.artifacts.values(), held))
        if "associated-artifact.resource-limit-exceeded" in codes:
            raise NotRun(_BOUNDS)
        return sorted(set(map(reason_for, codes)))

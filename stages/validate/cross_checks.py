"""RAES's public checks across documents. Each runs wherever its inputs are in the closure, or says why not."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from typing import Any

from evibag.bundle import paths
from evibag.cas.base.cursor import Cursor
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.raes_release import Model
from evibag.stages.validate.references import IDENTITIES
from evibag.stages.validate.tally import Tally
from evibag.stages.values.sealed import Sealed, SealedDocument

# RAES refuses to check more evidence items than this, so no more record models are kept.
RAES_ITEM_BOUND = 1024
_BOUNDS = "It is past RAES's own bounds on the number or size of the items."


class _NotRun(Exception):
    pass


class _Faults(ValueError):
    """A failure that RAES reports by code."""


def _function(name: str) -> Callable[..., Any]:
    if function := raes.public(name):
        return function
    raise _NotRun("This RAES release does not have the check.")


def _any_of(attempts: Iterable[Callable[[], object]]) -> None:
    """Pass if one attempt does: nothing says which of several sealed documents is the one meant."""
    failure = ValueError()
    for attempt in attempts:
        try:
            attempt()
        except ValueError as error:
            failure = error
        else:
            return
    raise failure


class _Reader(io.RawIOBase):
    """Opens its content on the first read, so a thousand readers are not a thousand open files."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self._cursor, self._size = Cursor(chunks), size

    def read(self, size: int = -1) -> bytes:
        data = self._cursor.take(self._size if size < 0 else size)
        if self._cursor.position >= self._size:
            self._cursor.take(1)
        return data


class CrossChecks:
    def __init__(self, sealed: Sealed, tally: Tally) -> None:
        self._sealed = sealed
        self._tally = tally
        self._models: dict[str, list[tuple[SealedDocument, Model]]] = defaultdict(list)
        self._by_id: dict[tuple[str, str], list[tuple[str, Model]]] = defaultdict(list)

    def add(self, document: SealedDocument, model: Model) -> None:
        """Keep a document's model, which is None if it does not conform."""
        contract = document.contract
        if contract == paths.MEASURE or (contract == paths.RECORD and len(self._models[contract]) > RAES_ITEM_BOUND):
            return
        self._models[contract].append((document._replace(text=None), model))
        if model is not None and contract in IDENTITIES:
            kind, id_field, version_field = IDENTITIES[contract]
            self._by_id[kind, getattr(model, id_field)].append((getattr(model, version_field), model))
            if contract == paths.RUN:
                apparatus = model.apparatus_context
                self._by_id["apparatus-context", apparatus.apparatus_context_id].append(
                    (apparatus.context_version, apparatus)
                )

    def run(self) -> None:
        checks: dict[str, tuple[str, Callable[[Model], object]]] = {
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
            for document, model in self._models[contract]:
                try:
                    if model is None:
                        raise _NotRun("The document does not conform.")
                    attempt(model)
                except _NotRun as reason:
                    self._tally.not_run(check, str(reason))
                except (LookupError, TypeError, ValueError) as error:
                    code = str(error) if isinstance(error, _Faults) else raes.rule_of(error)
                    self._tally.cross(check, False, document.file.digest, document.at, code)
                else:
                    self._tally.count(check, True)

    def _all(self, contract: str, what: str | None = None) -> list[Model]:
        models = [model for _, model in self._models[contract] if model is not None]
        if what and not models:
            raise _NotRun(f"No conforming {what} is in the closure.")
        return models

    def _target(self, reference: Model, what: str) -> Model:
        for version, model in self._by_id.get((reference.ref_kind, reference.ref_id), ()):
            if reference.ref_version in (None, version):
                return model
        raise _NotRun(f"{what} is not in the closure, or does not conform.")

    def _readers(self, artifacts: Iterable[Model], held: ExitStack) -> dict[str, _Reader]:
        readers = {}
        for artifact in artifacts:
            file = self._sealed.by_checksum.get(f"{artifact.checksum.algorithm}:{artifact.checksum.value.lower()}")
            if file is None or file.omitted:
                raise _NotRun("An artifact's bytes are not in the bundle.")
            chunks: Any = self._sealed.stream(file)
            readers[artifact.artifact_id] = _Reader(held.enter_context(closing(chunks)), file.size)
        return readers

    def _run_task(self, run: Model) -> None:
        # Before RAES split the two, its one check of a run against its task was structural.
        check = raes.public("validate_experiment_run_structure_against_task")
        (check or _function("validate_experiment_run_against_task"))(self._target(run.task_ref, "The task"), run)

    def _run_evidence(self, run: Model) -> None:
        inputs, task, links = (
            _function("ExperimentRunEvidenceInputs"),
            self._target(run.task_ref, "The task"),
            run.traceability,
        )
        if max(len(self._models[paths.RECORD]), len(links.evidence_record_refs)) > RAES_ITEM_BOUND:
            raise _NotRun(_BOUNDS)
        if getattr(task, "evidence_requirement_relations", ()) or getattr(run, "evidence_requirement_relations", ()):
            raise _NotRun("It needs the scenario, which is not a sealed JSON document.")
        specs = {link.ref_id: self._target(link, "A capture spec") for link in links.capture_spec_refs}
        records = {link.ref_id: self._target(link, "An evidence record") for link in links.evidence_record_refs}
        with ExitStack() as held:
            readers = self._readers(run.evidence_artifacts, held)
            evidence = inputs(capture_specs=specs, evidence_records=records, artifact_readers=readers)
            try:
                _function("validate_experiment_run_against_task")(task, run, evidence=evidence)
            except ValueError as error:
                if str(error).endswith("the bounded validation limit"):
                    raise _NotRun(_BOUNDS) from None
                if str(error).endswith("has no content verifier"):
                    raise _NotRun("RAES cannot check content that is under a redaction policy.") from None
                raise

    def _run_time_model(self, run: Model) -> None:
        check = _function("validate_experiment_run_time_model")
        _any_of(partial(check, run, declared) for declared in self._all("time-model/v1", "time model"))

    def _run_trial_plan(self, run: Model) -> None:
        check, receipts = _function("validate_admitted_trial_run"), self._all("trial-cleanup-receipt/v1")
        _any_of(partial(check, plan, run, receipts) for plan in self._all("admitted-trial-plan/v1", "trial plan"))

    def _run_difficulty(self, run: Model) -> None:
        check = _function("validate_experiment_difficulty_against_spec")
        if run.difficulty_provenance is None:
            raise _NotRun("The run has no difficulty provenance.")
        spec = self._target(run.difficulty_provenance.design_ref, "The authoring input")
        conditions = spec.run_plan.allocation.condition_assignments if spec.run_plan.allocation else ()
        _any_of(partial(check, spec, run, condition) for condition in conditions)

    def _apparatus_manifests(self, run: Model) -> None:
        check = _function("validate_experiment_apparatus_context_against_manifests")
        processors = self._all("processor-manifest/v2", "processor manifest")
        backends = self._all("backend-manifest/v2", "backend manifest")
        if any(reference.ref_digest for reference in run.apparatus_context.selected_manifests):
            raise _NotRun("The run pins its manifests by a digest that RAES leaves to the producer to compute.")
        _any_of(partial(check, run.apparatus_context, *pair) for pair in product(processors, backends))

    def _study(self, study: Model) -> None:
        check = raes.public("validate_experiment_study_structure_against_tasks_and_runs")
        members = [member.target_ref for member in study.membership.values()]
        tasks = [self._target(member, "A task of the study") for member in members if member.ref_kind == "task"]
        runs = [self._target(member, "A run of the study") for member in members if member.ref_kind == "run"]
        (check or _function("validate_experiment_study_against_tasks_and_runs"))(study, tasks, runs)

    def _artifact_manifest(self, manifest: Model) -> None:
        parent = self._target(manifest.parent_ref, "The manifest's parent")
        with ExitStack() as held:
            faults = raes.artifact_manifest_faults(manifest, parent, self._readers(manifest.artifacts.values(), held))
        if "associated-artifact.resource-limit-exceeded" in faults:
            raise _NotRun(_BOUNDS)
        if faults:
            raise _Faults(faults[0])

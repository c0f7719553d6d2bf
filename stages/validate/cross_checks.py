"""RAES's model of each conforming document, for the checks across documents.

RAES's public checks across documents. Each runs wherever its inputs ship, or says why not.

An input that could be any of several documents is not chosen among: its check is not run.
"""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any

from evibag.bundle import paths
from evibag.bundle.evidence.references import Reference
from evibag.bundle.evidence.targets import AMBIGUOUS, MISMATCH, Place, Target, Targets, content_of
from evibag.cas.base.streams import Cursor
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.faults import reason_for
from evibag.stages.validate.raes_release import Model
from evibag.stages.validate.report import NotRun, Tally
from evibag.stages.validate.study_check import RUN_ROLES, TASK_ROLES, MemberRun, study_faults
from evibag.stages.values.sealed import Sealed


def reference_of(model: Model) -> Reference:
    return Reference(model.ref_kind, model.ref_id, model.ref_version)


def distinct(models: Iterable[Model]) -> dict[bytes, Model]:
    return {content_of(model.model_dump(mode="json")): model for model in models}


class Models:
    def __init__(self, kept: list[tuple[Target, Model]], refused: Iterable[Place], targets: Targets) -> None:
        """A model that was not kept, as those of records are not, is built again when a check needs it."""
        self.targets = targets
        self._by_place = {target.place: model for target, model in kept} | dict.fromkeys(refused)
        self._by_contract: dict[str, list[tuple[Target, Model]]] = defaultdict(list)
        for target, model in kept:
            self._by_contract[target.contract].append((target, model))

    def documents(self, contract: str) -> list[tuple[Target, Model]]:
        """With None for each that does not conform."""
        return self._by_contract[contract]

    def conforming(self, contract: str) -> list[Model]:
        return [model for _, model in self._by_contract[contract] if model is not None]

    def find(self, reference: Model, what: str) -> Target:
        """By kind, ID and version, so that a check can judge a wrong digest. A right one tells copies apart."""
        plain, digest = reference_of(reference), getattr(reference, "ref_digest", None)
        status, target = self.targets.resolve(Reference(plain.kind, plain.id, plain.version, digest and digest.lower()))
        if status == MISMATCH:
            status, target = self.targets.resolve(plain)
        if target is None or not target.contract:
            raise NotRun.for_want_of(what, status)
        return target

    def at(self, target: Target, what: str) -> Model:
        if target.place not in self._by_place:
            entry = raes.published(target.contract)[0]
            self._by_place[target.place] = raes.check_model(target.contract, entry, self.targets.value(target)).model
        model = self._by_place[target.place]
        if model is None:
            raise NotRun.for_want_of(what)
        for step in target.steps:
            model = getattr(model, str(step))
        return model

    def of(self, reference: Model, what: str) -> Model:
        return self.at(self.find(reference, what), what)

    def by_id(self, references: Iterable[Model], what: str) -> dict[str, Model]:
        found = [(reference.ref_id, self.find(reference, what)) for reference in references]
        for _, target in sorted(found, key=lambda pair: pair[1].file.digest):
            self.at(target, what)
        return {name: self.at(target, what) for name, target in found}


# RAES refuses to check more evidence items than this.
RAES_ITEM_BOUND = 1024
_BOUNDS = "It is past RAES's own bounds on the number or size of the items."

_Reasons = list[str] | None
"""Why a check fails, unless RAES raises that."""


class _Reader(io.RawIOBase):
    """Opens its content on the first read, so a thousand readers are not a thousand open files."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self._cursor, self._size = Cursor(chunks), size

    def read(self, size: int = -1) -> bytes:
        data = self._cursor.take(self._size if size < 0 else size)
        if self._cursor.position >= self._size:
            self._cursor.take(1)
        return data


def _only(models: list[Model], what: str) -> Model:
    if len(models) != 1:
        raise NotRun.for_want_of(what, AMBIGUOUS if models else "")
    return models[0]


class CrossChecks:
    def __init__(self, sealed: Sealed, models: Models) -> None:
        self._sealed = sealed
        self._models = models
        self._indexes: dict[str, dict[str, list[Model]]] = {}

    def run(self, tally: Tally) -> None:
        checks: dict[str, tuple[str, Callable[[Model], _Reasons]]] = {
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
                    if model is None:
                        raise NotRun("The document does not conform.")
                    reasons = attempt(model)
                except NotRun as reason:
                    tally.not_run(check, str(reason))
                    continue
                except (LookupError, TypeError, ValueError) as error:
                    reasons = [reason_for(str(error))]
                if reasons:
                    tally.fail(check, document.file.digest, document.at, *reasons)
                else:
                    tally.count(check, True)

    def _by(self, contract: str, field: str) -> dict[str, list[Model]]:
        """The documents of a contract that is named by a plain ID, and not by a reference."""
        if contract not in self._indexes:
            index = self._indexes[contract] = {}
            for model in distinct(self._models.conforming(contract)).values():
                index.setdefault(getattr(model, field), []).append(model)
        return self._indexes[contract]

    def _readers(self, artifacts: Iterable[Model], held: ExitStack) -> dict[str, _Reader]:
        readers = {}
        for artifact in artifacts:
            file = self._sealed.by_checksum.get(f"{artifact.checksum.algorithm}:{artifact.checksum.value.lower()}")
            if file is None or file.omitted:
                raise NotRun("An artifact's bytes are not in the bundle.")
            chunks: Any = self._sealed.stream(file)
            readers[artifact.artifact_id] = _Reader(held.enter_context(closing(chunks)), file.size)
        return readers

    def _run_task(self, run: Model) -> None:
        # Before RAES split the two, its one check of a run against its task was structural.
        check = raes.public("validate_experiment_run_structure_against_task")
        (check or raes.required("validate_experiment_run_against_task"))(self._models.of(run.task_ref, "The task"), run)

    def _run_evidence(self, run: Model) -> None:
        inputs = raes.required("ExperimentRunEvidenceInputs")
        task, links = self._models.of(run.task_ref, "The task"), run.traceability
        if max(len(links.capture_spec_refs), len(links.evidence_record_refs)) > RAES_ITEM_BOUND:
            raise NotRun(_BOUNDS)
        if getattr(task, "evidence_requirement_relations", ()) or getattr(run, "evidence_requirement_relations", ()):
            raise NotRun("It needs the scenario, which is not a sealed JSON document.")
        specs = self._models.by_id(links.capture_spec_refs, "A capture spec")
        records = self._models.by_id(links.evidence_record_refs, "An evidence record")
        with raes.remembering_output_contracts(), ExitStack() as held:
            readers = self._readers(run.evidence_artifacts, held)
            evidence = inputs(capture_specs=specs, evidence_records=records, artifact_readers=readers)
            try:
                raes.required("validate_experiment_run_against_task")(task, run, evidence=evidence)
            except ValueError as error:
                if str(error).endswith("the bounded validation limit"):
                    raise NotRun(_BOUNDS) from None
                if str(error).endswith("has no content verifier"):
                    raise NotRun("RAES cannot check content that is under a redaction policy.") from None
                raise

    @cached_property
    def _time_models(self) -> dict[bytes, Model]:
        return distinct(self._models.conforming("time-model/v1"))

    def _run_time_model(self, run: Model) -> None:
        check, sealed = raes.required("validate_experiment_run_time_model"), self._time_models
        if not sealed:
            raise NotRun.for_want_of("The time model")
        # A run holds a copy of the time model that it ran under. If that is none of these, any of them fails it.
        own = distinct([run.realized_time_model.declared_model] if run.realized_time_model else [])
        check(run, next((sealed[content] for content in own if content in sealed), next(iter(sealed.values()))))

    def _run_trial_plan(self, run: Model) -> _Reasons:
        check, linkage = raes.required("validate_admitted_trial_run"), run.trial_provenance
        plans = self._by("admitted-trial-plan/v1", "plan_id")
        if linkage is None and plans:
            return ["no-trial-provenance"]
        named = plans.get(linkage.plan_id, []) if linkage else []
        plan = _only([each for each in named if each.plan_digest == linkage.plan_digest] or named, "The trial plan")
        sealed = self._by("trial-cleanup-receipt/v1", "receipt_id")
        attempts = linkage.execution_attempts
        check(plan, run, [_only(sealed.get(each.cleanup_receipt_ref, []), "A cleanup receipt") for each in attempts])
        return None

    def _run_difficulty(self, run: Model) -> _Reasons:
        check = raes.required("validate_experiment_difficulty_against_spec")
        if run.difficulty_provenance is None:
            raise NotRun("The run has no difficulty provenance.")
        spec = self._models.of(run.difficulty_provenance.design_ref, "The authoring input")
        reasons = set()
        # The run does not name its condition, so it must suit one. What the others say of its policy is no fault.
        allocation = spec.run_plan.allocation
        conditions = allocation.condition_assignments if allocation else ()
        for condition in conditions:
            try:
                check(spec, run, condition)
            except ValueError as error:
                reasons.add(reason_for(str(error)))
            else:
                return None
        return sorted(reasons - {"other-difficulty"}) or ["other-difficulty"]

    def _apparatus_manifests(self, run: Model) -> None:
        check = raes.required("validate_experiment_apparatus_context_against_manifests")
        manifests, digests = [], {}
        for kind in ("processor", "backend"):
            reference, what = run.apparatus_context.components[kind].manifest_ref, f"The {kind} manifest"
            target = self._models.find(reference, what)
            manifests.append(self._models.at(target, what))
            if given := reference.ref_digest:
                exact = Reference("manifest", reference.ref_id, reference.ref_version, given.lower())
                digests[f"{kind}_manifest_digest"] = (
                    given if self._models.targets.resolve(exact)[1] else target.file.digest
                )
        check(run.apparatus_context, *manifests, **digests)

    def _study(self, study: Model) -> _Reasons:
        tasks, memberships, runs = {}, defaultdict[Place, list[str]](list), {}
        for key, member in study.membership.items():
            if member.role in TASK_ROLES:
                tasks[key] = self._models.of(member.target_ref, "A task of the study")
            elif member.role in RUN_ROLES:
                target = self._models.find(member.target_ref, "A run of the study")
                model = self._models.at(target, "A run of the study")
                memberships[target.place].append(key)
                controls = [control.control_id for control in model.stochastic_controls]
                runs[target.place] = MemberRun(
                    memberships[target.place], controls, partial(self._models.at, target, "")
                )
        return study_faults(study, tasks, list(runs.values()))

    def _artifact_manifest(self, manifest: Model) -> _Reasons:
        parent = self._models.of(manifest.parent_ref, "The manifest's parent")
        with ExitStack() as held:
            codes = raes.artifact_manifest_faults(manifest, parent, self._readers(manifest.artifacts.values(), held))
        if "associated-artifact.resource-limit-exceeded" in codes:
            raise NotRun(_BOUNDS)
        return sorted(set(map(reason_for, codes)))

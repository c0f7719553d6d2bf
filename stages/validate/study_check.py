"""RAES's check of a study against its tasks and runs, in time and memory that grow no faster than the runs.

RAES compares every member with every run, and needs all their models at once. So a large study is checked in batches.
Three of RAES's rules span runs, and each still holds:

- No run is in several conditions: all the memberships of a run go in one batch.
- Runs agree on their stochastic controls: a batch also gets the first run to declare each control that it has.
- Each condition has enough runs: they are counted here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.faults import reason_for
from evibag.stages.validate.raes_release import Model

BATCH = 32


@dataclass
class Member:
    """A run or a task that a study names. `model` builds RAES's model of it, so that few are held at once."""

    identity: Hashable
    model: Callable[[], Model]
    controls: Sequence[str] = ()
    """The IDs of a run's stochastic controls."""
    memberships: list[str] = field(default_factory=list)
    """The keys of the study's `membership` that name a run. `study_faults` fills it."""


def _batches(study: Model, runs: Sequence[Member]) -> Iterator[list[Member]]:
    """`BATCH` runs at a time, each time with the runs that their stochastic controls must be compared with."""
    evaluated = [
        number
        for number, run in enumerate(runs)
        if any(study.membership[key].role == "evaluation-run" for key in run.memberships)
    ]
    first_with: dict[str, int] = {}
    for number in evaluated:
        for control in runs[number].controls:
            first_with.setdefault(control, number)
    for start in range(0, len(runs), BATCH):
        own = range(start, min(start + BATCH, len(runs)))
        compared = {first_with.get(control, number) for number in own for control in runs[number].controls}
        # RAES asks for one evaluation run at least.
        yield [runs[number] for number in sorted({*own, *compared, *evaluated[:1]})]


def _reasons(study: Model, tasks: Iterable[Model], runs: Sequence[Member]) -> list[str]:
    """Run RAES's check once. Returns the reason why it fails, if it does."""
    # Early releases have only the second function, and there it checks structure alone.
    check = raes.required(
        "validate_experiment_study_structure_against_tasks_and_runs", "validate_experiment_study_against_tasks_and_runs"
    )
    models = [run.model() for run in runs]
    try:
        check(study, list(tasks), models)
    except (LookupError, TypeError, ValueError) as error:
        return [reason_for(str(error))]
    return []


def study_faults(study: Model, find: Callable[[str, str], Member]) -> list[str]:
    """The reasons why the study fails, if it does.

    `find` takes the key of a membership, and the words with which to raise `NotRun` if its target is missing.
    """
    tasks: dict[Hashable, Model] = {}
    runs: dict[Hashable, Member] = {}
    task_keys: dict[tuple[str, str], str] = {}
    for key, membership in study.membership.items():
        if membership.role in ("primary-task", "comparison-task"):
            member = find(key, "A task of the study")
            task = tasks[member.identity] = tasks.get(member.identity) or member.model()
            task_keys.setdefault((task.task_id, task.task_version), key)
        elif membership.role in ("calibration-run", "evaluation-run"):
            member = find(key, "A run of the study")
            runs.setdefault(member.identity, member).memberships.append(key)
    if len(runs) <= BATCH:
        return _reasons(study, tasks.values(), list(runs.values()))
    allocation, reasons = study.run_allocation, set[str]()
    uncounted = allocation and allocation.model_copy(update={"target_runs_per_condition": 0})
    for batch in _batches(study, list(runs.values())):
        keys = (*task_keys.values(), *(key for run in batch for key in run.memberships))
        part = {"membership": {key: study.membership[key] for key in keys}, "run_allocation": uncounted}
        reasons.update(_reasons(study.model_copy(update=part), tasks.values(), batch))
    if allocation and not reasons:
        grouped = Counter(each.grouping for each in study.membership.values() if each.role == "evaluation-run")
        if any(grouped[name] < allocation.target_runs_per_condition for name in allocation.compared_conditions):
            return ["too-few-runs"]
    return sorted(reasons)

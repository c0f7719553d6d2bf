"""RAES's check of a study against its tasks and runs, in time and memory that grow no faster than the runs.

RAES compares every member with every run, and needs all their models at once. So a large study is checked in batches.
Three of RAES's rules span runs, and each still holds:

- No run is in several conditions: all the memberships of a run go in one batch.
- Runs agree on their stochastic controls: a batch also gets the first run to declare each control that it has.
- Each condition has enough runs: they are counted here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.faults import reason_for
from evibag.stages.validate.raes_release import Model

BATCH = 32
TASK_ROLES = ("primary-task", "comparison-task")
RUN_ROLES = ("calibration-run", "evaluation-run")


class MemberRun(NamedTuple):
    """A run that a study names. `model` builds RAES's model of it, so that few are held at once."""

    memberships: list[str]
    """The keys of the study's `membership` that name it."""
    controls: Sequence[str]
    """The IDs of its stochastic controls."""
    model: Callable[[], Model]


def _batches(study: Model, runs: Sequence[MemberRun]) -> Iterator[list[MemberRun]]:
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


def _reason(study: Model, tasks: Sequence[Model], runs: Sequence[MemberRun]) -> str | None:
    """Run RAES's check once. Returns the reason why it fails, or None."""
    # Early releases have only the second function, and there it checks structure alone.
    check = raes.public("validate_experiment_study_structure_against_tasks_and_runs") or raes.required(
        "validate_experiment_study_against_tasks_and_runs"
    )
    models = [run.model() for run in runs]
    try:
        check(study, list(tasks), models)
    except (LookupError, TypeError, ValueError) as error:
        return reason_for(str(error))
    return None


def study_faults(study: Model, tasks: Mapping[str, Model], runs: Sequence[MemberRun]) -> list[str]:
    """The reasons why the study fails, if it does. `tasks` are by the key of their membership."""
    distinct = list({id(task): task for task in tasks.values()}.values())
    if len(runs) <= BATCH:
        return list(filter(None, [_reason(study, distinct, runs)]))
    allocation = study.run_allocation
    uncounted = allocation and allocation.model_copy(update={"target_runs_per_condition": 0})
    task_of = {(task.task_id, task.task_version): key for key, task in reversed(list(tasks.items()))}

    def check_batch(batch: list[MemberRun]) -> str | None:
        keys = (*task_of.values(), *(key for run in batch for key in run.memberships))
        part = {"membership": {key: study.membership[key] for key in keys}, "run_allocation": uncounted}
        return _reason(study.model_copy(update=part), distinct, batch)

    reasons = set(filter(None, map(check_batch, _batches(study, runs))))
    if allocation and not reasons:
        grouped = Counter(each.grouping for each in study.membership.values() if each.role == "evaluation-run")
        if any(grouped[name] < allocation.target_runs_per_condition for name in allocation.compared_conditions):
            return ["too-few-runs"]
    return sorted(reasons)

"""What an export would run, and why. It runs no stage and publishes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from evibag.api.exporting import check_output, prepared
from evibag.api.job import Job
from evibag.bundle.trust.rules import Trust
from evibag.cas import results
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.named_files import StrPath, names_folder
from evibag.cas.base.streams import Progress, silent
from evibag.cas.results import Result
from evibag.pipeline import export_graph
from evibag.pipeline.options import Keywords, Options
from evibag.pipeline.plan import PlannedStage, plan_graph
from evibag.stages.publish.destination import Destination


@dataclass(frozen=True)
class Plan:
    source: Path
    stages: tuple[PlannedStage, ...]
    refusal: EvibagError | None
    """What would stop the export, if that can be told without running a stage."""

    def mermaid(self) -> str:
        ids = {stage.name: f"s{number}" for number, stage in enumerate(self.stages)}
        lines = [f'{ids[stage.name]}["{stage.name}<br/>{stage.state}"]:::{stage.state}' for stage in self.stages]
        lines += [f"{ids[name]} --> {ids[stage.name]}" for stage in self.stages for name in stage.after]
        lines += [
            "classDef cached stroke:#2a7",
            "classDef run stroke:#d70,stroke-width:3px",
            "classDef waits stroke-dasharray:4",
        ]
        return "\n  ".join(["flowchart LR", *lines])


def _never_signs(root: Digest) -> bytes:
    raise AssertionError("A plan runs no stage.")


def _output_refusal(job: Job) -> EvibagError | None:
    try:
        check_output(job)
    except EvibagError as error:
        return error
    return None


def _plan(job: Job, signed: bool, writes: bool, progress: Progress, by_origin: dict[Digest, list[Result]]) -> Plan:
    with prepared(job, None, progress) as (executor, inventory):
        if not by_origin:
            for result in results.latest_first(executor.store):
                for digest in result.origin:
                    by_origin.setdefault(digest, []).append(result)
        destination = Destination(job.destination if writes else None, progress, tidy=False)
        last = export_graph.published(inventory, _never_signs if signed else None, job.options.compress, destination)
        earlier = [result for digest in executor.origin for result in by_origin.get(digest, ())]
        stages, refusal = plan_graph(executor, last, earlier)
    return Plan(job.source, stages, (_output_refusal(job) if writes else None) or refusal)


def plan_many(
    sources: Sequence[Path], output: StrPath | None, trust: Trust, options: Options, signed: bool, progress: Progress
) -> list[Plan]:
    """Plan exports that share a store, whose records are read once for all of them.

    A source that cannot be opened or authenticated has no stages, and that error as its refusal.
    """
    by_origin: dict[Digest, list[Result]] = {}
    into_folder = output is None or len(sources) > 1 or names_folder(output)
    plans = []
    for source in sources:
        job = Job(source, Path(output or ""), into_folder, trust, options)
        try:
            plans.append(_plan(job, signed, output is not None, progress, by_origin))
        except EvibagError as error:
            plans.append(Plan(source, (), error))
    return plans


def plan(
    source: StrPath,
    trust: Trust,
    *,
    output: StrPath | None = None,
    signed: bool = False,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Plan:
    """Say which stages of this export are cached, what changed for each of the others, and what would refuse it."""
    (planned,) = plan_many([Path(source)], output, trust, Options.of(**options), signed, progress)
    if planned.refusal and not planned.stages:
        raise planned.refusal
    return planned

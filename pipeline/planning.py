"""What an export would run, and why. It runs no stage and publishes nothing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cas import results
from cas.digest import Digest
from cas.errors import CasCode, EvibagError
from cas.results import KeyParts, Result
from cas.streams import Progress, silent
from pipeline.build import Build
from pipeline.exporting import prepared
from pipeline.graph import ATTEST, VERIFY_SEAL
from pipeline.job import Job, Options
from pipeline.keys import Node, differences, key_parts
from stages.bundle.trust import StrPath, Trust


@dataclass(frozen=True)
class PlannedStage:
    name: str
    state: str
    """`cached`, `run`, or `waits` if that depends on what an earlier stage will give."""
    key: str | None
    reasons: tuple[str, ...]
    after: tuple[str, ...]
    """The stages just before it."""


@dataclass(frozen=True)
class Plan:
    source: Path
    stages: tuple[PlannedStage, ...]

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


def _why(build: Build, parts: KeyParts, earlier: list[Result]) -> list[str]:
    """Compare a key with the nearest one recorded for this stage and this run."""
    if build.runner.recheck:
        return ["--recheck reruns every stage"]
    if results.load(build.store, parts.key):
        gone = results.recall(build.store, parts.key) is None
        return ["its recorded output was removed from the store" if gone else "the run's files changed"]
    changes = [differences(result.parts, parts) for result in earlier if result.parts.name == parts.name]
    return min(changes, key=len, default=["never run for this source"])


def _own_changes(node: Node, earlier: list[Result]) -> list[str]:
    """What changed in a stage's key, apart from the inputs that are not known yet."""
    known = (result.parts for result in earlier if result.parts.name == node.name)
    return min((differences(parts, key_parts(node, parts.inputs)) for parts in known), key=len, default=[])


def _recalled(build: Build, node: Node) -> tuple[KeyParts, Result | None]:
    if node.name != VERIFY_SEAL:
        parts = build.runner.parts(node)
        return parts, build.runner.recall(parts)
    parts = build.seal_parts()
    try:
        return parts, build.recall_closure(parts)
    except EvibagError as error:
        if error.code != CasCode.STORE_DAMAGED.code:
            raise
        return parts, None


def _plan(job: Job, signed: bool, progress: Progress, by_origin: dict[Digest, list[Result]]) -> Plan:
    import networkx

    with prepared(job, signed=signed, beside=None, progress=progress) as build:
        graph = networkx.DiGraph((name, node.name) for node in build.graph.values() for name in node.after)
        direct = networkx.transitive_reduction(graph)
        for result in () if by_origin else results.latest_first(build.store):
            for digest in result.origin:
                by_origin.setdefault(digest, []).append(result)
        earlier = [result for digest in build.runner.origin for result in by_origin.get(digest, ())]
        planned: dict[str, PlannedStage] = {}
        for name in networkx.lexicographical_topological_sort(graph):
            node, after = build.graph[name], tuple(sorted(direct.predecessors(name)))
            causes = [
                other for other in planned if planned[other].state == "run" and other in networkx.ancestors(graph, name)
            ]
            if causes:
                reasons = (f"on {', '.join(causes)}", *_own_changes(node, earlier))
                planned[name] = PlannedStage(name, "waits", None, reasons, after)
            elif name == ATTEST:
                planned[name] = PlannedStage(name, "run", None, ("signing is never cached",), after)
            else:
                parts, found = _recalled(build, node)
                if found:
                    build.runner.reuse(found)
                reasons = () if found else tuple(_why(build, parts, earlier))
                planned[name] = PlannedStage(name, "cached" if found else "run", parts.key, reasons, after)
    return Plan(job.source, tuple(planned.values()))


def plan_jobs(jobs: Iterable[Job], signed: bool, progress: Progress) -> list[Plan]:
    """Plan jobs that share a store, whose records are read once for all of them."""
    by_origin: dict[Digest, list[Result]] = {}
    return [_plan(job, signed, progress, by_origin) for job in jobs]


def plan(
    source: StrPath,
    trust: Trust,
    *,
    projections: str | Iterable[str] = (),
    signed: bool = False,
    withheld: str | None = None,
    compress: str = "none",
    attestation: StrPath | None = None,
    store: StrPath | None = None,
    progress: Progress = silent,
) -> Plan:
    """Say which stages of this export are cached, and for each of the others what changed."""
    options = Options.of(projections, withheld, compress, attestation=attestation, store=store)
    return plan_jobs([Job(Path(source), Path(), True, trust, options)], signed, progress)[0]

"""Exporting one run, from its own files or from an earlier bundle, and planning such an export without running it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.envelope import Envelope, parse_envelope
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.trust.dsse import parse_attestation, root_statement
from evibag.bundle.trust.keys import Passphrase, load_signing_key
from evibag.bundle.trust.rules import Trust
from evibag.cas import results
from evibag.cas.base.arguments import StrPath, names_folder
from evibag.cas.base.create_once import is_within
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.parallel import caught
from evibag.cas.base.streams import Progress, silent
from evibag.cas.results import Result
from evibag.cas.settings import capped_store, store_path
from evibag.pipeline import export_graph
from evibag.pipeline.executor import Executor, StageRun
from evibag.pipeline.export_graph import Rooted
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.pipeline.origins import open_origin
from evibag.pipeline.output_paths import Output
from evibag.pipeline.plan import PlannedStage, plan_graph
from evibag.stages.attest.stage import Signer
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.task import Task

Value = TypeVar("Value")


@dataclass(frozen=True)
class Job:
    """One export, as a value that can be sent to a worker. It holds no private key."""

    source: Path
    output: Path
    into_folder: bool
    trust: Trust
    options: Options
    tidy: bool = True
    """False where a batch has already removed stale temporary files from the output folder."""

    def destination(self, root: Digest) -> Path:
        """The path at which a bundle with this root is published."""
        return Output(self.output, self.into_folder).path_for(root, self.options.compress == "zstd")

    def check_output(self) -> None:
        """Refuse an output whose suffix does not fit its format, or that is inside the source or the store."""
        Output(self.output, self.into_folder).check([self.source], self.options.compress == "zstd", self.options.store)

    def portable(self) -> Job:
        """The same job with absolute paths, for a worker that has another working folder."""
        options = replace(self.options, store=self.options.store and os.path.abspath(self.options.store))
        return replace(self, source=self.source.absolute(), output=self.output.absolute(), options=options)


@dataclass(frozen=True)
class Exported:
    """A bundle that was written and verified."""

    source: Path
    path: Path
    root: Digest
    """The digest that identifies the bundle's content, for a reader to pin."""
    digest: Digest
    """The SHA-256 of the file, which unlike the root depends on signing and compression."""
    size: int
    """The file's size in bytes."""
    signed: bool
    envelope: Envelope
    status: RunStatus | None
    """The status and outcome in the run's RAES record, if it has one."""
    stages: tuple[StageRun, ...]
    """Each stage, with its time and whether it came from the store."""
    written_with: str | None
    """The RAES release that the run says it was written with."""
    key_ids: tuple[str, ...]
    """Every key whose ID the bundle holds: the one that signed it, and those that sealed its runs."""

    @property
    def classes(self) -> tuple[ClassTotal, ...]:
        """How many files of each class were shipped and omitted."""
        return self.envelope.classes

    @property
    def limitations(self) -> tuple[LimitationCount, ...]:
        """The limitations that the bundle discloses, with their counts."""
        return self.envelope.limitations


def signer_for(key: StrPath | None, passphrase: Passphrase) -> Signer | None:
    """Load a key, and return a function that signs roots with it. None without a key."""
    if key is None:
        return None
    signing_key = load_signing_key(Path(key), passphrase)
    return lambda root: root_statement(root).signed_with(signing_key).encode()


@contextmanager
def _prepared(job: Job, progress: Progress) -> Iterator[tuple[Executor, Rooted]]:
    """Authenticate the source and open the store. Yield an executor, and the graph up to `inventory`."""
    options, root = job.options, store_path(job.options.store)
    with attempting("export"), open_origin(job.source, job.trust, options, progress) as origin:
        if is_within(root, job.source):
            raise CasCode.STORE_UNSAFE("The store would be inside the run, which is never written to.")
        identity = origin.seal.account.origin
        with (
            capped_store(root) as store,
            Executor(store, identity, recheck=options.recheck, progress=progress) as executor,
        ):
            yield executor, export_graph.rooted(origin, options)


def publish(executor: Executor, last: Node, path_for: Callable[[Digest], Path], read: Callable[[Task], Value]) -> Value:
    """Run a graph that ends in `publish`, and return what `read` makes of its ports.

    If the output exists and has the same root, the error says so.
    """
    try:
        return executor.run_then(last, read)
    except EvibagError as error:
        if error.code == CasCode.OUTPUT_EXISTS.code and executor.made.has(ports.ENVELOPE):
            root = executor.made.digest(ports.ENVELOPE)
            if _holds_root(path := path_for(root), root):
                raise CasCode.OUTPUT_EXISTS(
                    f"{shown(path)} already holds this root, with other signatures or compression."
                ) from None
        raise


def _holds_root(path: Path, root: Digest) -> bool:
    # Imported here: loading the verifier would make a cached export 10% slower.
    from evibag.bundle.reader.verifying import verify

    with suppress(EvibagError):
        return path.is_file() and verify(path, Trust.pinned(root)).root == root
    return False


def key_ids_of(made: Task, sealers: Iterable[str]) -> tuple[str, ...]:
    """The IDs of the keys that sealed a new bundle's runs, and of the key that signed it."""
    signers = parse_attestation(made.read(ports.ATTESTATION)).key_ids if made.has(ports.ATTESTATION) else set()
    return tuple(sorted(signers.union(sealers)))


def root_of(job: Job) -> Digest:
    """Run the stages up to `inventory` and return the root, for the caller to sign. So a worker needs no key."""
    job.check_output()
    with _prepared(job, silent) as (executor, graph):
        return executor.run(graph.inventory).digest(ports.ENVELOPE)


def run_job(job: Job, signer: Signer | None, progress: Progress = silent) -> Exported:
    """Export one source, and publish its bundle."""

    def exported(made: Task) -> Exported:
        root, envelope = made.digest(ports.ENVELOPE), parse_envelope(made.read(ports.ENVELOPE))
        summary, blob = made.value(ports.SUMMARY), made.value(ports.PUBLISHED)
        path, stages, status = job.destination(root), executor.runs(last), summary.status and RunStatus(*summary.status)
        key_ids = key_ids_of(made, summary.key_ids)
        return Exported(
            job.source, path, root, *blob, bool(signer), envelope, status, stages, summary.written_with, key_ids
        )

    job.check_output()
    with _prepared(job, progress) as (executor, graph):
        destination = Destination(job.destination, progress, job.tidy)
        last = export_graph.published(graph, signer, job.options.compress, destination)
        return publish(executor, last, job.destination, exported)


@dataclass(frozen=True)
class Plan:
    """What an export of `source` would do: the state of each stage, and why."""

    source: Path
    stages: tuple[PlannedStage, ...]
    refusal: EvibagError | None
    """What would stop the export, if that can be told without running a stage."""

    def mermaid(self) -> str:
        """Draw the stages and their states as a Mermaid flowchart."""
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


def plan_many(
    sources: Sequence[Path], output: StrPath | None, trust: Trust, options: Options, signed: bool, progress: Progress
) -> list[Plan]:
    """Plan exports that share a store, whose records are read once for all of them.

    A source that cannot be opened or authenticated has no stages, and that error as its refusal.
    """
    by_origin: dict[Digest, list[Result]] = {}
    into_folder = output is None or len(sources) > 1 or names_folder(output)

    def plan(source: Path) -> Plan:
        job = Job(source, Path(output or ""), into_folder, trust, options)
        with _prepared(job, progress) as (executor, graph):
            if not by_origin:
                for result in results.latest_first(executor.store):
                    for digest in result.origin:
                        by_origin.setdefault(digest, []).append(result)
            destination = Destination(None if output is None else job.destination, progress, tidy=False)
            last = export_graph.published(graph, _never_signs if signed else None, options.compress, destination)
            earlier = [result for digest in executor.origin for result in by_origin.get(digest, ())]
            stages, refusal = plan_graph(executor, last, earlier)
        return Plan(source, stages, (None if output is None else caught(job.check_output)) or refusal)

    plans = []
    for source in sources:
        try:
            plans.append(plan(source))
        except EvibagError as error:
            plans.append(Plan(source, (), error))
    return plans

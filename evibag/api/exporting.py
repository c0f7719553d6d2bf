"""Exporting one run, or one bundle again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, Unpack

from evibag.api.job import Job
from evibag.api.origins import open_origin
from evibag.api.output_paths import Output
from evibag.api.store_settings import capped_store, store_path
from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.envelope import Envelope, parse_envelope
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.trust.dsse import parse_attestation, root_statement
from evibag.bundle.trust.ed25519 import Passphrase, load_signing_key
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.create_once import is_within
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.named_files import StrPath, names_folder
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline import export_graph
from evibag.pipeline.executor import Executor, StageRun
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Keywords, Options
from evibag.pipeline.pools.second_worker import Beside, beside_a_host
from evibag.stages.attest.stage import Signer
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.task import Task

Value = TypeVar("Value")


@dataclass(frozen=True)
class Exported:
    source: Path
    path: Path
    root: Digest
    digest: Digest
    """The SHA-256 of the file, which unlike the root depends on signing and compression."""
    size: int
    signed: bool
    envelope: Envelope
    status: RunStatus | None
    stages: tuple[StageRun, ...]
    written_with: str | None
    """The RAES release that the run says it was written with."""
    key_ids: tuple[str, ...]
    """Every key whose ID the bundle holds: the one that signed it, and those that sealed its runs."""

    @property
    def classes(self) -> tuple[ClassTotal, ...]:
        return self.envelope.classes

    @property
    def limitations(self) -> tuple[LimitationCount, ...]:
        return self.envelope.limitations


@dataclass(frozen=True)
class Failed:
    source: Path
    error: EvibagError


def signer_for(key: StrPath | None, passphrase: Passphrase) -> Signer | None:
    if key is None:
        return None
    signing_key = load_signing_key(Path(key), passphrase)
    return lambda root: root_statement(root).signed_with(signing_key).encode()


@contextmanager
def prepared(job: Job, beside: Beside, progress: Progress) -> Iterator[tuple[Executor, Node]]:
    """Authenticate the source and open the store. Yield an executor, and the graph as far as the root."""
    options, root = job.options, store_path(job.options.store)
    with attempting("export"), open_origin(job.source, job.trust, options, progress) as origin:
        if is_within(root, job.source):
            raise CasCode.STORE_UNSAFE("The store would be inside the run, which is never written to.")
        identity = origin.seal.account.origin
        with (
            capped_store(root) as store,
            Executor(store, identity, recheck=options.recheck, beside=beside, progress=progress) as executor,
        ):
            yield executor, export_graph.rooted(origin, options)


def check_output(job: Job) -> None:
    Output(job.output, job.into_folder).check([job.source], job.options.compress == "zstd", job.options.store)


def _explained(error: EvibagError, path: Path, root: Digest) -> EvibagError:
    if error.code == CasCode.OUTPUT_EXISTS.code and path.is_file():
        # Only this failure needs the verifier, which is a tenth of a warm export.
        from evibag.bundle.reader.verifying import verify

        with suppress(EvibagError):
            verify(path, Trust.pinned(root))
            return CasCode.OUTPUT_EXISTS(
                f"{shown(path)} already holds this root, with other signatures or compression."
            )
    return error


def publish(executor: Executor, last: Node, path_for: Callable[[Digest], Path], read: Callable[[Task], Value]) -> Value:
    try:
        return executor.run_then(last, read)
    except EvibagError as error:
        if not executor.made.has(ports.ENVELOPE):
            raise
        root = executor.made.digest(ports.ENVELOPE)
        raise _explained(error, path_for(root), root) from None


def key_ids_of(made: Task, sealers: Iterable[str]) -> tuple[str, ...]:
    """The IDs of the keys that sealed a new bundle's runs, and of the key that signed it."""
    signers = parse_attestation(made.read(ports.ATTESTATION)).key_ids if made.has(ports.ATTESTATION) else set()
    return tuple(sorted(signers.union(sealers)))


def root_of(job: Job) -> Digest:
    """The first half of a signed export, for a worker that must not hold the key."""
    check_output(job)
    with prepared(job, None, silent) as (executor, inventory):
        return executor.run(inventory).digest(ports.ENVELOPE)


def run_job(job: Job, signer: Signer | None, beside: Beside = None, progress: Progress = silent) -> Exported:
    def exported(made: Task) -> Exported:
        root, envelope = made.digest(ports.ENVELOPE), parse_envelope(made.read(ports.ENVELOPE))
        summary, blob = made.value(ports.SUMMARY), made.value(ports.PUBLISHED)
        path, stages, status = job.destination(root), executor.runs(last), summary.status and RunStatus(*summary.status)
        key_ids = key_ids_of(made, summary.key_ids)
        return Exported(
            job.source, path, root, *blob, bool(signer), envelope, status, stages, summary.written_with, key_ids
        )

    check_output(job)
    with prepared(job, beside, progress) as (executor, inventory):
        destination = Destination(job.destination, progress, job.tidy)
        last = export_graph.published(inventory, signer, job.options.compress, destination)
        return publish(executor, last, job.destination, exported)


def export(
    source: StrPath,
    output: StrPath,
    trust: Trust,
    *,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Exported:
    """Export a sealed run, or an earlier bundle of one, to a verified bundle.

        done = evibag.export("runs/trial-7", "trial-7.tar", Trust.of(keys="lab.pub"), projections=["parquet"], key="me")
        print(done.root)

    The keywords are the flags of `evibag export`. Raises `EvibagError`, having published nothing.
    """
    job = Job(Path(source), Path(output), names_folder(output), trust, Options.of(**options))
    return run_job(job, signer_for(key, passphrase), beside_a_host(export_graph.SLOW_TO_LOAD), progress)

"""The `verify-seal` stage, the only reader of the source."""

from __future__ import annotations

from evibag.cas.base.streams import silent
from evibag.sources.authenticate import Seal
from evibag.sources.run_files import RunFiles, source_of
from evibag.sources.run_source import WitnessedSource
from evibag.sources.source import Source
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.task import Task
from evibag.stages.values.world import SAW
from evibag.stages.verify_seal.gather import gather, rehearse
from evibag.stages.verify_seal.origin import WITNESS, Origin
from evibag.stages.verify_seal.replayed_sources import BundleSource, StoredSource


def source_for(origin: Origin) -> Source:
    return source_of(origin.files) if isinstance(origin.files, RunFiles) else BundleSource(origin.files, origin.proving)


def run(task: Task, origin: Origin) -> None:
    gather(task, source := source_for(origin), origin.progress, origin.seal)
    record_witness(task, source)


def record_witness(task: Task, source: Source) -> None:
    if isinstance(source, WitnessedSource):
        # Content that came or went is another source, not another output from the same one.
        task.notes.update({WITNESS: task.objects.add(source.witness.encode()).digest, SAW: source.witness.found()})


def run_alone(task: Task) -> None:
    assert task.earlier
    marker, attestation = (
        task.read(port) if task.has(port) else None for port in (ports.MARKER, ports.RUN_ATTESTATION)
    )
    with Sealed(task.earlier) as sealed:
        gather(task, StoredSource(sealed), silent, Seal(task.value(ports.ACCOUNT), marker, attestation))


def foresee(task: Task, origin: Origin) -> None:
    rehearse(task, source_for(origin), origin.progress, origin.seal)

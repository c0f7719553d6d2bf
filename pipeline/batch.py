"""Exporting many runs, on local cores or on a cluster. One bad run does not stop the rest.

There is no state to resume from but the store and the output folder: run the same batch again, and
what is finished is found there. Private keys stay in this process, which signs each root.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.report.words import counted
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import StrPath
from evibag.cas.base.create_once import remove_abandoned
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError
from evibag.cas.base.parallel import caught
from evibag.cas.base.streams import Progress
from evibag.pipeline.export import Exported, Job, root_of, run_job
from evibag.pipeline.options import Options
from evibag.pipeline.output_paths import Output
from evibag.pipeline.workers import Call, Workers
from evibag.sources.discovery import Discovered, Failed, Pins
from evibag.stages.attest.stage import Signer


@dataclass(frozen=True)
class Batch:
    """The outcome of exporting many runs, each to its own bundle."""

    results: list[Exported | Failed]
    """One for each run, in the order given."""
    passed_over: list[Path]
    """What a folder of runs holds that has neither a marker nor an attestation."""
    unmatched_pins: list[Digest]
    """The pins that belong to none of the sources."""

    @property
    def failures(self) -> list[Failed]:
        """The runs that were not exported, each with its error."""
        return [result for result in self.results if isinstance(result, Failed)]

    @property
    def key_ids(self) -> tuple[str, ...]:
        """Every key whose ID any of the bundles holds."""
        done = (result for result in self.results if isinstance(result, Exported))
        return tuple(sorted({key_id for result in done for key_id in result.key_ids}))


def _as_typed(result: Exported | Failed, job: Job) -> Exported | Failed:
    """Give a result its paths back as the user typed them."""
    if isinstance(result, Exported):
        return replace(result, source=job.source, path=job.destination(result.root))
    error, message = result.error, result.error.message
    for typed in (job.source, job.output):
        message = message.replace(str(typed.absolute()), str(typed))
    return Failed(job.source, EvibagError(error.code, message, error.hint, error.exit_code))


def _presigned(root: Digest, attestation: bytes | EvibagError, rebuilt: Digest) -> bytes:
    """Act as a signer on a worker: return the attestation that the caller made for `root`, or raise its error."""
    if isinstance(attestation, EvibagError):
        raise attestation
    if rebuilt != root:
        raise Code.SOURCE_CHANGED("The run's root changed after it was signed.", "Export it again.")
    return attestation


def _run_jobs(jobs: list[Job], signer: Signer | None, workers: Workers) -> Iterator[tuple[int, Exported | EvibagError]]:
    """Yield each job's index and result. To sign, a worker finds the root, the caller signs, and the worker goes on."""
    if not (signer and workers.are_needed_for(len(jobs))):
        return workers.results([partial(run_job, job, signer) for job in jobs])

    def sign(index: int, root: object) -> Call | None:
        if not isinstance(root, str):
            return None
        attestation = caught(partial(signer, Digest(root)))
        return partial(run_job, jobs[index], partial(_presigned, Digest(root), attestation))

    return workers.results([partial(root_of, job) for job in jobs], sign)


def _lost_runs(discovered: Discovered, unmatched: list[Digest]) -> list[Failed]:
    """If a pin matched no run, fail each folder that was passed over, since it may be that run without its marker."""
    if not unmatched:
        return []
    suspects = [each.path for each in discovered.unsealed] or discovered.passed_over
    error = Code.PIN_UNMATCHED(
        f"It has no marker and no attestation, and {counted(len(unmatched), 'pin')} matched no run.",
        "If it is a pinned run, restore its marker. If it is not, take the unmatched pins out of the list.",
    )
    return [Failed(path, error) for path in suspects]


def run_batch(
    discovered: Discovered,
    folder: StrPath,
    trust: Trust,
    options: Options,
    signer: Signer | None,
    workers: Workers,
    progress: Progress,
) -> Batch:
    """Export each discovered run into `folder`, under a name that comes from its root."""
    if options.attestation:
        raise CasCode.USAGE("--attestation names the file for one run.")
    output, pins = Output.of(folder, many=True), Pins(trust, discovered)
    output.check([each.path for each in discovered.found], options.compress == "zstd", options.store)
    remove_abandoned(output.path)
    queue = [Job(each.path, output.path, True, pins.trust_for(each), options, tidy=False) for each in discovered.found]
    results: dict[int, Exported | Failed] = {}
    with workers.limited():
        for index, ended in _run_jobs(
            [job.portable() for job in queue] if workers.scheduler else queue, signer, workers
        ):
            result = Failed(queue[index].source, ended) if isinstance(ended, EvibagError) else ended
            results[index] = _as_typed(result, queue[index]) if workers.scheduler else result
            progress("Exporting runs", len(results), len(queue))
    unusable = [Failed(each.path, each.error) for each in discovered.expected if each.error]
    return Batch(
        [*(results[index] for index in range(len(queue))), *unusable, *_lost_runs(discovered, pins.unmatched)],
        sorted([*(each.path for each in discovered.unsealed), *discovered.passed_over]),
        pins.unmatched,
    )

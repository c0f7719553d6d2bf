"""Exporting many runs, on local cores or on a cluster. One bad run does not stop the rest.

There is no state to resume from but the store and the output folder: run the same batch again, and
what is finished is found there. Private keys stay in this process, which signs each root.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar, Unpack

from evibag.api.exporting import Exported, Failed, root_of, run_job, signer_for
from evibag.api.job import Job
from evibag.api.origins import runs_in
from evibag.bundle.codes import Code
from evibag.bundle.trust.ed25519 import Passphrase
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.create_once import check_destination, clear_litter
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode, EvibagError, shown, unforeseen
from evibag.cas.base.forking import usable_cores
from evibag.cas.base.named_files import StrPath, one_or_many
from evibag.cas.base.streams import Progress, silent
from evibag.cas.base.tree import Tree
from evibag.pipeline.options import Keywords, Options
from evibag.pipeline.pools.dask_cluster import cluster_pool
from evibag.pipeline.pools.local import Pool, local_pool
from evibag.stages.attest.stage import Signer
from evibag.stages.verify_seal.authenticate import read_marker

Value = TypeVar("Value")
_PINS_SENT_WHOLE = 64


@dataclass(frozen=True)
class Batch:
    results: list[Exported | Failed]
    """One for each run, in the order given."""
    passed_over: list[Path]
    """The children of a run store that have neither a marker nor an attestation."""

    @property
    def failures(self) -> list[Failed]:
        return [result for result in self.results if isinstance(result, Failed)]


def _narrowed(job: Job) -> Job:
    """Send a worker its run's own pin, not a study's worth. The worker still checks it."""
    if len(job.trust.pins) > _PINS_SENT_WHOLE:
        with suppress(EvibagError), Tree(job.source) as tree:
            if (pin := digest_of(read_marker(tree) or b"")) in job.trust.pins:
                return replace(job, trust=replace(job.trust, pins=frozenset({pin})))
    return job


def _as_typed(result: Exported | Failed, job: Job) -> Exported | Failed:
    """Give a result its paths back as the user typed them."""
    if isinstance(result, Exported):
        return replace(result, source=job.source, path=job.destination(result.root))
    error, message = result.error, result.error.message
    for typed in (job.source, job.output):
        message = message.replace(str(typed.absolute()), str(typed))
    return Failed(job.source, EvibagError(error.code, message, error.hint, error.exit_code))


def _presigned(root: Digest, attestation: bytes, rebuilt: Digest) -> bytes:
    if rebuilt != root:
        raise Code.SOURCE_CHANGED("The run's root changed after it was signed.", "Export it again.")
    return attestation


def _caught(work: Callable[[], Value], job: Job) -> Value | Failed:
    try:
        return work()
    except Exception as error:
        return Failed(job.source, error if isinstance(error, EvibagError) else unforeseen(error))


def _first_half(job: Job) -> Digest | Failed:
    return _caught(lambda: root_of(job), job)


def _whole(job: Job, signer: Signer | None, *_: object) -> Exported | Failed:
    return _caught(lambda: run_job(job, signer), job)


def _drive(
    pool: Pool, waiting: deque[tuple[int, Job]], signer: Signer | None
) -> Iterator[tuple[int, Exported | Failed | None]]:
    """Yield each job's result as it ends, or None if its worker was lost. Stops early if the pool breaks."""
    ended: SimpleQueue[tuple[int, Job, Any]] = SimpleQueue()
    running, broken = 0, False

    def start(index: int, job: Job, *call: Any) -> None:
        pool.start(*call).add_done_callback(lambda future: ended.put((index, job, future)))

    while running or (waiting and not broken):
        while waiting and not broken and running < pool.width:
            index, job = waiting.popleft()
            job, running = _narrowed(job), running + 1
            start(index, job, *((_first_half, job) if signer else (_whole, job, None)))
        index, job, future = ended.get()
        result = pool.result(future)
        if isinstance(result, str) and signer:
            root = Digest(result)
            start(index, job, _whole, job, partial(_presigned, root, signer(root)), *pool.near(future))
            continue
        running, broken = running - 1, broken or result is None
        yield index, result


def _in_pools(
    pools: Callable[[], AbstractContextManager[Pool]], jobs: list[Job], signer: Signer | None
) -> Iterator[tuple[int, Exported | Failed]]:
    waiting, suspects = deque(enumerate(jobs)), deque[tuple[int, Job]]()
    while waiting or suspects:
        # A dead worker takes its neighbours' jobs with it, so each is tried once more, one at a time.
        retrying = bool(suspects)
        with pools() as pool:
            for index, result in _drive(replace(pool, width=1) if retrying else pool, suspects or waiting, signer):
                if result is None and not retrying:
                    suspects.append((index, jobs[index]))
                    continue
                died = Code.WORKER_LOST("Its worker died twice; it may have run out of memory.")
                yield index, result or Failed(jobs[index].source, died)


def run_batch(
    sources: Iterable[StrPath],
    folder: StrPath,
    trust: Trust,
    options: Options,
    signer: Signer | None,
    jobs: int | None,
    scheduler: str | None,
    progress: Progress,
) -> Batch:
    if (jobs is not None and (jobs < 1 or scheduler)) or options.attestation:
        raise CasCode.USAGE("A batch takes --jobs from 1 up or --scheduler, and no --attestation.")
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise CasCode.USAGE(f"{shown(folder)} is a file, and many bundles need a folder.")
    runs, passed_over = [], []
    for source in map(Path, sources):
        found, others = runs_in(source) or ([source], [])
        runs += found
        passed_over += others
    check_destination(Path(folder, "bundle"), runs)
    clear_litter(Path(folder))
    queue = [Job(run, Path(folder), True, trust, options, tidy=False) for run in runs]
    workers = min(jobs or usable_cores(), len(queue))
    ended: Iterator[tuple[int, Exported | Failed]]
    if scheduler:
        remote = _in_pools(partial(cluster_pool, scheduler), [job.portable() for job in queue], signer)
        ended = ((index, _as_typed(result, queue[index])) for index, result in remote)
    elif workers > 1:
        ended = _in_pools(partial(local_pool, workers), queue, signer)
    else:
        ended = enumerate(_whole(job, signer) for job in queue)
    results: dict[int, Exported | Failed] = {}
    for index, result in ended:
        results[index] = result
        progress("Exporting runs", len(results), len(queue))
    return Batch([results[index] for index in range(len(queue))], passed_over)


def export_many(
    sources: StrPath | Iterable[StrPath],
    folder: StrPath,
    trust: Trust,
    *,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Batch:
    """Export runs, run stores or bundles into `folder`, each named by its root.

        batch = evibag.export_many("runs", "bundles", Trust.of(pin_file="pins.txt"), projections=["parquet"])
        assert not batch.failures

    Unless `jobs` is 1 this starts processes, so a script must call it under `if __name__ == "__main__":`.
    """
    asked = Options.of(**options)
    return run_batch(one_or_many(sources), folder, trust, asked, signer_for(key, passphrase), jobs, scheduler, progress)

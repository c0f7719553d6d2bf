"""A batch on Dask distributed. Sources and the output are on shared storage; each worker has its own store."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from cas.errors import EvibagError, requiring, shown
from pipeline.exporting import Exported, Failed
from pipeline.job import Job
from pipeline.workers import Pool
from stages.bundle.codes import Code

_STARTED_AT_ONCE = 1024


def portable(job: Job) -> Job:
    """A worker has a working folder of its own."""
    store = job.options.store and os.path.abspath(job.options.store)
    return replace(
        job, source=job.source.absolute(), output=job.output.absolute(), options=replace(job.options, store=store)
    )


def as_typed(result: Exported | Failed, job: Job) -> Exported | Failed:
    """Give a result its paths back as the user typed them."""
    if isinstance(result, Exported):
        return replace(result, source=job.source, path=job.destination(result.root))
    error, message = result.error, result.error.message
    for typed in (job.source, job.output):
        message = message.replace(str(typed.absolute()), str(typed))
    return Failed(job.source, EvibagError(error.code, message, error.hint, error.exit_code))


@contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    with requiring("evibag[dask]", "--scheduler"):
        from distributed import Client, KilledWorker

    def result(future: Any) -> Any:
        try:
            return future.result()
        except KilledWorker:
            return None
        except Exception:
            raise Code.SCHEDULER("The scheduler was lost, or a worker could not run evibag.") from None

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError):
        raise Code.SCHEDULER(f"Could not reach a Dask scheduler at {shown(address)}.") from None
    with client:
        yield Pool(_STARTED_AT_ONCE, partial(client.submit, pure=False), result, lambda future: (future,))

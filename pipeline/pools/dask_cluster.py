"""A batch on Dask distributed. Sources and the output are on shared storage; each worker has its own store."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from evibag.bundle.codes import Code
from evibag.cas.base.errors import requiring, shown
from evibag.pipeline.pools.local import Pool

_STARTED_AT_ONCE = 1024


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

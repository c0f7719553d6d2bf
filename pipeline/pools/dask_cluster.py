"""A batch on Dask distributed. Sources and the output are on shared storage; each worker has its own store.

Only the workers need evibag. With none, the batch waits, since a cluster may start them on demand, and says so.
"""

from __future__ import annotations

import logging
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from evibag.bundle.codes import Code
from evibag.cas.base.errors import EvibagError, requiring, shown
from evibag.pipeline.pools.local import Pool

_STARTED_AT_ONCE = 1024
_LOOK_EVERY = 2.0
_LOOKS_PER_NOTICE = 30


@contextmanager
def _noticing_no_workers(client: Any, address: str) -> Iterator[None]:
    """The notice is a logged warning, which reaches stderr unless the host has arranged otherwise."""
    finished = threading.Event()

    def watch() -> None:
        idle_looks = 0
        # A lost scheduler is reported by the futures.
        with suppress(OSError, RuntimeError, CancelledError):
            while not finished.is_set():
                idle_looks = 0 if client.nthreads() else idle_looks + 1
                if idle_looks % _LOOKS_PER_NOTICE == 1:
                    logging.getLogger("evibag").warning(
                        "The Dask scheduler at %s has no workers. Waiting for one: `dask worker ADDRESS` starts it.",
                        shown(address),
                    )
                finished.wait(_LOOK_EVERY)

    watcher = threading.Thread(target=watch, name="evibag-workers", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join(_LOOK_EVERY)


def _failure(error: BaseException) -> EvibagError:
    if isinstance(error, CancelledError | OSError):
        return Code.SCHEDULER(
            "The Dask scheduler was lost, or cancelled the work.",
            "Check its log, and run the same command: finished bundles are kept.",
        )
    cause = "cannot import evibag" if isinstance(error, ImportError) else f"met {type(error).__name__} in evibag"
    return Code.SCHEDULER(f"A Dask worker {cause}.", "Install this release of evibag, on this Python, on every worker.")


@contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    with requiring("evibag[dask]", "--scheduler"):
        from distributed import Client, Future, KilledWorker

    # A scheduler unpickles each task. This function is local, so it travels by value, and the call inside is bytes.
    def export(call: bytes, *_near: object) -> object:
        function, *arguments = pickle.loads(call)
        return function(*arguments)

    def start(function: Callable[..., Any], *arguments: object) -> Any:
        near = [argument for argument in arguments if isinstance(argument, Future)]
        plain = [argument for argument in arguments if not isinstance(argument, Future)]
        return client.submit(export, pickle.dumps((function, *plain)), *near, pure=False)

    def result(future: Any) -> Any:
        try:
            return future.result()
        except KilledWorker:
            return None
        except Exception as error:
            raise _failure(error) from None

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError):
        raise Code.SCHEDULER(
            f"Could not reach a Dask scheduler at {shown(address)}.",
            "Check that it is running, and give the address that it printed, such as tcp://HOST:8786.",
        ) from None
    with client, _noticing_no_workers(client, address):
        yield Pool(_STARTED_AT_ONCE, start, result, lambda future: (future,))

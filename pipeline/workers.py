"""Running whole runs side by side, on local processes or on a Dask cluster.

A call whose worker dies is tried once more, alone. With Dask, the sources and the output are on shared storage, each
worker has its own store, and only the workers need evibag.
"""

from __future__ import annotations

import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from evibag.bundle.codes import Code
from evibag.cas.base.errors import CasCode, requiring, shown
from evibag.cas.base.parallel import Pool, answer_of, caught, one_core, start_thread, usable_cores, value_of
from evibag.cas.base.streams import Progress, silent

Call = Callable[[], Any]
"""A call that can be pickled."""
Sequel = Callable[[int, Any], Call | None]
"""Given a call's number and its result, returns a second call to make with the same store, or None."""

_SECONDS_BETWEEN_LOOKS = 2.0
_LOOKS_BETWEEN_WARNINGS = 30


def _on_one_core(call: Call) -> Any:
    with one_core():
        return call()


class _DaskPool:
    """A Dask cluster, behind the methods of the local `Pool`."""

    size = 1024

    def __init__(self, client: Any) -> None:
        self._client = client
        self._finished: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._running: dict[int, Any] = {}  # Dask cancels a future that nothing refers to.
        self._last_answered: dict[int, Any] = {}

    def submit(self, number: int, call: Call) -> None:
        """Start a call. If `number` was just answered, Dask prefers the worker that answered it."""

        # The scheduler unpickles each task, and may lack evibag. So this function is local, and its call is bytes.
        def export(pickled: bytes, *_earlier: object) -> object:
            return pickle.loads(pickled)()

        earlier = [self._last_answered[number]] if number in self._last_answered else []
        future = self._client.submit(export, pickle.dumps(partial(answer_of, call)), *earlier, pure=False)
        self._running[number] = future
        future.add_done_callback(lambda future: self._finished.put((number, future)))

    def next_answer(self) -> tuple[int, bytes | None]:
        """Wait for any call to end. Return its number, and its answer or None if its worker died."""
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        number, future = self._finished.get()
        self._last_answered = {number: self._running.pop(number)}
        try:
            return number, future.result()
        except KilledWorker:
            self._last_answered = {}
            return number, None
        except (CancelledError, OSError):
            cause = "The Dask scheduler was lost, or cancelled the work."
            remedy = "Check its log, and run the same command: finished bundles are kept."
        except Exception as error:
            met = "cannot import evibag" if isinstance(error, ImportError) else f"met {type(error).__name__} in evibag"
            cause, remedy = f"A Dask worker {met}.", "Install this release of evibag, on this Python, on every worker."
        raise Code.SCHEDULER(cause, remedy)


def _warn_while_no_workers(client: Any, address: str, finished: threading.Event) -> None:
    """Log a warning each minute that the cluster has no workers. The work waits, since they may start on demand."""
    import logging
    from concurrent.futures import CancelledError

    idle_looks = 0
    with suppress(OSError, RuntimeError, CancelledError):  # The futures report a lost scheduler.
        while not finished.is_set():
            idle_looks = 0 if client.nthreads() else idle_looks + 1
            if idle_looks % _LOOKS_BETWEEN_WARNINGS == 1:
                logging.getLogger("evibag").warning(
                    "The Dask scheduler at %s has no workers. Waiting for one: `dask worker ADDRESS` starts it.",
                    shown(address),
                )
            finished.wait(_SECONDS_BETWEEN_LOOKS)


@contextmanager
def _dask_pool(address: str) -> Iterator[_DaskPool]:
    with requiring("evibag[dask]", "--scheduler"):
        from distributed import Client
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError):
        raise Code.SCHEDULER(
            f"Could not reach a Dask scheduler at {shown(address)}.",
            "Check that it is running, and give the address that it printed, such as tcp://HOST:8786.",
        ) from None
    with client:
        finished = threading.Event()
        watcher = start_thread(partial(_warn_while_no_workers, client, address, finished))
        try:
            yield _DaskPool(client)
        finally:
            finished.set()
            if watcher:
                watcher.join(_SECONDS_BETWEEN_LOOKS)


def _make_calls(
    pool: Pool | _DaskPool, calls: dict[int, Call], sequel: Sequel, lost: list[int]
) -> Iterator[tuple[int, Any]]:
    """Yield each call's number and result as it ends. The numbers of calls whose worker died go into `lost`."""
    waiting, running = deque(calls.items()), 0
    while waiting or running:
        while waiting and running < pool.size:
            number, call = waiting.popleft()
            pool.submit(number, partial(_on_one_core, call))
            running += 1
        number, answer = pool.next_answer()
        running -= 1
        if answer is None:
            lost.append(number)
        elif following := sequel(number, result := caught(partial(value_of, answer))):
            waiting.appendleft((number, following))
        else:
            yield number, result


@dataclass(frozen=True)
class Workers:
    """Where whole runs are exported: on `jobs` local processes (one for each core by default), or on a scheduler."""

    jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and (self.jobs < 1 or self.scheduler):
            raise CasCode.USAGE("Give --jobs from 1 up, or --scheduler.")

    def are_needed_for(self, count: int) -> bool:
        """True if `count` calls would be sent to other processes."""
        return bool(self.scheduler) or min(self.jobs or usable_cores(), count) > 1

    def limited(self) -> AbstractContextManager[None]:
        """Under `--jobs 1`, keep the work that this process does inside the block to one core."""
        return one_core() if self.jobs == 1 else nullcontext()

    def results(
        self, calls: Sequence[Call], sequel: Sequel = lambda number, result: None, progress: Progress = silent
    ) -> Iterator[tuple[int, Any]]:
        """Yield each call's number with its result or its `EvibagError`, in any order."""
        if not self.are_needed_for(len(calls)):
            yield from enumerate(map(caught, calls))
            return
        lost, lost_again = list[int](), list[int]()
        with _dask_pool(self.scheduler) if self.scheduler else closing(Pool(self.jobs or usable_cores())) as pool:
            yield from _make_calls(pool, dict(enumerate(calls)), sequel, lost)
            # A worker may have died for want of the memory that the others held, so these go one at a time.
            for number in lost:
                yield from _make_calls(pool, {number: calls[number]}, sequel, lost_again)
        for number in lost_again:
            cause = "Its worker died twice; it may have run out of memory."
            yield number, Code.WORKER_LOST(cause, "Lower --jobs, and run it again.")

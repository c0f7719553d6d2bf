"""Making many calls on whichever pool was asked for. A lost worker's calls are tried once more."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from evibag.bundle.codes import Code
from evibag.cas.base.errors import CasCode, EvibagError, unforeseen
from evibag.cas.base.parallel import one_core, usable_cores
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline.pools.dask_cluster import cluster_pool
from evibag.pipeline.pools.local import Pool, local_pool

Call = Callable[[], Any]
"""It can be pickled, and does not return None."""
Sequel = Callable[[int, Any], Call | None]
"""Given a call's number and its result, the call that is to follow on the same worker, if one is."""


def caught(call: Call) -> Any:
    """The call's result, or the error that it raised."""
    try:
        return call()
    except Exception as error:
        return error if isinstance(error, EvibagError) else unforeseen(error)


def _on_a_worker(call: Call, *_: object) -> Any:
    with one_core():
        return caught(call)


def _drive(pool: Pool, waiting: deque[int], calls: Sequence[Call], sequel: Sequel) -> Iterator[tuple[int, Any]]:
    """Yield each result as it comes, or None if its worker was lost. Stops early if the pool breaks."""
    ended: SimpleQueue[tuple[int, Any]] = SimpleQueue()
    running, broken = 0, False

    def start(index: int, call: Call, *near: object) -> None:
        pool.start(_on_a_worker, call, *near).add_done_callback(lambda future: ended.put((index, future)))

    while running or (waiting and not broken):
        while waiting and not broken and running < pool.width:
            start(index := waiting.popleft(), calls[index])
            running += 1
        index, future = ended.get()
        result = pool.result(future)
        if result is not None and (following := sequel(index, result)):
            start(index, following, *pool.near(future))
            continue
        running, broken = running - 1, broken or result is None
        yield index, result


def _in_pools(
    pools: Callable[[], AbstractContextManager[Pool]], calls: Sequence[Call], sequel: Sequel
) -> Iterator[tuple[int, Any]]:
    waiting, suspects = deque(range(len(calls))), deque[int]()
    while waiting or suspects:
        # A dead worker takes its neighbours' calls with it, so each is tried once more, one at a time.
        retrying = bool(suspects)
        with pools() as pool:
            for index, result in _drive(
                replace(pool, width=1) if retrying else pool, suspects or waiting, calls, sequel
            ):
                if result is not None:
                    yield index, result
                elif retrying:
                    yield (
                        index,
                        Code.WORKER_LOST(
                            "Its worker died twice; it may have run out of memory.", "Lower --jobs, and run it again."
                        ),
                    )
                else:
                    suspects.append(index)


@dataclass(frozen=True)
class Workers:
    """`--jobs` or `--scheduler`."""

    jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and (self.jobs < 1 or self.scheduler):
            raise CasCode.USAGE("Give --jobs from 1 up, or --scheduler.")

    def are_needed_for(self, count: int) -> bool:
        return bool(self.scheduler) or min(self.jobs or usable_cores(), count) > 1

    def limited(self) -> AbstractContextManager[None]:
        """Holds the work that is done in this process to `--jobs 1`."""
        return one_core() if self.jobs == 1 else nullcontext()

    def results(
        self, calls: Sequence[Call], sequel: Sequel = lambda index, result: None, progress: Progress = silent
    ) -> Iterator[tuple[int, Any]]:
        """Yield each call's number with its result or its error, in any order."""
        if self.scheduler:
            yield from _in_pools(partial(cluster_pool, self.scheduler), calls, sequel)
        elif self.are_needed_for(len(calls)):
            yield from _in_pools(partial(local_pool, min(self.jobs or usable_cores(), len(calls))), calls, sequel)
        else:
            yield from enumerate(map(caught, calls))

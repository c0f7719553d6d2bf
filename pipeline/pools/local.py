"""Pools of workers, and the local kind: processes that never outlive the command."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkContext, SpawnContext
from typing import Any


def process_context() -> ForkContext | SpawnContext:
    """A fork is instant, but safe only while this process has a single thread."""
    if sys.platform == "linux" and threading.active_count() == 1:
        return multiprocessing.get_context("fork")
    return multiprocessing.get_context("spawn")


def stay_until_dismissed(*dismissal: Connection) -> None:
    """In a worker: end as soon as the parent does, or says so."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        wait([*dismissal, parent.sentinel] if parent else dismissal)
        os._exit(1)

    # A terminal sends these to every process, and it is for the parent to stop the work.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, name="evibag-idle-dismissal", daemon=True).start()


@contextmanager
def worker_processes(count: int) -> Iterator[ProcessPoolExecutor]:
    """On leaving, these workers and no others end at once, which the store and publication are built to survive."""
    context = process_context()
    dismissal, dismisser = context.Pipe(duplex=False)
    with dismissal, dismisser:
        pool = ProcessPoolExecutor(count, context, stay_until_dismissed, (dismissal,))
        try:
            yield pool
        finally:
            dismisser.send_bytes(b"")
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Pool:
    width: int
    """How many calls to keep started at once."""
    start: Callable[..., Any]
    """Starts `function(*arguments)` and returns a future."""
    result: Callable[[Any], Any]
    """A finished future's value, or None if its worker was lost."""
    near: Callable[[Any], tuple[Any, ...]] = lambda future: ()
    """Extra arguments that draw a call to the worker that ran `future`."""


@contextmanager
def local_pool(count: int) -> Iterator[Pool]:
    with worker_processes(count) as executor:

        def start(*call: Any) -> Future[Any]:
            try:
                return executor.submit(*call)
            except BrokenExecutor:
                lost: Future[None] = Future()
                lost.set_result(None)
                return lost

        yield Pool(2 * count, start, lambda future: None if future.exception() else future.result())

"""An ordered map over forked workers, which is a plain map wherever forking is not safe or not wanted.

A worker sees all that its parent held, and returns only its results. It ends when its parent stops reading.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO, NoReturn, TypeVar

from evibag.cas.base.errors import CasCode, EvibagError, unforeseen

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST_WORKERS = 16
_one_core = ContextVar("one_core", default=False)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def one_core() -> Iterator[None]:
    """Fork nothing inside the block, as where other workers already fill the cores."""
    token = _one_core.set(True)
    try:
        yield
    finally:
        _one_core.reset(token)


def may_fork() -> bool:
    """A lock that another thread holds would stay locked in the child. Our own idle threads hold none."""
    this = threading.current_thread()
    alone = all(thread is this or thread.name.startswith("evibag-idle") for thread in threading.enumerate())
    return sys.platform == "linux" and alone and not _one_core.get()


def _work(function: Callable[[Item], object], items: list[Item], pipe: int, inherited: list[BinaryIO]) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        _one_core.set(True)
        gc.freeze()  # A collection would touch, and so copy, every page that is shared with the parent.
        for reader in inherited:
            reader.close()
        with open(pipe, "wb") as results:
            for item in items:
                try:
                    outcome: tuple[object, EvibagError | None] = function(item), None
                except Exception as error:
                    outcome = None, error if isinstance(error, EvibagError) else unforeseen(error)
                pickle.dump(outcome, results, pickle.HIGHEST_PROTOCOL)
                results.flush()
    finally:
        os._exit(0)


def _end(worker: int) -> None:
    # A host that reaps every child may have been first.
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)


def in_parallel(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """`map(function, items)`. The items are listed first, so they should be small: bounds, not data."""
    listed = list(items)
    count = min(usable_cores(), len(listed), _MOST_WORKERS)
    if count < 2 or not may_fork():
        yield from map(function, listed)
        return
    with ExitStack() as held:
        readers: list[BinaryIO] = []
        for number in range(count):
            reading, writing = os.pipe()
            readers.append(held.enter_context(open(reading, "rb")))
            try:
                if not (worker := os.fork()):
                    _work(function, listed[number::count], writing, readers)
                held.callback(_end, worker)
            finally:
                os.close(writing)
        for number in range(len(listed)):
            try:
                value, error = pickle.load(readers[number % count])
            except (EOFError, pickle.UnpicklingError):
                raise CasCode.MEMORY("A worker process died; it may have run out of memory.") from None
            if error:
                raise error
            yield value

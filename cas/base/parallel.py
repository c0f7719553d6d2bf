"""An ordered map over forked workers, which is a plain map wherever forking is not safe or not wanted.

A worker sees all that its parent held, and returns only its results. It ends when its parent stops reading.

Giving freed memory back to the system. The C library keeps it otherwise, and workers need it meanwhile.

Settings for a process that is evibag's own: the command, or a worker. Never for a program that calls the library.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from queue import SimpleQueue
from typing import BinaryIO, NamedTuple, NoReturn, TypeVar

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


def is_only_thread() -> bool:
    """True if no other thread can be running Python code in this process."""
    this = threading.current_thread()
    return all(thread is this or thread.name.startswith("evibag-idle") for thread in threading.enumerate())


def may_fork() -> bool:
    """A lock that another thread holds would stay locked in the child."""
    return sys.platform == "linux" and is_only_thread() and not _one_core.get()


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


def start_thread(target: Callable[[], object], name: str = "evibag") -> threading.Thread | None:
    """Run `target` on a new daemon thread. Return None, without running it, where no thread can be started."""
    thread = threading.Thread(target=target, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def in_threads(function: Callable[[Item], Value], items: Iterable[Item], threads: int) -> Iterator[Value]:
    """`map(function, items)` on up to `threads` threads, for hashing and I/O. With no thread, the caller does the work.

    Items are taken a few ahead of the results. Closing the iterator waits for calls in progress, and drops the rest.
    """
    jobs: SimpleQueue[tuple[Item, SimpleQueue[Value | _Raised]] | None] = SimpleQueue()
    pending: deque[SimpleQueue[Value | _Raised]] = deque()
    started: list[threading.Thread] = []
    closed = False

    def serve() -> None:
        while (job := jobs.get()) and not closed:
            item, answer = job
            try:
                answer.put(function(item))
            except BaseException as error:
                answer.put(_Raised(error))

    try:
        for item in items:
            if len(started) < threads and (thread := start_thread(serve)):
                started.append(thread)
            if not started:
                yield function(item)
                continue
            pending.append(SimpleQueue())
            jobs.put((item, pending[-1]))
            if len(pending) > 4 * threads:
                yield _value_of(pending.popleft().get())
        while pending:
            yield _value_of(pending.popleft().get())
    finally:
        closed = True
        for _ in range(threads):
            jobs.put(None)
        for thread in started:
            thread.join()


class _Raised(NamedTuple):
    error: BaseException


def _value_of(outcome: Value | _Raised) -> Value:
    if isinstance(outcome, _Raised):
        raise outcome.error
    return outcome


def give_back() -> None:
    """It changes no setting, and does nothing where the C library is not glibc."""
    if sys.platform == "linux":
        with suppress(ImportError, AttributeError):
            import ctypes

            ctypes.CDLL(None).malloc_trim(0)


def tune() -> None:
    # An export makes millions of small objects and almost no cycles.
    gc.set_threshold(200_000, 20, 100)
    # Arrow's own allocator takes huge pages, which add about 20 MB to the benchmark's OCSF row.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # pyarrow loads these two if they are installed, which takes half a second. Nothing here has a use for them.
    for name in ("numpy", "pandas"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]

"""Working in parallel: how many cores there are, when a fork is safe, and ordered maps over processes and threads.

Where no process or thread can be started, the caller does the work, with the same results. No worker outlives the
call that started it.
"""

from __future__ import annotations

import gc
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from operator import call
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

from evibag.cas.base.errors import CasCode, EvibagError, unforeseen

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST_WORKERS = 16
_MOST_WAITING_BYTES = 32 << 20
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_SPAWNED = f"import sys; sys.path[:] = sys.argv[4:]; import {__name__} as p; p.serve(p.call, *map(int, sys.argv[1:4]))"
_one_core = ContextVar("one_core", default=False)


def _quota_of(group: Path, files: list[str]) -> float:
    """Return the cores that one cgroup allows. Its files hold a quota and a period, or `max` or -1 for no quota."""
    with suppress(OSError, ValueError):
        quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
        if quota > 0:
            return quota / period
    return math.inf


@cache
def _cpu_quota() -> float:
    """Return the least quota of this process's cgroup and of those above it, in cgroup v1 or v2."""
    quotas = [math.inf]
    with suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers:
                mounts, files = [_CGROUPS], ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mounts, files = [_CGROUPS / "cpu", _CGROUPS / controllers], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            group = Path(name.lstrip("/"))
            quotas += (_quota_of(mount / level, files) for mount in mounts for level in (group, *group.parents))
    return min(quotas)


def usable_cores() -> int:
    """Return how many cores this process can keep busy, given its CPU affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(cores, _cpu_quota()))


@contextmanager
def one_core() -> Iterator[None]:
    """Start no worker process inside the block: for `--jobs 1`, or where other workers already fill the cores."""
    token = _one_core.set(True)
    try:
        yield
    finally:
        _one_core.reset(token)


def _may_have_children() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    is_daemonic = multiprocessing is not None and multiprocessing.current_process().daemon
    return not (_one_core.get() or is_daemonic or sys.platform in ("emscripten", "wasi"))


def is_only_thread() -> bool:
    """True if no other thread can be running Python code in this process."""
    return threading.active_count() == 1


def may_fork() -> bool:
    """True if a worker may be forked now.

    A lock that another thread holds would stay locked in the child, so there must be no other thread, Python's or a
    native library's. Only Linux shows the native ones.
    """
    if sys.platform == "linux" and _may_have_children() and is_only_thread():
        with suppress(OSError):
            return len(os.listdir("/proc/self/task")) == 1
    return False


def tune() -> None:
    """Set up a process that is evibag's own: the command, or a worker. Never call this in a host program."""
    # An export makes millions of small objects and almost no cycles (benchmark row: `many`, cold).
    gc.set_threshold(200_000, 20, 100)
    # Arrow's own allocator takes huge pages, which add about 20 MB to the benchmark's OCSF row.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Importing pyarrow would otherwise start an allocator thread, after which nothing may be forked.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    # pyarrow imports these if they are installed, and evibag needs neither (benchmark row: `medium`, adding Parquet).
    for name in ("numpy", "pandas"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def release_freed_memory() -> None:
    """Return freed memory to the system, which glibc otherwise keeps, and forked workers then copy.

    The benchmark row `many`, cold, needs 45% more memory without it.
    """
    if sys.platform == "linux":
        with suppress(ImportError, AttributeError):  # Another C library has no such function.
            import ctypes

            ctypes.CDLL(None).malloc_trim(0)


def caught(function: Callable[[], Value]) -> Value | EvibagError:
    """Return what `function()` returns, or what it raises, as an `EvibagError`."""
    try:
        return function()
    except Exception as error:
        return error if isinstance(error, EvibagError) else unforeseen(error)


def answer_of(function: Callable[[], object]) -> bytes:
    """Make a call, and pickle its value or its error for `value_of`."""
    return pickle.dumps(caught(lambda: [function()]), pickle.HIGHEST_PROTOCOL)


def _unwrap(outcome: list[Value] | BaseException) -> Value:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]


def value_of(answer: bytes | None) -> Any:
    """Return the value in an answer from `Pool.next_answer`, or raise the error in it."""
    if answer is None:
        raise CasCode.MEMORY("A worker process died; it may have run out of memory.")
    return _unwrap(pickle.loads(answer))


def serve(function: Callable[[Any], object], requests: int, answers: int, parent: int) -> NoReturn:
    """Be a worker: answer each item from the pipe `requests` on the pipe `answers`, until killed or orphaned."""
    from multiprocessing.connection import Connection

    def exit_if_orphaned(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(1)

    try:
        # A terminal sends these two to every process, and it is for the parent to stop the work.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # A timer, because a watching thread would keep this worker from forking workers of its own.
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGALRM, exit_if_orphaned)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        gc.freeze()  # A collection would touch, and so copy, every page that is shared with the parent.
        tune()
        with Connection(requests) as inbox, Connection(answers) as outbox:
            while True:
                outbox.send_bytes(answer_of(partial(function, inbox.recv())))
    finally:
        os._exit(1)


class _Worker:
    """One child process, and the numbers of the items that it has yet to answer. Raises OSError if it cannot start."""

    def __init__(self, function: Callable[[Any], object], *, fork: bool) -> None:
        import subprocess
        from multiprocessing import Pipe

        self.unanswered: deque[int] = deque()
        self._spawned = None
        their_requests, self.requests = Pipe(duplex=False)
        self.answers, their_answers = Pipe(duplex=False)
        with their_requests, their_answers:
            pipes, parent = (their_requests.fileno(), their_answers.fileno()), os.getpid()
            if fork:
                self._pid = os.fork() or serve(function, *pipes, parent)
            else:
                line = [sys.executable, "-c", _SPAWNED, *map(str, (*pipes, parent, *sys.path))]
                self._spawned = subprocess.Popen(line, pass_fds=pipes, stdin=subprocess.DEVNULL)

    def kill(self) -> None:
        if self._spawned:
            self._spawned.kill()
            self._spawned.wait()
        else:
            with suppress(ProcessLookupError, ChildProcessError):  # The host program may have reaped it already.
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
        self.requests.close()
        self.answers.close()


class Pool:
    """Up to `size` worker processes that apply a function to numbered items. Items and results are pickled.

    Workers are started as needed, and killed by `close`. With a `function`, which may be a closure, they are forked.
    Without one, the items are calls, and a new interpreter is spawned where a fork is not safe. If no worker can be
    started, `submit` does the work itself.
    """

    def __init__(self, size: int, function: Callable[[Any], object] = call) -> None:
        self.size = size
        self._function = function
        self._workers: list[_Worker] = []
        self._answered: deque[tuple[int, bytes | None]] = deque()

    def close(self) -> None:
        """Kill the workers at once, which the store and create-once publication are built to survive."""
        while self._workers:
            self._workers.pop().kill()

    def _start_worker(self) -> None:
        fork = may_fork()
        if fork or (self._function is call and sys.executable and _may_have_children()):
            # RuntimeError is how Python itself refuses, in a subinterpreter or at shutdown.
            with suppress(OSError, RuntimeError, ImportError):
                self._workers.append(_Worker(self._function, fork=fork))
                return
        self.size = max(len(self._workers), 1)

    def submit(self, number: int, item: object) -> None:
        """Give an item to the least busy worker. Only a small item may be given to one that is already busy."""
        if len(self._workers) < self.size and all(worker.unanswered for worker in self._workers):
            self._start_worker()
        if not self._workers:
            self._answered.append((number, answer_of(partial(self._function, item))))
            return
        worker = min(self._workers, key=lambda worker: len(worker.unanswered))
        worker.unanswered.append(number)
        with suppress(BrokenPipeError):  # `next_answer` reports the worker's death.
            worker.requests.send(item)

    def next_answer(self) -> tuple[int, bytes | None]:
        """Wait for any item to end. Return its number, and its answer for `value_of`, or None if its worker died."""
        if self._answered:
            return self._answered.popleft()
        from multiprocessing.connection import wait

        ready = wait([worker.answers for worker in self._workers if worker.unanswered])
        for worker in [worker for worker in self._workers if worker.answers in ready]:
            try:
                answer = worker.answers.recv_bytes()
            except (EOFError, OSError):  # OSError if the worker died part of the way through an answer.
                self._answered += ((number, None) for number in worker.unanswered)
                self._workers.remove(worker)
                worker.kill()
            else:
                self._answered.append((worker.unanswered.popleft(), answer))
        return self._answered.popleft()


def in_parallel(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """`map(function, items)` on forked workers, or in the caller where a fork is not safe.

    A worker sees all that its parent held, so `function` may be a closure; only its result, or its error, comes back.
    The items are listed first, so they should be small: bounds, not data.
    """
    listed = list(items)
    size = min(usable_cores(), len(listed), _MOST_WORKERS)
    if size < 2 or not may_fork():
        yield from map(function, listed)
        return

    def work(index: int) -> Value:
        with one_core():
            return function(listed[index])

    waiting: dict[int, bytes | None] = {}  # Answers that came before their turn.
    submitted = running = waiting_bytes = 0
    with closing(Pool(size, work)) as pool:
        for index in range(len(listed)):
            while index not in waiting:
                # Queue two items a worker, so none waits for a busy caller. The last few wait for a free worker.
                while submitted < len(listed) and waiting_bytes < _MOST_WAITING_BYTES:
                    if running >= pool.size * (2 if len(listed) - submitted > size else 1):
                        break
                    pool.submit(submitted, submitted)
                    submitted, running = submitted + 1, running + 1
                number, answer = pool.next_answer()
                waiting[number] = answer
                running, waiting_bytes = running - 1, waiting_bytes + len(answer or b"")
            waiting_bytes -= len(waiting[index] or b"")
            yield value_of(waiting.pop(index))


class _Thread(threading.Thread):
    def join(self, timeout: float | None = None) -> None:
        """Wait until the kernel has removed the thread too. Until then, `may_fork` would count it."""
        super().join(timeout)
        while not self.is_alive() and os.path.exists(f"/proc/self/task/{self.native_id}"):
            time.sleep(0.0001)


def start_thread(target: Callable[[], object]) -> threading.Thread | None:
    """Run `target` on a new daemon thread. Return None, without running it, where no thread can be started."""
    thread = _Thread(target=target, name="evibag", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def in_threads(
    function: Callable[[Item], Value],
    items: Iterable[Item],
    threads: int,
    stopping: threading.Event | None = None,
    ahead: int = 4,
) -> Generator[Value, None, None]:
    """`map(function, items)` on up to `threads` threads. `ahead` items for each thread are taken before a result.

    An error, Ctrl-C or closing the generator drops the items not yet begun, and waits for the others. It first sets
    `stopping`, which a long call can check so as to end early.
    """
    # Each item has a queue for its outcome, which is a list of its one value, or its error.
    jobs: SimpleQueue[tuple[Item, SimpleQueue[list[Value] | BaseException]] | None] = SimpleQueue()
    pending: deque[SimpleQueue[list[Value] | BaseException]] = deque()
    started: list[threading.Thread] = []
    stopping = stopping or threading.Event()

    def work() -> None:
        while (job := jobs.get()) and not stopping.is_set():
            item, answer = job
            try:
                answer.put([function(item)])
            except BaseException as error:
                answer.put(error)

    try:
        for item in items:
            if len(started) < threads and (thread := start_thread(work)):
                started.append(thread)
            if not started:
                yield function(item)
                continue
            pending.append(SimpleQueue())
            jobs.put((item, pending[-1]))
            if len(pending) > ahead * threads:
                yield _unwrap(pending.popleft().get())
        while pending:
            yield _unwrap(pending.popleft().get())
    except BaseException:
        stopping.set()
        raise
    finally:
        for _ in range(threads):
            jobs.put(None)
        for thread in started:
            thread.join()

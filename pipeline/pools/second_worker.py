"""A second process or thread, started on demand, in which one call runs beside the caller's own work."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from evibag.cas.base.parallel import may_fork

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from evibag.pipeline.pools.lone_process import LoneProcess

Beside = Literal["process", "thread"] | None
Value_co = TypeVar("Value_co", covariant=True)
_library_calls = count()


def beside_a_host(slow_module: str) -> Beside:
    """For a call from Python. A process loads RAES while the run is read, but takes it along when it ends.

    So only a program's first call has one: a second shows that it is worth loading RAES here, once.
    """
    if next(_library_calls) or slow_module in sys.modules or threading.active_count() > 1 or not may_fork():
        return "thread"
    # A daemonic process, as a worker of `multiprocessing.Pool` is, may start no other.
    hosts = sys.modules.get("multiprocessing")
    return "thread" if hosts and hosts.current_process().daemon else "process"


class Pending(Protocol[Value_co]):
    def done(self) -> bool: ...

    def result(self) -> Value_co: ...


class SecondWorker:
    def __init__(self, beside: Beside) -> None:
        self._beside = beside
        self._worker: LoneProcess | ThreadPoolExecutor | None = None
        self._held = ExitStack()

    @property
    def is_prepared(self) -> bool:
        return self._worker is not None

    def prepare(self, call: Callable[[], object]) -> None:
        """Begin work that later calls will gain from. A thread would only wait for the interpreter's lock."""
        if self._beside == "process":
            self.start(call)

    def start(self, call: Callable[[], Value_co]) -> Pending[Value_co] | None:
        """None if there is no second worker. The call can be pickled."""
        # Loading these would add a tenth to a warm export, which starts no worker.
        from concurrent.futures import ThreadPoolExecutor

        from evibag.pipeline.pools.lone_process import LoneProcess

        if self._beside is None:
            return None
        if self._worker is None:
            self._worker = LoneProcess() if self._beside == "process" else ThreadPoolExecutor(1, "evibag")
            self._held.push(self._worker)
        return self._worker.submit(call)

    def dismiss(self) -> None:
        self._held.close()
        self._worker = None

"""A second process or thread, started on demand, in which one call runs beside the caller's own work."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from evibag.bundle.codes import Code

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Beside = Literal["process", "thread"] | None
Value = TypeVar("Value")


@dataclass(frozen=True)
class Pending(Generic[Value]):
    name: str
    future: Future[Value]

    def done(self) -> bool:
        return self.future.done()

    def result(self) -> Value:
        from concurrent.futures import BrokenExecutor

        try:
            return self.future.result()
        except BrokenExecutor:
            raise Code.WORKER_LOST(
                f"The process for {self.name} died; it may have run out of memory.", "Try --jobs 1, which needs less."
            ) from None


class SecondWorker:
    def __init__(self, beside: Beside) -> None:
        self._beside = beside
        self._pool: Executor | None = None
        self._held = ExitStack()

    @property
    def is_prepared(self) -> bool:
        return self._pool is not None

    def prepare(self, function: Callable[..., object], *arguments: Any) -> None:
        """Begin work that later calls will gain from. A thread would only wait for the interpreter's lock."""
        if self._beside == "process":
            self.start("loading", function, *arguments)

    def start(self, name: str, function: Callable[..., Value], *arguments: Any) -> Pending[Value] | None:
        """None if there is no second worker."""
        # Loading these would add a tenth to a warm export, which starts no worker.
        from concurrent.futures import BrokenExecutor, ThreadPoolExecutor

        from evibag.pipeline.pools.local import worker_processes

        if self._beside is None:
            return None
        if self._pool is None:
            pool = worker_processes(1) if self._beside == "process" else ThreadPoolExecutor(1, "evibag")
            self._pool = self._held.enter_context(pool)
        try:
            return Pending(name, self._pool.submit(function, *arguments))
        except BrokenExecutor:
            return None

    def dismiss(self) -> None:
        self._held.close()
        self._pool = None

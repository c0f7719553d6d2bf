"""The runner: it skips each stage whose result is recorded, and runs the others, side by side where it can.

It knows nothing of what the stages do. They chain by output digest, so one that reruns to the same
output reruns nothing below it.
"""

from __future__ import annotations

import importlib
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from cas import results
from cas.digest import Digest
from cas.results import KeyParts, Result
from cas.store import Store
from cas.streams import Progress
from pipeline.keys import Node, key_parts
from stages.bundle.codes import Code
from stages.task import Outputs, Task

if TYPE_CHECKING:
    from concurrent.futures import Executor

Beside = Literal["process", "thread"] | None
"""Where a second stage may run while this thread runs another."""


@dataclass(frozen=True)
class StageRun:
    name: str
    key: str
    cached: bool
    seconds: float


def load(module: str) -> None:
    importlib.import_module(module)


def compute(
    store: Store, parts: KeyParts, run: Callable[[Task], Outputs] | None = None
) -> tuple[Outputs, list[Digest], float]:
    """Run a stage. Return its outputs, every object that it stored, and the seconds that it took."""
    started, objects = time.perf_counter(), store.fresh()
    run = run or importlib.import_module(parts.parameters["module"]).run
    outputs = run(Task(objects, parts.inputs, parts.parameters, parts.libraries))
    return outputs, sorted({*objects.added, *outputs.values()}), time.perf_counter() - started


class Runner:
    """With `recheck`, every stage runs, and one whose output differs from its record is an error."""

    def __init__(
        self, store: Store, origin: list[Digest], *, recheck: bool, beside: Beside, progress: Progress
    ) -> None:
        self.store = store
        self.origin = origin
        self.recheck = recheck
        self.progress = progress
        self.results: dict[str, Result] = {}
        self.runs: dict[str, StageRun] = {}
        self._beside = beside
        self._executor: Executor | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _side(self) -> Executor | None:
        if self._executor is None and self._beside == "process":
            from pipeline.workers import worker_processes

            self._executor = self._held.enter_context(worker_processes(1))
        elif self._executor is None and self._beside == "thread":
            from concurrent.futures import ThreadPoolExecutor

            self._executor = self._held.enter_context(ThreadPoolExecutor(1))
        return self._executor

    def expect(self, node: Node) -> None:
        """Start loading a stage that is likely to run, so that its imports overlap other work."""
        if node.module not in sys.modules and (side := self._side()):
            side.submit(load, node.module)

    def parts(self, node: Node, extra: Mapping[str, Digest] | None = None) -> KeyParts:
        inputs = {
            f"{name}/{file}": digest for name in node.after for file, digest in self.results[name].outputs.items()
        }
        return key_parts(node, {**inputs, **(extra or {})})

    def recall(self, parts: KeyParts) -> Result | None:
        return None if self.recheck else results.recall(self.store, parts.key)

    def reuse(self, result: Result, seconds: float = 0.0, *, cached: bool = True) -> None:
        name = result.parts.name
        self.results[name], self.runs[name] = result, StageRun(name, result.parts.key, cached, seconds)

    def record(
        self,
        parts: KeyParts,
        outputs: Outputs,
        objects: list[Digest],
        seconds: float,
        notes: Mapping[str, str] | None = None,
        *,
        comparable: bool = True,
    ) -> None:
        result = Result(parts, outputs, objects, self.origin, seconds, notes or {})
        before = results.load(self.store, parts.key) if self.recheck and comparable else None
        if before and (names := ", ".join(before.differing(outputs))):
            raise Code.STAGE_DIFFERS(
                f"The stage {parts.name} ({parts.key[:12]}) gave other output than its record: {names}."
            )
        results.record(self.store, result)
        self.results[parts.name], self.runs[parts.name] = result, StageRun(parts.name, parts.key, False, seconds)

    def run(self, nodes: Iterable[Node]) -> None:
        """Run those of the pure `nodes` whose inputs are there or can be made by the others."""
        waiting = [node for node in nodes if node.pure and node.name not in self.results]
        while ready := [node for node in waiting if all(name in self.results for name in node.after)]:
            waiting = [node for node in waiting if node not in ready]
            misses = []
            for parts in map(self.parts, ready):
                if result := self.recall(parts):
                    self.reuse(result)
                else:
                    misses.append(parts)
            if misses:
                self._compute_all(misses, [node.module for node in waiting])
                # A worker's memory is given back before the next stage needs it.
                self._held.close()
                self._executor = None

    def _compute_all(self, misses: list[KeyParts], later: list[str]) -> None:
        from concurrent.futures import BrokenExecutor

        self.progress(f"Running {', '.join(parts.name for parts in misses)}", 0, None)
        side = self._side() if len(misses) > 1 else self._executor
        try:
            future = side.submit(compute, self.store, misses[0]) if side else None
            for parts in misses[bool(future) :]:
                self.record(parts, *compute(self.store, parts))
            if future:
                for module in later:
                    if not future.done():
                        load(module)
                self.record(misses[0], *future.result())
        except BrokenExecutor:
            raise Code.WORKER_LOST(f"The process for {misses[0].name} died; it may have run out of memory.") from None

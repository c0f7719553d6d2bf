"""The executor: it reuses each node whose record is fresh, and runs the others, side by side where it can.

It knows no stage. Nodes chain by output digest, so one that reruns to the same output reruns nothing
below it. A warm run gives the verdict and the bytes of a cold one, and a damaged object is dropped and rebuilt.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

from evibag.bundle.codes import Code
from evibag.cas import results
from evibag.cas.base import parallel
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode, EvibagError, Exit
from evibag.cas.base.streams import Progress, silent
from evibag.cas.results import KeyParts, Result
from evibag.cas.store import Store
from evibag.pipeline.computing import Computed, compute, load, reading
from evibag.pipeline.graph import Graph, Node
from evibag.pipeline.pools.second_worker import Beside, SecondWorker
from evibag.pipeline.stage_keys import key_parts
from evibag.stages.values.settings import SAW
from evibag.stages.values.task import Task

Value = TypeVar("Value")
_ATTEMPTS = 4
_LONG_STAGE = 0.5  # Seconds. A shorter one leaves too little freed memory to be worth giving back.


@dataclass(frozen=True)
class StageRun:
    name: str
    key: str
    cached: bool
    seconds: float


@dataclass(frozen=True)
class Miss:
    """A node whose inputs are known, and that has no fresh record."""

    node: Node
    parts: KeyParts
    earlier: Result | None
    """A whole record that is no longer fresh."""


class Executor:
    """`origin` identifies the source. With `recheck` every node runs, and must give the outputs of its record."""

    def __init__(
        self,
        store: Store,
        origin: list[Digest],
        *,
        recheck: bool = False,
        beside: Beside = None,
        progress: Progress = silent,
    ) -> None:
        self.store = store
        self.origin = origin
        self.made_from: list[Digest] = []
        """Other sources that the graph has taken in so far, which each record then names."""
        self.recheck = recheck
        self.results: dict[str, Result] = {}
        self._runs: dict[str, StageRun] = {}
        self._progress = progress
        self._second = SecondWorker(beside)
        self._suspect = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._second.dismiss()

    @property
    def made(self) -> Task:
        """The ports of every node so far."""
        return Task(self.store, self._outputs(*self.results))

    def runs(self, last: Node) -> tuple[StageRun, ...]:
        return tuple(self._runs[node.name] for node in Graph(last))

    def misses(self, last: Node) -> Iterator[list[Miss]]:
        """Walk the graph, reusing what is fresh, and yield each wave of nodes that must run.

        The walk goes on past those that the caller has given a result, and ends where none has.
        """
        waiting = [node for node in Graph(last) if node.name not in self.results]
        while ready := [node for node in waiting if all(needed.name in self.results for needed in node.needs)]:
            names = {node.name for node in ready}
            waiting = [node for node in waiting if node.name not in names]
            if wave := [miss for node in ready if (miss := self._look_up(node))]:
                yield wave

    def run(self, last: Node) -> Task:
        """Give `last` and all that it needs a result, and return their ports."""
        return self.run_then(last, lambda made: made)

    def run_then(self, last: Node, read: Callable[[Task], Value]) -> Value:
        """Run, and return what `read` makes of the ports. Both start again if they fail because of the store."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                for wave in self.misses(last):
                    self._compute(wave, [node for node in Graph(last) if node.name not in self.results])
                return read(self.made)
            except EvibagError as error:
                if not (attempts_left and self._mended(error)):
                    raise
            self.results.clear()
        raise AssertionError

    def keep_inputs(self, node: Node) -> list[Digest]:
        """Store what a node's world gives it."""
        return [self.store.put(data) for data in node.world.inputs().values()] if node.world else []

    def _outputs(self, *names: str) -> dict[str, Digest]:
        return {f"{name}/{port}": digest for name in names for port, digest in self.results[name].outputs.items()}

    def _look_up(self, node: Node) -> Miss | None:
        started, inputs = time.perf_counter(), self._outputs(*(needed.name for needed in node.needs))
        if node.world:
            inputs |= {f"source/{port.name}": digest_of(data) for port, data in node.world.inputs().items()}
        parts = key_parts(node, inputs)
        earlier = None if self.recheck else results.recall(self.store, parts.key)
        result = earlier and self._fresh(node, earlier)
        if result is None:
            return Miss(node, parts, earlier)
        self._finish(node, result, True, time.perf_counter() - started)
        return None

    def _fresh(self, node: Node, result: Result) -> Result | None:
        if node.world is None:
            return result
        recorded = reading(objects := self.store.fresh(), result)
        if not node.world.still_holds(recorded):
            return None
        if recorded.notes != result.notes:
            replaced = set(result.notes.values()) - set(recorded.notes.values())
            kept = sorted({*result.objects, *objects.added} - replaced)
            results.record(self.store, result := replace(result, objects=kept, notes=recorded.notes))
        return result

    def _finish(self, node: Node, result: Result, cached: bool, seconds: float) -> None:
        self.results[node.name] = result
        self._runs[node.name] = StageRun(node.name, result.parts.key, cached, seconds)
        if node.check:
            node.check(reading(self.store, result))

    def _record(self, miss: Miss, computed: Computed) -> None:
        outputs, objects, seconds, notes = computed
        parts = miss.parts
        before = results.load(self.store, parts.key) if self.recheck else None
        if before and before.notes.get(SAW) == notes.get(SAW) and (names := ", ".join(before.differing(outputs))):
            raise Code.STAGE_DIFFERS(
                f"The stage {parts.name} ({parts.key[:12]}) gave other output than its record: {names}."
            )
        results.record(
            self.store, result := Result(parts, outputs, objects, self.origin, seconds, notes, self.made_from)
        )
        self._finish(miss.node, result, False, seconds)
        if seconds > _LONG_STAGE:
            parallel.give_back()

    def _compute(self, wave: list[Miss], later: list[Node]) -> None:
        if pure := [miss for miss in wave if miss.node.world is None]:
            self._compute_pure(pure, later)
        for miss in wave:
            if world := miss.node.world:
                if self.recheck or (world.is_novel and results.load(self.store, miss.parts.key) is None):
                    self._load_beside(later)
                self._suspect, kept = world.reads_unchecked, self.keep_inputs(miss.node)
                computed = compute(self.store, miss.parts, world, earlier=miss.earlier, reuse=not self.recheck)
                self._suspect = False
                self._record(miss, computed._replace(objects=sorted({*computed.objects, *kept})))

    def _load_beside(self, nodes: list[Node]) -> None:
        """Start loading what is likely to run, so that its imports overlap other work."""
        for node in nodes:
            if node.slow_to_load and node.module not in sys.modules:
                self._second.prepare(partial(load, node.module))

    def _compute_pure(self, wave: list[Miss], later: list[Node]) -> None:
        self._progress(f"Running {', '.join(miss.node.name for miss in wave)}", 0, None)
        # The worker takes the greater part, so that what those stages load and hold goes when it does.
        away = wave if len(wave) == 1 and self._second.is_prepared else wave[1:]
        pending = {}
        for miss in away:
            if started := self._second.start(partial(compute, self.store, miss.parts, reuse=not self.recheck)):
                pending[miss.node.name] = miss, started
        for miss in wave:
            if miss.node.name not in pending:
                self._record(miss, compute(self.store, miss.parts, reuse=not self.recheck))
        for miss, started in pending.values():
            for node in later:
                if not (started.done() or node.slow_to_load or node.name in pending):
                    load(node.module)
            self._record(miss, started.result())
        # A worker's memory is given back before the next stage needs it.
        self._second.dismiss()

    def _mended(self, error: EvibagError) -> bool:
        """Whether the store was at fault. If so, what was damaged has been dropped."""
        damaged = error.code == CasCode.STORE_DAMAGED.code
        if not damaged and not (self._suspect and error.exit_code != Exit.ENVIRONMENT):
            return False
        objects = {digest for result in self.results.values() for digest in result.objects}
        dropped = [digest for digest in objects if not self.store.is_sound(digest)]
        return damaged or bool(dropped)

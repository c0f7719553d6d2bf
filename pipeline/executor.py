"""The executor: it reuses each node whose record is fresh, and runs the others.

It knows no stage. Nodes chain by output digest, so one that reruns to the same output reruns nothing below it. A
warm run gives the verdict and the bytes of a cold one, and a damaged object is dropped and rebuilt.

A pure stage that declares libraries runs in a forked worker where that pays. Its imports then overlap other work, and
the libraries' memory and native threads end with the worker, so later stages can still fork.
"""

from __future__ import annotations

import importlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

from evibag.bundle.codes import Code
from evibag.cas import results
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode, EvibagError, Exit
from evibag.cas.base.parallel import Pool, may_fork, release_freed_memory, usable_cores, value_of
from evibag.cas.base.streams import Progress, silent
from evibag.cas.results import KeyParts, PartialResults, Result
from evibag.cas.store import Store
from evibag.pipeline.graph import Node
from evibag.pipeline.stage_keys import key_parts
from evibag.stages.values.settings import SAW, World
from evibag.stages.values.task import Task

Value = TypeVar("Value")

_ATTEMPTS = 4
_LARGE_INPUT = 4 << 20  # Bytes. With less, a stage takes about as long as importing its libraries.
_LONG_STAGE = 0.5  # Seconds. A shorter stage frees too little memory to be worth returning to the system.
_PRELOAD, _COMPUTE = range(2)  # The item numbers of a worker's two calls: import the libraries, then run.
_imported_by_workers: set[str] = set()


def _preload(module: str) -> None:
    """Import a module, and return nothing, since a worker's result must be pickled."""
    importlib.import_module(module)


def reading(store: Store, result: Result) -> Task:
    """Return a task from which a record's outputs can be read."""
    return Task(store, result.outputs, notes=dict(result.notes))


def compute(
    store: Store, parts: KeyParts, *world: World, entry: str = "run", earlier: Result | None = None, reuse: bool = False
) -> Result:
    """Run a stage in this process, by calling the function `entry` of its module. Return a record with no origin.

    An impure stage also gets one `world`, whose inputs are stored first, and its `earlier` record. With `reuse` a stage
    may recall partial results.
    """
    started, objects = time.perf_counter(), store.fresh()
    recorded = reading(store, earlier) if earlier else None
    partials = PartialResults(store, parts) if reuse else None
    task = Task(objects, parts.inputs, parts.parameters, parts.libraries, earlier=recorded, partial_results=partials)
    for data in world[0].inputs().values() if world else ():
        objects.put(data)
    getattr(importlib.import_module(parts.module), entry)(task, *world)
    needed = sorted({*objects.added, *task.outputs.values()})
    return Result(parts, task.outputs, needed, [], time.perf_counter() - started, task.notes)


def defines(module: str, entry: str) -> bool:
    """True if a stage's module has a function of that name."""
    return hasattr(importlib.import_module(module), entry)


@dataclass(frozen=True)
class StageRun:
    """Whether a stage ran or was reused, and how long that took."""

    name: str
    key: str
    cached: bool
    seconds: float


class Miss(NamedTuple):
    """A node whose inputs are known, and that has no fresh record."""

    node: Node
    parts: KeyParts
    earlier: Result | None
    """A whole record that is no longer fresh."""


def _is_for_worker(node: Node) -> bool:
    return node.world is None and bool(node.libraries)


class Executor:
    """Runs graphs against a store. Use it in a `with` block, which ends its workers.

    `origin` identifies the source. With `recheck` every node runs, and must give the outputs of its record.
    """

    def __init__(
        self,
        store: Store,
        origin: list[Digest],
        *,
        made_from: Sequence[Digest] = (),
        recheck: bool = False,
        progress: Progress = silent,
    ) -> None:
        self.store = store
        self.origin = origin
        self.made_from = list(made_from)
        """The other sources whose content the graph takes in, which each record names."""
        self.recheck = recheck
        self.results: dict[str, Result] = {}
        self._runs: dict[str, StageRun] = {}
        self._progress = progress
        self._workers: dict[str, Pool] = {}
        self._reading_unchecked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_workers()

    def _close_workers(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    @property
    def made(self) -> Task:
        """The ports of every node so far."""
        return Task(self.store, self._outputs(*self.results))

    def runs(self, last: Node) -> tuple[StageRun, ...]:
        """Say what happened to `last` and to each node that it needs."""
        return tuple(self._runs[node.name] for node in last.graph)

    def misses(self, last: Node) -> Iterator[list[Miss]]:
        """Walk the graph, reusing fresh records, and yield each group of nodes that are ready and must run.

        The walk continues below a node only if the caller has computed it before asking for the next group.
        """
        waiting = [node for node in last.graph if node.name not in self.results]
        while ready := [node for node in waiting if all(needed.name in self.results for needed in node.needs)]:
            names = {node.name for node in ready}
            waiting = [node for node in waiting if node.name not in names]
            if wave := [miss for node in ready if (miss := self._look_up(node))]:
                yield wave

    def run(self, last: Node) -> Task:
        """Give `last` and all that it needs a result, and return their ports."""
        return self.run_then(last, lambda made: made)

    def run_then(self, last: Node, read: Callable[[Task], Value]) -> Value:
        """Run the graph and return `read(outputs)`. Start again if either fails because the store was damaged."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                for wave in self.misses(last):
                    self._compute(wave, [node for node in last.graph if node.name not in self.results])
                return read(self.made)
            except EvibagError as error:
                if not (attempts_left and self._mended(error)):
                    raise
            self.results.clear()
            self._close_workers()
        raise AssertionError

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
        """Return the record if it may be reused, saving any notes that its world updated."""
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
        if node.name in self._workers:  # It was started for a node that did not have to run after all.
            self._workers.pop(node.name).close()
        if node.check:
            node.check(reading(self.store, result))

    def _record(self, node: Node, result: Result) -> None:
        key = result.parts.key
        before = results.load(self.store, key) if self.recheck else None
        if before and before.notes.get(SAW) == result.notes.get(SAW) and (names := before.differing(result.outputs)):
            raise Code.STAGE_DIFFERS(
                f"The stage {node.name} ({key[:12]}) gave other output than its record: {', '.join(names)}."
            )
        results.record(self.store, result := replace(result, origin=self.origin, made_from=self.made_from))
        self._finish(node, result, False, result.seconds)
        if result.seconds > _LONG_STAGE:
            release_freed_memory()

    def _compute(self, wave: list[Miss], later: list[Node]) -> None:
        """Run the nodes that are ready. `later` is every node that has no result yet."""
        if pure := [miss for miss in wave if miss.node.world is None]:
            self._compute_pure(pure, later)
        for node, parts, earlier in wave:
            if world := node.world:
                is_new = self.recheck or (world.is_novel and results.load(self.store, parts.key) is None)
                # For a large run, idle workers would add a quarter to the memory, and save little of the time.
                if is_new and all(len(data) < _LARGE_INPUT for data in world.inputs().values()):
                    for each in later:
                        self._start_worker(each)
                self._reading_unchecked = world.reads_unchecked
                result = compute(self.store, parts, world, earlier=earlier, reuse=not self.recheck)
                self._reading_unchecked = False
                self._record(node, result)

    def _start_worker(self, node: Node, *, large: bool = False) -> None:
        """Start a worker for a pure node with libraries, and have it import them (benchmark row: `medium`, cold).

        Unless the input is `large`, this is done once for a module: a program that needs it again imports it itself.
        """
        pays = large or not (node.module in sys.modules or node.module in _imported_by_workers)
        if pays and _is_for_worker(node) and node.name not in self._workers and may_fork() and usable_cores() > 1:
            self._workers[node.name] = Pool(1)
            self._workers[node.name].submit(_PRELOAD, partial(_preload, node.module))
            _imported_by_workers.add(node.module)

    def _compute_pure(self, wave: list[Miss], later: list[Node]) -> None:
        self._progress(f"Running {', '.join(miss.node.name for miss in wave)}", 0, None)
        in_caller, in_workers = [], []
        for node, parts, _ in wave:
            sizes = map(self.store.size_of, parts.inputs.values() if node.libraries else ())
            self._start_worker(node, large=any(size >= _LARGE_INPUT for size in sizes))
            call = partial(compute, self.store, parts, reuse=not self.recheck)
            if node.name in self._workers:
                self._workers[node.name].submit(_COMPUTE, call)
                in_workers.append(node)
            else:
                in_caller.append((node, call))
        for node, call in in_caller:
            self._record(node, call())
        for node in later:
            if in_workers and not _is_for_worker(node):  # This process would otherwise only wait.
                importlib.import_module(node.module)
        for node in in_workers:
            with closing(self._workers.pop(node.name)) as worker:
                # A failure to preload is ignored: the stage meets it again, and reports it.
                answer = dict(worker.next_answer() for _ in range(2))[_COMPUTE]
            if answer is None:
                raise Code.WORKER_LOST(
                    "A worker process died; it may have run out of memory.", "Try --jobs 1, which needs less."
                )
            self._record(node, value_of(answer))

    def _mended(self, error: EvibagError) -> bool:
        """Drop any damaged objects, and return True if they may have caused `error`."""
        damaged = error.code == CasCode.STORE_DAMAGED.code
        if not damaged and not (self._reading_unchecked and error.exit_code != Exit.ENVIRONMENT):
            return False
        self.store.distrust()
        objects = {digest for result in self.results.values() for digest in result.objects}
        dropped = [digest for digest in objects if not self.store.is_sound(digest)]
        return damaged or bool(dropped)

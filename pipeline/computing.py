"""Running one stage on given inputs, in whichever process this is."""

from __future__ import annotations

import importlib
import time
from collections.abc import Mapping
from typing import NamedTuple

from evibag.cas.base.digest import Digest
from evibag.cas.results import KeyParts, PartialResults, Result
from evibag.cas.store import Store
from evibag.stages.values.task import Task


class Computed(NamedTuple):
    outputs: Mapping[str, Digest]
    objects: list[Digest]
    """Every object that the stage stored."""
    seconds: float
    notes: Mapping[str, str]


def load(module: str) -> None:
    importlib.import_module(module)


def reading(store: Store, result: Result) -> Task:
    """A task whose inputs are a record's outputs."""
    return Task(store, result.outputs, notes=dict(result.notes))


def compute(
    store: Store,
    parts: KeyParts,
    *world: object,
    entry: str = "run",
    earlier: Result | None = None,
    reuse: bool = False,
) -> Computed:
    started, objects = time.perf_counter(), store.fresh()
    recorded = reading(store, earlier) if earlier else None
    task = Task(
        objects,
        parts.inputs,
        parts.parameters,
        parts.libraries,
        earlier=recorded,
        partial_results=PartialResults(store, parts) if reuse else None,
    )
    getattr(importlib.import_module(parts.module), entry)(task, *world)
    added = sorted({*objects.added, *task.outputs.values()})
    return Computed(task.outputs, added, time.perf_counter() - started, task.notes)


def can(module: str, entry: str) -> bool:
    return hasattr(importlib.import_module(module), entry)

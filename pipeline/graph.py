"""Nodes and graphs. A node says what it needs, how it runs, and how to tell that its record is still fresh."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evibag.stages.values.rows import Row
from evibag.stages.values.settings import World
from evibag.stages.values.task import Task


@dataclass(frozen=True)
class Node:
    """One stage in a graph, with its settings."""

    name: str
    module: str
    """Holds the stage's `run`. It is loaded only if the stage runs."""
    needs: tuple[Node, ...] = ()
    """The nodes whose ports it reads."""
    libraries: tuple[str, ...] = ()
    """Their releases are part of its key. A pure stage that has any may run in a worker process."""
    settings: Row | None = None
    world: World | None = None
    """None for a pure stage, whose record is always fresh."""
    check: Callable[[Task], None] | None = None
    """May refuse its outputs, whether they are new or recorded. Nothing after it then runs."""


class Graph:
    """A node and all that it needs, directly or not. Nodes are immutable, so there can be no cycle."""

    def __init__(self, last: Node) -> None:
        self._nodes: dict[str, Node] = {}
        self._add(last)

    def _add(self, node: Node) -> None:
        if self._nodes.get(node.name) is not node:
            for needed in node.needs:
                self._add(needed)
            if self._nodes.setdefault(node.name, node) is not node:
                raise ValueError(f"Two nodes are named {node.name}.")

    def __iter__(self) -> Iterator[Node]:
        """In an order in which they can run."""
        return iter(self._nodes.values())

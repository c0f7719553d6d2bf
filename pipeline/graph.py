"""Nodes and graphs. A node says what it needs, how it runs, and how to tell that its record is still fresh."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def graph(self) -> list[Node]:
        """This node and all that it needs, in an order in which they can run. There can be no cycle."""
        nodes: dict[str, Node] = {}
        for node in (*(each for needed in self.needs for each in needed.graph), self):
            if nodes.setdefault(node.name, node) is not node:
                raise ValueError(f"Two nodes are named {node.name}.")
        return list(nodes.values())

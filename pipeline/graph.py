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
    """The name of the module that defines the stage's `run`. It is imported only if the stage runs."""
    needs: tuple[Node, ...] = ()
    """The nodes whose ports it reads."""
    libraries: tuple[str, ...] = ()
    """The libraries whose releases are part of the stage's key. A pure stage that has any may run in a worker."""
    settings: Row | None = None
    world: World | None = None
    """None for a pure stage, whose record is always fresh."""
    check: Callable[[Task], None] | None = None
    """Called on the stage's outputs, new or cached. If it raises, no later stage runs."""

    @cached_property
    def graph(self) -> list[Node]:
        """This node and all that it needs, in an order in which they can run. There can be no cycle."""
        nodes: dict[str, Node] = {}
        for node in (*(each for needed in self.needs for each in needed.graph), self):
            if nodes.setdefault(node.name, node) is not node:
                raise ValueError(f"Two nodes are named {node.name}.")
        return list(nodes.values())

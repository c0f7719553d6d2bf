"""What an impure stage touches outside the store.

A pure stage's module defines `run(task)`. An impure one defines `run(task, world)`, and may define
`run_alone(task)`, which works from `task.earlier` without the world, and `foresee(task, world)`,
which raises what `run` would if that can be told without changing anything.
"""

from __future__ import annotations

from collections.abc import Mapping

from evibag.stages.values.task import Port, Task

SAW = "saw"
"""A note of what the world gave a stage. Two runs need give the same outputs only if this is the same."""


class World:
    """By default it adds nothing to the key, and no record of its stage is ever reused."""

    stale = "it is never cached"
    """Why the stage runs although it has a record."""
    reads_unchecked = False
    """Whether damage to the store may show as some other failure of the stage."""

    @property
    def is_novel(self) -> bool:
        """Whether a first run of its stage makes it likely that the nodes after it must run too."""
        return True

    def inputs(self) -> Mapping[Port, bytes]:
        """What it gives the stage as inputs, which the key covers."""
        return {}

    def still_holds(self, recorded: Task) -> bool:
        """Whether a record, whose outputs are the inputs of `recorded`, may be reused. It may update the notes."""
        return False

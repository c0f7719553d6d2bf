"""What a graph gives a stage besides its inputs: settings, which its key covers, and for an impure stage a `World`.

A pure stage's module defines `run(task)`. An impure one defines `run(task, world)`. It may also define
`run_alone(task)`, which works from `task.earlier` without the world, and `predict(task, world)`, which raises what
`run` would, and changes nothing.
"""

from __future__ import annotations

from collections.abc import Mapping

from evibag.cas.base.digest import Digest
from evibag.stages.values.rows import Row
from evibag.stages.values.task import Port, Task


class Choices(Row):
    """What to leave out of a run. The root holds what was left out, and nothing of how that was asked for."""

    withheld: str | None = None
    omit: tuple[str, ...] = ()
    """Classes other than `withheld`."""
    omit_paths: tuple[str, ...] = ()
    omit_digests: tuple[Digest, ...] = ()
    """What another edition left out, to rebuild it, or what a glob matched in another run of the study."""
    withheld_elsewhere: tuple[Digest, ...] = ()
    """The files that are withheld because of another run of the study. It is no choice of the operator's."""
    shared: bool = False
    """True if these choices apply to many runs, so a glob need not match in this one."""


class Surveying(Row):
    """What a study asks of each run's `survey`."""

    algorithms: tuple[str, ...] = ()
    """The checksum algorithms under which another run knows content that it does not hold."""
    omit_paths: tuple[str, ...] = ()


class Recorded(Row):
    """What the bundle is to record. To rebuild one, these are its own releases and not the installed ones."""

    libraries: dict[str, str]
    rules: int = 0
    optional: bool = False
    """True for a projection that was not asked for. It gives no output at all if it has no source."""


class Encoding(Row):
    """How the archive is compressed: `none` or `zstd`."""

    compress: str
    zstd_release: str | None = None
    """The release of the library that compresses it, which may be part of Python."""


SAW = "saw"
"""The note that identifies what the world gave a stage. `--recheck` compares outputs only if it is unchanged."""


class World:
    """What an impure stage touches outside the store. By default, no record of that stage is ever reused."""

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

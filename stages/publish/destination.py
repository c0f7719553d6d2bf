"""Where a bundle is published. This is the `World` of the `publish` stage: its state outside the store."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evibag.cas.base.create_once import already_published, remove_abandoned
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import Progress
from evibag.stages.values import ports
from evibag.stages.values.settings import World
from evibag.stages.values.task import Task

ROOT = "root"


@dataclass(frozen=True)
class Destination(World):
    """The output file, and where to report progress in writing it."""

    path_for: Callable[[Digest], Path] | None
    """Gives the path for a root. None where a plan was given no output."""
    progress: Progress
    tidy: bool = True
    """Whether to remove the temporary files that killed processes left in the output's folder."""

    stale = "the output is not there yet"
    reads_unchecked = True

    def still_holds(self, recorded: Task) -> bool:
        """True if the bundle that was published before is already at its path. Other bytes there are an error."""
        if self.path_for is None:
            return True
        path = self.path_for(Digest(recorded.notes[ROOT]))
        if self.tidy:
            remove_abandoned(path.parent)
        return already_published(path, *recorded.value(ports.PUBLISHED))

"""The `about` stage: it makes members of the files that are added to a study, unchanged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from evibag.bundle import paths
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Made, media_type_of
from evibag.stages.values.settings import World
from evibag.stages.values.study import About
from evibag.stages.values.task import Port, Task


@dataclass(frozen=True)
class Added(World):
    """The added files' bytes, by name. They are all in the stage's key."""

    files: Mapping[str, bytes]

    @property
    def is_novel(self) -> bool:
        """False: added files seldom make a slow stage run."""
        return False

    def inputs(self) -> Mapping[Port, bytes]:
        """Give each file to the stage as an input."""
        return {Port(name): data for name, data in self.files.items()}

    def still_holds(self, recorded: Task) -> bool:
        """True, because the key covers every byte."""
        return True


def run_alone(task: Task) -> None:
    """Write a row and a member for each input."""
    rows = [
        About(name.rpartition("/")[2], digest, len(task.objects.read(digest)))
        for name, digest in sorted(task.inputs.items())
    ]
    task.put_rows(study.ABOUT, rows)
    members = (
        Made(f"data/about/{row.name}", paths.ABOUT, row.digest, row.size, media_type_of(row.name)) for row in rows
    )
    task.put_rows(ports.MEMBERS, members)


def run(task: Task, added: Added) -> None:
    """As `run_alone`: the executor has already stored the files as inputs."""
    run_alone(task)

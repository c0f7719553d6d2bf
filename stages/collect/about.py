"""The `about` stage: the files that are added to a study, as they are."""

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
    files: Mapping[str, bytes]

    @property
    def is_novel(self) -> bool:
        return False

    def inputs(self) -> Mapping[Port, bytes]:
        return {Port(name): data for name, data in self.files.items()}

    def still_holds(self, recorded: Task) -> bool:
        return True


def _member(row: About) -> Made:
    media_type = media_type_of(row.name)
    return Made(f"data/about/{row.name}", paths.ABOUT, row.digest, row.size, media_type)


def run_alone(task: Task) -> None:
    rows = [
        About(name.rpartition("/")[2], digest, len(task.objects.read(digest)))
        for name, digest in sorted(task.inputs.items())
    ]
    task.put_rows(study.ABOUT, rows)
    task.put_rows(ports.MEMBERS, map(_member, rows))


def run(task: Task, added: Added) -> None:
    run_alone(task)

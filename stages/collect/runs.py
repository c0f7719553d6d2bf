"""The `collect` stage. It is never cached, since trust is checked every time; each run's own stages are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from evibag.bundle import paths
from evibag.stages.values import ports, study
from evibag.stages.values.rows import made
from evibag.stages.values.settings import SAW, World
from evibag.stages.values.study import Collected
from evibag.stages.values.task import Task


@dataclass(frozen=True)
class Runs(World):
    collect: Callable[[], list[Collected]]
    """Runs each run's graph into the study's store."""

    stale = "each run is authenticated every time"

    @property
    def is_novel(self) -> bool:
        """Its own workers fill the cores."""
        return False


def run(task: Task, runs: Runs) -> None:
    rows = sorted(runs.collect(), key=lambda each: each.row.label)
    task.put_rows(study.COLLECTED, rows)
    for each in rows:
        for digest in each.ports.values():
            task.objects.keep(digest)
    task.put_rows(
        ports.MEMBERS,
        (
            made(paths.inner_path(each.row.root), paths.INNER_BUNDLE, each.tar, "application/x-tar")
            for each in rows
            if each.row.root and each.tar
        ),
    )
    task.notes[SAW] = task.outputs[study.COLLECTED.name]

"""The `collect` stage: it lists a study's exported runs, so that the later stages are keyed by every run's outputs.

It is never cached, since trust is checked every time. Each run's own stages are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from evibag.bundle import paths
from evibag.cas.base.digest import Digest, digest_of
from evibag.stages.values import ports, study
from evibag.stages.values.rows import made
from evibag.stages.values.settings import SAW, World
from evibag.stages.values.study import Collected, Version
from evibag.stages.values.task import Task


@dataclass(frozen=True)
class Runs(World):
    """The study's runs, each already exported into the store or known to be lacking."""

    rows: Sequence[Collected]
    previous: tuple[Digest, ...] = ()
    """The roots of the study's earlier versions, newest first."""
    files_at: str | None = None

    stale = "each run is authenticated every time"

    @property
    def is_novel(self) -> bool:
        """False: new runs do not mean that the study's own validation needs RAES."""
        return False


def run(task: Task, runs: Runs) -> None:
    """Write a row for each run, and a member for the bundle of each included one."""
    rows = sorted(runs.rows, key=lambda each: each.row.label)
    task.put_rows(study.COLLECTED, rows)
    task.put(study.VERSION, Version(runs.previous, runs.files_at))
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
    task.notes[SAW] = digest_of((task.outputs[study.COLLECTED.name] + task.outputs[study.VERSION.name]).encode())

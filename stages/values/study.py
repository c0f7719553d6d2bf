"""The ports of a study's stages, and their rows."""

from __future__ import annotations

from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.rows import RunRow
from evibag.cas.base.digest import Blob, Digest
from evibag.stages.values.rows import Row
from evibag.stages.values.task import RowsPort, Task, ValuePort


class Collected(Row):
    """An expected run. One whose state is `included` has the rest."""

    row: RunRow
    ports: dict[str, Digest] = {}
    """The outputs of its own graph, by `<node>/<port>`."""
    tar: Blob | None = None
    classes: tuple[ClassTotal, ...] = ()
    limitations: dict[str, int] = {}
    key_ids: tuple[str, ...] = ()

    def task(self, study: Task) -> Task:
        """Its own ports, as a stage of its own graph would read them."""
        return Task(study.objects, self.ports)


class About(Row):
    """A file that was given to `--add`."""

    name: str
    digest: Digest
    size: int


class Placement(Row):
    """Where the RAES study puts a run. What it does not give without ambiguity is left out."""

    label: str
    role: str | None = None
    condition: str | None = None
    factor_levels: dict[str, str] | None = None


class Version(Row):
    """What the envelope says of this version of a study: the earlier versions' roots, and the deposit's address."""

    previous: tuple[Digest, ...] = ()
    files_at: str | None = None


# The last stage of each run's own graph
TAR = ValuePort("tar.json", Blob)

# collect and about: by label, and by name
COLLECTED = RowsPort("collected.jsonl", Collected)
VERSION = ValuePort("version.json", Version)
ABOUT = RowsPort("about.jsonl", About)

# validate: a row for each expected run, the RAES study's absent members among them, and its place in that study
PLACEMENTS = RowsPort("placements.jsonl", Placement)
MATCHED = RowsPort("matched.jsonl", RunRow)

# roster: the rows of `data/runs.jsonl`, by label
ROSTER = RowsPort("runs.jsonl", RunRow)

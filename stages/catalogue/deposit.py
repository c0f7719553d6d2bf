"""The facts about a deposit folder, from which each file of the catalogue is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from evibag.bundle import paths
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.rows import INCLUDED
from evibag.cas.base.digest import hex_of
from evibag.cas.objects import Blob
from evibag.stages.catalogue.citation import Citation
from evibag.stages.catalogue.rai import Statement
from evibag.stages.values.rows import Row

ARCHIVE = paths.DEPOSITED
ARCHIVE_TYPE = "application/zstd"
ARCHIVE_MEANING = (
    "The study bundle: each run's sealed evidence, and the originals of the other files here. "
    "It holds this catalogue, which therefore cannot give its digest."
)

_TABLE_MEANINGS = {
    "content": "Each piece of content that a run holds or points to, and whether it ships.",
    "derived_measures": "Each measure that a run derived from its evidence.",
    "evidence_record_details": "The large optional parts of the evidence records that have them.",
    "evidence_records": "Each evidence record of each run.",
    "other_fields": "Each value of a run, record or measure that fits no column of its table, as exact JSON.",
    "references": "Each reference in a run's documents, and whether it resolves.",
    "run_details": "The large optional parts of the run documents that have them.",
    "runs": "Each run's own RAES document.",
    "study_runs": "Each run that the study expects: its state, status and condition.",
    "tool_calls": "Each event in the runs' OCSF logs: its command, tool, technique and outcome.",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class File:
    name: str
    blob: Blob

    @property
    def url(self) -> str:
        """Relative to the deposit."""
        return quote(self.name, safe="")

    @property
    def sha256(self) -> str:
        return hex_of(self.blob.digest)


class Leaf(Row):
    """A column as the data dictionary gives it. `[]` in its name is any item of a list."""

    column: str
    type: str
    encoding: str
    source: str | None = None
    meaning: str | None = None


@dataclass(frozen=True)
class Table:
    file: File
    rows: int
    leaves: tuple[Leaf, ...]

    @property
    def name(self) -> str:
        return self.file.name.removesuffix(".parquet")

    @property
    def meaning(self) -> str:
        return _TABLE_MEANINGS.get(self.name, "A table over all the runs.")


@dataclass(frozen=True)
class Runs:
    """How many runs have one state, status and outcome."""

    state: str
    status: str | None
    outcome: str | None
    count: int


@dataclass(frozen=True)
class Deposit:
    citation: Citation
    statements: tuple[Statement, ...]
    about: tuple[File, ...]
    tables: tuple[Table, ...]
    runs: tuple[Runs, ...]
    classes: tuple[ClassTotal, ...]
    limitations: Mapping[str, int]
    """How many runs disclose each."""

    @property
    def summary(self) -> str:
        included = sum(runs.count for runs in self.runs if runs.state == INCLUDED)
        missing = sum(runs.count for runs in self.runs) - included
        text = f"The evidence of {counted(included, 'experiment run')}, as one verifiable file, {ARCHIVE}"
        text += ", with Parquet tables drawn from it." if self.tables else "."
        if missing:
            text += f" The study is incomplete: it lacks {counted(missing, 'expected run')}."
        return text

    @property
    def description(self) -> str:
        return "\n\n".join(filter(None, (self.citation.abstract, self.summary)))

"""The names of a deposit's files, and `Deposit`: the facts from which each file of the catalogue is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from evibag.bundle import paths
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.rows import INCLUDED
from evibag.cas.base.digest import Blob, hex_of
from evibag.stages.catalogue.citation import CITATION, Citation, check_citation
from evibag.stages.catalogue.input_files import InputFile, raise_problems
from evibag.stages.catalogue.rai import RAI, Statement, check_rai
from evibag.stages.values.rows import Row

MAPPING = "catalogue@1"

CARD, CROISSANT, CRATE, ZENODO = "README.md", "croissant.json", "ro-crate-metadata.json", "zenodo.json"
FILE_NAMES = (CARD, CROISSANT, CRATE, ZENODO)
"""The catalogue's files. They share a folder with the added files, so no added file may have one of these names."""

_CHECKS = {CITATION: check_citation, RAI: check_rai}
READ_NAMES = tuple(_CHECKS)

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


def check_about(files: Mapping[str, bytes]) -> None:
    """Check CITATION.cff and rai.json, if `files` has them. Raise one `catalogue.invalid` error for all problems."""
    inputs = [InputFile(name, files[name]) for name in READ_NAMES if name in files]
    for file in inputs:
        _CHECKS[file.name](file)
    raise_problems(*inputs)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun: `1 row`, `1,200 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class File:
    """A file of the deposit, and the object in the store that holds its bytes."""

    name: str
    blob: Blob

    @property
    def url(self) -> str:
        """The file's URL, relative to the deposit folder."""
        return quote(self.name, safe="")

    @property
    def sha256(self) -> str:
        """The file's SHA-256, in hex."""
        return hex_of(self.blob.digest)


class Leaf(Row):
    """A leaf column, as the data dictionary describes it. `[]` in its name stands for any item of a list."""

    column: str
    type: str
    encoding: str
    source: str | None = None
    meaning: str | None = None


@dataclass(frozen=True)
class Table:
    """A Parquet table of the study, with its row count and its leaf columns."""

    file: File
    rows: int
    leaves: tuple[Leaf, ...]

    @property
    def name(self) -> str:
        """The file's name without `.parquet`."""
        return self.file.name.removesuffix(".parquet")

    @property
    def meaning(self) -> str:
        """A sentence that says what each row stands for."""
        return _TABLE_MEANINGS.get(self.name, "A table over all the runs.")


@dataclass(frozen=True)
class RunCount:
    """The number of runs that share a state, a status and an outcome."""

    state: str
    status: str | None
    outcome: str | None
    count: int


@dataclass(frozen=True)
class Deposit:
    """All that the catalogue says about a study. `about` lists the files that the authors added."""

    citation: Citation
    statements: tuple[Statement, ...]
    about: tuple[File, ...]
    tables: tuple[Table, ...]
    runs: tuple[RunCount, ...]
    classes: tuple[ClassTotal, ...]
    limitations: Mapping[str, int]
    """The number of runs that disclose each limitation code."""

    @property
    def description(self) -> str:
        """The authors' abstract, if any, and then a paragraph that counts the included and the missing runs."""
        included = sum(runs.count for runs in self.runs if runs.state == INCLUDED)
        missing = sum(runs.count for runs in self.runs) - included
        text = f"The evidence of {counted(included, 'experiment run')}, as one verifiable file, {ARCHIVE}"
        text += ", with Parquet tables drawn from it." if self.tables else "."
        if missing:
            text += f" The study is incomplete: it lacks {counted(missing, 'expected run')}."
        return "\n\n".join(filter(None, (self.citation.abstract, text)))

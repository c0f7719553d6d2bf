"""The names of a deposit's files, and `Deposit`: the facts from which each file of the catalogue is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from evibag.bundle import paths
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.rows import INCLUDED, REPEATED, WITHDRAWN
from evibag.bundle.report.history import events_of
from evibag.bundle.report.words import counted
from evibag.cas.base.digest import Blob, hex_of
from evibag.stages.catalogue.about import CITATION, RAI, UNNAMED, Citation, read_citation, read_rai
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Row
from evibag.stages.values.task import Task

CARD, CROISSANT, CRATE, ZENODO = "README.md", "croissant.json", "ro-crate-metadata.json", "zenodo.json"
FILE_NAMES = (CARD, CROISSANT, CRATE, ZENODO)
"""The catalogue's files. They share a folder with the added files, so no added file may have one of these names."""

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


def not_written(citation: Citation) -> dict[str, tuple[str, ...]]:
    """Map each file of the catalogue that cannot be written to the fields that it needs and CITATION.cff lacks."""
    work = citation.work
    date = () if citation.released else ("date-released",)
    licence = () if citation.licence_links else ("license or license-url",)
    refused_by_zenodo = {
        "a name for each author": any(author.name == UNNAMED for author in work.authors),
        "a title of at least 3 characters": len(work.title) < 3,
        "a version of at most 191 characters": len(work.version or "") > 191,
    }
    needs = {
        CROISSANT: date + licence,
        CRATE: date + licence,
        ZENODO: date + tuple(need for need, is_lacking in refused_by_zenodo.items() if is_lacking),
    }
    return {name: fields for name, fields in needs.items() if fields}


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


def _tables(task: Task) -> Iterator[Table]:
    """The Parquet tables that the projections' entries in the data dictionary describe."""
    blobs = {member.path: Blob(member.digest, member.size) for member in task.rows(ports.MEMBERS)}
    for digest in task.digests(ports.DICTIONARY_ENTRY):
        for table in msgspec.json.decode(task.objects.read(digest))["tables"]:
            if (path := table["path"]).endswith(".parquet"):
                leaves = msgspec.convert(table["columns"], tuple[Leaf, ...])
                yield Table(File(path.rpartition("/")[2], blobs[path]), table["rows"], leaves)


class Deposit:
    """All that the catalogue says about a study, read from the stage's inputs."""

    def __init__(self, task: Task) -> None:
        about = {row.name: File(row.name, Blob(row.digest, row.size)) for row in task.rows(study.ABOUT)}
        self.citation = read_citation(task.objects.read(about[CITATION].blob.digest))
        self.statements = read_rai(task.objects.read(about[RAI].blob.digest)) if RAI in about else ()
        self.about = [about[name] for name in sorted(about)]
        """The files that the authors added."""
        self.tables = sorted(_tables(task), key=lambda table: table.name)
        rows = list(task.rows(study.ROSTER))
        version = task.value(study.VERSION)
        self.previous, self.files_at = version.previous, version.files_at
        self.written = [name for name in FILE_NAMES if name not in not_written(self.citation)]
        """The catalogue's files for which CITATION.cff has all that is needed."""
        self.events = events_of(rows, self.previous)
        """Each withdrawal, and each change since the previous version."""
        self.runs = Counter((row.state, row.status, row.outcome) for row in rows)
        """The number of runs with each state, status and outcome."""
        self.limitations = Counter[str]()
        """The number of runs that disclose each limitation code."""
        classes = ClassTotals()
        for collected in task.rows(study.COLLECTED):
            classes.add_all(collected.classes)
            self.limitations.update(collected.limitations.keys())
        self.classes = classes.totals()

    def address(self, relative_url: str) -> str:
        """A file's absolute URL if the publisher said where the files will lie, and otherwise its relative one."""
        return f"{self.files_at or ''}{relative_url}"

    @property
    def description(self) -> str:
        """The authors' abstract, if any, and then a paragraph that counts the included and the missing runs."""
        included = sum(count for (state, _, _), count in self.runs.items() if state == INCLUDED)
        text = f"The evidence of {counted(included, 'experiment run')}, as one verifiable file, {ARCHIVE}"
        text += ", with Parquet tables drawn from it." if self.tables else "."
        withdrawn = sum(count for (state, _, _), count in self.runs.items() if state == WITHDRAWN)
        if withdrawn:
            text += f" The publisher withdrew {counted(withdrawn, 'run')}, and the study records why."
        if missing := sum(
            count for (state, _, _), count in self.runs.items() if state not in (INCLUDED, REPEATED, WITHDRAWN)
        ):
            text += f" The study is incomplete: it lacks {counted(missing, 'expected run')}."
        return "\n\n".join(filter(None, (self.citation.abstract, text)))

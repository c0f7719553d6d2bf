"""What every mapping shares: the runs that it covers, its declaration, and how it delivers its files.

A mapping makes each run's rows as if that run were alone. What differs in a study is here: the `label` column, the
order of rows, and what a limitation may name.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Blob, Digest
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Finding, Made, Row, finding
from evibag.stages.values.sealed import SealedDocument
from evibag.stages.values.task import Port, Task

DOCUMENT_ORDER = "By document_digest, then by position."


class Column(Row):
    """A column's entry in the data dictionary."""

    column: str
    type: str
    encoding: str
    meaning: str
    source: str | None = None
    """The field of the source document, where `*` is any item."""


class Written(NamedTuple):
    """One stored file of a projection, with what the dictionary says about it."""

    name: str
    media_type: str
    blob: Blob
    rows: int
    row_order: str
    sources: Sequence[str]
    columns: Sequence[Column]


@dataclass(frozen=True)
class Declaration:
    """A mapping's name, and the rules that the data dictionary states for it."""

    format: str
    version: int
    target: str
    null_rules: Sequence[str]
    references: str
    encodings: Mapping[str, str]
    losses: Sequence[str]

    def left_out(self, source: Digest, at: str | None, reason: str) -> Finding:
        """Make the limitation which says that a part of the file `source` has no row in this projection."""
        return finding(Limitation.LEFT_OUT, source, at, self.format, reason)

    def deliver(self, task: Task, files: Iterable[Written], findings: Sequence[Finding]) -> None:
        """Give the stage's outputs: the files, their inventory rows, the dictionary entry and the limitations."""
        mapping = f"{self.format}@{self.version}"
        by_path = {paths.projection_path(self.format, file.name): file for file in files}
        code = Limitation.LEFT_OUT.code
        left_out = sum(found.places for found in findings if found.code == code)
        named = f"{paths.LIMITATIONS} names what was left out, under {code} with check {self.format}."
        entry = {
            "mapping": mapping,
            "target": self.target,
            "null_rules": self.null_rules,
            "references": self.references,
            "encodings": [{"name": name, "rule": rule} for name, rule in self.encodings.items()],
            "losses": [*self.losses, named] if left_out else self.losses,
            "left_out": left_out,
            "tables": [
                {
                    "path": path,
                    "rows": file.rows,
                    "row_order": file.row_order,
                    "sources": file.sources,
                    "columns": file.columns,
                }
                for path, file in by_path.items()
            ],
        }
        members = [Made(path, "projection", *file.blob, file.media_type, mapping) for path, file in by_path.items()]
        for file in by_path.values():
            task.give(Port(file.name), file.blob.digest)
        task.give(ports.DICTIONARY_ENTRY, task.objects.put(canonical_json(msgspec.to_builtins(entry))))
        task.put_rows(ports.FINDINGS, findings)
        task.put_rows(ports.MEMBERS, members)


LABEL = Column("label", "string", "derived", "The run's name in this study, as in data/runs.jsonl.")
RUN_ID = Column(
    "run_id",
    "string",
    "derived",
    "The ID of the run that was exported. IDs are not unique across runs, so join on source_digest.",
)
SOURCE = Column(
    "source_digest", "string", "derived", "The digest of the run's seal: its marker, or else its attestation."
)
DOCUMENT_DIGEST = "The digest of the sealed file that holds the document."
POSITION = "The document's index in that file if the file is an array; otherwise null."
CONFORMS = "Whether it passed validation under the recorded RAES release; null if nothing could check it."


Verdicts = Callable[[SealedDocument], bool | None]


def verdicts_of(task: Task) -> Verdicts:
    """Return a function that says whether a document passed validation, or None if nothing could check it."""
    not_passed = {(row.digest, row.position): row.conforms for row in task.rows(ports.VERDICTS)}
    return lambda document: not_passed.get((document.file.digest, document.position), True)


@dataclass(frozen=True)
class Run:
    """One run that a mapping covers. Only a run of a study has a `label` and a `tar`, the digest of its bundle."""

    task: Task
    """Reads the outputs of the run's own stages."""
    label: str | None = None
    tar: Digest | None = None

    @cached_property
    def _leading(self) -> Mapping[str, str | None]:
        summary = self.task.value(ports.SUMMARY)
        return {LABEL.column: self.label, RUN_ID.column: summary.run_id, SOURCE.column: summary.source}

    def values(self, leading: Iterable[Column]) -> tuple[str | None, ...]:
        """Return this run's value for each of the leading columns."""
        return tuple([self._leading[column.column] for column in leading])

    def as_limitations(self, findings: Sequence[Finding]) -> Sequence[Finding]:
        """Return findings as the bundle states them. A study names the run's bundle instead, once for each reason."""
        if self.tar is None:
            return findings
        places = Counter[tuple[str, str | None, str | None]]()
        for found in findings:
            places[found.code, found.check, found.reason] += found.places
        return [
            Finding(code=code, source=self.tar, check=check, reason=reason, places=count)
            for (code, check, reason), count in places.items()
        ]


class Runs:
    """The runs that a mapping covers: the one that is exported, or each included run of a study, by label."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.in_study = task.has(study.COLLECTED)

    def __iter__(self) -> Iterator[Run]:
        if not self.in_study:
            yield Run(self._task)
            return
        for collected in self._task.rows(study.COLLECTED):
            if collected.tar:
                yield Run(collected.task(self._task), collected.row.label, collected.tar.digest)

    def leading(self, columns: Sequence[Column] = (RUN_ID, SOURCE)) -> Sequence[Column]:
        """Return the columns that have one value in all of a run's rows. A study puts `label` before them."""
        return (LABEL, *columns) if self.in_study else columns

    def order(self, within_a_run: str) -> str:
        """Describe the order of a table's rows, given their order within one run."""
        return f"By label. Within a run: {within_a_run}" if self.in_study else within_a_run

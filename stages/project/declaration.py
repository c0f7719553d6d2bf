"""A mapping's declaration. The code that projects and the data dictionary both follow from it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Digest
from evibag.cas.objects import Blob
from evibag.stages.values import ports
from evibag.stages.values.rows import Finding, Made, Row, finding
from evibag.stages.values.sealed import SealedDocument
from evibag.stages.values.task import Port, Task

DOCUMENT_ORDER = "By document_digest, then by position."


class Column(Row):
    column: str
    type: str
    encoding: str
    meaning: str
    source: str | None = None
    """The field of the source document, where `*` is any item."""


class Written(NamedTuple):
    """One file of a projection."""

    name: str
    media_type: str
    blob: Blob
    rows: int
    row_order: str
    sources: Sequence[str]
    columns: Sequence[Column]


@dataclass(frozen=True)
class Declaration:
    format: str
    version: int
    target: str
    null_rules: Sequence[str]
    references: str
    encodings: Mapping[str, str]
    losses: Sequence[str]

    def left_out(self, source: Digest, at: str | None, reason: str) -> Finding:
        return finding(Limitation.LEFT_OUT, source, at, self.format, reason)

    def deliver(self, task: Task, files: Iterable[Written], findings: Sequence[Finding]) -> None:
        """Admit the files, with their entry in the dictionary and their limitations."""
        mapping, by_path = (
            f"{self.format}@{self.version}",
            {paths.projection_path(self.format, file.name): file for file in files},
        )
        left_out = sum(found.places for found in findings if found.code == Limitation.LEFT_OUT.code)
        named = (
            f"{paths.LIMITATIONS} names what was left out, under {Limitation.LEFT_OUT.code} with check {self.format}."
        )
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


class Verdicts:
    """Whether each document conformed, as `validate` found."""

    def __init__(self, task: Task) -> None:
        rows = task.rows(ports.VERDICTS)
        self._others = {(row.digest, row.position): row.conforms for row in rows}

    def conforms(self, document: SealedDocument) -> bool | None:
        return self._others.get((document.file.digest, document.position), True)

"""The page's evidence records: what each says was lost, and where its content is. No content is copied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from evibag.bundle.evidence import documents
from evibag.bundle.reader.bundle import Document
from evibag.cas.base.strict_json import Json
from evibag.page.source_text import name_at, prose_at


class Traits(NamedTuple):
    """What many records have in common."""

    kind: str
    state: str
    """`withheld`, `redacted`, `lossy`, or `whole` if it discloses no loss."""
    loss: str
    """In the record's own words."""


class Inline(NamedTuple):
    size: int
    file_class: str | None


class Row(NamedTuple):
    id: str
    file: int
    traits: int
    contents: list[int | Inline | str]
    """For each pointer: a row of the inventory, content that the record holds, or the checksum of what is missing."""


@dataclass(frozen=True)
class Table:
    traits: list[Traits] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


def traits_of(record: Json) -> Traits:
    loss = prose_at(record, "raw_content", "loss_disclosure")
    if documents.withholds(record):
        state = "withheld"
    elif documents.state_in(record["redaction_state"]) == "redacted":
        state = "redacted"
    else:
        state = "lossy" if loss else "whole"
    return Traits(name_at(record, "evidence_kind"), state, loss)


class Records:
    def __init__(self, numbers: Mapping[str, int]) -> None:
        self._numbers = numbers
        self._shared: dict[Traits, int] = {}
        self._rows: list[Row] = []

    def _content(self, document: Document, record: Json, checksum: str | None) -> int | Inline | str:
        if checksum and checksum in self._numbers:
            return self._numbers[checksum]
        if (size := documents.inline_size(record, checksum)) is None:
            return checksum or ""
        # The inventory gives the classes of a file's inline content, and not which record has which.
        return Inline(size, " or ".join(each["class"] for each in document.member.inline) or None)

    def add(self, document: Document) -> None:
        for record in documents.records_in(document.contract, document.value):
            checksums = dict.fromkeys(documents.content_checksums(record))
            self._rows.append(
                Row(
                    name_at(record, "evidence_record_id"),
                    self._numbers[document.member.digest],
                    self._shared.setdefault(traits_of(record), len(self._shared)),
                    [self._content(document, record, checksum) for checksum in checksums],
                )
            )

    def table(self) -> Table:
        """Those that disclose a loss come first."""
        traits = list(self._shared)
        return Table(traits, sorted(self._rows, key=lambda row: (traits[row.traits].state == "whole", row.id)))

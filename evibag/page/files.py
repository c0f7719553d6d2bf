"""The page's files: a short row for each member and each omitted file, with what rows share written once.

The page's evidence records: what each says was lost, and where its content is. No content is copied.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evibag.bundle.evidence import documents
from evibag.bundle.metadata.classes import GROUND_WORDS
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.contents import Document
from evibag.bundle.reader.names import identity_of
from evibag.cas.base.digest import hex_of
from evibag.cas.base.errors import printable
from evibag.cas.base.strict_json import Json
from evibag.page.summary import name_at, prose_at

OMITTED = "omitted"
"""The role that the page gives a file that was left out."""
# It stands for the file's own digits, which most paths and names hold. No printable text has it.
_DIGITS = "\n"


class Traits(NamedTuple):
    """What many files have in common."""

    path: str
    """Empty if the file was left out."""
    role: str
    file_class: str | None
    ground: str | None
    bound_by: tuple[str, ...]
    media_type: str = ""
    canonical: bool = True
    labels: tuple[str, ...] = ()
    contracts: tuple[str, ...] = ()
    mapping: str | None = None


class Row(NamedTuple):
    digits: str
    size: int
    traits: int
    ids: Sequence[str]
    names: Sequence[str]
    referrers: Sequence[int]
    checksums: Sequence[str]


@dataclass(frozen=True)
class Table:
    traits: list[Traits]
    rows: list[Row]


def _traits(file: Member | LimitationRow) -> Traits:
    classed = file.file_class, GROUND_WORDS.get(file.ground or "", file.ground), tuple(file.bound_by)
    if isinstance(file, LimitationRow):
        return Traits("", OMITTED, *classed)
    labels = (
        None if file.file_class else file.sensitivity,
        file.visibility,
        *("loss disclosed" if each == "loss" else each for each in file.disclosures if each != file.file_class),
        "after the run" if file.sealed_after_run else None,
    )
    return Traits(
        file.path.replace(hex_of(file.digest), _DIGITS),
        file.role,
        *classed,
        file.media_type,
        file.canonical,
        tuple(dict.fromkeys(filter(None, labels))),
        tuple(file.contracts),
        file.mapping,
    )


class Inventory:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._ids: dict[str, list[str]] = defaultdict(list)
        self._files: list[Member | LimitationRow] = [*bundle.members(), *bundle.omitted()]
        self.numbers: dict[str, int] = {}
        """Each checksum's row. Where a generated file has the same bytes as an original, the original's."""
        for number, file in enumerate(self._files):
            for checksum in filter(None, (file.digest, *file.checksums)):
                if checksum not in self.numbers or isinstance(file, LimitationRow) or file.canonical:
                    self.numbers[checksum] = number

    def add(self, document: Document) -> None:
        if identity := identity_of(document.value):
            self._ids[document.member.digest].append(printable(identity.id))

    def numbers_of(self, digests: Iterable[str]) -> list[int]:
        return [self.numbers[digest] for digest in digests if digest in self.numbers]

    def table(self) -> Table:
        shared, rows = dict[Traits, int](), []
        for file in self._files:
            digest = file.digest or ""
            digits = hex_of(digest)
            names = self._bundle.names.of(file, pointed=False)
            rows.append(
                Row(
                    digits,
                    file.size or 0,
                    shared.setdefault(_traits(file), len(shared)),
                    self._ids.get(digest, ()),
                    [printable(name).replace(digits, _DIGITS) for name in names],
                    self.numbers_of(file.referrers),
                    file.checksums,
                )
            )
        return Table(list(shared), rows)


class RecordTraits(NamedTuple):
    """What many records have in common."""

    kind: str
    state: str
    """`withheld`, `redacted`, `lossy`, or `whole` if it discloses no loss."""
    loss: str
    """In the record's own words."""


class Inline(NamedTuple):
    size: int
    file_class: str | None


class RecordRow(NamedTuple):
    id: str
    file: int
    traits: int
    contents: list[int | Inline | str]
    """For each pointer: a row of the inventory, content that the record holds, or the checksum of what is missing."""


@dataclass(frozen=True)
class RecordTable:
    traits: list[RecordTraits] = field(default_factory=list)
    rows: list[RecordRow] = field(default_factory=list)


def traits_of(record: Json) -> RecordTraits:
    loss = prose_at(record, "raw_content", "loss_disclosure")
    if documents.withholds(record):
        state = "withheld"
    elif documents.state_in(record["redaction_state"]) == "redacted":
        state = "redacted"
    else:
        state = "lossy" if loss else "whole"
    return RecordTraits(name_at(record, "evidence_kind"), state, loss)


class Records:
    def __init__(self, numbers: Mapping[str, int]) -> None:
        self._numbers = numbers
        self._shared: dict[RecordTraits, int] = {}
        self._rows: list[RecordRow] = []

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
                RecordRow(
                    name_at(record, "evidence_record_id"),
                    self._numbers[document.member.digest],
                    self._shared.setdefault(traits_of(record), len(self._shared)),
                    [self._content(document, record, checksum) for checksum in checksums],
                )
            )

    def table(self) -> RecordTable:
        """Those that disclose a loss come first."""
        traits = list(self._shared)
        return RecordTable(traits, sorted(self._rows, key=lambda row: (traits[row.traits].state == "whole", row.id)))

"""The page's tables of files and of evidence records. Values that many rows share are stored once, as traits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evibag.bundle.evidence import documents
from evibag.bundle.evidence.references import text_at
from evibag.bundle.metadata.classes import GROUND_WORDS
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.contents import Document
from evibag.bundle.reader.names import identity_of
from evibag.cas.base.digest import hex_of
from evibag.cas.base.errors import printable
from evibag.cas.base.strict_json import Json

Section = dict[str, object]
"""A part of the page's data that only its script reads, as a JSON object."""

OMITTED = "omitted"
"""The role that the page gives a file that was left out."""
# A placeholder for the file's hex digest, which most paths repeat. Printable text never contains it.
_DIGITS = "\n"


def name_at(value: Json, *steps: str) -> str:
    """The string at a path of keys, shortened and with control characters escaped. Empty if there is none."""
    return printable(text_at(value, *steps) or "")


def prose_at(value: Json, *steps: str) -> str:
    """Like `name_at`, with all white space reduced to single spaces."""
    return printable(" ".join((text_at(value, *steps) or "").split()))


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
    """One file. `digits` is its digest in hex; `traits` and `referrers` are indexes into the table's lists."""

    digits: str
    size: int
    traits: int
    ids: Sequence[str]
    names: Sequence[str]
    referrers: Sequence[int]
    checksums: Sequence[str]


def _traits(file: Member | LimitationRow) -> Traits:
    shared = file.file_class, GROUND_WORDS.get(file.ground or "", file.ground), tuple(file.bound_by)
    if isinstance(file, LimitationRow):
        return Traits("", OMITTED, *shared)
    labels = (
        None if file.file_class else file.sensitivity,
        file.visibility,
        *("loss disclosed" if each == "loss" else each for each in file.disclosures if each != file.file_class),
        "after the run" if file.sealed_after_run else None,
    )
    return Traits(
        file.path.replace(hex_of(file.digest), _DIGITS),
        file.role,
        *shared,
        file.media_type,
        file.canonical,
        tuple(dict.fromkeys(filter(None, labels))),
        tuple(file.contracts),
        file.mapping,
    )


class Inventory:
    """Builds the table of files: every member, and then every omitted file."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._ids: dict[str, list[str]] = defaultdict(list)
        self.files: list[Member | LimitationRow] = [*bundle.members(), *bundle.omitted()]
        self.numbers: dict[str, int] = {}
        """Each checksum's row number. A sealed file wins over a generated file with the same bytes."""
        for number, file in enumerate(self.files):
            for checksum in filter(None, (file.digest, *file.checksums)):
                if checksum not in self.numbers or isinstance(file, LimitationRow) or file.canonical:
                    self.numbers[checksum] = number

    def add(self, document: Document) -> None:
        """Note a document's ID for the row of its file."""
        if identity := identity_of(document.value):
            self._ids[document.member.digest].append(printable(identity.id))

    def numbers_of(self, digests: Iterable[str]) -> list[int]:
        """The row numbers of those digests that have a row."""
        return [self.numbers[digest] for digest in digests if digest in self.numbers]

    def table(self) -> Section:
        """The finished table. Call it after the last `add`."""
        shared, rows = dict[Traits, int](), []
        for file in self.files:
            digest = file.digest or ""
            digits = hex_of(digest)
            traits = shared.setdefault(_traits(file), len(shared))
            names = [printable(name).replace(digits, _DIGITS) for name in self._bundle.names.of(file, pointed=False)]
            ids, referrers = self._ids.get(digest, ()), self.numbers_of(file.referrers)
            rows.append(Row(digits, file.size or 0, traits, ids, names, referrers, file.checksums))
        return {"traits": list(shared), "rows": rows}


class RecordTraits(NamedTuple):
    """What many records have in common."""

    kind: str
    state: str
    """`withheld`, `redacted`, `lossy`, or `whole` if it discloses no loss."""
    loss: str
    """In the record's own words."""


class Inline(NamedTuple):
    """Content that a record holds in its own `payload_summary`."""

    size: int
    file_class: str | None


class RecordRow(NamedTuple):
    """One evidence record. `file` is a row of the table of files, and `traits` an index into the record traits."""

    id: str
    file: int
    traits: int
    contents: list[int | Inline | str]
    """For each pointer: a row of the inventory, content that the record holds, or the checksum of what is missing."""


def traits_of(record: Json) -> RecordTraits:
    """An evidence record's kind, and what it discloses about lost or hidden content."""
    loss = prose_at(record, "raw_content", "loss_disclosure")
    if documents.withholds(record):
        state = "withheld"
    elif documents.state_in(record["redaction_state"]) == "redacted":
        state = "redacted"
    else:
        state = "lossy" if loss else "whole"
    return RecordTraits(name_at(record, "evidence_kind"), state, loss)


class Records:
    """Builds the table of evidence records. `numbers` gives each checksum's row in the table of files."""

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
        """Add a row for each evidence record in the document."""
        for record in documents.records_in(document.contract, document.value):
            checksums = dict.fromkeys(documents.content_checksums(record))
            contents = [self._content(document, record, checksum) for checksum in checksums]
            name, file = name_at(record, "evidence_record_id"), self._numbers[document.member.digest]
            traits = self._shared.setdefault(traits_of(record), len(self._shared))
            self._rows.append(RecordRow(name, file, traits, contents))

    def table(self) -> Section:
        """The finished table, sorted by ID, with the records that disclose a loss first."""
        traits = list(self._shared)
        rows = sorted(self._rows, key=lambda row: (traits[row.traits].state == "whole", row.id))
        return {"traits": traits, "rows": rows}

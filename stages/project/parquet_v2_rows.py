"""One run's rows for `parquet@2`, as batches of JSON Lines. This needs no pyarrow, and knows nothing of studies.

Each run, evidence record and measure gets a row, also when it is nested in another RAES document. A record's
`raw_content` is never searched, so captured content yields no row.

In a study this is also a stage of each run's graph, so that adding a run does not make the other runs' rows again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, count

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence.documents import content_checksums, contracts_named
from evibag.bundle.metadata.classes import CLASSES
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.streams import ahead
from evibag.cas.base.strict_json import Json
from evibag.stages.project import batches, cells
from evibag.stages.project.batches import Batch, batch_of, batched
from evibag.stages.project.declaration import Verdicts, verdicts_of
from evibag.stages.project.parquet_tables import CONTENT, DETAILS, DETAILS_TABLES, FIELDS, MAIN_TABLES, OTHER_FIELDS
from evibag.stages.values.rows import InlineContent
from evibag.stages.values.sealed import Sealed, SealedDocument
from evibag.stages.values.task import Port, Task

INLINE, UNAVAILABLE = "inline", "unavailable"
AVAILABILITY = {
    None: "stored",
    Limitation.OMITTED.code: "omitted",
    Limitation.WITHHELD_OMITTED.code: "withheld-omitted",
    Limitation.SECRET_OMITTED.code: "secret-omitted",
}
_NAME_WEIGHT = 100


class _Content(msgspec.Struct, gc=False, rename={"file_class": "class"}):
    digest: str
    size: int | None
    availability: str
    referrers: Sequence[str]
    file_class: str | None = None
    names: Sequence[str] = ()
    sensitivity: str | None = None
    disclosures: Sequence[str] = ()
    role: str | None = None
    bundle_path: str | None = None


class ContentRows:
    """One run's rows of `content`. Iterate over them first; `first_of` then looks content up.

    Each digest has one row, so that a join on it repeats no row. An omitted file's row holds only what the bundle
    discloses about that file anyway, and nothing read from its bytes.
    """

    def __init__(self, sealed: Sealed) -> None:
        self._sealed = sealed
        self._availability: dict[str, str] = {}
        self._digest_of: dict[str, str] = {}

    def __iter__(self) -> Iterator[tuple[object, int]]:
        """Yield each row with its weight."""
        for row in self._rows():
            self._availability[row.digest] = row.availability
            yield row, _NAME_WEIGHT * (1 + len(row.referrers) + len(row.names))

    def _rows(self) -> Iterator[_Content]:
        inline: dict[str, list[tuple[InlineContent, str]]] = defaultdict(list)
        for file in self._sealed.files():
            if file.referrers or file.omitted or file.file_class:
                self._digest_of.update(dict.fromkeys(file.checksums, file.digest))
                row = _Content(file.digest, file.size, AVAILABILITY[file.omitted], file.referrers, file.file_class)
                row.names, row.sensitivity, row.disclosures = sorted(file.names), file.sensitivity, file.disclosures
                if not file.omitted:
                    row.role, row.bundle_path = file.role, paths.source_path(file.role, file.digest)
                yield row
            if not file.omitted:
                for content in file.inline:
                    inline[content.checksum].append((content, file.digest))
        for checksum in sorted(inline):
            if self._digest_of.get(checksum, checksum) not in self._availability:
                copies, holders = zip(*inline[checksum], strict=True)
                strictest = min((copy.file_class for copy in copies), key=CLASSES.index)
                yield _Content(checksum, copies[0].size, INLINE, sorted(set(holders)), strictest)
        for absent in self._sealed.absent():
            if absent.checksum not in inline:
                yield _Content(absent.checksum, absent.size, UNAVAILABLE, absent.referrers, role=absent.role)

    def first_of(self, checksums: Sequence[str | None]) -> tuple[str | None, str]:
        """Return the digest and availability of the first checksum whose content the run has; else `unavailable`."""
        for checksum in filter(None, checksums):
            digest = self._digest_of.get(checksum, checksum)
            if (availability := self._availability.get(digest, UNAVAILABLE)) != UNAVAILABLE:
                return digest, availability
        return checksums[0], UNAVAILABLE


ROWS = Port("parquet.rows")

HAS_NESTED = "has-nested"
"""An empty batch with this name, which is no table's, says that a nested document has a row."""

_OTHER_FIELD_WEIGHT = 150


def _children(value: Json) -> list[Json]:
    if type(value) is dict:
        return [each for key, field in value.items() if key != "raw_content" for each in cells.values_of(field)]
    return value if type(value) is list else []


def _nested_in(value: Json, unversioned: str | None) -> Iterator[tuple[str, Json]]:
    """Yield the contract and value of each nested document that gets a row, in sealed order.

    `unversioned` is the contract to assume for an object that has `raw_content` and no `schema_version`.
    """
    for child in _children(value):
        if type(child) is dict:
            stated = child.get("schema_version", unversioned if "raw_content" in child else None)
            contract = cells.values_of(stated)[-1]  # Of a repeated key the last counts, as at the top of a file.
            if type(contract) is str and contract in MAIN_TABLES:
                yield contract, child
        yield from _nested_in(child, unversioned)


def _may_hold_nested(document: SealedDocument) -> bool:
    """False if the text alone shows that no nested document gets a row, which saves a second parse."""
    text, has_table = document.text, document.contract in MAIN_TABLES
    if not has_table and b'"raw_content"' in text:
        return True
    if text.count(b'"schema_version"') < 2:
        return False
    return sum(name in MAIN_TABLES for name in contracts_named(text)) > (1 if has_table else 0)


def _documents_with_rows(sealed: Sealed) -> Iterator[tuple[SealedDocument, int]]:
    """Yield each document that gets a row, with its weight, by file digest and then position.

    A file's nested documents are numbered on from its items, or from 0.
    """
    for file, documents in sealed.documents_by_file():
        holders = []
        for document in documents:
            if document.contract in MAIN_TABLES:
                yield document, len(document.text)
            if _may_hold_nested(document):
                holders.append(document)
        positions = count(len(file.items or ()))
        for holder in holders:
            # A nested record with no `schema_version` gets a row, unless the document that holds it has its own.
            unversioned = None if holder.contract in MAIN_TABLES else paths.RECORD
            for contract, value in _nested_in(cells.decode(holder.text, holder.flaw), unversioned):
                text = cells.spell(value).encode()
                yield SealedDocument(file, next(positions), contract, text, holder.flaw), len(text)


def _rows_of(
    document: SealedDocument, conforms: bool | None, content: ContentRows, aside: cells.SetAside
) -> Iterator[tuple[str, Json]]:
    """Yield the document's row, and its row of details if it has any, each with the name of its table."""
    file, position, contract, text, flaw = document
    value = cells.decode(text, flaw)
    checksums = content_checksums(value) if contract == paths.RECORD and type(value) is dict else []
    row = cells.encoder(FIELDS["contracts"][contract])(value, "", aside) or {}
    details = {name: part for name in DETAILS.get(contract, ()) if (part := row.pop(name, None)) is not None}
    row.update(document_digest=file.digest, position=position, nulls=aside.nulls, conforms=conforms)
    if checksums:
        row["content_digest"], row["content_availability"] = content.first_of(checksums)
    if contract in DETAILS:
        row["details"] = list(details)
    yield MAIN_TABLES[contract], row
    if details and any(part != [] for part in details.values()):
        yield DETAILS_TABLES[contract], details | {"document_digest": file.digest, "position": position}


def _other_fields(document: SealedDocument, aside: cells.SetAside) -> Iterator[tuple[Json, int]]:
    """Yield a row of `other_fields`, with its weight, for each value that was set aside."""
    place = {"document_digest": document.file.digest, "position": document.position, "contract": document.contract}
    for pointer, value in aside.others:
        yield place | {"pointer": pointer, "value": value}, _OTHER_FIELD_WEIGHT + len(pointer) + len(value)


def _batches_for(documents: list[SealedDocument], content: ContentRows, verdicts: Verdicts) -> Iterator[Batch]:
    """Make one batch for each table in which the documents have rows, and then their batches of `other_fields`."""
    tables: dict[str, list[Json]] = defaultdict(list)
    weights: dict[str, int] = defaultdict(int)
    others = []
    for document in documents:
        aside, conforms = cells.SetAside(), None
        if document.position is not None and document.position >= len(document.file.items or ()):
            tables[HAS_NESTED] = []
        else:
            conforms = verdicts(document)
        for table, row in _rows_of(document, conforms, content, aside):
            tables[table].append(row)
            weights[table] += len(document.text)
        if aside.others:
            others.append(_other_fields(document, aside))
    made = [batch_of(table, rows, weights[table]) for table, rows in tables.items()]
    return chain(made, batched(OTHER_FIELDS.name, chain.from_iterable(others)))


def _make_batches(task: Task) -> Generator[Batch]:
    with Sealed(task) as sealed:
        content, verdicts = ContentRows(sealed), verdicts_of(task)
        yield from batched(CONTENT.name, content)
        for documents, _ in batches.grouped(_documents_with_rows(sealed), batches.WEIGHT):
            yield from _batches_for(documents, content, verdicts)


def batches_of(task: Task) -> Generator[Batch]:
    """Yield a run's rows for every table but `references`: from the store if `run` has made them, or else afresh."""
    if task.has(ROWS):
        with task.objects.open(task.digest(ROWS)) as file:
            yield from batches.load(file)
    else:
        # Arrow releases the GIL while it parses and writes, so a thread makes the next rows meanwhile.
        with closing(_make_batches(task)) as made:
            yield from ahead(made)


def run(task: Task) -> None:
    """Store one run's rows, for the tables of its study."""
    task.give(ROWS, task.objects.add(batches.dump(_make_batches(task))).digest)

"""The documents that get a row in a Parquet table: each run, evidence record and measure, nested ones included.

Only shipped RAES documents are searched, and never a record's `raw_content`, so captured content yields no row.

One run's rows for `parquet@2`. This needs no pyarrow, and no knowledge of a study.

For a study it is also a stage of each run's graph, so that adding a run makes no other run's rows again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, count

from evibag.bundle import paths
from evibag.bundle.evidence.documents import content_checksums, contracts_named
from evibag.cas.base.streams import ahead
from evibag.cas.base.strict_json import Json
from evibag.stages.project import batches, cells
from evibag.stages.project.batches import Batch, batch_of, batched
from evibag.stages.project.cells import SetAside, encoder
from evibag.stages.project.content_rows import ContentRows
from evibag.stages.project.declaration import Verdicts
from evibag.stages.project.fields import DETAILS, FIELDS
from evibag.stages.values.sealed import Sealed, SealedDocument
from evibag.stages.values.task import Port, Task

MAIN_TABLES = {paths.RECORD: "evidence_records", paths.RUN: "runs", paths.MEASURE: "derived_measures"}


def is_nested(document: SealedDocument) -> bool:
    """A nested document's position lies past the items of its file."""
    return document.position is not None and document.position >= len(document.file.items or ())


def _children(value: Json) -> list[Json]:
    if type(value) is dict:
        return [each for key, field in value.items() if key != "raw_content" for each in cells.values_of(field)]
    return value if type(value) is list else []


def _nested_in(value: Json, unversioned: str | None) -> Iterator[tuple[str, Json]]:
    """Each contract and document, in sealed order. `unversioned` is the contract of a bare holder of `raw_content`."""
    for child in _children(value):
        if type(child) is dict:
            stated = child.get("schema_version", unversioned if "raw_content" in child else None)
            contract = cells.values_of(stated)[-1]  # Of a repeated key the last counts, as for a file's own.
            if type(contract) is str and contract in MAIN_TABLES:
                yield contract, child
        yield from _nested_in(child, unversioned)


def _may_nest(document: SealedDocument) -> bool:
    """Judged from the text, which spares an ordinary document a second parse."""
    text, is_tabled = document.text, document.contract in MAIN_TABLES
    if not is_tabled and b'"raw_content"' in text:
        return True
    if text.count(b'"schema_version"') < 2:
        return False
    return sum(name in MAIN_TABLES for name in contracts_named(text)) > (1 if is_tabled else 0)


def tabled_documents(sealed: Sealed) -> Iterator[SealedDocument]:
    """By file digest and then position. A file's nested documents are numbered on from its items, or from 0."""
    for file, documents in sealed.documents_by_file():
        holders = []
        for document in documents:
            if document.contract in MAIN_TABLES:
                yield document
            if _may_nest(document):
                holders.append(document)
        positions = count(len(file.items or ()))
        for holder in holders:
            # The closure follows such a record's content, so it is evidence. In a tabled document it is an open value.
            unversioned = None if holder.contract in MAIN_TABLES else paths.RECORD
            for contract, value in _nested_in(cells.decode(holder.text, holder.flaw), unversioned):
                yield SealedDocument(file, next(positions), contract, cells.spell(value).encode(), holder.flaw)


ROWS = Port("parquet.rows")

DETAILS_TABLES = {paths.RECORD: "evidence_record_details", paths.RUN: "run_details"}
CONTENT = "content"
OTHER_FIELDS = "other_fields"
HAS_NESTED = "has-nested"
"""No table: an empty batch of this name says that some row is that of a nested document."""

_OTHER_FIELD_WEIGHT = 150


def _rows(
    content: ContentRows, verdicts: Verdicts, document: SealedDocument, aside: SetAside
) -> list[tuple[str, Json]]:
    """The document's row, and its row of details if it has any, each with its table."""
    file, position, contract, text, flaw = document
    value = cells.decode(text, flaw)
    checksums = content_checksums(value) if contract == paths.RECORD and type(value) is dict else ()
    row = encoder(FIELDS["contracts"][contract])(value, "", aside) or {}
    row["document_digest"], row["position"] = file.digest, position
    row["conforms"], row["nulls"] = None if is_nested(document) else verdicts.conforms(document), aside.nulls
    if checksums:
        row["content_digest"], row["content_availability"] = content.first_of(checksums)
    rows = [(MAIN_TABLES[contract], row)]
    if contract in DETAILS_TABLES:
        details = {name: part for name in DETAILS[contract] if (part := row.pop(name, None)) is not None}
        row["details"] = list(details)
        if details and any(part != [] for part in details.values()):
            rows.append((DETAILS_TABLES[contract], details | {"document_digest": file.digest, "position": position}))
    return rows


def _other_fields(document: SealedDocument, aside: SetAside) -> Iterator[tuple[Json, int]]:
    """Each row, and its weight."""
    place = {"document_digest": document.file.digest, "position": document.position, "contract": document.contract}
    for pointer, value in aside.others:
        yield place | {"pointer": pointer, "value": value}, _OTHER_FIELD_WEIGHT + len(pointer) + len(value)


def _of_block(content: ContentRows, verdicts: Verdicts, block: list[SealedDocument]) -> Iterator[Batch]:
    tables: dict[str, list[Json]] = defaultdict(list)
    weights: dict[str, int] = defaultdict(int)
    others = []
    for document in block:
        aside = SetAside()
        for table, row in _rows(content, verdicts, document, aside):
            tables[table].append(row)
            weights[table] += len(document.text)
        if aside.others:
            others.append(_other_fields(document, aside))
    made = [batch_of(table, rows, weights[table]) for table, rows in tables.items()]
    if any(map(is_nested, block)):
        made.append(batch_of(HAS_NESTED, [], 0))
    return chain(made, batched(OTHER_FIELDS, chain.from_iterable(others)))


def _made(task: Task) -> Generator[Batch]:
    with Sealed(task) as sealed:
        content = ContentRows(sealed)
        yield from batched(CONTENT, content)
        tabled = ((each, len(each.text)) for each in tabled_documents(sealed))
        verdicts = Verdicts(task)
        for block, _ in batches.grouped(tabled, batches.WEIGHT):
            yield from _of_block(content, verdicts, block)


def batches_of(task: Task) -> Generator[Batch]:
    """The rows of every table but `references`, which `validate` has written."""
    if task.has(ROWS):
        with task.objects.open(task.digest(ROWS)) as file:
            yield from batches.unpacked(file)
    else:
        # Arrow, which takes these, frees the interpreter while it works.
        with closing(_made(task)) as made:
            yield from ahead(made)


def run(task: Task) -> None:
    task.give(ROWS, task.objects.add(batches.packed(_made(task))).digest)

"""One run's rows for `parquet@2`. This needs no pyarrow, and no knowledge of a study.

For a study it is also a stage of each run's graph, so that adding a run makes no other run's rows again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain

from evibag.bundle import paths
from evibag.bundle.evidence.documents import content_checksums
from evibag.cas.base.streams import ahead
from evibag.cas.base.strict_json import Json
from evibag.stages.project import batches, exact_json, grouping
from evibag.stages.project.batches import Batch, batch_of, batched
from evibag.stages.project.cells import SetAside, encoder
from evibag.stages.project.content_rows import ContentRows
from evibag.stages.project.declaration import Verdicts
from evibag.stages.project.fields import DETAILS, FIELDS
from evibag.stages.project.tabled_documents import MAIN_TABLES, is_nested, tabled_documents
from evibag.stages.values.sealed import Sealed, SealedDocument
from evibag.stages.values.task import Port, Task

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
    value = exact_json.decode(text, flaw)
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
        for block, _ in grouping.grouped(tabled, grouping.WEIGHT):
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

"""One run's rows for `parquet@2`. This needs no pyarrow, and no knowledge of a study.

For a study it is also a stage of each run's graph, so that adding a run makes no other run's rows again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator
from contextlib import closing

from evibag.bundle import paths
from evibag.bundle.evidence.documents import content_checksums
from evibag.cas.base.streams import ahead
from evibag.cas.base.strict_json import Json
from evibag.stages.project import batches, grouping
from evibag.stages.project.batches import Batch, batch_of, batched
from evibag.stages.project.cells import Misfit, decode_exact, encoder
from evibag.stages.project.content_rows import ContentRows
from evibag.stages.project.declaration import Verdicts
from evibag.stages.project.fields import DETAILS, FIELDS
from evibag.stages.values.sealed import Sealed, SealedDocument
from evibag.stages.values.task import Port, Task

ROWS = Port("parquet.rows")

MAIN_TABLES = {paths.RECORD: "evidence_records", paths.RUN: "runs", paths.MEASURE: "derived_measures"}
DETAILS_TABLES = {paths.RECORD: "evidence_record_details", paths.RUN: "run_details"}
CONTENT = "content"
LEFT_OUT = "left-out"
"""No table: its rows are the digest, place and reason of each document that does not fit."""


def _rows(content: ContentRows, verdicts: Verdicts, document: SealedDocument) -> list[tuple[str, Json]]:
    """The document's row, and its row of details if it has any, each with its table."""
    file, position, contract, text = document
    if text is None:
        raise Misfit("flawed-json")
    if contract not in MAIN_TABLES:
        raise Misfit("nested-record")
    nulls: list[str] = []
    value = decode_exact(text)
    checksums = content_checksums(value) if contract == paths.RECORD else ()
    row = encoder(FIELDS["contracts"][contract])(value, "", nulls)
    row["document_digest"], row["position"] = file.digest, position
    row["conforms"], row["nulls"] = verdicts.conforms(document), nulls
    if checksums:
        row["content_digest"], row["content_availability"] = content.first_of(checksums)
    rows = [(MAIN_TABLES[contract], row)]
    if contract in DETAILS_TABLES:
        details = {name: part for name in DETAILS[contract] if (part := row.pop(name, None)) is not None}
        row["details"] = list(details)
        if details and any(part != [] for part in details.values()):
            rows.append((DETAILS_TABLES[contract], details | {"document_digest": file.digest, "position": position}))
    return rows


def _of_block(content: ContentRows, verdicts: Verdicts, block: list[SealedDocument]) -> list[Batch]:
    tables: dict[str, list[Json]] = defaultdict(list)
    weights: dict[str, int] = defaultdict(int)
    for document in block:
        try:
            rows = _rows(content, verdicts, document)
        except Misfit as misfit:
            rows = [(LEFT_OUT, (document.file.digest, document.at, str(misfit)))]
        for table, row in rows:
            tables[table].append(row)
            weights[table] += len(document.text or b"")
    return [batch_of(table, rows, weights[table]) for table, rows in tables.items()]


def _is_for_a_table(document: SealedDocument) -> bool:
    """A record inside another document has no row, as it has no position of its own, and that is disclosed."""
    return document.contract in MAIN_TABLES or b'"raw_content"' in (document.text or b"")


def _made(task: Task) -> Generator[Batch]:
    with Sealed(task) as sealed:
        content = ContentRows(sealed)
        yield from batched(CONTENT, content)
        tabled = ((each, len(each.text or b"")) for each in sealed.documents() if _is_for_a_table(each))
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

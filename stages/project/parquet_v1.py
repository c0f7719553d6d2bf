"""`parquet@1`: the rows of the tables that `parquet_tables` declares."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import pyarrow
from msgspec.structs import astuple

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.strict_json import Json
from evibag.stages.project.columns import Misfit, decode_exact
from evibag.stages.project.declaration import Verdicts, Written
from evibag.stages.project.parquet_file import Rows, write_table
from evibag.stages.project.parquet_tables import (
    CONTENT,
    DECLARATION,
    DETAILS,
    DOCUMENT_TABLES,
    FIELDS,
    REFERENCES,
    TYPES,
    Table,
)
from evibag.stages.values import ports
from evibag.stages.values.rows import Finding, Link
from evibag.stages.values.sealed import Sealed, SealedDocument
from evibag.stages.values.task import Task

_ROW_BYTES = 200
_AVAILABILITY = {
    None: "stored",
    Limitation.WITHHELD_OMITTED.code: "withheld-omitted",
    Limitation.SECRET_OMITTED.code: "secret-omitted",
}


class _Documents:
    """The rows of one contract's documents: first its main table's, then its details table's."""

    def __init__(self, sealed: Sealed, contract: str, verdicts: Verdicts, findings: list[Finding]) -> None:
        self._sealed = sealed
        self._contract = contract
        self._verdicts = verdicts
        self._findings = findings
        self._encode = TYPES.encoder(FIELDS["contracts"][contract])
        self._detailed: set[tuple[str, int | None]] = set()

    def _row(self, document: SealedDocument) -> Json:
        if document.text is None:
            raise Misfit("flawed-json")
        nulls: list[str] = []
        value = decode_exact(document.text)
        checksums = documents.content_checksums(value) if self._contract == paths.RECORD else ()
        row, summary = self._encode(value, "", nulls), self._sealed.summary
        if self._contract != paths.RUN:
            row["run_id"] = summary.run_id
        row["source_digest"], row["document_digest"], row["position"] = (
            summary.source,
            document.file.digest,
            document.position,
        )
        row["nulls"] = nulls
        if checksums:
            file = next(filter(None, (self._sealed.by_checksum.get(checksum or "") for checksum in checksums)), None)
            row["content_digest"] = file.digest if file else checksums[0]
            row["content_availability"] = _AVAILABILITY[file.omitted] if file else "unavailable"
        return row

    def main(self) -> Rows:
        optional = sorted(DETAILS[self._contract])
        for document in self._sealed.documents(self._contract):
            try:
                row = self._row(document)
            except Misfit as misfit:
                self._findings.append(DECLARATION.left_out(document.file.digest, document.at, str(misfit)))
                continue
            row["conforms"] = self._verdicts.conforms(document)
            row["details"] = details = [name for name in optional if row.get(name) is not None]
            if details and any(row[name] != [] for name in details):
                self._detailed.add((document.file.digest, document.position))
            yield row, len(document.text or b"")

    def details(self) -> Rows:
        for document in self._sealed.documents(self._contract) if self._detailed else ():
            if (document.file.digest, document.position) in self._detailed:
                yield self._row(document), len(document.text or b"")


def _content_rows(sealed: Sealed) -> Rows:
    source = (sealed.summary.run_id, sealed.summary.source)
    for file in sealed.files():
        if file.referrers or file.omitted:
            where = (None if file.omitted else paths.source_path(file.role, file.digest), _AVAILABILITY[file.omitted])
            row = (
                *source,
                file.digest,
                file.size,
                *where,
                file.role,
                file.sensitivity,
                file.disclosures,
                file.referrers,
            )
            yield row, _ROW_BYTES * (1 + len(file.referrers))
    for absent in sealed.absent():
        gap = (*source, absent.checksum, absent.size, None, "unavailable", absent.role, None, (), absent.referrers)
        yield gap, _ROW_BYTES * (1 + len(absent.referrers))


def _reference_rows(task: Task, sealed: Sealed) -> Rows:
    """The rows that `validate` wrote, with the two columns that every table has."""
    source, decoder = (sealed.summary.run_id, sealed.summary.source), msgspec.json.Decoder(Link)
    for block in task.blocks(ports.LINKS):
        links = decoder.decode_lines(block)
        weight = len(block) // len(links)
        yield from ((source + astuple(link), weight) for link in links)


def _tables(task: Task, sealed: Sealed, findings: list[Finding]) -> Iterator[tuple[Table, Rows]]:
    verdicts = Verdicts(task)
    for main, details in DOCUMENT_TABLES:
        rows = _Documents(sealed, main.contract or "", verdicts, findings)
        yield main, rows.main()
        if details:
            yield details, rows.details()
    yield CONTENT, _content_rows(sealed)
    yield REFERENCES, _reference_rows(task, sealed)


def _write(task: Task, table: Table, rows: Rows) -> Written:
    blob, count = write_table(task.objects, table, rows)
    sources = [table.contract] if table.contract else []
    return Written(
        f"{table.name}.parquet", "application/vnd.apache.parquet", blob, count, table.row_order, sources, table.columns
    )


def run(task: Task) -> None:
    findings: list[Finding] = []
    with Sealed(task) as sealed:
        files = [_write(task, table, rows) for table, rows in _tables(task, sealed, findings)]
    pyarrow.default_memory_pool().release_unused()
    DECLARATION.deliver(task, files, findings)

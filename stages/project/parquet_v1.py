"""`parquet@1`: typed tables of records, runs, derived measures, stored content and references.

`data/parquet_v1.fields.json` declares every field that the three contracts have in any supported
RAES release, so the tables have one schema whichever release wrote the run.
"""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import msgspec
import pyarrow as pa

from cas.strict_json import Json
from stages.bundle import documents, paths
from stages.bundle.limitations import Limitation
from stages.project import declaration
from stages.project.columns import ENCODINGS, Misfit, Types, decode_exact
from stages.project.declaration import Column, Declaration, Verdicts, Written
from stages.project.parquet_file import Rows, write_table
from stages.sealed import Sealed
from stages.task import Outputs, Task
from stages.values import Finding

FIELDS = json.loads(pkgutil.get_data("stages.project", "data/parquet_v1.fields.json") or b"")
TYPES = Types(FIELDS["structures"])

DECLARATION = Declaration(
    "parquet",
    1,
    target="Apache Parquet 2.6, Snappy-compressed, with one file for each table.",
    null_rules=[
        "A field that was sealed as null is null, and its JSON Pointer is in the row's nulls column.",
        "A field that was missing is null, and is not in nulls.",
        "A null item of a list or a map is null.",
        "Withheld and redacted values keep the source's own redaction_state, redaction and value_status.",
        "Content that is unavailable, or was left out, says so in content_availability and in the content table.",
    ],
    references="References stay typed structures in their rows, and each is also a row of the references table.",
    encodings=ENCODINGS,
    losses=[
        "No value. Only whitespace, the order of a structure's keys, string escapes and the sign of the integer -0.",
        "Documents of other contracts have no table; their references do.",
    ],
)


class _Table(NamedTuple):
    name: str
    row_order: str
    derived: Mapping[str, tuple[str, str]]
    """Columns that the export adds: each one's type and meaning."""
    contract: str | None = None


_SOURCE = {"run_id": ("text", declaration.RUN_ID), "source_digest": ("text", declaration.SOURCE_DIGEST)}
_PLACE = {"document_digest": ("text", declaration.DOCUMENT_DIGEST), "position": ("count", declaration.POSITION)}
_DOCUMENT = {
    **_SOURCE,
    **_PLACE,
    "conforms": ("boolean", declaration.CONFORMS),
    "nulls": ("[text]", "The JSON Pointers of the fields that were sealed as null."),
}
_AVAILABILITY = "stored, withheld-omitted, secret-omitted or unavailable"
_RECORD = {
    **_DOCUMENT,
    "content_digest": ("text", "The digest of the record's content, as in the content table."),
    "content_availability": ("text", f"{_AVAILABILITY}; null if the record points to no content."),
}
_CONTENT = {
    **_SOURCE,
    "digest": ("text", "Its SHA-256. For unavailable content, the checksum that was declared."),
    "size": ("count", "Its size in bytes, if that is known."),
    "bundle_path": ("text", "Where it is in the bag, if it is stored."),
    "availability": ("text", _AVAILABILITY),
    "role": ("text", "Its role in the inventory."),
    "sensitivity": ("text", "The strictest that a sealed document declares for it."),
    "disclosures": ("[text]", "What its records disclose: loss, redacted, withheld."),
    "referrers": ("[text]", "The digests of the sealed files that point to it."),
}
_REFERENCE = {
    **_SOURCE,
    **_PLACE,
    "from_contract": ("text", "The schema_version of the document that refers."),
    "from_id": ("text", "That document's own ID."),
    "at": ("text", "The JSON Pointer of the reference in that document."),
    "to_kind": ("text", "The reference's ref_kind."),
    "to_id": ("text", "The reference's ref_id."),
    "to_version": ("text", "The reference's ref_version."),
    "to_digest": ("text", "The reference's ref_digest, in lowercase."),
    "resolved": ("boolean", "Whether a sealed document is or declares the target."),
    "status": ("text", "resolved, mismatch, unresolved or external."),
    "target_digest": ("text", "The digest of the sealed file that holds the target."),
}
_MEDIA_TYPE = "application/vnd.apache.parquet"
_ROW_BYTES = 200
TABLES = (
    _Table("evidence_records", declaration.DOCUMENT_ORDER, _RECORD, paths.RECORD),
    _Table("runs", declaration.DOCUMENT_ORDER, {k: v for k, v in _DOCUMENT.items() if k != "run_id"}, paths.RUN),
    _Table("derived_measures", declaration.DOCUMENT_ORDER, _DOCUMENT, paths.MEASURE),
    _Table("content", "Stored and omitted content by digest, then unavailable content by checksum.", _CONTENT),
    _Table("references", "By document_digest, then position, then the order in the document.", _REFERENCE),
)
_OMITTED = {
    None: "stored",
    Limitation.WITHHELD_OMITTED.code: "withheld-omitted",
    Limitation.SECRET_OMITTED.code: "secret-omitted",
}


@cache
def _layout(name: str) -> tuple[pa.StructType, list[Column]]:
    table = next(table for table in TABLES if table.name == name)
    fields, columns = [], []
    for column, (kind, meaning) in table.derived.items():
        fields.append(pa.field(column, TYPES.arrow(kind.replace("count", "integer"))))
        leaf = next(TYPES.columns(kind.replace("count", "integer"), column))
        columns.append(Column(leaf.column, leaf.type, "derived", meaning=meaning))
    if table.contract:
        fields += TYPES.arrow(FIELDS["contracts"][table.contract])
        columns += TYPES.columns(FIELDS["contracts"][table.contract])
    return pa.struct(fields), columns


def _content_of(sealed: Sealed, record: Json) -> dict[str, str | None]:
    pointers = documents.pointers_in({"raw_content": record.get("raw_content")})
    for pointer in pointers:
        if file := sealed.by_checksum.get(pointer.checksum or ""):
            return {"content_digest": file.digest, "content_availability": _OMITTED[file.omitted]}
    return {"content_digest": pointers[0].checksum, "content_availability": "unavailable"} if pointers else {}


def _document_rows(sealed: Sealed, contract: str, verdicts: Verdicts, findings: list[Finding]) -> Rows:
    encoder = TYPES.encoder(FIELDS["contracts"][contract])
    source = {"source_digest": sealed.summary.source} | (
        {} if contract == paths.RUN else {"run_id": sealed.summary.run_id}
    )
    for document in sealed.documents(contract):
        nulls: list[str] = []
        try:
            if document.text is None:
                raise Misfit("flawed-json")
            row = encoder(value := decode_exact(document.text), "", nulls)
        except Misfit as misfit:
            findings.append(DECLARATION.left_out(document.file.digest, document.at, str(misfit)))
            continue
        row.update(
            source,
            document_digest=document.file.digest,
            position=document.position,
            conforms=verdicts.conforms(document),
            nulls=nulls,
        )
        if contract == paths.RECORD:
            row.update(_content_of(sealed, value))
        yield row, len(document.text)


def _content_rows(sealed: Sealed) -> Rows:
    source = (sealed.summary.run_id, sealed.summary.source)
    for file in sealed.files:
        if file.referrers or file.omitted:
            path = None if file.omitted else paths.source_path(file.role, file.digest)
            values = (
                file.digest,
                file.size,
                path,
                _OMITTED[file.omitted],
                file.role,
                file.sensitivity,
                file.disclosures,
                file.referrers,
            )
            yield source + values, _ROW_BYTES * (1 + len(file.referrers))
    for absent in sealed.absent():
        unavailable = (absent.checksum, absent.size, None, "unavailable", absent.role, None, (), absent.referrers)
        yield source + unavailable, _ROW_BYTES * (1 + len(absent.referrers))


def _reference_rows(task: Task, sealed: Sealed) -> Rows:
    """The rows that `validate` wrote, with the two columns that every table has."""
    source, decode = (
        {"run_id": sealed.summary.run_id, "source_digest": sealed.summary.source},
        msgspec.json.Decoder().decode,
    )
    with task.objects.open(task.inputs["validate/references.jsonl"]) as file:
        yield from ((decode(line) | source, len(line)) for line in file)


def run(task: Task) -> Outputs:
    findings: list[Finding] = []
    verdicts, files = Verdicts(task), []
    with Sealed.of(task) as sealed:
        for table in TABLES:
            if table.contract:
                rows = _document_rows(sealed, table.contract, verdicts, findings)
            else:
                rows = _content_rows(sealed) if table.name == "content" else _reference_rows(task, sealed)
            row_type, columns = _layout(table.name)
            blob, count = write_table(task.objects, table.name, row_type, rows)
            sources = [table.contract] if table.contract else []
            files.append(Written(f"{table.name}.parquet", _MEDIA_TYPE, blob, count, table.row_order, sources, columns))
    return DECLARATION.outputs(task, files, findings)

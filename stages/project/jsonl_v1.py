"""`jsonl@1`: one line for each RAES document, holding its sealed JSON with only the whitespace removed."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from evibag.bundle.codes import Code
from evibag.cas.base.digest import Digest
from evibag.stages.project import declaration
from evibag.stages.project.declaration import Column, Declaration, Verdicts, Written
from evibag.stages.values.rows import Finding
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.task import Task, as_lines

DECLARATION = Declaration(
    "jsonl",
    1,
    target="JSON Lines in UTF-8, one object for each document.",
    null_rules=["Inside document, missing and null are as they were sealed."],
    references="References stay inside document, as they were sealed.",
    encodings={
        "derived": "Made by the export; see the column's meaning.",
        "json": "The sealed text: key order, string escapes and the spelling of every number are kept.",
    },
    losses=["Whitespace between tokens, and a byte-order mark."],
)

COLUMNS = (
    Column("run_id", "string", "derived", meaning=declaration.RUN_ID),
    Column("source_digest", "string", "derived", meaning=declaration.SOURCE_DIGEST),
    Column("document_digest", "string", "derived", meaning=declaration.DOCUMENT_DIGEST),
    Column("position", "integer", "derived", meaning=declaration.POSITION),
    Column("contract", "string", "derived", meaning="The document's schema_version."),
    Column("conforms", "boolean", "derived", meaning=declaration.CONFORMS),
    Column("document", "object", "json", "/"),
)


class Line(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    run_id: str | None
    source_digest: Digest
    document_digest: Digest
    position: int | None
    contract: str
    conforms: bool | None
    document: msgspec.Raw


def run(task: Task) -> None:
    findings: list[Finding] = []
    verdicts, contracts, rows = Verdicts(task), set(), 0

    def lines(sealed: Sealed) -> Iterator[Line]:
        run_id, source = sealed.summary.run_id, sealed.summary.source
        for document in sealed.documents():
            file, position, contract, text = document
            if text is None:
                findings.append(DECLARATION.left_out(file.digest, document.at, "flawed-json"))
                continue
            contracts.add(contract)
            compact = msgspec.Raw(msgspec.json.format(text, indent=-1))
            yield Line(run_id, source, file.digest, position, contract, verdicts.conforms(document), compact)

    def validated(blocks: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal rows
        for block in blocks:
            try:
                count = len(msgspec.json.Decoder(Line).decode_lines(block))
            except msgspec.DecodeError:
                count = -1
            if count != block.count(b"\n"):
                raise Code.PROJECTION_INVALID("The JSONL projection does not read back as one document a line.")
            rows += count
            yield block

    with Sealed(task) as sealed:
        blob = task.objects.add(validated(as_lines(lines(sealed))))
    file = Written(
        "documents.jsonl", "application/x-ndjson", blob, rows, declaration.DOCUMENT_ORDER, sorted(contracts), COLUMNS
    )
    DECLARATION.deliver(task, [file], findings)

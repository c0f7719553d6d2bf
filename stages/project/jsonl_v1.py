"""The stage for `jsonl@1`: one line for each RAES document, holding its sealed JSON without the whitespace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from evibag.bundle.codes import Code
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.streams import CHUNK
from evibag.stages.project import declaration
from evibag.stages.project.declaration import Column, Declaration, Run, Runs, Written, verdicts_of
from evibag.stages.values.rows import Finding
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.task import Task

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
    Column("document_digest", "string", "derived", declaration.DOCUMENT_DIGEST),
    Column("position", "integer", "derived", declaration.POSITION),
    Column("contract", "string", "derived", "The document's schema_version."),
    Column("conforms", "boolean", "derived", declaration.CONFORMS),
    Column("document", "object", "json", "The document, as it was sealed.", "/"),
)
_CELLS = '"document_digest":"%s","position":%s,"contract":"%s","conforms":%s,"document":'
_WORDS = {True: "true", False: "false", None: "null"}


class _Line(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The shape that each line must have when it is read back."""

    run_id: str | None
    source_digest: str
    document_digest: str
    position: int | None
    contract: str
    conforms: bool | None
    document: msgspec.Raw
    label: str | None = None


_decode_lines = msgspec.json.Decoder(_Line).decode_lines


def _checked(pieces: list[bytes]) -> bytes:
    """Join the pieces of whole lines, empty the list, and check that each line reads back."""
    block = b"".join(pieces)
    pieces.clear()
    try:
        if len(_decode_lines(block)) == block.count(b"\n"):
            return block
    except msgspec.DecodeError:
        pass
    raise Code.PROJECTION_INVALID("The JSONL projection does not read back as one document a line.")


def _blocks(run: Run, leading: Sequence[Column], rows: Counter[str], findings: list[Finding]) -> Iterator[bytes]:
    """Yield one run's lines, in blocks. Count them by contract in `rows`, and add what is left out to `findings`."""
    cells = zip(leading, run.values(leading), strict=True)
    opening = b"{" + b"".join(b'"%b":%b,' % (each.column.encode(), canonical_json(value)) for each, value in cells)
    conforms, left_out, size = verdicts_of(run.task), [], 0
    pieces: list[bytes] = []
    with Sealed(run.task) as sealed:
        for document in sealed.documents():
            file, position, contract, text, flaw = document
            if flaw:
                # Its sealed text would stop a strict reader at this line, or give two readers two values.
                left_out.append(DECLARATION.left_out(file.digest, document.at, "flawed-json"))
                continue
            rows[contract] += 1
            place = "null" if position is None else position
            middle = _CELLS % (file.digest, place, contract, _WORDS[conforms(document)])
            pieces += opening, middle.encode(), msgspec.json.format(text, indent=-1), b"}\n"
            size += len(text)
            if size >= CHUNK:
                yield _checked(pieces)
                size = 0
    yield _checked(pieces)
    findings += run.as_limitations(left_out)


def run(task: Task) -> None:
    """Write `documents.jsonl`, and deliver it with its dictionary entry."""
    runs, rows, findings = Runs(task), Counter[str](), list[Finding]()
    blob = task.objects.add(block for each in runs for block in _blocks(each, runs.leading(), rows, findings))
    order, columns = runs.order(declaration.DOCUMENT_ORDER), (*runs.leading(), *COLUMNS)
    file = Written("documents.jsonl", "application/x-ndjson", blob, rows.total(), order, sorted(rows), columns)
    DECLARATION.deliver(task, [file], findings)

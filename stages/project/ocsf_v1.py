"""`ocsf@1`: declares the sealed OCSF-aligned log, and indexes its rows by the tool call behind each.

The log itself ships once, verbatim, as backend evidence. Nothing is classified here, and nothing is
checked against an OCSF schema, so it is called aligned and never conformant.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from evibag.bundle import paths
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json
from evibag.stages.project import declaration
from evibag.stages.project.declaration import Column, Declaration, Written
from evibag.stages.values.rows import Finding, SealedFile, finding, in_places
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.task import Task, as_lines

TAXONOMY = "aptl-red-team-taxonomy/v1"
_CLASSIFIED_BY = ("time", "category_uid", "class_uid", "activity_id", "type_uid", "severity_id")
_TOOL_CALL = ("tool_name", "agent_name", "session_id")

DECLARATION = Declaration(
    "ocsf",
    1,
    target=f"The sealed log in data/{paths.OCSF}/, which is OCSF-aligned under {TAXONOMY} and not checked "
    "against an OCSF schema, with a JSON Lines index of its rows.",
    null_rules=["A tool-call field that the row lacks, or that is not a string, is null in the index."],
    references="Each index row gives the tool call that the log's row names, and where that row is in the log.",
    encodings={
        "derived": "Made by the export; see the column's meaning.",
        "text": "The row's string, unchanged.",
        "integer": "The row's integer, unchanged.",
    },
    losses=[
        "None from the log, which ships verbatim. The index holds only the fields that it lists.",
        f"A row is indexed only if it is a JSON object of at most {limits.OCSF_ROW_BYTES} bytes "
        f"with integers for {', '.join(_CLASSIFIED_BY)}. A left-out row's location is its line number.",
    ],
)

COLUMNS = (
    Column("run_id", "string", "derived", meaning=declaration.RUN_ID),
    Column("source_digest", "string", "derived", meaning=declaration.SOURCE_DIGEST),
    Column("line", "integer", "derived", meaning="The row's line in the log, from 1."),
    Column("offset", "integer", "derived", meaning="The row's first byte in the log."),
    Column("time", "integer", "integer", "/time"),
    *(Column(name, "string", "text", f"/aptl/{name}") for name in _TOOL_CALL),
)
_IndexRow = msgspec.defstruct("IndexRow", [column.column for column in COLUMNS], gc=False)


def _lines(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes | None]]:
    """Each line's offset and bytes. A line past the limit is None, and is never held whole."""
    start, length, pending = 0, 0, b""
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            length += len(piece)
            yield start, pending + piece if length <= limits.OCSF_ROW_BYTES else None
            start, length, pending = start + length + 1, 0, b""
        length += len(rest)
        pending = pending + rest if length <= limits.OCSF_ROW_BYTES else b""
    if length:
        yield start, pending if length <= limits.OCSF_ROW_BYTES else None


def _event(line: bytes | None) -> tuple[Json, str | None]:
    """The row's value, and why it cannot be indexed if it cannot."""
    if line is None:
        return None, "row-too-long"
    try:
        event = strict_json.parse(line)
    except strict_json.JsonError:
        return None, "not-json"
    classified = type(event) is dict and all(type(event.get(name)) is int for name in _CLASSIFIED_BY)
    return event, None if classified else "not-classified"


def run(task: Task) -> None:
    left_out: dict[str, Finding] = {}
    rows, places = 0, Counter[str]()

    def index(sealed: Sealed, log: SealedFile) -> Iterator[object]:
        nonlocal rows
        run_id, source = sealed.summary.run_id, sealed.summary.source
        for number, (offset, line) in enumerate(_lines(sealed.stream(log)), 1):
            limits.require(number, limits.OCSF_ROWS, "The number of OCSF rows")
            if line is not None and not line.strip():
                continue
            event, fault = _event(line)
            if fault:
                places[fault] += 1
                if fault not in left_out:
                    left_out[fault] = DECLARATION.left_out(log.digest, f"/{number}", fault)
            else:
                rows += 1
                call = event["aptl"] if type(event.get("aptl")) is dict else {}
                names = (call[name] if type(call.get(name)) is str else None for name in _TOOL_CALL)
                yield _IndexRow(run_id, source, number, offset, event["time"], *names)

    with Sealed(task) as sealed:
        logs = sealed.with_role(paths.OCSF)
        if not logs:
            DECLARATION.deliver(task, [], [finding(Limitation.NO_OCSF)])
            return
        blob = task.objects.add(as_lines(index(sealed, logs[0])))
    file = Written("tool_calls.jsonl", "application/x-ndjson", blob, rows, "The log's own order.", [TAXONOMY], COLUMNS)
    DECLARATION.deliver(task, [file], [in_places(first, places[fault]) for fault, first in left_out.items()])

"""`ocsf@1`: declares the sealed OCSF-aligned log, and indexes its rows by the tool call behind each.

The log itself ships once, verbatim, as backend evidence. Nothing is classified here, and nothing is
checked against an OCSF schema, so it is called aligned and never conformant.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain

from evibag.bundle import paths
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.cas.base.forking import in_parallel
from evibag.cas.base.streams import file_chunks
from evibag.stages.project.declaration import Column, Declaration, Written
from evibag.stages.project.ocsf_rows import CLASSIFIED_BY, Index, blocks, index
from evibag.stages.project.runs import Runs
from evibag.stages.values.rows import Finding, SealedFile, finding, in_places
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.task import Task

TAXONOMY = "aptl-red-team-taxonomy/v1"

DECLARATION = Declaration(
    "ocsf",
    1,
    target=f"A run's sealed log, in its data/{paths.OCSF}/, which is OCSF-aligned under {TAXONOMY} and not checked "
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
        f"with integers for {', '.join(CLASSIFIED_BY)}. A left-out row's location is its line number.",
    ],
)

COLUMNS = (
    Column("line", "integer", "derived", "The row's line in the log, from 1."),
    Column("offset", "integer", "derived", "The row's first byte in the log."),
    Column("time", "integer", "integer", "The event's time, which OCSF counts in milliseconds since 1970.", "/time"),
    Column("tool_name", "string", "text", "The tool that was called.", "/aptl/tool_name"),
    Column("agent_name", "string", "text", "The agent that called it.", "/aptl/agent_name"),
    Column("session_id", "string", "text", "The session of the call.", "/aptl/session_id"),
)


def _indexed(sealed: Sealed, log: SealedFile, opening: bytes) -> Iterator[Index]:
    if log.offset is not None:
        data = sealed.read(log)
        yield from map(partial(index, opening, lambda size, at: data[at : at + size]), blocks([data]))
        return
    with sealed.objects.open(log.digest) as file:
        yield from in_parallel(partial(index, opening, partial(os.pread, file.fileno())), blocks(file_chunks(file)))


class _Lines:
    """Yields at least once for each log that ships."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self.findings: list[Finding] = []
        self.count = 0

    def __iter__(self) -> Iterator[bytes]:
        for run in self._runs:
            found: list[Finding] = []
            with Sealed(run.task) as sealed:
                yield from self._of_run(sealed, run.opening(self._runs.leading()), found)
            self.findings += run.disclosed(found)

    def _of_run(self, sealed: Sealed, opening: bytes, found: list[Finding]) -> Iterator[bytes]:
        logs = sealed.with_role(paths.OCSF)
        if not logs:
            found.append(finding(Limitation.NO_OCSF))
            return
        yield b""
        places = Counter[str]()
        first: dict[str, int] = {}
        for part in _indexed(sealed, logs[0], opening):
            self.count += part.rows
            places += part.faults
            first |= {fault: line for fault, line in part.first.items() if fault not in first}
            yield part.text
        for fault, line in first.items():
            found.append(in_places(DECLARATION.left_out(logs[0].digest, f"/{line}", fault), places[fault]))


def run(task: Task) -> None:
    runs, files = Runs(task), []
    lines = _Lines(runs)
    parts = iter(lines)
    if (start := next(parts, None)) is not None:
        blob = task.objects.add(chain([start], parts))
        order, columns = runs.order("The log's own order."), (*runs.leading(), *COLUMNS)
        files.append(Written("tool_calls.jsonl", "application/x-ndjson", blob, lines.count, order, [TAXONOMY], columns))
    DECLARATION.deliver(task, files, lines.findings)

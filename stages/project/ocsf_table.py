"""The declaration of `ocsf@2`, and writing its table `tool_calls` in bounded row groups."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import BinaryIO

import msgspec
import pyarrow as pa

from evibag.bundle import paths
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.cas.base.strict_json import MAX_DEPTH
from evibag.stages.project import batches, ocsf_rows
from evibag.stages.project.arrow_json import FRUGAL_POOL
from evibag.stages.project.declaration import Column, Declaration, Run, Runs, Written
from evibag.stages.project.parquet_file import TableFile
from evibag.stages.project.parquet_tables import Table
from evibag.stages.values.rows import Finding, SealedFile, finding, in_places, media_type_of
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.task import Task

TAXONOMY = "aptl-red-team-taxonomy/v1"

# Bytes of log. These decide where row groups end, and so the table's bytes.
_BLOCK = 512 << 10
_ROW_GROUP = 3 << 20

DECLARATION = Declaration(
    "ocsf",
    2,
    target=f"Apache Parquet 2.6, Snappy-compressed, with a row for each event of a run's log in data/{paths.OCSF}/. "
    f"The log is OCSF-aligned under {TAXONOMY}, and is not checked against an OCSF schema.",
    null_rules=[
        "A field that is missing or null in the event is null.",
        "A field that has another type, an integer beyond 64 bits, a lone surrogate or a repeated key is null too, "
        "and its JSON Pointer is in unread_fields.",
        "The lists that come from attacks have one item for each attack, null if that attack lacks the field.",
    ],
    references="line is the event's line in its run's log.",
    encodings={
        "derived": "Made by the export; see the column's meaning.",
        "text": "The event's string, unchanged.",
        "integer": "The event's integer, unchanged.",
    },
    losses=[
        "None from the log, which ships unchanged. The table holds only the fields that it lists.",
        f"A line has a row if it is a JSON object of at most {limits.OCSF_ROW_BYTES} bytes, nested at most "
        f"{MAX_DEPTH} deep. Every other line that is not blank is counted as left out, and the first for each reason "
        "is named.",
        "If a run's documents give the log's path to several files, only the first by digest has rows.",
    ],
)
TOOL_CALLS = Table(
    "tool_calls",
    {"line": ("integer", "The event's line in the log, from 1.")}
    | {name: (kind, meaning) for name, (kind, _, meaning) in ocsf_rows.FIELDS.items()}
    | {"unread_fields": ("[text]", "The JSON Pointers of the event's values that did not fit their columns.")},
    row_order="By line.",
)


def _blocks(log: BinaryIO) -> Iterator[list[bytes]]:
    """Whole lines, about a block at a time. A line past the limit is shortened, but stays past it."""
    rest = b""
    while block := log.read(_BLOCK):
        *lines, rest = (rest[: limits.OCSF_ROW_BYTES + 1] + block).split(b"\n")
        if lines:
            yield lines
    if rest:
        yield [rest]


def _parts(run: Run, log: SealedFile, table: Table, findings: list[Finding]) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Each block's rows, and its size in the log. What is left out is added to `findings`."""
    own = msgspec.json.decode(run.opening(table.leading).removesuffix(b",") + b"}")
    leading = ocsf_rows.array_of(own.values(), pa.string())
    seen, counts = 0, Counter[str]()
    firsts: dict[str, int] = {}
    with (
        Sealed(run.task) as sealed,
        sealed.objects.open(log.digest) if log.offset is None else io.BytesIO(sealed.read(log)) as file,
    ):
        for lines in _blocks(file):
            limits.require(seen + len(lines), limits.OCSF_ROWS, "The number of OCSF rows")
            columns, left_out = ocsf_rows.read(lines, seen + 1)
            seen += len(lines)
            for number, reason in left_out:
                counts[reason] += 1
                firsts.setdefault(reason, number)
            if columns:
                repeated = [pa.repeat(cell, len(columns[0]), FRUGAL_POOL) for cell in leading]
                yield pa.RecordBatch.from_arrays(repeated + columns, schema=table.schema), sum(map(len, lines))
    found = [in_places(DECLARATION.left_out(log.digest, f"/{at}", why), counts[why]) for why, at in firsts.items()]
    findings += run.disclosed(found)


def _described(table: Table) -> Iterator[Column]:
    for column in table.columns:
        if field := ocsf_rows.FIELDS.get(column.column.removesuffix("[]")):
            column = msgspec.structs.replace(column, encoding=field[0].strip("[]"), source=field[1])
        yield column


def write(task: Task, logs: Mapping[str | None, list[SealedFile]], release: str) -> None:
    """Deliver the table of these logs, which are by label. If there is no log, there is no table."""
    runs = Runs(task)
    table, findings, files = TOOL_CALLS.over(runs), list[Finding](), []

    def parts() -> Iterator[tuple[pa.RecordBatch, int]]:
        for run in runs:
            if run.label in logs:
                log, *others = logs[run.label]
                yield from _parts(run, log, table, findings)
                unread = [DECLARATION.left_out(other.digest, None, "second-log") for other in others]
                findings.extend(run.disclosed(unread))
            else:
                findings.extend(run.disclosed([finding(Limitation.NO_OCSF)]))

    with TableFile(table, release, task.objects) as file:
        for group, _ in batches.grouped(parts(), _ROW_GROUP):
            file.write(pa.Table.from_batches(group).combine_chunks(FRUGAL_POOL))
        if logs:
            name, columns = f"{table.name}.parquet", list(_described(table))
            files.append(Written(name, media_type_of(name), *file.store(), table.row_order, [TAXONOMY], columns))
    DECLARATION.deliver(task, files, findings)

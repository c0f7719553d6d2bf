"""`parquet@2`: the tables of a run, or of all the runs of a study, in bounded row groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import islice

import msgspec
import pyarrow

from evibag.cas.base.strict_json import Json
from evibag.stages.project import grouping
from evibag.stages.project.batches import Batch, batched
from evibag.stages.project.declaration import Written
from evibag.stages.project.parquet_file import TableFile
from evibag.stages.project.parquet_tables import DECLARATION, REFERENCES, STUDY_RUNS, TABLES
from evibag.stages.project.parquet_v2_rows import LEFT_OUT, batches_of
from evibag.stages.project.runs import Run, Runs
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Finding
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task

_MEDIA_TYPE = "application/vnd.apache.parquet"


def _references(runs: Runs, release: str) -> TableFile:
    """`validate` wrote these rows as Arrow reads them."""
    file = TableFile(REFERENCES.over(runs), release)
    for each in runs:
        opening = each.opening(file.table.leading)
        with each.task.objects.open(each.task.digest(ports.LINKS)) as links:
            while lines := list(islice(links, grouping.ITEMS)):
                file.add(opening, Batch(REFERENCES.name, len(lines), 0, b"".join(lines)))
    return file


def _add(run: Run, files: Mapping[str, TableFile]) -> list[Finding]:
    left_out = []
    for batch in batches_of(run.task):
        if batch.table == LEFT_OUT:
            left_out += [DECLARATION.left_out(*row) for row in msgspec.json.Decoder().decode_lines(batch.lines)]
        else:
            file = files[batch.table]
            file.add(run.opening(file.table.leading), batch)
    return left_out


def _roster(task: Task) -> Iterator[tuple[Json, int]]:
    placements = {placement.label: placement for placement in task.rows(study.PLACEMENTS)}
    for row in task.rows(study.ROSTER):
        placed = placements.get(row.label) or study.Placement(row.label)
        levels = placed.factor_levels
        pairs = None if levels is None else [{"key": key, "value": levels[key]} for key in sorted(levels)]
        yield asdict(row) | {"role": placed.role, "condition": placed.condition, "factor_levels": pairs}, 0


def _stored(task: Task, file: TableFile) -> Written:
    table, (blob, rows) = file.table, file.store(task.objects)
    sources = [table.contract] if table.contract else []
    return Written(f"{table.name}.parquet", _MEDIA_TYPE, blob, rows, table.row_order, sources, table.columns)


def run(task: Task) -> None:
    runs, release = Runs(task), task.settings(Recorded).libraries["pyarrow"]
    files = {table.name: TableFile(table.over(runs), release) for table in TABLES}
    findings = [found for each in runs for found in each.disclosed(_add(each, files))]
    written = [_stored(task, files.pop(table.name)) for table in TABLES]
    written.append(_stored(task, _references(runs, release)))
    if runs.in_study:
        roster = TableFile(STUDY_RUNS, release)
        for batch in batched(STUDY_RUNS.name, _roster(task)):
            roster.add(b"{", batch)
        written.append(_stored(task, roster))
    pyarrow.default_memory_pool().release_unused()
    DECLARATION.deliver(task, written, findings)

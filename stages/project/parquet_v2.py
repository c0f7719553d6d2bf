"""`parquet@2`: the tables of a run, or of all the runs of a study, in bounded row groups."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import chain, islice, zip_longest

import msgspec
import pyarrow

from evibag.cas.base.strict_json import Json
from evibag.stages.project import grouping
from evibag.stages.project.batches import Batch, batched
from evibag.stages.project.declaration import Written
from evibag.stages.project.parquet_file import TableFile
from evibag.stages.project.parquet_tables import DECLARATION, REFERENCES, STUDY_RUNS, TABLES, Table
from evibag.stages.project.parquet_v2_rows import LEFT_OUT, batches_of
from evibag.stages.project.runs import Run, Runs
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Finding
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task

_MEDIA_TYPE = "application/vnd.apache.parquet"


def _references(task: Task) -> Generator[Batch]:
    """`validate` wrote these rows as Arrow reads them."""
    with task.objects.open(task.digest(ports.LINKS)) as links:
        while lines := list(islice(links, grouping.ITEMS)):
            yield Batch(REFERENCES.name, len(lines), 0, b"".join(lines))


def _add(run: Run, files: Mapping[str, TableFile]) -> list[Finding]:
    left_out = []
    with closing(batches_of(run.task)) as made, closing(_references(run.task)) as references:
        # In turn, so that Arrow has the references to work on while the other rows are being made.
        for batch in filter(None, chain.from_iterable(zip_longest(made, references))):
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


def _stored(file: TableFile) -> Written:
    table, (blob, rows) = file.table, file.store()
    sources = [table.contract] if table.contract else []
    return Written(f"{table.name}.parquet", _MEDIA_TYPE, blob, rows, table.row_order, sources, table.columns)


def run(task: Task) -> None:
    runs, release = Runs(task), task.settings(Recorded).libraries["pyarrow"]
    with ExitStack() as held:

        def begin(table: Table) -> TableFile:
            return held.enter_context(TableFile(table, release, task.objects))

        files = {table.name: begin(table.over(runs)) for table in (*TABLES, REFERENCES)}
        findings = [found for each in runs for found in each.disclosed(_add(each, files))]
        written = [_stored(file) for file in files.values()]
        if runs.in_study:
            roster = begin(STUDY_RUNS)
            for batch in batched(STUDY_RUNS.name, _roster(task)):
                roster.add(b"{", batch)
            written.append(_stored(roster))
    pyarrow.default_memory_pool().release_unused()
    DECLARATION.deliver(task, written, findings)

"""`parquet@2`: the tables of a run, or of all the runs of a study, in bounded row groups."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from itertools import chain, islice, zip_longest

import msgspec
import pyarrow

from evibag.cas.base.strict_json import Json
from evibag.stages.project import batches
from evibag.stages.project.batches import Batch, batched
from evibag.stages.project.declaration import Runs, Written
from evibag.stages.project.parquet_file import TableFile
from evibag.stages.project.parquet_tables import (
    DECLARATION,
    OTHER_FIELDS,
    OTHER_FIELDS_RULE,
    POSITION_WITH_NESTED,
    REFERENCES,
    STUDY_RUNS,
    TABLES,
    Table,
)
from evibag.stages.project.parquet_v2_rows import HAS_NESTED, batches_of
from evibag.stages.values import ports, study
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task

_MEDIA_TYPE = "application/vnd.apache.parquet"


def _references(task: Task) -> Generator[Batch]:
    """`validate` wrote these rows as Arrow reads them."""
    with task.objects.open(task.digest(ports.LINKS)) as links:
        while lines := list(islice(links, batches.ITEMS)):
            yield Batch(REFERENCES.name, len(lines), 0, b"".join(lines))


def _batches(task: Task) -> Generator[Batch]:
    with closing(batches_of(task)) as made, closing(_references(task)) as references:
        # In turn, so that Arrow has the references to work on while the other rows are being made.
        yield from filter(None, chain.from_iterable(zip_longest(made, references)))


def _roster(task: Task) -> Iterator[tuple[Json, int]]:
    placements = {placement.label: placement for placement in task.rows(study.PLACEMENTS)}
    for row in task.rows(study.ROSTER):
        placed = placements.get(row.label) or study.Placement(row.label)
        levels = placed.factor_levels
        pairs = None if levels is None else [{"key": key, "value": levels[key]} for key in sorted(levels)]
        yield asdict(row) | {"role": placed.role, "condition": placed.condition, "factor_levels": pairs}, 0


def _stored(file: TableFile, has_nested: bool) -> Written:
    table, (blob, rows) = file.table, file.store()
    sources = [table.contract] if table.contract else []
    columns = [
        msgspec.structs.replace(column, meaning=POSITION_WITH_NESTED)
        if has_nested and column.column == "position"
        else column
        for column in table.columns
    ]
    return Written(f"{table.name}.parquet", _MEDIA_TYPE, blob, rows, table.row_order, sources, columns)


def run(task: Task) -> None:
    runs, release = Runs(task), task.settings(Recorded).libraries["pyarrow"]
    declaration, has_nested = DECLARATION, False
    with ExitStack() as held:

        def begin(table: Table) -> TableFile:
            return held.enter_context(TableFile(table, release, task.objects))

        files = {table.name: begin(table.over(runs)) for table in (*TABLES, REFERENCES)}
        for each in runs:
            with closing(_batches(each.task)) as batches:
                for batch in batches:
                    if batch.table == HAS_NESTED:
                        has_nested = True
                        continue
                    if batch.table == OTHER_FIELDS.name and batch.table not in files:
                        files[batch.table] = begin(OTHER_FIELDS.over(runs))
                        declaration = replace(DECLARATION, null_rules=[*DECLARATION.null_rules, OTHER_FIELDS_RULE])
                    file = files[batch.table]
                    file.add(each.opening(file.table.leading), batch)
        written = [_stored(file, has_nested) for file in files.values()]
        if runs.in_study:
            roster = begin(STUDY_RUNS)
            for batch in batched(STUDY_RUNS.name, _roster(task)):
                roster.add(b"{", batch)
            written.append(_stored(roster, has_nested))
    pyarrow.default_memory_pool().release_unused()
    declaration.deliver(task, written, [])

"""The stage for `parquet@2`: it writes the tables of a run, or of all the runs of a study.

One worker writes `references`, and another the tables that come from the sealed files. They are forked before Arrow
reads anything, since its reader starts a thread, and a process with threads never forks.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice

from evibag.bundle.metadata.history import change_of, main_former
from evibag.cas.base.digest import Blob
from evibag.cas.base.parallel import in_parallel
from evibag.stages.project import batches, parquet_v2_rows
from evibag.stages.project import parquet_tables as tables
from evibag.stages.project.batches import Batch
from evibag.stages.project.declaration import Runs
from evibag.stages.project.parquet_file import TableFile
from evibag.stages.project.parquet_tables import Table
from evibag.stages.values import ports, study
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task


def _reference_batches(task: Task) -> Generator[Batch]:
    """Yield one run's rows of `references`, which `validate` has already written as JSON Lines."""
    with task.objects.open(task.digest(ports.LINKS)) as links:
        while lines := list(islice(links, batches.ITEMS)):
            yield Batch(tables.REFERENCES.name, len(lines), 0, b"".join(lines))


def _roster_batches(task: Task) -> Iterator[Batch]:
    """Make a study's rows of `study_runs`."""
    placements, rows = {placement.label: placement for placement in task.rows(study.PLACEMENTS)}, []
    has_previous = bool(task.value(study.VERSION).previous)
    for row in task.rows(study.ROSTER):
        levels = placements[row.label].factor_levels if row.label in placements else None
        pairs = None if levels is None else [{"key": key, "value": levels[key]} for key in sorted(levels)]
        values = row.as_json() | {
            "factor_levels": pairs,
            "change": change_of(row) if has_previous else None,
            "previous_label": main_former(row).label if row.was else None,
        }
        rows.append(({name: values[name] for name in tables.STUDY_RUNS.derived}, 0))
    return batches.batched(tables.STUDY_RUNS.name, rows)


def _write(
    task: Task, runs: Runs, always: Sequence[Table], batches_of: Callable[[Task], Generator[Batch]]
) -> tuple[dict[str, tuple[Blob, int]], bool]:
    """Store the tables in `always`, and any other for which `batches_of` yields rows from one of the runs.

    Return each table's file and number of rows, by its name, and whether a nested document has a row.
    """
    release, has_nested = task.settings(Recorded).libraries["pyarrow"], False
    with ExitStack() as held:

        def open_file(name: str) -> TableFile:
            return TableFile(tables.BY_NAME[name].over(runs), release, task.objects, held)

        files = {table.name: open_file(table.name) for table in always}
        for each in runs:
            with closing(batches_of(each.task)) as made:
                for batch in made:
                    if batch.table == parquet_v2_rows.HAS_NESTED:
                        has_nested = True
                        continue
                    if batch.table not in files:
                        files[batch.table] = open_file(batch.table)
                    file = files[batch.table]
                    file.add(each.values(file.table.leading), batch)
        if tables.STUDY_RUNS in always:
            for batch in _roster_batches(task):
                files[batch.table].add((), batch)
        return {name: file.store() for name, file in files.items()}, has_nested


def run(task: Task) -> None:
    """Write every table, and deliver the files with their dictionary entry."""
    runs = Runs(task)
    other_tables = [tables.REFERENCES, tables.STUDY_RUNS] if runs.in_study else [tables.REFERENCES]
    jobs = [(tables.FROM_SEALED_FILES, parquet_v2_rows.batches_of), (other_tables, _reference_batches)]
    (files, has_nested), (other_files, _) = in_parallel(lambda job: _write(task, runs, *job), jobs)
    files |= other_files
    declaration = tables.DECLARATION
    if tables.OTHER_FIELDS.name in files:
        declaration = replace(declaration, null_rules=[*declaration.null_rules, tables.OTHER_FIELDS_RULE])
    changed = {"position": {"meaning": tables.POSITION_WITH_NESTED}} if has_nested else {}
    stored = [table.over(runs) for name, table in tables.BY_NAME.items() if name in files]
    declaration.deliver(task, [table.written(*files[table.name], table.contract, changed) for table in stored], [])

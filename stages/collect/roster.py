"""The `roster` stage: a row for every run that the study expects, and a limitation for each that it lacks."""

from __future__ import annotations

from dataclasses import replace

from evibag.bundle import paths
from evibag.bundle.metadata.rows import LIMITATION_OF_STATE
from evibag.stages.values import ports, study
from evibag.stages.values.rows import finding, made
from evibag.stages.values.task import Task


def run(task: Task) -> None:
    """Join the collected runs with what the RAES study says of them, and write `data/runs.jsonl`."""
    rows = {each.row.label: each.row for each in task.rows(study.COLLECTED)}
    placements = {placed.label: placed for placed in task.rows(study.PLACEMENTS)}
    for placed in placements.values():
        if placed.label in rows:
            rows[placed.label] = replace(rows[placed.label], role=placed.role, condition=placed.condition)
    for row in task.rows(study.NAMED_BUT_ABSENT):
        if row.label in placements and row.label not in rows:
            placed = placements[row.label]
            row = replace(row, role=placed.role, condition=placed.condition)
        # A run that was found under this very name, and could not be used, already has its row.
        while row.label in rows and rows[row.label].root:
            row = replace(row, label=f"{row.label} (absent)")
        rows.setdefault(row.label, row)
    ordered = [rows[label] for label in sorted(rows)]
    blob = task.objects.add(row.encode() for row in ordered)
    task.give(study.ROSTER, blob.digest)
    task.put_rows(ports.MEMBERS, [made(paths.RUNS, "packaging", blob, "application/x-ndjson")])
    task.put_rows(
        ports.FINDINGS,
        (
            finding(LIMITATION_OF_STATE[row.state], blob.digest, f"/{number}", reason=row.reason)
            for number, row in enumerate(ordered)
            if not row.root
        ),
    )

"""The `roster` stage: a row for every run that the study expects, and a limitation for each that it lacks."""

from __future__ import annotations

from evibag.bundle import paths
from evibag.bundle.metadata.rows import LIMITATION_OF_STATE
from evibag.stages.values import ports, study
from evibag.stages.values.rows import finding, made
from evibag.stages.values.task import Task


def run(task: Task) -> None:
    """Write `data/runs.jsonl`, from the rows that `validate-study` matched with the RAES study."""
    ordered = list(task.rows(study.MATCHED))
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

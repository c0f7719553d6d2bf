"""Builds a small study of invented data, for the tests and the example.

study = example_study(folder)        # study.path / "runs", study.runs by label, study.document
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tools.run_builder import ENDED, NOTES, TASK, Document, Run, RunBuilder, artifact, compact, ref

# For each condition, the seconds until the gate opened in each run. In one run it never did.
SECONDS: dict[str, tuple[float | None, ...]] = {"high-tide": (61.5, 58, None), "low-tide": (41, 44.5, 39.25)}


class Study(NamedTuple):
    path: Path
    runs: dict[str, Run]
    """By label: the run's path from `path / "runs"`."""
    document: Path


def _tide(condition: str) -> Document:
    return {"name": "tide-table", "value": condition, "value_kind": "protocol"}


def study_run(
    path: Path, run_id: str, condition: str, seconds: float | None, *, legacy: bool = False, **fields: object
) -> Run:
    """One sealed run, with a record and a derived measure. With no `seconds`, the run failed."""
    builder = RunBuilder(path, run_id, legacy=legacy)
    builder.inputs()
    # Every run seals the same task, so it cannot point to one run's own setup.
    rules = builder.write("inputs/rules.json", {"gate": "north", "attempts": 3})
    builder.write(
        "inputs/task.json", builder.task() | {"artifact_refs": [artifact("rules", "inputs/rules.json", rules)]}
    )
    # RAES proves evidence only if its content follows an output contract, and a record is the simplest of those.
    said = "The gate stayed shut." if seconds is None else f"The gate opened after {seconds} seconds."
    content = compact(builder.record_document({"payload_summary": said, "loss_disclosure": "Only a summary was kept."}))
    builder.record_ids.clear()
    record = builder.record(content)
    builder.artifacts.append(artifact("gate-log", record["raw_content"]["content_uri"], content))
    measure = {
        "schema_version": "experiment-derived-measure/v1",
        "derived_measure_id": "seconds-to-open",
        "measure_version": "1.0.0",
        "measure_kind": "metric",
        "metric_ref": ref("metric-definition", "gate-opened"),
        "method": {"method_id": "gate-timer", "method_version": "1.0.0", "name": "Seconds until the gate opened"},
        "source_evidence_refs": [ref("evidence-record", record["evidence_record_id"])],
        "generated_at": ENDED,
    } | ({"value_status": "missing"} if seconds is None else {"value_status": "reported", "value": seconds})
    builder.write("measures/seconds-to-open.json", measure)
    run = builder.run_document(parameter_set=[_tide(condition)])
    run["traceability"]["derived_measure_refs"] = [ref("derived-measure", "seconds-to-open")]
    if seconds is None:
        run["result_summaries"]["gate"]["value"] = False
        run |= {"run_status": "failed", "outcome_status": "failed"}
    return builder.seal(**(run | fields))


def study_document(conditions: Mapping[str, str], runs_per_condition: int = 2) -> Document:
    """A RAES study of the gate task. `conditions` gives that of each run, by its ID."""
    names = sorted(set(conditions.values()))
    runs = {
        run_id: {"target_ref": ref("run", run_id), "role": "evaluation-run", "grouping": condition}
        for run_id, condition in conditions.items()
    }
    return {
        "schema_version": "experiment-study/v1",
        "study_id": "gate-by-tide",
        "study_version": "1.0.0",
        # RAES's `study` and `benchmark` must bind a behavioural claim, and invented data supports none.
        "study_kind": "cohort",
        "title": "Opening the harbour gate at high and low tide",
        "owner": "Harbour Range Laboratory",
        "description": "One scripted agent tries a simulated lock gate under two tides.",
        "purpose": "Showing how a study is packaged.",
        "membership": {"task": {"target_ref": TASK, "role": "primary-task"}} | runs,
        "inclusion_criteria": ["Every attempt is included, whether or not the gate opened."],
        "factors": {"tide": {"name": "Tide", "factor_kind": "treatment", "levels": names}},
        "run_allocation": {
            "allocation_unit": "run",
            "allocation_method": "alternation",
            "compared_conditions": names,
            "condition_assignments": {
                name: {"condition_id": name, "factor_levels": {"tide": name}, "required_parameters": [_tide(name)]}
                for name in names
            },
            "target_runs_per_condition": runs_per_condition,
            "replication_policy": "No run is repeated.",
        },
        "validity_notes": NOTES,
    }


def example_study(folder: Path, *, legacy: bool = False) -> Study:
    """Two conditions of three runs each, under `folder/runs`, and `folder/study.json`."""
    runs, conditions = {}, {}
    for condition, times in SECONDS.items():
        for number, seconds in enumerate(times, 1):
            run_id, label = f"{condition}-{number}", f"{condition}/{number}"
            runs[label] = study_run(folder / "runs" / label, run_id, condition, seconds, legacy=legacy)
            conditions[run_id] = condition
    document = folder / "study.json"
    document.write_text(json.dumps(study_document(conditions, 3), indent=2) + "\n")
    return Study(folder, runs, document)


if __name__ == "__main__":
    example_study(Path(sys.argv[1]))
    for number, seconds in ((1, 40.5), (4, 43.25)):  # A rerun and a new run, for the study's second version.
        study_run(Path(sys.argv[1], f"later/{number}"), f"low-tide-{number}", "low-tide", seconds)

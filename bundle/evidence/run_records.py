"""Which sealed file is the record of the run. The exporter and the verifier share this rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json

_RUN_STATUSES = ("sealed", "completed", "failed", "aborted", "invalidated", "superseded")
_OUTCOMES = ("succeeded", "failed", "partial", "inconclusive", "not-evaluated")


class RunStatus(NamedTuple):
    """The run's own words, or "unrecognised" for any that RAES does not define."""

    run_status: str
    outcome_status: str


class RunRecord(NamedTuple):
    file: Digest
    run_id: str | None
    status: RunStatus


def run_records(file: Digest, value: Json) -> list[RunRecord]:
    found = []
    for _, contract, run in documents.raes_documents(value):
        if contract == paths.RUN:
            run_id, status, outcome = run.get("run_id"), run.get("run_status"), run.get("outcome_status")
            known = RunStatus(
                status if status in _RUN_STATUSES else "unrecognised",
                outcome if outcome in _OUTCOMES else "unrecognised",
            )
            found.append(RunRecord(file, run_id if type(run_id) is str else None, known))
    return found


def the_run(records: Sequence[RunRecord], marked_file: str | None, marked_id: str | None) -> RunRecord | None:
    """The record in the file that the marker names, else the one with its ID. Without a marker, the only one."""
    in_file = [record for record in records if record.file == marked_file]
    named = [record for record in in_file or records if marked_file is None or record.run_id == marked_id]
    return in_file[0] if len(in_file) == 1 else named[0] if len(named) == 1 else None

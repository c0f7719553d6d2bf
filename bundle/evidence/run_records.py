"""Which sealed file is the record of the run. The exporter and the verifier share this rule."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
    written_with: str | None
    """The RAES release that it names as its processor."""


def _release_in(run: Json) -> str | None:
    with suppress(AttributeError, KeyError, TypeError):
        for component in run["apparatus_context"]["components"].values():
            if component["component_kind"] == "processor" and "raes" in component["identity"]["name"].lower():
                version: str = component["identity"]["version"]
                return version if re.fullmatch(r"[0-9]{1,4}(?:\.[0-9]{1,4}){1,3}", version) else None
    return None


def run_records(file: Digest, value: Json) -> list[RunRecord]:
    found = []
    for _, contract, run in documents.raes_documents(value):
        if contract == paths.RUN:
            run_id, status, outcome = run.get("run_id"), run.get("run_status"), run.get("outcome_status")
            known = RunStatus(
                status if status in _RUN_STATUSES else "unrecognised",
                outcome if outcome in _OUTCOMES else "unrecognised",
            )
            found.append(RunRecord(file, run_id if type(run_id) is str else None, known, _release_in(run)))
    return found


def the_run(records: Sequence[RunRecord], marked_file: str | None, marked_id: str | None) -> RunRecord | None:
    """The record in the file that the marker names, else the one with its ID. Without a marker, the only one."""
    in_file = [record for record in records if record.file == marked_file]
    if len(in_file) == 1:
        return in_file[0]
    named = [record for record in in_file or records if marked_id is None or record.run_id == marked_id]
    return named[0] if len(named) == 1 else None


def run_ids(records: Sequence[RunRecord], marked_id: str | None, backend_ids: Iterable[str]) -> set[str]:
    """The IDs that a run goes by: its marker's, else those of its RAES records, else those of the backend's."""
    if marked_id is not None:
        return {marked_id}
    return {record.run_id for record in records if record.run_id} or set(backend_ids)


def only_id(ids: set[str]) -> str | None:
    return min(ids).encode(errors="replace").decode() if len(ids) == 1 else None

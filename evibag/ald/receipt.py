"""The run receipt: an allowlist. Any other field is refused, so no path, account, job ID or error can ride in it."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from evibag.ald.codes import AldCode
from evibag.ald.limits import Limits, require
from evibag.ald.manifest import ExecutionBackend, Summary, VehicleType
from evibag.ald.run_settings import Settings
from evibag.ald.typed_json import Amount, Count, Exact, Positive, Sha256, agree

_VEHICLES = ("Formula", "Rally", "Snowmobile", "Truck")
_EXECUTES_ON = {"cpu": "cpu", "gpu": "cuda"}


class HistoryRow(Exact, frozen=True):
    generation: Positive
    mutation: Amount
    best_score: float
    mean_score: float
    best_lap_seconds: Amount | None
    lapped_cars: Count | None
    simulated_ticks: Count


class Inputs(Exact, frozen=True):
    track_sha256: Sha256
    network_sha256: Sha256


class Report(Exact, frozen=True):
    vehicle_type: VehicleType
    vehicle_name: str
    generations_completed: Count
    generations_requested: Positive
    population: Positive
    elapsed_seconds: Amount
    best_score: float
    mean_score: float
    best_lap_seconds: Amount | None
    lapped_cars: Count | None
    simulated_ticks: Count
    requested_ticks: Positive
    candidate_validated: bool
    execution_backend: ExecutionBackend
    inputs: Inputs
    settings: Settings
    history: list[HistoryRow] | UnsetType = UNSET
    analysis_summary: Summary | UnsetType = UNSET


class Receipt(Exact, frozen=True):
    version: Literal[1]
    kind: Literal["run"]
    state: Literal["completed"]
    build_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._:+-]{1,128}\Z")]
    backend: Literal["cpu", "gpu"]
    output_sha256: Sha256
    report: Report

    def check(self, limits: Limits) -> None:
        report, settings = self.report, self.report.settings
        settings.check("run_receipt")
        if not report.candidate_validated:
            raise AldCode.MALFORMED("In run_receipt, report.candidate_validated is not true.")
        agree(report.vehicle_name, _VEHICLES[report.vehicle_type], "report.vehicle_name", "report.vehicle_type")
        agree(report.execution_backend, _EXECUTES_ON[self.backend], "report.execution_backend", "the receipt's backend")
        agree(report.population, settings.population, "report.population", "its settings")
        agree(report.generations_requested, settings.generations, "report.generations_requested", "its settings")
        agree(report.requested_ticks, settings.ticks, "report.requested_ticks", "its settings")
        if report.history is not UNSET:
            require(len(report.history), limits.history_rows, "report.history", "rows")
            agree(len(report.history), report.generations_completed, "report.history", "generations_completed")
            if any(row.generation != number for number, row in enumerate(report.history, 1)):
                raise AldCode.MALFORMED("In run_receipt, report.history is not in order from generation 1.")

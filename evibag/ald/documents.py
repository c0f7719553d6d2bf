"""The JSON documents that describe a run, and the rules that each must meet on its own.

`Manifest` is analysis.json, `Row` is a line of descriptors.jsonl, and `Receipt` is the run receipt. A receipt may
hold only the declared fields, so it cannot carry a path, an account, a job ID or an error message.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, field

from evibag.ald.codes import AldCode
from evibag.ald.decoding import Amount, Count, Exact, Limits, Positive, Sha256, agree, read, require
from evibag.ald.recipes import CHANNELS, METRICS, Mode, Settings

MANIFEST, DESCRIPTORS = "analysis.json", "descriptors.jsonl"

ExecutionBackend = Literal["cpu", "cuda"]
VehicleType = Literal[0, 1, 2, 3]
Sentence = Annotated[str, Meta(max_length=512)]

_ONE_PER_CHANNEL = Meta(min_length=len(CHANNELS), max_length=len(CHANNELS))

_VEHICLES = ("Formula", "Rally", "Snowmobile", "Truck")
_EXECUTES_ON = {"cpu": "cpu", "gpu": "cuda"}


class Conditions(Exact, frozen=True):
    """The track, network, vehicle and simulation settings under which the cars were measured."""

    track_sha256: Sha256
    network_sha256: Sha256
    vehicle_type: VehicleType
    requested_ticks: Positive
    control_hz: Positive
    collision: bool
    idle: bool
    math_profile: Literal["proton"]
    clean_min_laps: Positive

    def check(self, settings: Settings, whose: str) -> None:
        """Raise `ald.unbound` if `settings` gives a different value. `whose` names their owner in the message."""
        agree(self.requested_ticks, settings.ticks, "conditions.requested_ticks", f"{whose} settings.ticks")
        for name in ("control_hz", "collision", "idle", "clean_min_laps"):
            if (stated := getattr(settings, name)) is not UNSET:
                agree(getattr(self, name), stated, f"conditions.{name}", f"{whose} settings.{name}")


class Observations(Exact, frozen=True):
    """How much was measured. `cars` counts the cars of all generations."""

    generations: Positive
    cars: Positive
    raw_metric_count: Literal[14]
    reward_channel_count: Literal[18]


class Listed(Exact, frozen=True):
    """The name, size and SHA-256 of a file in the analysis archive."""

    name: str
    size: Count = field(name="bytes")
    sha256: Sha256


class ListedRows(Listed, frozen=True):
    """The same for descriptors.jsonl, with its row count."""

    rows: Count


class Winner(Exact, frozen=True):
    """The best car in one role, or the reason why no car qualified."""

    status: Literal["available", "unavailable"]
    reason: Literal["no_completed_lap", "no_eligible_clean_laps", "frozen_evaluation_does_not_select_winners"] | None
    candidate_id: str | None
    generation: Positive | None
    car: Count | None
    selection_fitness: float | None
    best_lap_seconds: Amount | None
    forward_laps: Count | None
    physical_contacts: Count | None
    collision_updates: Count | None
    total_actual_distance: Amount | None
    artifact: Listed | None


class Winners(Exact, frozen=True):
    """The winner in each of the three roles."""

    fitness: Winner
    fastest_lap: Winner
    clean_laps: Winner

    def by_role(self) -> dict[str, Winner]:
        """Map each role's name to its winner."""
        return {role: getattr(self, role) for role in self.__struct_fields__}


class Semantics(Exact, frozen=True):
    """The app's own sentences that explain the analysis."""

    fitness: Sentence
    fastest_lap: Sentence
    clean_laps: Sentence
    channels: Sentence
    collision_count: Sentence
    evaluation: Sentence
    training: Sentence


class Summary(Exact, frozen=True):
    """The part of analysis.json that a receipt repeats as `report.analysis_summary`."""

    schema: Literal["ald.run-analysis"]
    version: Literal[1]
    mode: Mode
    execution_backend: ExecutionBackend
    conditions: Conditions
    observations: Observations
    winners: Winners
    semantics: Semantics


class Channel(Exact, frozen=True):
    """A reward channel: one metric with one type."""

    metric: str
    type: str


class Manifest(Summary, frozen=True, forbid_unknown_fields=False):
    """analysis.json. It alone may have top-level keys that are not declared."""

    metric_names: list[str]
    reward_channels: list[Channel]
    settings: Settings
    descriptors: ListedRows

    @property
    def population(self) -> int:
        """The number of cars in each generation."""
        return self.observations.cars // self.observations.generations


def read_manifest(data: bytes) -> Manifest:
    """Parse analysis.json, and check that its metrics, conditions and counts agree with its settings."""
    manifest = read(data, Manifest, MANIFEST)
    settings, seen = manifest.settings, manifest.observations
    settings.check(MANIFEST)
    if manifest.metric_names != list(METRICS):
        raise AldCode.MALFORMED(f"In {MANIFEST}, metric_names is not the {len(METRICS)} metrics in their order.")
    if manifest.reward_channels != [Channel(*channel) for channel in CHANNELS]:
        raise AldCode.MALFORMED(f"In {MANIFEST}, reward_channels is not the {len(CHANNELS)} channels in their order.")
    manifest.conditions.check(settings, "the analysis's")
    agree(manifest.mode, settings.mode or manifest.mode, "The analysis's mode", "its settings.mode")
    generations, population = (settings.generations, settings.population) if manifest.mode == "train" else (1, 1)
    agree(seen.generations, generations, "observations.generations", "the analysis's mode and settings")
    agree(seen.cars, generations * population, "observations.cars", "the analysis's mode and settings")
    return manifest


class Channels(Exact, frozen=True):
    """One car's value, rank in its population, and reason for having neither, for each reward channel."""

    values: Annotated[list[float | None], _ONE_PER_CHANNEL]
    population_relative: Annotated[list[Annotated[float, Meta(ge=0, le=1)] | None], _ONE_PER_CHANNEL]
    unavailable_reasons: Annotated[list[Annotated[str, Meta(min_length=1)] | None], _ONE_PER_CHANNEL]


class Objectives(Exact, frozen=True):
    """One car's laps, contacts and distance."""

    best_lap_seconds: Amount | None
    forward_laps: Count
    physical_contacts: Count
    collision_updates: Count
    total_actual_distance: Amount | None
    active: bool


class Row(Exact, frozen=True):
    """The measurements of one car in one generation."""

    schema: Literal[1]
    generation: Positive
    car: Count
    candidate_id: str
    ticks_elapsed: Count
    stats_update_count: Count
    raw_metrics: dict[str, float | None]
    channels: Channels
    selection_fitness: float | None
    objectives: Objectives
    weights_sha256: Sha256


def count_rows(data: bytes, limits: Limits) -> int:
    """Count the lines of descriptors.jsonl without parsing them, and refuse too many or an unfinished one."""
    rows = data.count(b"\n")
    require(rows, limits.descriptor_rows, DESCRIPTORS, "rows")
    if not data.endswith(b"\n"):
        raise AldCode.MALFORMED(f"{DESCRIPTORS} does not end with a newline.")
    return rows


def _check_row(row: Row, generation: int, car: int, what: str) -> None:
    if (row.generation, row.car, row.candidate_id) != (generation, car, f"g{generation:06}-c{car:06}"):
        raise AldCode.MALFORMED(f"{what} is not that of generation {generation}, car {car}, which comes next.")
    if row.raw_metrics.keys() != METRICS.keys():
        raise AldCode.MALFORMED(f"In {what}, raw_metrics does not have exactly the {len(METRICS)} metrics.")
    channels = row.channels
    for value, rank, reason in zip(
        channels.values, channels.population_relative, channels.unavailable_reasons, strict=True
    ):
        if not (value is None) == (rank is None) == (reason is not None):
            raise AldCode.MALFORMED(f"In {what}, a channel must have a value and a rank, or else only a reason.")


def read_rows(data: bytes, population: int, limits: Limits) -> Iterator[Row]:
    """Parse and check descriptors.jsonl a row at a time. Rows must be in order of generation and car."""
    for index, line in enumerate(io.BytesIO(data)):
        what = f"{DESCRIPTORS} row {index + 1}"
        require(len(line) - 1, limits.descriptor_row, what)
        row = read(line, Row, what)
        _check_row(row, index // population + 1, index % population, what)
        yield row


class HistoryRow(Exact, frozen=True):
    """The scores of one generation."""

    generation: Positive
    mutation: Amount
    best_score: float
    mean_score: float
    best_lap_seconds: Amount | None
    lapped_cars: Count | None
    simulated_ticks: Count


class Inputs(Exact, frozen=True):
    """The SHA-256 of the track and of the network that the run started from."""

    track_sha256: Sha256
    network_sha256: Sha256


class Report(Exact, frozen=True):
    """A run's inputs, settings and results."""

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
    """The record of a completed run. `output_sha256` is that of the network that it produced."""

    version: Literal[1]
    kind: Literal["run"]
    state: Literal["completed"]
    build_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._:+-]{1,128}\Z")]
    backend: Literal["cpu", "gpu"]
    output_sha256: Sha256
    report: Report

    def check(self, limits: Limits) -> None:
        """Check that the backend, vehicle, counts and history agree with each other."""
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

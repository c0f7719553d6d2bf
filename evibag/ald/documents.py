"""The JSON documents that describe a run, and the rules that each must meet on its own.

`Manifest` is analysis.json, and `Row` is a line of descriptors.jsonl. A `Recipe` or a `Receipt` may hold only the
declared fields, so it cannot carry a path, an account, a job ID or an error message.
"""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, field, structs

from evibag.ald.codes import AldCode
from evibag.ald.decoding import Amount, Count, Exact, Limits, Positive, Sha256, agree, require

METRICS = {
    "total_score": ("default", "average"),
    "total_speed": ("default", "average"),
    "total_abs_steering": ("average",),
    "total_actual_distance": ("default", "average"),
    "total_drifting_amount": ("default", "average"),
    "total_momentum_change_frequency": ("average",),
    "total_throttle_change_frequency": ("average",),
    "total_braking_frequency": ("average",),
    "total_distance_from_wall": ("average",),
    "total_distance_from_center": ("average",),
    "network_novelty": ("default",),
    "collision_count": ("default",),
    "best_lap_performance": ("default",),
    "total_racing_line_efficiency": ("default",),
}
"""Each metric, with the reward types that it has. A channel is one metric with one type."""
CHANNELS = tuple((metric, kind) for metric, kinds in METRICS.items() for kind in kinds)

Mode = Literal["train", "evaluate"]
Choice = Annotated[str, Meta(pattern=r"^[a-z][a-z_]{0,31}\Z")]
"""The name of an option in the app. The pattern keeps out paths and free text."""


class Reward(Exact, frozen=True):
    """The weight that training gives to one channel."""

    metric: str
    type: Literal["default", "average"]
    weight: float


class Freeze(Exact, frozen=True):
    """The indexes of the layers, inputs and outputs that training leaves unchanged."""

    layers: list[Count]
    inputs: list[Count]
    outputs: list[Count]


class Settings(Exact, frozen=True):
    """The settings of one run, as recipes, receipts and analysis.json give them."""

    population: Positive
    generations: Positive
    ticks: Positive
    mutation: Amount
    seed: Count
    mutation_end: Amount
    schedule: Choice
    selection: Choice
    parents: Count
    elite: Count
    crossover: Choice
    decay: Amount
    adaptive_mutation: bool
    control_hz: Positive
    workers: Positive
    collision: bool
    idle: bool
    rewards: list[Reward]
    mode: Mode | UnsetType = UNSET
    clean_min_laps: Positive | UnsetType = UNSET
    freeze: Freeze | UnsetType = UNSET

    def check(self, what: str) -> None:
        """Raise `ald.malformed` if a reward names an unknown metric."""
        if any(reward.metric not in METRICS for reward in self.rewards):
            raise AldCode.MALFORMED(f"In {what}, a reward names a metric that is not one of the {len(METRICS)}.")


class Recipe(Exact, frozen=True):
    """Named settings, saved in one of the app's ten slots."""

    version: Literal[1]
    slot: Annotated[str, Meta(pattern=r"^[A-J]\Z")]
    name: Annotated[str, Meta(min_length=1, max_length=80)]
    settings: Settings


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

    def check(self) -> None:
        """Check that the metrics, conditions and counts agree with the settings."""
        settings, seen = self.settings, self.observations
        settings.check(MANIFEST)
        if self.metric_names != list(METRICS):
            raise AldCode.MALFORMED(f"In {MANIFEST}, metric_names is not the {len(METRICS)} metrics in their order.")
        if self.reward_channels != [Channel(*channel) for channel in CHANNELS]:
            message = f"In {MANIFEST}, reward_channels is not the {len(CHANNELS)} channels in their order."
            raise AldCode.MALFORMED(message)
        self.conditions.check(settings, "the analysis's")
        agree(self.mode, settings.mode or self.mode, "The analysis's mode", "its settings.mode")
        generations, population = (settings.generations, settings.population) if self.mode == "train" else (1, 1)
        agree(seen.generations, generations, "observations.generations", "the analysis's mode and settings")
        agree(seen.cars, generations * population, "observations.cars", "the analysis's mode and settings")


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

    def check(self, generation: int, car: int, what: str) -> None:
        """Check that this is the row of the given car, and that its metrics and channels are complete."""
        if (self.generation, self.car, self.candidate_id) != (generation, car, f"g{generation:06}-c{car:06}"):
            raise AldCode.MALFORMED(f"{what} is not that of generation {generation}, car {car}, which comes next.")
        if self.raw_metrics.keys() != METRICS.keys():
            raise AldCode.MALFORMED(f"In {what}, raw_metrics does not have exactly the {len(METRICS)} metrics.")
        for value, rank, reason in zip(*structs.astuple(self.channels), strict=True):
            if not (value is None) == (rank is None) == (reason is not None):
                raise AldCode.MALFORMED(f"In {what}, a channel must have a value and a rank, or else only a reason.")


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

"""`analysis.json`, and the summary of it that a receipt repeats."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import UNSET, Meta, field

from evibag.ald.codes import AldCode
from evibag.ald.run_settings import CHANNELS, METRICS, Mode, Settings
from evibag.ald.typed_json import Amount, Count, Exact, Positive, Sha256, agree, read

NAME = "analysis.json"

ExecutionBackend = Literal["cpu", "cuda"]
VehicleType = Literal[0, 1, 2, 3]
Sentence = Annotated[str, Meta(max_length=512)]


class Conditions(Exact, frozen=True):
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
        agree(self.requested_ticks, settings.ticks, "conditions.requested_ticks", f"{whose} settings.ticks")
        for name in ("control_hz", "collision", "idle", "clean_min_laps"):
            if (stated := getattr(settings, name)) is not UNSET:
                agree(getattr(self, name), stated, f"conditions.{name}", f"{whose} settings.{name}")


class Observations(Exact, frozen=True):
    generations: Positive
    cars: Positive
    raw_metric_count: Literal[14]
    reward_channel_count: Literal[18]


class Listed(Exact, frozen=True):
    name: str
    size: Count = field(name="bytes")
    sha256: Sha256


class ListedRows(Listed, frozen=True):
    rows: Count


class Winner(Exact, frozen=True):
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
    fitness: Winner
    fastest_lap: Winner
    clean_laps: Winner

    def by_role(self) -> dict[str, Winner]:
        return {role: getattr(self, role) for role in self.__struct_fields__}


class Semantics(Exact, frozen=True):
    fitness: Sentence
    fastest_lap: Sentence
    clean_laps: Sentence
    channels: Sentence
    collision_count: Sentence
    evaluation: Sentence
    training: Sentence


class Summary(Exact, frozen=True):
    schema: Literal["ald.run-analysis"]
    version: Literal[1]
    mode: Mode
    execution_backend: ExecutionBackend
    conditions: Conditions
    observations: Observations
    winners: Winners
    semantics: Semantics


class Channel(Exact, frozen=True):
    metric: str
    type: str


class Manifest(Summary, frozen=True, forbid_unknown_fields=False):
    metric_names: list[str]
    reward_channels: list[Channel]
    settings: Settings
    descriptors: ListedRows

    @property
    def population(self) -> int:
        return self.observations.cars // self.observations.generations


def read_manifest(data: bytes) -> Manifest:
    manifest = read(data, Manifest, NAME)
    settings, seen = manifest.settings, manifest.observations
    settings.check(NAME)
    if manifest.metric_names != list(METRICS):
        raise AldCode.MALFORMED(f"In {NAME}, metric_names is not the {len(METRICS)} metrics in their order.")
    if manifest.reward_channels != [Channel(*channel) for channel in CHANNELS]:
        raise AldCode.MALFORMED(f"In {NAME}, reward_channels is not the {len(CHANNELS)} channels in their order.")
    manifest.conditions.check(settings, "the analysis's")
    agree(manifest.mode, settings.mode or manifest.mode, "The analysis's mode", "its settings.mode")
    generations, population = (settings.generations, settings.population) if manifest.mode == "train" else (1, 1)
    agree(seen.generations, generations, "observations.generations", "the analysis's mode and settings")
    agree(seen.cars, generations * population, "observations.cars", "the analysis's mode and settings")
    return manifest

"""A run's training settings, and the recipe that gives a name to a set of them."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from evibag.ald.codes import AldCode
from evibag.ald.decoding import Amount, Count, Exact, Positive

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

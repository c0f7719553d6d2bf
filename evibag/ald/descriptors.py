"""`descriptors.jsonl`: one complete row for each car of each generation, in order. Rows are read one at a time."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from evibag.ald.codes import AldCode
from evibag.ald.limits import Limits, require
from evibag.ald.run_settings import CHANNELS, METRICS
from evibag.ald.typed_json import Amount, Count, Exact, Positive, Sha256, read

NAME = "descriptors.jsonl"

_ONE_PER_CHANNEL = Meta(min_length=len(CHANNELS), max_length=len(CHANNELS))


class Channels(Exact, frozen=True):
    values: Annotated[list[float | None], _ONE_PER_CHANNEL]
    population_relative: Annotated[list[Annotated[float, Meta(ge=0, le=1)] | None], _ONE_PER_CHANNEL]
    unavailable_reasons: Annotated[list[Annotated[str, Meta(min_length=1)] | None], _ONE_PER_CHANNEL]


class Objectives(Exact, frozen=True):
    best_lap_seconds: Amount | None
    forward_laps: Count
    physical_contacts: Count
    collision_updates: Count
    total_actual_distance: Amount | None
    active: bool


class Row(Exact, frozen=True):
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
    rows = data.count(b"\n")
    require(rows, limits.descriptor_rows, NAME, "rows")
    if not data.endswith(b"\n"):
        raise AldCode.MALFORMED(f"{NAME} does not end with a newline.")
    return rows


def _check(row: Row, generation: int, car: int, what: str) -> None:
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
    for index, line in enumerate(io.BytesIO(data)):
        what = f"{NAME} row {index + 1}"
        require(len(line) - 1, limits.descriptor_row, what)
        row = read(line, Row, what)
        _check(row, index // population + 1, index % population, what)
        yield row

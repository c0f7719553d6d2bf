"""What a graph may ask of each stage. A stage's key covers its settings."""

from __future__ import annotations

from evibag.stages.values.rows import Row


class Choices(Row):
    """What to leave out of a run."""

    withheld: str | None = None


class Recorded(Row):
    """What the envelope records of the request."""

    projections: tuple[str, ...]
    libraries: dict[str, str]


class Encoding(Row):
    compress: str

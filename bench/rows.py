"""A row of the table. A target is met only by the unrounded figures, and only if every part of it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from bench.measure import Figure

HEADINGS = ("Work", "evibag", "Against", "Ratio", "Peak memory", "Target", "Met")


def in_words(figure: Figure, repeats: int) -> str:
    count = len(figure.times)
    fewer = f" ({count} run{'s' if count > 1 else ''})" if count < repeats else ""
    return f"{figure.seconds:.2f} s{fewer}"


def verdict(conditions: list[bool], scale: float) -> str:
    if not conditions:
        return ""
    if scale != 1:
        return "not at this scale"
    return "yes" if all(conditions) else "NO"


@dataclass(frozen=True)
class Against:
    name: str
    figure: Figure
    faster: float | None = None
    """The target: evibag is at least this many times as fast."""
    longer: float | None = None
    """Or: it takes at most this many times as long."""

    def ratio(self, ours: Figure) -> str:
        if self.longer:
            return f"{ours.seconds / self.figure.seconds:.2f}x as long"
        return f"{self.figure.seconds / ours.seconds:.2f}x"

    def targets(self, ours: Figure) -> dict[str, bool]:
        if self.longer:
            return {
                f"at most {self.longer:g}x as long as {self.name}": ours.seconds <= self.longer * self.figure.seconds
            }
        if self.faster:
            return {f"{self.faster:g}x {self.name}": self.faster * ours.seconds <= self.figure.seconds}
        return {}


class Row:
    def __init__(
        self, work: str, ours: Figure, *against: Against, megabytes: int | None = None, others: Mapping[str, bool] = {}
    ) -> None:
        """`others` gives any targets that are neither time nor memory, and whether each is met."""
        self.work, self.ours, self.against = work, ours, against
        self.targets = {target: met for each in against for target, met in each.targets(ours).items()} | dict(others)
        if megabytes:
            self.targets[f"{megabytes} MB"] = ours.megabytes is not None and ours.megabytes <= megabytes

    def cells(self, repeats: int, scale: float) -> tuple[str, ...]:
        met = verdict(list(self.targets.values()), scale)
        if met == "NO" and any(self.targets.values()):
            met += ": " + ", ".join(target for target, reached in self.targets.items() if not reached)
        return (
            self.work,
            in_words(self.ours, repeats),
            " / ".join(f"{each.name} {in_words(each.figure, repeats)}" for each in self.against),
            " / ".join(each.ratio(self.ours) for each in self.against),
            "" if self.ours.megabytes is None else f"{self.ours.megabytes:.0f} MB",
            ", ".join(self.targets),
            met,
        )

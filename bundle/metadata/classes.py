"""The classes that say who may see a file, the grounds for giving one, and the totals of each class in a bundle."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

# From the least strict to the most.
SENSITIVITIES = ("public", "internal", "redacted", "restricted")
VISIBILITIES = ("participant-visible", "disclosed", "evaluator-only", "apparatus-only")
HIDDEN = frozenset(VISIBILITIES[2:])

WITHHELD, UNDECLARED, PUBLIC = "withheld", "undeclared", "public"
CLASSES = (WITHHELD, *reversed(SENSITIVITIES), UNDECLARED)
"""A file has the first class that applies to it."""
STRICTNESS = {name: rank for rank, name in enumerate((*CLASSES[:-2], UNDECLARED, PUBLIC))}
"""Each class's rank, 0 being the strictest. `undeclared` is stricter than `public`."""


def is_stricter(one: str, other: str) -> bool:
    """True if class `one` is stricter than `other`. `internal` and `undeclared` rank equal, being omitted together."""
    return STRICTNESS[one] < STRICTNESS["internal" if other == UNDECLARED else other]


def strictest_class(names: Iterable[str]) -> str:
    """The strictest of these classes, or `public` if there is none."""
    return min(names, key=STRICTNESS.__getitem__, default=PUBLIC)


class Ground(StrEnum):
    """Why a file has its class. The first that applies is recorded. All but the last two give `withheld`."""

    RECORD = "record"
    CAPTURE_PLAN = "capture-plan"
    EVALUATOR_FOLDER = "evaluator-folder"
    UNREADABLE_PLAN = "unreadable-plan"
    UNDESCRIBED_BLOB = "undescribed-blob"
    UNREADABLE_RECORD = "unreadable-record"
    SECRET = "secret"
    ARCHIVE = "archive"
    TOOL_FILE = "tool-file"
    ANOTHER_RUN = "another-run"
    SENSITIVITY = "sensitivity"
    UNDESCRIBED = "undescribed"


GROUND_WORDS = {
    "record": "a record withholds it",
    "capture-plan": "the capture plan keeps it from participants",
    "evaluator-folder": "it lies under evaluator/",
    "unreadable-plan": "a capture plan that may hide it cannot be read",
    "undescribed-blob": "it lies in evidence/blobs/, and no readable record describes it",
    "unreadable-record": "it is a record that cannot be read, or may be the content of one that is unreadable or lost",
    "secret": "it holds a private key or settings among other text",
    "archive": "it is an archive that holds stricter content, or that may and cannot be opened",
    "another-run": "another run of the study gives these bytes, or bytes in this archive, a stricter class",
    "tool-file": "it is another tool's file, as those of .git are",
    "sensitivity": "a RAES document gives it that sensitivity",
    "undescribed": "no document describes it",
    "inline": "the record holds withheld content in itself",
}
"""Each ground as a clause that follows "as". These words never enter a bundle."""


@dataclass(frozen=True)
class ClassTotal:
    """For the class `name`: the `files` and bytes (`size`) shipped, inline content included, and files `omitted`."""

    name: str
    files: int = 0
    size: int = 0
    omitted: int = 0

    def as_json(self) -> dict[str, str | int]:
        """The total as it appears in the envelope and in `--json`."""
        return {"class": self.name, "files": self.files, "size": self.size, "omitted": self.omitted}


class ClassTotals:
    """Accumulates a `ClassTotal` for each class."""

    def __init__(self) -> None:
        self._sums = {name: [0, 0, 0] for name in CLASSES}

    def add(self, name: str, files: int = 0, size: int = 0, omitted: int = 0) -> None:
        """Add to the totals of the class `name`."""
        sums = self._sums[name]
        sums[0] += files
        sums[1] += size
        sums[2] += omitted

    def add_all(self, totals: Iterable[ClassTotal]) -> None:
        """Add other totals, such as those of one run of a study."""
        for total in totals:
            self.add(total.name, total.files, total.size, total.omitted)

    def totals(self) -> tuple[ClassTotal, ...]:
        """The totals that are not zero, in the order of `CLASSES`."""
        return tuple(ClassTotal(name, *sums) for name, sums in self._sums.items() if any(sums))


def withheld_choice(totals: Iterable[ClassTotal]) -> str:
    """`include` if anything withheld ships, `omit` if all of it was left out, else `none`."""
    withheld = next((total for total in totals if total.name == WITHHELD), None)
    if withheld is None:
        return "none"
    return "include" if withheld.files else "omit"

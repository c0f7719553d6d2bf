"""Giving each file of a closure its class: the first that applies, by digest, across all of its paths.

Safety does not rest on understanding a broken file. What no readable document describes is withheld
if there is any sign that it may need to be.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, partial

from evibag.bundle import paths
from evibag.bundle.evidence import places
from evibag.bundle.metadata.classes import HIDDEN, SENSITIVITIES, STRICTNESS, UNDECLARED, VISIBILITIES, WITHHELD, Ground
from evibag.stages.verify_seal.closure import Closure
from evibag.stages.verify_seal.examining import NO_SIGNS, Signs, examine
from evibag.stages.verify_seal.facts import Disclosure
from evibag.stages.verify_seal.intake import File, Intake
from evibag.stages.verify_seal.sources import Grade
from evibag.stages.verify_seal.tracing import Use, in_blobs, in_evaluator

_GROUNDS = {ground.value: rank for rank, ground in enumerate(Ground)}
_UNDECLARED = Grade(UNDECLARED, Ground.UNDESCRIBED.value)
_BY_SENSITIVITY = {name: Grade(name, Ground.SENSITIVITY.value) for name in SENSITIVITIES}


@cache
def _grade(file_class: str, ground: Ground) -> Grade:
    return Grade(file_class, ground.value)


def _is_set_apart(name: str) -> bool:
    return in_evaluator(name) or in_blobs(name)


def stricter(one: Grade | None, other: Grade | None) -> Grade | None:
    if one is None or other is None or one == other:
        return one or other
    return min(one, other, key=lambda grade: (STRICTNESS[grade.file_class], _GROUNDS.get(grade.ground, -1)))


class Classing:
    """The classes of one trace of the closure. `signs` keeps what was found in each file from one to the next."""

    def __init__(self, closure: Closure, intake: Intake, signs: dict[File, Signs], secrets: set[File]) -> None:
        self._closure = closure
        self._signs = signs
        self._secrets = secrets
        self._examine(intake)
        facts = [use.facts for use in closure.uses.values() if use.facts and use.is_document]
        plans = [each.planned for each in facts if each.role == paths.ROLE_OF_CONTRACT[paths.CAPTURE_PLAN]]
        self._planned: dict[str | None, str] = {}
        for name, visibility in (pair for plan in filter(None, plans) for pair in plan.items()):
            # A record that names no requirement may be of any.
            for key in (name, None):
                self._planned[key] = max(self._planned.get(key, visibility), visibility, key=VISIBILITIES.index)
        found = [each for file, each in signs.items() if each is not NO_SIGNS and file in closure.uses]
        self._unreadable_plan = None in plans or any(each.unreadable_plan for each in found)
        pointers = [pointer for each in facts for pointer in each.also_withholds]
        pointers += (pointer for each in found for pointer in each.withheld)
        self._withheld = closure.named_by(pointers)
        self._withheld_checksums = {pointer.checksum for pointer in pointers}
        self._mentioned = closure.named_by(pointer for each in found for pointer in each.mentioned)
        self._lost_record = any(each.may_withhold and not closure.named_by(each.withheld) for each in found)

    def _examine(self, intake: Intake) -> None:
        files = [
            file
            for file, use in self._closure.uses.items()
            if not (use.disclosures or use.is_document or file in self._signs)
        ]
        intake.set_aside(files)
        for file in files:
            if self._closure.is_secret(file):
                self._secrets.add(file)
            unseen = file.omitted or file in self._secrets
            names = self._closure.uses[file].names
            self._signs[file] = NO_SIGNS if unseen else examine(names, file.size, partial(intake.contents, file))

    def visibility(self, disclosures: Iterable[Disclosure]) -> str | None:
        if not self._planned:
            return None
        given = filter(None, (self._planned.get(each.requirement) for each in disclosures))
        return max(given, key=VISIBILITIES.index, default=None)

    def _declared(self, use: Use, named_as_withheld: bool) -> Ground | None:
        if named_as_withheld:
            return Ground.RECORD
        for each in use.disclosures:
            if WITHHELD in each.labels:
                return Ground.RECORD
        if self.visibility(use.disclosures) in HIDDEN:
            return Ground.CAPTURE_PLAN
        if any(map(in_evaluator, use.names)):
            return Ground.EVALUATOR_FOLDER
        if use.disclosures and self._unreadable_plan:
            return Ground.UNREADABLE_PLAN
        return None

    def _unproven(self, file: File, use: Use) -> Ground | None:
        among_blobs, signs = any(map(in_blobs, use.names)), self._signs.get(file, NO_SIGNS)
        if use.sensitivity:
            # A blob that only another document describes may be the content of the record that was lost.
            return Ground.UNREADABLE_RECORD if among_blobs and self._lost_record else None
        if among_blobs:
            return Ground.UNDESCRIBED_BLOB
        if signs.may_withhold or file in self._mentioned:
            return Ground.UNREADABLE_RECORD
        if signs.holds_secret:
            return Ground.SECRET
        return Ground.TOOL_FILE if any(map(places.tool_of, use.names)) else None

    def grade(self, file: File, use: Use) -> Grade | None:
        """None for what always ships, and for a key or `.env` file, which never does."""
        if file in self._secrets:
            return None
        if not use.disclosures and use.is_document and not any(map(_is_set_apart, use.names)):
            return None
        ground = self._declared(use, file in self._withheld) or (None if use.disclosures else self._unproven(file, use))
        if ground:
            return _grade(WITHHELD, ground)
        return _BY_SENSITIVITY[use.sensitivity] if use.sensitivity else _UNDECLARED

    def archives(self) -> Iterable[tuple[File, Grade]]:
        """The archives that nothing describes, as they are classed if the run withholds anything."""
        for file, signs in self._signs.items():
            if signs.archive and (use := self._closure.uses.get(file)) and not use.sensitivity:
                yield file, _grade(WITHHELD, Ground.ARCHIVE)

    def inline_grade(self, checksum: str, disclosure: Disclosure) -> Grade:
        ground = self._declared(Use(disclosures=(disclosure,)), checksum in self._withheld_checksums)
        return _grade(WITHHELD, ground) if ground else _BY_SENSITIVITY[disclosure.sensitivity]

    @property
    def withholds_anything(self) -> bool:
        """Whether a record withholds, even if its content is not here."""
        said = (each for use in self._closure.uses.values() if use.facts for each in use.facts.disclosures)
        return any(WITHHELD in each.labels for each in said)

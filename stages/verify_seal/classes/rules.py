"""The rules that give each file of a closure its class. A file is classed by its digest, across all of its paths.

Safety does not rest on understanding a broken file: a file is withheld if there is any sign that it may need a
stricter class than the readable documents give it. docs/editions.md lists the grounds.
"""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial

from evibag.bundle import paths
from evibag.bundle.evidence import places
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.metadata.classes import (
    HIDDEN,
    PUBLIC,
    SENSITIVITIES,
    STRICTNESS,
    UNDECLARED,
    VISIBILITIES,
    WITHHELD,
    Ground,
    is_stricter,
)
from evibag.sources.source import Grade
from evibag.stages.verify_seal.classes.signs import NO_SIGNS, Signs, examine
from evibag.stages.verify_seal.closure.facts import Facts
from evibag.stages.verify_seal.closure.gathering import Closure, Use, in_blobs, in_evaluator
from evibag.stages.verify_seal.closure.intake import File, Intake
from evibag.stages.verify_seal.closure.loose_records import Disclosure, Loose

_GROUNDS = {ground.value: rank for rank, ground in enumerate(Ground)}
_UNDECLARED = Grade(UNDECLARED, Ground.UNDESCRIBED.value)
_BY_SENSITIVITY = {name: Grade(name, Ground.SENSITIVITY.value) for name in SENSITIVITIES}


@cache
def _grade(file_class: str, ground: Ground) -> Grade:
    return Grade(file_class, ground.value)


def _is_set_apart(name: str) -> bool:
    return in_evaluator(name) or in_blobs(name)


def _is_a_captured_plan(use: Use) -> bool:
    """True for a file that lies where capture plans do, and cannot be read as one because it is a record's content."""
    if use.is_document or not (use.listed and use.disclosures):
        return False
    return any(not in_blobs(name) and places.CAPTURE_PLANS.search(name) for name in use.names)


def _named_in_another_version(documents: list[Facts]) -> set[str | None]:
    """Return the IDs of the records that are named in a version which no document has."""
    named = set[tuple[str | None, str]]()
    for each in documents:
        named.update(zip(each.named_records, each.named_versions, strict=True))
    present = {pair for each in documents for pair in zip(each.record_ids, each.record_versions, strict=True)}
    return {name for name, version in named - present if version and (name, "") not in present}


def stricter(one: Grade | None, other: Grade | None) -> Grade | None:
    """Return the stricter grade. Of two with one class, the ground that comes first in `Ground` wins."""
    if one is None or other is None or one == other:
        return one or other
    return min(one, other, key=lambda grade: (STRICTNESS[grade.file_class], _GROUNDS.get(grade.ground, -1)))


class ClassRules:
    """Classes the files of a closure as it is traced now.

    `signs` and `secrets` are filled with what examining the files finds, so that no file is examined twice.
    """

    def __init__(self, closure: Closure, intake: Intake, signs: dict[File, Signs], secrets: set[File]) -> None:
        self._closure = closure
        # A record that an edition omitted is not lost: the classes that it gave in the earlier export carry over.
        self._sees_every_record = not (intake.source.hides_records or closure.unread)
        self._signs = signs
        self._secrets = secrets
        self._examine(intake)
        facts = [use.facts for use in closure.uses.values() if use.facts and use.is_document]
        found = [each for file, each in signs.items() if each is not NO_SIGNS and file in closure.uses]
        self._read_plans(facts, found)
        pointers = [pointer for each in facts for pointer in each.also_withholds]
        pointers += (pointer for each in found for pointer in each.withheld)
        self._withheld = closure.named_by(pointers)
        self._withheld_checksums = {pointer.checksum for pointer in pointers if pointer.checksum}
        self._loose = [record for each in facts for record in each.loose]
        self._loose += (record for each in found for record in each.loose)
        self._find_lost_records(facts, found)
        self._demanded = self._demanded_by_loose_records() if self._loose else {}

    def _read_plans(self, facts: list[Facts], found: list[Signs]) -> None:
        """Find the strictest visibility that capture plans give each requirement, and whether any is unreadable."""
        plans = [each.planned for each in facts if each.role == paths.ROLE_OF_CONTRACT[paths.CAPTURE_PLAN]]
        self._planned: dict[str | None, str] = {}
        for name, visibility in (pair for plan in filter(None, plans) for pair in plan.items()):
            # The key None is for a record that names no requirement, since it may belong to any of them.
            for key in (name, None):
                self._planned[key] = max(self._planned.get(key, visibility), visibility, key=VISIBILITIES.index)
        self._unreadable_plan = (
            None in plans
            or any(each.unreadable_plan for each in found)
            or any(each.nests_plan for each in facts)
            or any(map(_is_a_captured_plan, self._closure.uses.values()))
        )

    def _find_lost_records(self, documents: list[Facts], others: list[Signs]) -> None:
        """Decide whether any record is missing from the documents, and whether its content can be told anyway."""
        named = Counter[str | None]()
        for listed in (*(each.named_records for each in documents), *(each.named_records for each in others)):
            if listed:
                named |= Counter[str | None](listed)
        absent = named - Counter([name for each in documents for name in each.record_ids]) if named else named
        elsewhere = [name for each in documents for name in each.loose_record_ids]
        elsewhere += (name for each in others for name in each.record_ids)
        self._has_lost_record = (
            bool(absent - Counter(elsewhere))
            or not _named_in_another_version(documents).issubset(elsewhere)
            or any(len(self._opaque(self._closure.named_by(each.content))) < each.broken_records for each in others)
            or any(map(self._hides_unknown_content, self._loose))
        )
        in_doubt = any(each.may_withhold and not self._closure.named_by(each.content) for each in others)
        self._blob_folders: set[str] | None = None
        if absent or in_doubt or self._has_lost_record:
            # The run's top folder holds all sorts of files, so it never counts as a folder of content.
            contents = (use.names for use in self._closure.uses.values() if use.disclosures)
            self._blob_folders = {posixpath.dirname(name) for names in contents for name in names} - {""}

    def _hides_unknown_content(self, record: Loose) -> bool:
        """True if a record asks for a strict class, and does not show which file is its content."""
        return (
            record.pointer.checksum is None
            and is_stricter(self.inline_grade(None, record.disclosure).file_class, UNDECLARED)
            and not self._closure.named_by([record.pointer])
        )

    def _may_be_lost_content(self, use: Use) -> bool:
        """For a file that is no readable record's content: true if a lost record may have withheld it."""
        if self._blob_folders is None:
            return False
        if any(in_blobs(name) or posixpath.dirname(name) in self._blob_folders for name in use.names):
            return True
        is_log = bool(use.names) and all(map(places.BACKEND_LOG.fullmatch, use.names))
        return self._has_lost_record and self._sees_every_record and not (use.sensitivity or is_log)

    def _demanded_by_loose_records(self) -> dict[File, str]:
        """Return the strictest class that loose records give each file that they name, or that holds their content."""
        pointers: dict[str, list[Pointer]] = defaultdict(list)
        holders: dict[str, set[File]] = defaultdict(set)
        for file, use in self._closure.uses.items():
            for each in (use.facts if use.facts and use.is_document else self._signs.get(file, NO_SIGNS)).loose:
                name = self.inline_grade(each.pointer.checksum, each.disclosure).file_class
                pointers[name].append(each.pointer)
                if each.inline:
                    holders[name].add(file)
        return {
            file: name
            for name in sorted(pointers, key=STRICTNESS.__getitem__, reverse=True)
            for file in holders[name] | self._opaque(self._closure.named_by(pointers[name]))
        }

    def _opaque(self, files: set[File]) -> set[File]:
        return {file for file in files if not self._closure.uses[file].is_document}

    def _is_demanded_stricter(self, file: File, file_class: str) -> bool:
        return file in self._demanded and is_stricter(self._demanded[file], file_class)

    def _examine(self, intake: Intake) -> None:
        """Look into each file that is neither a document nor a record's content."""
        files = [
            file
            for file, use in self._closure.uses.items()
            if not (use.disclosures or use.is_document or file in self._signs)
        ]
        intake.read_deferred(files)
        for file in files:
            if self._closure.is_secret(file):
                self._secrets.add(file)
            unseen = file.omitted or file in self._secrets
            names = self._closure.uses[file].names
            self._signs[file] = NO_SIGNS if unseen else examine(names, file.size, partial(intake.contents, file))

    def visibility(self, disclosures: Iterable[Disclosure]) -> str | None:
        """Return the strictest visibility that a capture plan gives the requirement of any of these records."""
        if not self._planned:
            return None
        given = filter(None, (self._planned.get(each.requirement) for each in disclosures))
        return max(given, key=VISIBILITIES.index, default=None)

    def _declared(self, use: Use, named_as_withheld: bool) -> Ground | None:
        """Return the ground, if any, on which a record, a capture plan or its folder withholds a file."""
        if named_as_withheld:
            return Ground.RECORD
        for each in use.disclosures:
            if WITHHELD in each.labels:
                return Ground.RECORD
        if self._planned and self.visibility(use.disclosures) in HIDDEN:
            return Ground.CAPTURE_PLAN
        if any(map(in_evaluator, use.names)):
            return Ground.EVALUATOR_FOLDER
        if use.disclosures and self._unreadable_plan:
            return Ground.UNREADABLE_PLAN
        return None

    def _unproven(self, file: File, use: Use) -> Ground | None:
        """Return the ground, if any, for withholding a file that cannot be shown to be harmless."""
        more = self._is_demanded_stricter(file, use.sensitivity or UNDECLARED)
        if use.disclosures:
            return Ground.UNREADABLE_RECORD if more else None
        among_blobs, signs = any(map(in_blobs, use.names)), self._signs.get(file, NO_SIGNS)
        if among_blobs and not use.sensitivity:
            return Ground.UNDESCRIBED_BLOB
        if more or signs.may_withhold or self._may_be_lost_content(use):
            return Ground.UNREADABLE_RECORD
        if signs.holds_secret:
            return Ground.SECRET
        return Ground.TOOL_FILE if not use.sensitivity and any(map(places.tool_of, use.names)) else None

    def grade(self, file: File, use: Use) -> Grade | None:
        """Return a file's class and ground. None for a document, which always ships, or a key, which never does."""
        if file in self._secrets:
            return None
        if not use.disclosures and use.is_document and not any(map(_is_set_apart, use.names)):
            return _grade(WITHHELD, Ground.UNREADABLE_RECORD) if self._is_demanded_stricter(file, PUBLIC) else None
        if ground := self._declared(use, file in self._withheld) or self._unproven(file, use):
            return _grade(WITHHELD, ground)
        return _BY_SENSITIVITY[use.sensitivity] if use.sensitivity else _UNDECLARED

    def inline_grade(self, checksum: str | None, disclosure: Disclosure) -> Grade:
        """Return the grade that one record gives content which is not a file of the run."""
        ground = self._declared(Use(disclosures=(disclosure,)), checksum in self._withheld_checksums)
        return _grade(WITHHELD, ground) if ground else _BY_SENSITIVITY[disclosure.sensitivity]

    def declared_classes(self) -> Iterator[tuple[str, str]]:
        """Each checksum that a record or a pointer gives a class, whether or not the run holds those bytes."""
        yield from ((checksum, WITHHELD) for checksum in self._withheld_checksums)
        for each in self._loose:
            if checksum := each.pointer.checksum:
                yield checksum, self.inline_grade(checksum, each.disclosure).file_class
        for claim in (claim for use in self._closure.uses.values() if use.facts for claim in use.facts.claims):
            if claim.checksum and not self._closure.resolve(claim.checksum):
                if claim.content:
                    yield claim.checksum, self.inline_grade(claim.checksum, claim.content).file_class
                if claim.sensitivity:
                    yield claim.checksum, claim.sensitivity

    @property
    def withholds_anything(self) -> bool:
        """True if a record withholds, even one that gives no checksum."""
        said = (each for use in self._closure.uses.values() if use.facts for each in use.facts.disclosures)
        return any(WITHHELD in each.labels for each in said)

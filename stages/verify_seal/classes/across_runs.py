"""Classing a digest across the runs of a study. These are pure functions of the runs' surveys.

A file that is withheld, restricted or redacted in one run, and less strict in another, is withheld in the other.
So is an archive that holds it. The run that gave the strict class keeps that class.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator

import msgspec

from evibag.bundle.metadata.classes import PUBLIC, UNDECLARED, WITHHELD, is_stricter, strictest_class
from evibag.cas.base.digest import Digest, algorithm_of
from evibag.stages.values.task import ValuePort
from evibag.stages.verify_seal.classes.archives import Contents, must_withhold


class SurveyedArchive(msgspec.Struct):
    """An archive that its own run does not withhold, and what it holds."""

    digest: Digest
    contents: Contents


class Survey(msgspec.Struct):
    """One run's classes, as the run alone decides them."""

    classes: dict[str, str]
    """By checksum, also of bytes that the run does not hold."""
    strictest: str = PUBLIC
    """A class that a record gives without a checksum."""
    exempt: list[Digest] = []
    """Its empty files and RAES documents, which no other run affects."""
    documents: list[Digest] = []
    """The backend's records that have no class. They ship in every edition, so `classes` has them as public."""
    carried: list[Digest] = []
    """The files that an earlier study withheld because of another run."""
    aliases: dict[str, Digest] = {}
    """Its files, by their checksums under algorithms other than SHA-256."""
    archives: list[SurveyedArchive] = []
    matched: list[Digest] = []
    """The files that `--omit-path` matches."""
    inline: list[str] = []
    """The checksums of the content that its records hold in themselves."""
    study: Digest | None = None
    """The root of the source study that it lies in, if any. The collector sets it."""


SURVEY = ValuePort("survey.json", Survey)


class StudyClasses:
    """The strict classes of a whole study. `surveys` is called for each pass, so that only one is held at a time."""

    def __init__(self, surveys: Callable[[], Iterable[Survey]]) -> None:
        self.classes: dict[str, str] = {}
        self._strictest = PUBLIC
        self._matched: set[Digest] = set()
        carried: set[tuple[Digest | None, str]] = set()
        explained: set[tuple[Digest | None, str]] = set()
        archives: list[tuple[str, SurveyedArchive]] = []
        for survey in surveys():
            self._add(survey)
            self._strictest = strictest_class({self._strictest, survey.strictest, *survey.classes.values()})
            self._matched.update(survey.matched)
            carried.update((survey.study, digest) for digest in survey.carried)
            if survey.study:
                explained.update((survey.study, checksum) for checksum, _ in _own_classes(survey, UNDECLARED))
            archives += ((survey.classes[each.digest], each) for each in survey.archives)
        # No run of their own study accounts for these, so the class that caused them is taken to be the strictest.
        self.classes.update((digest, WITHHELD) for _, digest in carried - explained)
        self._lenient = self._lenient_members(archives, surveys)
        while found := [each.digest for name, each in archives if self._exposes(name, each)]:
            self.classes.update(dict.fromkeys(found, WITHHELD))
            self._strictest = WITHHELD

    def _add(self, survey: Survey) -> None:
        for checksum, name in _own_classes(survey, UNDECLARED):
            if is_stricter(name, self.classes.get(checksum, PUBLIC)):
                self.classes[checksum] = name

    @staticmethod
    def _lenient_members(
        archives: list[tuple[str, SurveyedArchive]], surveys: Callable[[], Iterable[Survey]]
    ) -> dict[str, str]:
        """The internal and undeclared files that public archives hold. Only for those are such classes stricter."""
        held = {checksum for name, each in archives if name == PUBLIC for checksum in each.contents.checksums}
        found = (pair for survey in (surveys() if held else ()) for pair in _own_classes(survey, PUBLIC))
        return {checksum: name for checksum, name in found if checksum in held}

    def _exposes(self, name: str, archive: SurveyedArchive) -> bool:
        classes = ChainMap(self.classes, self._lenient)
        return self.classes.get(archive.digest) != WITHHELD and must_withhold(
            name, archive.contents, classes, self._strictest
        )

    @property
    def algorithms(self) -> tuple[str, ...]:
        """Those other than SHA-256 under which strict content is known. Each run must be surveyed under them."""
        return tuple(sorted({*map(algorithm_of, self.classes)} - {"sha256"}))

    def to_withhold(self, survey: Survey) -> dict[Digest, str]:
        """The files of one run that another run gives a stricter class, each with that class."""
        names = {Digest(checksum): Digest(checksum) for checksum in survey.classes.keys() & self.classes.keys()}
        exempt, found = set(survey.exempt), dict[Digest, str]()
        for checksum, digest in (*names.items(), *survey.aliases.items()):
            name = self.classes.get(checksum, PUBLIC)
            if digest not in exempt and is_stricter(name, survey.classes.get(digest, WITHHELD)):
                found[digest] = strictest_class((name, found.get(digest, PUBLIC)))
        return found

    def to_omit(self, survey: Survey) -> list[Digest]:
        """The files of one run that are, or hold, what `--omit-path` matches under another name in another run."""
        if not self._matched:
            return []
        copies = self._matched.intersection(survey.classes).difference(survey.exempt, survey.documents, survey.matched)
        holders = (each.digest for each in survey.archives if not self._matched.isdisjoint(each.contents.checksums))
        return sorted({*copies, *holders})


def _own_classes(survey: Survey, than: str) -> Iterator[tuple[str, str]]:
    """The checksums that a run itself gives a class stricter than `than`."""
    carried = set(survey.carried)
    return ((key, name) for key, name in survey.classes.items() if is_stricter(name, than) and key not in carried)

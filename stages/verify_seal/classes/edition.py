"""An edition: which files of the closure ship, given their classes and the operator's choices.

It holds only what was left out, so the same omissions give the same bytes however they were asked for. A
document that is left out says nothing in the edition, but no class falls for that, and some may rise.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import itemgetter
from typing import Self

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import GROUND_WORDS, PUBLIC, WITHHELD, Ground, is_stricter, strictest_class
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.errors import shown
from evibag.sources.source import Grade
from evibag.stages.values.rows import InlineContent
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.classes.across_runs import Survey, SurveyedArchive
from evibag.stages.verify_seal.classes.archives import Contents, contents_of, must_withhold, named_like_an_archive
from evibag.stages.verify_seal.classes.rules import Classing, stricter
from evibag.stages.verify_seal.classes.signs import Signs
from evibag.stages.verify_seal.closure.facts import Claim
from evibag.stages.verify_seal.closure.gathering import Closure
from evibag.stages.verify_seal.closure.intake import File, Intake
from evibag.stages.verify_seal.closure.loose_records import Disclosure

_NAME = itemgetter(0)


def _matcher(glob: str) -> tuple[str, Callable[[str], bool]]:
    """Return the literal start of a glob, and its test.

    `*` also matches `/`, `**/` also matches nothing, and a folder stands for all that is in it.
    """
    from wcmatch import fnmatch  # It takes 10 ms to import, and most exports have no glob.

    typed = unicodedata.normalize("NFC", glob).removeprefix("./").rstrip("/")
    pattern = re.sub(r"(?:\*\*/)+", "?(*/)", re.sub(r"[\\()|]", r"\\\g<0>", typed))
    flags = fnmatch.EXTMATCH | fnmatch.DOTMATCH | fnmatch.CASE
    return re.split(r"[*?[]", typed)[0], fnmatch.compile(f"{pattern}?(/*)", flags=flags).match


class Edition:
    """Creating one classes every file as if all shipped. `apply_choices` then leaves files out."""

    def __init__(self, closure: Closure, intake: Intake, choices: Choices) -> None:
        self.grades: dict[File, Grade] = {}
        self.inline: dict[File, tuple[InlineContent, ...]] = {}
        self.idle_globs: list[str] = []
        self.retraced = False
        """True once a document has been left out, after which the classes are no longer those of the whole run."""
        self._closure = closure
        self._choices = choices
        self._classes = {*choices.omit, WITHHELD} if choices.withheld == "omit" else set(choices.omit)
        self._signs: dict[File, Signs] = {}
        self._secrets: set[File] = set()
        self._intake = intake
        self._opened: dict[tuple[File, int], Contents] = {}
        self._chosen: set[File] = set()
        self._class()

    def matched_by_globs(self) -> set[File]:
        return {file for glob in self._choices.omit_paths for file in self._matching(glob)}

    def apply_choices(self) -> Self:
        if matched := self.matched_by_globs():
            digests = {file.digest for file in matched}
            holders = (file for file in self.archives() if not digests.isdisjoint(self.contents(file).checksums))
            self._chosen = {*matched, *holders}
        self._chosen.update(filter(None, map(self._closure.resolve, self._choices.omit_digests)))
        unread: set[File] = set()
        while silenced := self._omitted_documents():
            self.retraced = True
            self._closure.retrace(unread := unread | silenced)
            self._class()
        self._refuse_what_cannot_be_done()
        return self

    def omission(self, file: File) -> str | None:
        """The limitation under which a file is left out, if it is."""
        grade = self.grades.get(file)
        if file in self._secrets:
            return Limitation.SECRET_OMITTED.code
        if grade and (file.omitted or grade.file_class in self._classes or file in self._chosen):
            return (Limitation.WITHHELD_OMITTED if grade.file_class == WITHHELD else Limitation.OMITTED).code
        return None

    def _omitted_documents(self) -> set[File]:
        uses = self._closure.uses
        classed = (file for file in (*self.grades, *self._secrets) if file.facts and file in uses)
        return {file for file in classed if uses[file].is_document and self.omission(file)}

    def _raise_to(self, file: File, grade: Grade | None) -> None:
        if grade := stricter(self.grades.get(file), grade):
            self.grades[file] = grade

    def _class(self) -> None:
        self.classing = Classing(self._closure, self._intake, self._signs, self._secrets)
        for file, use in self._closure.uses.items():
            if grade := stricter(self.classing.grade(file, use), self._intake.source.grade_of(file.digest)):
                self._raise_to(file, grade)
        for copy in filter(None, map(self._closure.resolve, self._choices.withheld_elsewhere)):
            self._raise_to(copy, Grade(WITHHELD, Ground.ANOTHER_RUN.value))
        for file in self._secrets:
            self.grades.pop(file, None)
        while withheld := self._archives_to_withhold():
            self.grades.update(dict.fromkeys(withheld, Grade(WITHHELD, Ground.ARCHIVE.value)))
        self._class_inline()

    def classes_by_checksum(self) -> dict[str, str]:
        """The strictest class that the run gives each checksum, whether or not it holds those bytes."""
        classes: dict[str, str] = {file.digest: grade.file_class for file, grade in self.grades.items()}
        for checksum, name in self.classing.declared_classes():
            if not self._closure.resolve(checksum):
                classes[checksum] = strictest_class((name, classes.get(checksum, PUBLIC)))
        return classes

    def survey(self) -> Survey:
        """The run's classes, for a study to compare with those of its other runs. It opens every archive."""
        survey = Survey(self.classes_by_checksum())
        for file, use in self._closure.uses.items():
            grade = self.grades.get(file)
            if grade and grade.ground == Ground.ANOTHER_RUN:
                survey.carried.append(file.digest)
            if not file.size or use.role.startswith("raes/"):
                survey.exempt.append(file.digest)
            elif use.is_document and not grade:
                survey.documents.append(file.digest)
                survey.classes[file.digest] = PUBLIC
            survey.aliases.update(dict.fromkeys(file.checksums, file.digest))
        survey.archives = [SurveyedArchive(file.digest, self.contents(file)) for file in self.archives()]
        survey.matched = sorted(file.digest for file in self.matched_by_globs() if file.size)
        if self.classing.withholds_anything:
            survey.strictest = WITHHELD
        return survey

    def archives(self) -> list[File]:
        """The tar, zip and compressed files that are at hand and not yet withheld."""
        uses = self._closure.uses
        return [
            file
            for file, grade in self.grades.items()
            if grade.file_class != WITHHELD and not file.omitted and file in uses
            if file.is_packed or named_like_an_archive(uses[file].names)
        ]

    def contents(self, archive: File) -> Contents:
        """What an archive holds, under every checksum algorithm that is in use."""
        algorithms = self._intake.algorithms
        if (key := (archive, len(algorithms))) not in self._opened:
            names, chunks = self._closure.uses[archive].names, self._intake.contents(archive)
            self._opened[key] = found = contents_of(names, archive.size, chunks, algorithms)
            deque(chunks, 0)  # The last chunk is what checks the file against its digest.
            found.unexplained = {digest for digest in found.unexplained if not self._closure.resolve(digest)}
        return self._opened[key]

    def _archives_to_withhold(self) -> list[File]:
        if not (archives := self.archives()):
            return []
        classes = self.classes_by_checksum() | {file.digest: WITHHELD for file in self._secrets}
        self._closure.learn_algorithms(classes)
        strictest = WITHHELD if self.classing.withholds_anything else strictest_class(set(classes.values()))
        return [
            file
            for file in archives
            # Captured content is often large, so it is opened only if the run has something stricter to look for.
            if is_stricter(strictest, name := self.grades[file].file_class) or not self._closure.uses[file].disclosures
            if must_withhold(name, self.contents(file), classes, strictest)
        ]

    def _inline_claims(self) -> Iterator[tuple[File, str, Claim, Disclosure]]:
        for file, use in self._closure.uses.items():
            if use.facts:
                for claim in use.facts.claims:
                    if claim.inline is not None and claim.checksum and claim.content:
                        yield file, claim.checksum, claim, claim.content

    def _class_inline(self) -> None:
        """The same bytes have the same class, in a record or in a file."""
        grades: dict[str, Grade | None] = {}
        held: dict[File, dict[str, int]] = {}
        for file, checksum, claim, disclosure in self._inline_claims():
            stored = self._closure.resolve(checksum)
            own = stricter(
                self.classing.inline_grade(checksum, disclosure), self.grades.get(stored) if stored else None
            )
            grades[checksum] = stricter(grades.get(checksum), own)
            held.setdefault(file, {})[checksum] = claim.inline or 0
        classes = {checksum: grade.file_class for checksum, grade in grades.items() if grade}
        self.inline = {
            file: tuple(InlineContent(checksum, size, classes[checksum]) for checksum, size in sorted(sizes.items()))
            for file, sizes in held.items()
        }

    def name_of(self, file: File) -> str:
        return shown(min(self._closure.uses[file].names, default=file.digest))

    @cached_property
    def _names(self) -> list[tuple[str, File]]:
        uses = self._closure.uses.items()
        return sorted(
            ((unicodedata.normalize("NFC", name), file) for file, use in uses for name in use.names), key=_NAME
        )

    def _matching(self, glob: str) -> list[File]:
        (start, matches), found = _matcher(glob), []
        for at in range(bisect_left(self._names, start, key=_NAME), len(self._names)):
            name, file = self._names[at]
            if not name.startswith(start):
                break
            if matches(name):
                if file not in self.grades and file not in self._secrets:
                    raise Code.OMIT_REFUSED(
                        f"--omit-path {shown(glob)} matches {shown(name)}, a document, which always ships.",
                        "Narrow the glob. `--omit content` leaves out all but the documents and the seal.",
                    )
                found.append(file)
        if not found and not self._choices.shared:
            raise Code.OMIT_UNMATCHED(f"--omit-path {shown(glob)} matches no sealed file that can be left out.")
        if not found:
            self.idle_globs.append(glob)
        return found

    def _refuse_what_cannot_be_done(self) -> None:
        """Content that a record holds in itself ships with it."""
        for file, held in self.inline.items():
            for content in held:
                stored = self._closure.resolve(content.checksum)
                if content.file_class in self._classes or (stored and stored in self._chosen):
                    raise Code.OMIT_REFUSED(
                        f"The record in {self.name_of(file)} holds {content.file_class} content in its own "
                        "payload_summary, which cannot be left out.",
                        "Sealed bytes are never altered. Let that class ship, or do not share this run.",
                    )
        if self._choices.withheld:
            return
        found = [
            (self.name_of(file), grade.ground)
            for file, grade in self.grades.items()
            if grade.file_class == WITHHELD and file in self._closure.uses and not file.omitted
        ]
        for file, held in self.inline.items():
            found += ((self.name_of(file), "inline") for content in held if content.file_class == WITHHELD)
        if found:
            by_ground, examples = Counter(ground for _, ground in found), {g: n for n, g in sorted(found, reverse=True)}
            lines = []
            for ground, count in sorted(by_ground.items()):
                more = f" and {count - 1:,} more" if count > 1 else ""
                lines.append(f"{examples[ground]}{more}: {GROUND_WORDS.get(ground, ground)}")
            raise Code.WITHHELD_UNDECIDED("\n  ".join(["The run holds withheld files:", *lines]))

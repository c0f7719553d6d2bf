"""An edition: which files of the closure ship, given their classes and the operator's choices.

A bundle records what was left out and not how that was asked for, so the same omissions give the same bytes. The
pointers of a document that is left out are ignored. No class falls for that, and some may rise.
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
from evibag.stages.verify_seal.classes.rules import ClassRules, stricter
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
        """The content that the records in each file hold in themselves."""
        self.omitted: dict[File, str] = {}
        """The files that are left out, each with the limitation that discloses it."""
        self.idle_globs: list[str] = []
        self.closure = closure
        self._choices = choices
        self._classes = {*choices.omit, WITHHELD} if choices.withheld == "omit" else set(choices.omit)
        self._signs: dict[File, Signs] = {}
        self._secrets: set[File] = set()
        self.intake = intake
        self._opened: dict[tuple[File, int], Contents] = {}
        self._chosen: set[File] = set()
        self._class()

    def matched_by_globs(self) -> set[File]:
        """Return the files that `--omit-path` matches."""
        return {file for glob in self._choices.omit_paths for file in self._matching(glob)}

    def apply_choices(self) -> Self:
        """Decide what is left out. Raises if a choice is missing or cannot be met."""
        if matched := self.matched_by_globs():
            digests = {file.digest for file in matched}
            holders = (file for file in self.archives() if not digests.isdisjoint(self.contents(file).checksums))
            self._chosen = {*matched, *holders}
        self._chosen.update(filter(None, map(self.closure.resolve, self._choices.omit_digests)))
        unread: set[File] = set()
        self._omit()
        while documents := {file for file in self.omitted if self.closure.uses[file].is_document}:
            self.closure.retrace(unread := unread | documents)
            self._class()
            self._omit()
        self._refuse_what_cannot_be_done()
        return self

    def _omit(self) -> None:
        uses = self.closure.uses
        self.omitted = {file: Limitation.SECRET_OMITTED.code for file in self._secrets if file in uses}
        for file, grade in self.grades.items():
            if (file.omitted or grade.file_class in self._classes or file in self._chosen) and file in uses:
                limitation = Limitation.WITHHELD_OMITTED if grade.file_class == WITHHELD else Limitation.OMITTED
                self.omitted[file] = limitation.code

    def _raise_to(self, file: File, grade: Grade) -> None:
        if (known := self.grades.setdefault(file, grade)) is not grade:
            self.grades[file] = stricter(known, grade) or grade

    def _class(self) -> None:
        self.rules = ClassRules(self.closure, self.intake, self._signs, self._secrets)
        earlier = self.intake.source.grade_of
        for file, use in self.closure.uses.items():
            if grade := stricter(self.rules.grade(file, use), earlier(file.digest)):
                self._raise_to(file, grade)
        for copy in filter(None, map(self.closure.resolve, self._choices.withheld_elsewhere)):
            self._raise_to(copy, Grade(WITHHELD, Ground.ANOTHER_RUN.value))
        for file in self._secrets:
            self.grades.pop(file, None)
        while withheld := self._archives_to_withhold():
            self.grades.update(dict.fromkeys(withheld, Grade(WITHHELD, Ground.ARCHIVE.value)))
        self._class_inline()

    def classes_by_checksum(self) -> dict[str, str]:
        """The strictest class that the run gives each checksum, whether or not it holds those bytes."""
        classes: dict[str, str] = {file.digest: grade.file_class for file, grade in self.grades.items()}
        for checksum, name in self.rules.declared_classes():
            if not self.closure.resolve(checksum):
                classes[checksum] = strictest_class((name, classes.get(checksum, PUBLIC)))
        return classes

    def survey(self) -> Survey:
        """The run's classes, for a study to compare with those of its other runs. It opens every archive."""
        survey = Survey(self.classes_by_checksum())
        for file, use in self.closure.uses.items():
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
        survey.inline = sorted({each.checksum for held in self.inline.values() for each in held if each.size})
        if self.rules.withholds_anything:
            survey.strictest = WITHHELD
        return survey

    def archives(self) -> list[File]:
        """The tar, zip and compressed files that are at hand and not yet withheld."""
        uses = self.closure.uses
        return [
            file
            for file, grade in self.grades.items()
            if grade.file_class != WITHHELD and not file.omitted and file in uses
            if file.is_packed or named_like_an_archive(uses[file].names)
        ]

    def contents(self, archive: File) -> Contents:
        """What an archive holds, under every checksum algorithm that is in use."""
        algorithms = self.intake.algorithms
        if (key := (archive, len(algorithms))) not in self._opened:
            names, chunks = self.closure.uses[archive].names, self.intake.contents(archive)
            self._opened[key] = found = contents_of(names, archive.size, chunks, algorithms)
            deque(chunks, 0)  # The last chunk is what checks the file against its digest.
            found.unexplained = {digest for digest in found.unexplained if not self.closure.resolve(digest)}
        return self._opened[key]

    def _archives_to_withhold(self) -> list[File]:
        if not (archives := self.archives()):
            return []
        classes = self.classes_by_checksum() | {file.digest: WITHHELD for file in self._secrets}
        self.closure.learn_algorithms(classes)
        strictest = WITHHELD if self.rules.withholds_anything else strictest_class(set(classes.values()))
        return [
            file
            for file in archives
            # Captured content is often large, so it is opened only if the run has something stricter to look for.
            if is_stricter(strictest, name := self.grades[file].file_class) or not self.closure.uses[file].disclosures
            if must_withhold(name, self.contents(file), classes, strictest)
        ]

    def _inline_claims(self) -> Iterator[tuple[File, str, Claim, Disclosure]]:
        for file, use in self.closure.uses.items():
            if use.facts:
                for claim in use.facts.claims:
                    if claim.inline is not None and claim.checksum and claim.content:
                        yield file, claim.checksum, claim, claim.content

    def _class_inline(self) -> None:
        """Class the content inside records. The same bytes have the same class, inline or in a file."""
        grades: dict[str, Grade | None] = {}
        held: dict[File, dict[str, int]] = {}
        for file, checksum, claim, disclosure in self._inline_claims():
            stored = self.closure.resolve(checksum)
            own = stricter(self.rules.inline_grade(checksum, disclosure), self.grades.get(stored) if stored else None)
            grades[checksum] = stricter(grades.get(checksum), own)
            held.setdefault(file, {})[checksum] = claim.inline or 0
        classes = {checksum: grade.file_class for checksum, grade in grades.items() if grade}
        self.inline = {
            file: tuple(InlineContent(checksum, size, classes[checksum]) for checksum, size in sorted(sizes.items()))
            for file, sizes in held.items()
        }

    def _name_of(self, file: File) -> str:
        return shown(min(self.closure.uses[file].names, default=file.digest))

    @cached_property
    def _names(self) -> list[tuple[str, File]]:
        uses = self.closure.uses.items()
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
                if file in self.grades or file in self._secrets:
                    found.append(file)
                elif not self.closure.unchecked:
                    raise Code.OMIT_REFUSED(
                        f"--omit-path {shown(glob)} matches {shown(name)}, a document, which always ships.",
                        "Narrow the glob. `--omit content` leaves out all but the documents and the seal.",
                    )
        if not found and not self._choices.shared:
            raise Code.OMIT_UNMATCHED(f"--omit-path {shown(glob)} matches no sealed file that can be left out.")
        if not found:
            self.idle_globs.append(glob)
        return found

    def _refuse_what_cannot_be_done(self) -> None:
        """Refuse to omit content that a record holds in itself, or to ship withheld files without being told to."""
        for file, held in self.inline.items():
            for content in held:
                stored = self.closure.resolve(content.checksum)
                if content.file_class in self._classes or (stored and stored in self._chosen):
                    raise Code.OMIT_REFUSED(
                        f"The record in {self._name_of(file)} holds {content.file_class} content in its own "
                        "payload_summary, which cannot be left out.",
                        "Sealed bytes are never altered. Let that class ship, or do not share this run.",
                    )
        if self._choices.withheld:
            return
        found = [
            (self._name_of(file), grade.ground)
            for file, grade in self.grades.items()
            if grade.file_class == WITHHELD and file in self.closure.uses and not file.omitted
        ]
        for file, held in self.inline.items():
            found += ((self._name_of(file), "inline") for content in held if content.file_class == WITHHELD)
        if found:
            by_ground, examples = Counter(ground for _, ground in found), {g: n for n, g in sorted(found, reverse=True)}
            lines = []
            for ground, count in sorted(by_ground.items()):
                more = f" and {count - 1:,} more" if count > 1 else ""
                lines.append(f"{examples[ground]}{more}: {GROUND_WORDS.get(ground, ground)}")
            raise Code.WITHHELD_UNDECIDED("\n  ".join(["The run holds withheld files:", *lines]))

"""Sealed bytes from an earlier gathering of the same closure, with what that left out and how it classed the rest.

The `verify-seal` stage, the only reader of the source.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from evibag.bundle import paths
from evibag.bundle.metadata.classes import WITHHELD, Ground
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import Member
from evibag.bundle.profiles.registry import RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import silent
from evibag.sources.authenticate import Seal
from evibag.sources.run_files import RunFiles, source_of
from evibag.sources.run_source import WitnessedSource
from evibag.sources.source import Grade, Omitted, Opened, Source
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.settings import SAW
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.classes.across_runs import SURVEY, Survey
from evibag.stages.verify_seal.gather import gather, rehearse
from evibag.stages.verify_seal.origin import WITNESS, Origin


def _nothing_to_close(digest: Digest | None) -> None:
    pass


class BundleSource(Source):
    """A bundle holds its closure by checksum, and says what it omitted."""

    def __init__(self, bundle: Bundle, proving: bool = False) -> None:
        self._bundle = bundle
        envelope = bundle.verified.envelope
        self._replays = not proving or any(row.code in OMISSIONS for row in envelope.limitations)
        self.hides_records = envelope.rules == RULES and any(total.omitted for total in envelope.classes)

    def grade_of(self, digest: Digest) -> Grade | None:
        row = self._bundle.by_checksum.get(digest) if self._replays else None
        if row and row.file_class and row.ground:
            return Grade(row.file_class, row.ground)
        # Format 1 had no classes, and left out or labelled only what a record withholds.
        if isinstance(row, Member):
            withheld = row.role == paths.CONTENT and WITHHELD in row.disclosures
        else:
            withheld = row is not None and row.code == Limitation.WITHHELD_OMITTED.code
        return Grade(WITHHELD, Ground.RECORD.value) if withheld else None

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        row = self._bundle.by_checksum.get(checksum or "")
        if isinstance(row, Member):
            return Opened(row.path, row.size, self._bundle.stream(row.path), _nothing_to_close)
        return Omitted(row.digest, row.size or 0, row.checksums, row.code) if row and row.digest else None


class StoredSource(Source):
    """A recorded closure, so that this stage too can be run alone with the run gone."""

    def __init__(self, sealed: Sealed) -> None:
        self._sealed = sealed
        self.hides_records = any(total.omitted for total in sealed.summary.classes)
        self._grades = {
            file.digest: Grade(file.file_class, file.ground)
            for file in sealed.files()
            if file.file_class and file.ground
        }

    def grade_of(self, digest: Digest) -> Grade | None:
        return self._grades.get(digest)

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        file = self._sealed.by_checksum.get(checksum or "")
        if file is None:
            return None
        if file.omitted:
            return Omitted(file.digest, file.size, file.checksums, file.omitted)
        return Opened(file.digest, file.size, self._sealed.stream(file), _nothing_to_close)


def source_for(origin: Origin) -> Source:
    return source_of(origin.files) if isinstance(origin.files, RunFiles) else BundleSource(origin.files, origin.proving)


def run(task: Task, origin: Origin) -> None:
    source = source_for(origin)
    if survey := gather(task, source, origin.progress, origin.seal, surveying=origin.surveying):
        # A note and not a port, so that the later stages have the same keys in a study as in an export of the run.
        task.notes[SURVEY.name] = store_survey(task, survey, origin)
    record_witness(task, source)


def store_survey(task: Task, survey: Survey, origin: Origin) -> Digest:
    """Store the survey of `origin`, and return its digest."""
    survey.from_bundle = not isinstance(origin.files, RunFiles)
    return task.objects.put(msgspec.json.encode(survey, order="deterministic"))


def record_witness(task: Task, source: Source) -> None:
    if isinstance(source, WitnessedSource):
        # Content that came or went is another source, not another output from the same one.
        task.notes.update({WITNESS: task.objects.add(source.witness.encode()).digest, SAW: source.witness.found()})


def run_alone(task: Task) -> None:
    assert task.earlier
    marker, attestation = (
        task.read(port) if task.has(port) else None for port in (ports.MARKER, ports.RUN_ATTESTATION)
    )
    with Sealed(task.earlier) as sealed:
        gather(task, StoredSource(sealed), silent, Seal(task.value(ports.ACCOUNT), marker, attestation))


def foresee(task: Task, origin: Origin) -> None:
    rehearse(task, source_for(origin), origin.progress, origin.seal)

"""The `verify-seal` stage, which checks a run's sealed files and stores those that ship."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.streams import silent
from evibag.cas.store import Store
from evibag.sources.authenticate import Seal
from evibag.sources.run_files import RunFiles, source_of
from evibag.sources.snapshot import snapshot_line
from evibag.sources.source import Grade, Omitted, Opened, RunSource, Source
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.settings import SAW
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.classes.across_runs import SURVEY, Survey
from evibag.stages.verify_seal.closure.intake import Intake
from evibag.stages.verify_seal.gather import ParsedSeal, choose_files, write_outputs
from evibag.stages.verify_seal.origin import SNAPSHOT, Origin


class _StoredSource(Source):
    """The stage's own recorded output as a source, so that `stage run` works with the run gone."""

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
        if (file := self._sealed.by_checksum.get(checksum or "")) is None:
            return None
        if file.omitted:
            return Omitted(file.digest, file.size, file.checksums, file.omitted)
        return Opened(file.digest, file.size, self._sealed.stream(file))


def source_for(origin: Origin) -> Source:
    """Return the source that reads `origin`'s folder, archive or bundle."""
    if isinstance(origin.files, RunFiles):
        return source_of(origin.files)
    from evibag.sources.bundle_source import BundleSource  # It loads the reader, which a run does not need.

    return BundleSource(origin.files, origin.proving)


def store_survey(task: Task, survey: Survey) -> Digest:
    """Store a survey, and return its digest."""
    return task.objects.put(msgspec.json.encode(survey, order="deterministic"))


def note_snapshot(task: Task, intake: Intake) -> None:
    """Note the state of the files that were read from a run, for `Origin.still_holds`."""
    if isinstance(intake.source, RunSource):
        absent = b"".join(map(snapshot_line, sorted(intake.source.absent)))
        intake.snapshot.append(absent)
        task.notes[SNAPSHOT] = task.objects.add(intake.snapshot.chunks()).digest
        # Only the set of absent files can vary under one seal. If it changed, `--recheck` must accept new outputs.
        task.notes[SAW] = digest_of(absent)


def _store_of(task: Task) -> Store:
    assert isinstance(task.objects, Store), "Files wait in the store's working folder until they are known to ship."
    return task.objects


def run(task: Task, origin: Origin) -> None:
    """Check and store the files that `origin`'s seal lists, and those that its documents point to: the closure."""
    store, parsed = _store_of(task), ParsedSeal.of(origin.seal)
    with Intake(source_for(origin), store, origin.progress, defer=True) as intake:
        edition = choose_files(task, intake, parsed)
        if origin.surveying and not edition.closure.unread:
            # A note and not a port, so that the later stages have the same keys in a study as in an export of the run.
            task.notes[SURVEY.name] = store_survey(task, edition.survey())
        write_outputs(task, store, origin.seal, parsed, edition)
        note_snapshot(task, intake)


def run_alone(task: Task) -> None:
    """For `stage run`: run the stage again on its own recorded output, in place of the source."""
    assert task.earlier
    marker, attestation = (
        task.read(port) if task.has(port) else None for port in (ports.MARKER, ports.RUN_ATTESTATION)
    )
    seal, store = Seal(task.value(ports.ACCOUNT), marker, attestation), _store_of(task)
    parsed = ParsedSeal.of(seal)
    with Sealed(task.earlier) as sealed, Intake(_StoredSource(sealed), store, silent, defer=True) as intake:
        write_outputs(task, store, seal, parsed, choose_files(task, intake, parsed))


def predict(task: Task, origin: Origin) -> None:
    """Raise the refusal that `run` would meet, without storing anything."""
    with Intake(source_for(origin), None, origin.progress, defer=True) as intake:
        choose_files(task, intake, ParsedSeal.of(origin.seal))

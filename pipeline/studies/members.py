"""One run of a study, through its own graph: in the study's store, or on a worker that has another."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import UNDECLARED, WITHHELD, is_stricter
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.rows import INCLUDED, RunRow
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas.base.digest import Digest, hex_of
from evibag.cas.base.errors import EvibagError, Exit, attempting, shown
from evibag.cas.base.streams import file_chunks, silent
from evibag.cas.base.tree import Tree
from evibag.cas.settings import capped_store, store_path
from evibag.cas.store import Store, damaged
from evibag.pipeline import study_graph
from evibag.pipeline.executor import Executor
from evibag.pipeline.options import Options
from evibag.pipeline.origins import bundle_origin
from evibag.sources.run_files import is_bundle, open_run
from evibag.stages.values import ports, study
from evibag.stages.values.rows import encode
from evibag.stages.values.settings import Choices, Surveying
from evibag.stages.values.study import Collected
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.classes.across_runs import SURVEY, Survey
from evibag.stages.verify_seal.origin import Origin
from evibag.stages.verify_seal.survey import survey_unchecked

Opener = Callable[[], AbstractContextManager[Origin]]
"""Authenticates a source."""


@dataclass(frozen=True)
class ExportedMember:
    collected: Collected
    seals: list[Digest]
    files: Digest
    idle_globs: tuple[str, ...]
    written_with: str | None
    cached: bool
    handed_over: tuple[Digest, ...]


@dataclass(frozen=True)
class Handover:
    """A private folder on shared storage, through which a worker's objects reach the study's store."""

    folder: Path

    def give(self, store: Store, objects: Iterable[Digest]) -> None:
        for digest in objects:
            if not (path := self.folder / hex_of(digest)).exists():
                with store.open(digest) as stored, tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as copy:
                    copy.writelines(file_chunks(stored))
                os.replace(copy.name, path)

    def take(self, store: Store, objects: Iterable[Digest]) -> None:
        for digest in objects:
            if not store.touch(digest):
                with (self.folder / hex_of(digest)).open("rb") as file:
                    if store.add(file_chunks(file)).digest != digest:
                        raise damaged(digest)


def _refuse_to_add_what_is_withheld(made: Task, added: Mapping[Digest, str]) -> None:
    for row in made.rows(ports.FINDINGS, containing=b'omitted"'):
        if row.digest and row.digest in added and is_stricter(row.file_class or WITHHELD, UNDECLARED):
            raise Code.ADD_REFUSED(
                f"The added file {shown(added[row.digest])} is a {row.file_class or WITHHELD} file of this run, "
                "which this edition omits.",
                "Do not add it. If it comes from the source study, --add another file of that name in its place.",
            )


def _store_for(place: Store | Handover, options: Options) -> AbstractContextManager[Store]:
    return nullcontext(place) if isinstance(place, Store) else capped_store(store_path(options.store))


def _survey(opener: Opener, asked: Surveying, options: Options, place: Store | Handover) -> bytes:
    with (
        opener() as origin,
        _store_for(place, options) as store,
        Executor(store, origin.seal.account.origin, recheck=options.recheck) as executor,
    ):
        return executor.run_then(study_graph.surveyed(origin, asked), lambda made: made.read(SURVEY))


def survey_member(
    opener: Opener | None, path: Path | None, asked: Surveying, options: Options, place: Store | Handover
) -> bytes:
    """One run's encoded survey. A run that is refused, or has no opener, is read at `path` as far as it can be."""
    with attempting("export"):
        try:
            if opener:
                return _survey(opener, asked, options, place)
        except EvibagError as error:
            if error.exit_code in (Exit.USAGE, Exit.ENVIRONMENT):
                raise
        with suppress(EvibagError):
            if path and is_bundle(path):
                return _survey(partial(_unauthenticated, path), asked, options, place)
            if path:
                with Tree(path, links=True) if path.is_dir() else open_run(path) as files:
                    return encode(survey_unchecked(files, asked.algorithms))
    return encode(Survey({}))


@contextmanager
def _unauthenticated(bundle: Path) -> Iterator[Origin]:
    with open_bundle(bundle, INTEGRITY_ONLY) as opened:
        yield bundle_origin(opened, Choices(), silent)


def export_member(
    label: str,
    opener: Opener,
    options: Options,
    place: Store | Handover,
    added: Mapping[Digest, str],
    by_other_runs: Choices,
) -> ExportedMember:
    """`added` names the study's own files by their digests. `by_other_runs` has the digests that they decide."""

    def exported(made: Task) -> ExportedMember:
        summary, envelope = made.value(ports.SUMMARY), parse_envelope(made.read(ports.ENVELOPE))
        if added and any(total.omitted for total in envelope.classes):
            _refuse_to_add_what_is_withheld(made, added)
        status, outcome = summary.status or (None, None)
        row = RunRow(label, INCLUDED, summary.run_id, status, outcome, summary.source, made.digest(ports.ENVELOPE))
        limitations = {each.code: each.count for each in envelope.limitations}
        collected = Collected(
            row, dict(made.inputs), made.value(study.TAR), envelope.classes, limitations, summary.key_ids
        )
        objects: tuple[Digest, ...] = ()
        if isinstance(place, Handover):
            objects = tuple({each for result in executor.results.values() for each in result.objects})
            place.give(store, objects)
        cached = all(stage.cached for stage in executor.runs(last))
        return ExportedMember(
            collected, executor.origin, summary.files, summary.idle_globs, summary.written_with, cached, objects
        )

    with (
        attempting("export"),
        opener() as origin,
        _store_for(place, options) as store,
        Executor(store, origin.seal.account.origin, recheck=options.recheck) as executor,
    ):
        choices = structs.replace(
            origin.choices,
            omit_digests=tuple(sorted({*origin.choices.omit_digests, *by_other_runs.omit_digests})),
            withheld_elsewhere=tuple(sorted({*origin.choices.withheld_elsewhere, *by_other_runs.withheld_elsewhere})),
        )
        last = study_graph.member(replace(origin, choices=choices), options)
        return executor.run_then(last, exported)

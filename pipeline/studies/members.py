"""What a worker does with one run of a study: survey its classes, and export it through its own graph.

Every call authenticates the run. Bytes are stored before the runs have been compared only if no byte can be omitted.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import UNDECLARED, WITHHELD, is_stricter
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas.base.digest import Digest, hex_of
from evibag.cas.base.errors import EvibagError, Exit, attempting, shown
from evibag.cas.base.parallel import caught
from evibag.cas.base.streams import file_chunks, silent
from evibag.cas.base.tree import Tree
from evibag.cas.settings import capped_store, store_path
from evibag.cas.store import Store, damaged
from evibag.pipeline import study_graph
from evibag.pipeline.executor import Executor
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.pipeline.origins import bundle_origin
from evibag.pipeline.studies.expected import Run
from evibag.pipeline.studies.summaries import ExportedRun, Summaries, Summary, exported_run
from evibag.sources.run_archive import RunArchive
from evibag.sources.run_files import is_bundle
from evibag.stages.values import ports
from evibag.stages.values.rows import encode
from evibag.stages.values.settings import Choices, Surveying
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.classes.across_runs import SURVEY, Survey
from evibag.stages.verify_seal.origin import Origin
from evibag.stages.verify_seal.survey import survey_unchecked


class Outcome(NamedTuple):
    """What a worker returns for one run: its stored survey, its export, or both."""

    survey: Digest | None = None
    exported: ExportedRun | None = None
    handed_over: tuple[Digest, ...] = ()
    """The objects that wait in the `Handover` folder."""


@dataclass(frozen=True)
class Handover:
    """A private folder on shared storage, through which a Dask worker's objects reach the study's store."""

    folder: Path

    def give(self, store: Store, objects: Iterable[Digest]) -> None:
        """Copy objects from a worker's store into the folder."""
        for digest in objects:
            if not (path := self.folder / hex_of(digest)).exists():
                with store.open(digest) as stored, tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as copy:
                    copy.writelines(file_chunks(stored))
                os.replace(copy.name, path)

    def take(self, store: Store, objects: Iterable[Digest]) -> None:
        """Copy objects from the folder into the study's store, and check their digests."""
        for digest in objects:
            if not store.touch(digest):
                with (self.folder / hex_of(digest)).open("rb") as file:
                    if store.add(file_chunks(file)).digest != digest:
                        raise damaged(digest)


def is_about_the_run(error: EvibagError) -> bool:
    """False for a choice that was not made and for a fault of this machine, which stop the whole study."""
    return error.exit_code not in (Exit.USAGE, Exit.ENVIRONMENT)


@dataclass(frozen=True)
class Worker:
    """Surveys and exports runs into one store."""

    store: Store
    handover: Handover | None
    options: Options
    added: Mapping[str, str]
    """The names of the files that are added to the study, by the digest of each and of any members."""

    @cached_property
    def _summaries(self) -> Summaries:
        return Summaries(self.store)

    def survey(self, run: Run, asked: Surveying) -> Outcome:
        """Survey a run, and export it too where that is safe. A run that is refused is read as far as it can be."""
        try:
            if run.open:
                with run.open() as origin, self._executor(origin) as executor:
                    early = Outcome() if asked.algorithms else self._export_early(run.label, origin, executor)
                    return early if early.survey else self._run_survey(origin, asked, executor, early)
        except EvibagError as error:
            if not is_about_the_run(error):
                raise
        with suppress(EvibagError):
            if run.path and is_bundle(run.path):
                with _unauthenticated(run.path) as origin, self._executor(origin) as executor:
                    return self._run_survey(origin, asked, executor, Outcome())
        survey = self.store.fresh().put(encode(_survey_of_files(run.path, asked)))
        return Outcome(survey, None, self._hand_over([survey]))

    def export(self, run: Run, by_other_runs: Choices | None) -> Outcome:
        """Export a run. `by_other_runs` has the digests that they withhold or omit; None if runs are not compared."""
        assert run.open
        with run.open() as origin, self._executor(origin) as executor:
            if by_other_runs is not None:
                own, more = origin.choices, by_other_runs
                choices = structs.replace(
                    own,
                    omit_digests=tuple(sorted({*own.omit_digests, *more.omit_digests})),
                    withheld_elsewhere=tuple(sorted({*own.withheld_elsewhere, *more.withheld_elsewhere})),
                )
                origin = _noting_survey(replace(origin, choices=choices))
            return self._run_member(run.label, study_graph.member(origin, self.options), executor)

    def _executor(self, origin: Origin) -> Executor:
        return Executor(self.store.fresh(), origin.seal.account.origin, recheck=self.options.recheck)

    def _export_early(self, label: str, origin: Origin, executor: Executor) -> Outcome:
        """Export a run as if no other run affected it, unless that could store a byte that will be omitted.

        Most runs are not affected, and are then read once. An error is dropped: the real export meets it again.
        """
        choices = origin.choices
        omits = choices.withheld == "omit" or choices.omit or choices.omit_paths or choices.omit_digests
        # If the choice is still open, the study removes what turns out to be withheld, but only from its own store.
        may_store = not omits and (choices.withheld == "include" or not self.handover)
        origin = _noting_survey(origin)
        last = study_graph.member(origin, self.options)
        with suppress(EvibagError):
            if may_store or not any(executor.misses(last)):
                return self._run_member(label, last, executor)
        return Outcome()

    def _run_survey(self, origin: Origin, asked: Surveying, executor: Executor, early: Outcome) -> Outcome:
        def outcome(made: Task) -> Outcome:
            made.read(SURVEY)  # Reading checks it, here where a damaged one is made again.
            survey = made.digest(SURVEY)
            return Outcome(survey, early.exported, (*early.handed_over, *self._hand_over([survey])))

        return executor.run_then(study_graph.surveyed(origin, asked), outcome)

    def _run_member(self, label: str, last: Node, executor: Executor) -> Outcome:
        """Export a run. Once `verify-seal` has looked at the source, one summary may stand for all the later stages."""
        seal, *later = last.graph

        def outcome(exported: ExportedRun, objects: list[Digest]) -> Outcome:
            sealed = executor.results[seal.name]
            if self.added and any(total.omitted for total in exported.collected.classes):
                self._refuse_to_add_what_is_withheld(Task(self.store, exported.collected.ports))
            if survey := Digest(sealed.notes.get(SURVEY.name, "")):
                self.store.read(survey)  # Reading checks it, here where a damaged one is made again.
            return Outcome(survey or None, exported, self._hand_over([*sealed.objects, *objects]))

        def recalled(_: Task) -> Outcome | None:
            if self.options.recheck or not (found := self._summaries.get(label, executor.results[seal.name], later)):
                return None
            return outcome(found.exported._replace(cached=executor.runs(seal)[0].cached), found.objects)

        def summarised(made: Task) -> Outcome:
            cached = all(stage.cached for stage in executor.runs(last))
            objects = sorted({digest for node in later for digest in executor.results[node.name].objects})
            summary = Summary(exported_run(label, made, executor.origin, cached), objects)
            self._summaries.put(label, executor.results[seal.name], later, summary)
            return outcome(*summary)

        return executor.run_then(seal, recalled) or executor.run_then(last, summarised)

    def _hand_over(self, objects: Iterable[Digest]) -> tuple[Digest, ...]:
        if not self.handover:
            return ()
        self.handover.give(self.store, given := tuple(set(objects)))
        return given

    def _refuse_to_add_what_is_withheld(self, made: Task) -> None:
        for row in made.rows(ports.FINDINGS, containing=b'omitted"'):
            if row.digest and row.digest in self.added and is_stricter(row.file_class or WITHHELD, UNDECLARED):
                raise added_but_omitted(self.added[row.digest], row.file_class or WITHHELD)


def added_but_omitted(name: str, file_class: str) -> EvibagError:
    """Return the error for an added file that would ship what the edition leaves out."""
    return Code.ADD_REFUSED(
        f"The added file {shown(name)} is or holds a {file_class} file of a run, which this edition omits.",
        "Do not add it. If it comes from the source study, leave it out with --drop.",
    )


Work = Callable[[Worker], Outcome]


def work_through(
    block: Sequence[Work], place: Store | Handover, options: Options, added: Mapping[str, str]
) -> list[Outcome | EvibagError]:
    """Do the work for a block of runs: in the study's store, or with a `Handover` in this machine's own store."""
    handover = place if isinstance(place, Handover) else None

    def attempt(work: Work) -> Outcome:
        with attempting("export"):
            return work(worker)

    with (
        attempting("export"),
        nullcontext(place) if isinstance(place, Store) else capped_store(store_path(options.store)) as store,
    ):
        worker = Worker(store, handover, options, added)
        return [caught(partial(attempt, work)) for work in block]


def _noting_survey(origin: Origin) -> Origin:
    """Have `verify-seal` note the survey, unless these choices would make it differ from that of the `survey` stage."""
    return replace(origin, surveying=not (origin.choices.withheld_elsewhere or origin.choices.omit_paths))


@contextmanager
def _unauthenticated(bundle: Path) -> Iterator[Origin]:
    with open_bundle(bundle, INTEGRITY_ONLY) as opened:
        yield bundle_origin(opened, Choices(), silent)


def _survey_of_files(path: Path | None, asked: Surveying) -> Survey:
    """Survey a run's files without its seal, or a damaged bundle's inventory. It is empty if nothing can be read."""
    with suppress(EvibagError):
        if path and is_bundle(path):
            with open_bundle(path, INTEGRITY_ONLY, lazy=True) as bundle:
                return Survey(
                    {checksum: row.file_class for checksum, row in bundle.by_checksum.items() if row.file_class}
                )
        if path:
            with Tree(path, links=True) if path.is_dir() else RunArchive(path, salvage=True) as files:
                return survey_unchecked(files, path, asked)
    return Survey({})

"""Exporting every run of a study into its store, and keeping account of each run that cannot be included.

1. Each run is surveyed. It is exported at the same time if nothing is to be omitted, or if the store already has it.
2. The surveys are compared, to find what each run must withhold or omit because of another.
3. Each run that this affects, or that has not been exported yet, is exported.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.history import run_count
from evibag.bundle.metadata.rows import INCLUDED, REPEATED, WITHDRAWN, RunRow
from evibag.bundle.report.words import counted
from evibag.cas import gc, results
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, first_few, shown
from evibag.cas.base.parallel import caught, in_parallel
from evibag.cas.base.streams import Progress
from evibag.cas.store import Store
from evibag.pipeline import study_graph
from evibag.pipeline.executor import reading
from evibag.pipeline.export_graph import Rooted
from evibag.pipeline.options import Options
from evibag.pipeline.studies.earlier import surveys_of
from evibag.pipeline.studies.expected import Expected, Lacking, Run, no_such_label, refused
from evibag.pipeline.studies.members import (
    Handover,
    Outcome,
    Work,
    Worker,
    added_but_omitted,
    is_about_the_run,
    work_through,
)
from evibag.pipeline.studies.summaries import ExportedRun
from evibag.pipeline.workers import Workers
from evibag.sources.matching import ABSENT, FOUND, Sighting, match
from evibag.stages.collect.about import Added
from evibag.stages.collect.runs import Runs
from evibag.stages.values import ports
from evibag.stages.values.settings import Choices, Surveying
from evibag.stages.values.study import Collected
from evibag.stages.verify_seal.classes.across_runs import StudyClasses, Survey
from evibag.stages.verify_seal.classes.archives import contents_of

_MOST_RUNS_IN_A_BLOCK = 16
_FEWEST_BLOCKS = 64
"""Runs are sent to workers one by one until there are more, so that a few large runs are spread evenly."""
_WHY_ABSENT = {
    "pin": "is pinned, and no source has that digest",
    "study": "is named by the RAES study, and no source is that run",
}


class Collection:
    """The result of exporting a study's runs. Of several copies of one run, the first by label is included."""

    def __init__(self, exported: Iterable[ExportedRun], lacking: Sequence[Lacking], expected: Expected) -> None:
        by_label = {run.collected.row.label: run for run in exported}
        roots = {run.label: run.root for run in expected.runs}
        found = (
            Sighting(run.collected.row, FOUND, tuple(filter(None, (*run.seals, run.files, roots[label]))))
            for label, run in sorted(by_label.items())
        )
        matches = match([*found, *(each.sighting for each in lacking), *expected.carried])
        self.included = [
            run._replace(collected=structs.replace(run.collected, row=row))
            for row, _ in matches
            if row.root and (run := by_label[row.label])
        ]
        self.seals = [seal for run in by_label.values() for seal in run.seals]
        """The seals of all the exported runs, by which the store can later forget what was made from one."""
        self._lacking = [row for row, _ in matches if not row.root]
        errors = {each.sighting.row: each.error for each in lacking if each.error}
        self._errors = {
            row.label: error
            for row, sightings in matches
            if not row.root and row.state != WITHDRAWN and (error := errors.get(sightings[0].row))
        }
        self._by_seal = {row.seal: row.label for row, _ in matches if row.seal and row.state != REPEATED}
        self._expected = expected

    @property
    def nonconforming_release(self) -> str | None:
        """The RAES release that wrote most of the runs that have nonconforming documents."""
        counts = Counter(run.nonconforming_release for run in self.included if run.nonconforming_release)
        return next((release for release, _ in counts.most_common(1)), None)

    def graph(self, added: Mapping[str, bytes], options: Options, *, incomplete: bool) -> Rooted:
        """Define the study's graph over these runs. Unless `incomplete`, it refuses a study that lacks a run.

        Raises `EvibagError` at once if a run that the previous version includes is neither included nor withdrawn.
        """
        if dropped := [row for row in self._lacking if row.state != WITHDRAWN and _was_included(row)]:
            what = f"The previous version includes {counted(len(dropped), 'run')} that this one would lose:"
            raise Code.HISTORY_DROPPED(self._listed(what, dropped), self._hints(dropped, Code.HISTORY_DROPPED.remedy))
        collected = [*(run.collected for run in self.included), *map(Collected, self._lacking)]
        runs = Runs(collected, self._expected.previous, self._expected.files_at)
        return study_graph.rooted(runs, Added(added), options, partial(self._require_whole, incomplete=incomplete))

    def why_lacking(self, row: RunRow) -> str:
        """Say why a run is not included, in words that follow its label."""
        if row.state == REPEATED:
            first = self._by_seal.get(row.seal) if row.seal else None
            return f"is given twice: it is a copy of {shown(first) if first else 'another run'}"
        if error := self._errors.get(row.label):
            return f"{row.state}: {' '.join(error.message.split())} [{error.code}]"
        if row.state == ABSENT and _was_included(row):
            return f"is not among the sources with the seal that it had, {row.seal}"
        return _WHY_ABSENT.get(row.reason or "", f"is {row.state}")

    def _listed(self, heading: str, rows: Iterable[RunRow]) -> str:
        # A run that was displaced by a rerun goes by the label that --withdraw takes.
        lines = [f"{shown(_was_included(row) or row.label)} {self.why_lacking(row)}" for row in rows]
        return "\n  ".join([heading, *first_few(lines, 50)])

    def _hints(self, rows: Iterable[RunRow], remedy: str) -> str:
        hints = dict.fromkeys(self._errors[row.label].hint for row in rows if row.label in self._errors)
        return "\n  ".join([*list(hints)[:3], remedy])

    def _require_whole(self, roster: Iterable[RunRow], *, incomplete: bool) -> None:
        rows = list(roster)
        for row in rows:
            if row.label in self._expected.unplaced and row.run_id not in (row.label, row.label.rpartition("#")[0]):
                raise no_such_label(row.label)
        lacking = [row for row in rows if not row.root and row.state != WITHDRAWN]
        disclosed = {name for each in self._expected.carried for name in _disclosed_as(each.row)}
        if self.included and (incomplete or disclosed.issuperset((row.label, row.state) for row in lacking)):
            return
        what = f"{len(lacking):,} of the study's {run_count(rows).expected:,} runs cannot be included:"
        remedy = Code.STUDY_INCOMPLETE.remedy if self.included else "A study needs at least one run."
        raise Code.STUDY_INCOMPLETE(
            self._listed(what, lacking) if lacking else "Every run is withdrawn.", self._hints(lacking, remedy)
        )


def _was_included(row: RunRow) -> str | None:
    """Return the label under which the previous version included this run, if it did."""
    return next((before.label for before in row.was if before.state == INCLUDED), None)


def _disclosed_as(row: RunRow) -> list[tuple[str, str]]:
    """The labels and states that a disclosed row may have now: a pin or a member in its names may get its own row."""
    if row.state == ABSENT and not row.reason:  # The earlier study included it, and so disclosed nothing.
        return []
    return [(row.label, row.state), *((name, ABSENT) for name in row.names)]


@dataclass(frozen=True)
class Collector:
    """Exports a study's runs into `store`, on `workers`. `handover` is needed if those have stores of their own."""

    store: Store
    options: Options
    workers: Workers
    handover: Handover | None
    added: Mapping[str, bytes]
    progress: Progress

    @cached_property
    def _added_names(self) -> dict[str, str]:
        """The name of each added file, by its checksum and, if it is an archive, by those of its members."""
        return {
            checksum: name
            for name, data in self.added.items()
            for checksum in (digest_of(data), *contents_of([name], len(data), [data], ()).checksums)
        }

    def collect(self, expected: Expected) -> Collection:
        """Export every run that can be. Raise `EvibagError` for a fault that is not one run's."""
        exported, decided = self._compare(expected)
        lacking, waiting = list(expected.lacking), [run for run in expected.runs if run.label not in exported]
        work = [partial(Worker.export, run=run, by_other_runs=decided.get(run.label)) for run in waiting]
        with closing(self._outcomes(waiting, work, "Exporting runs")) as outcomes:
            for run, outcome in outcomes:
                if isinstance(outcome, EvibagError):
                    lacking.append(refused(run.label, run.path, outcome))
                elif outcome.exported:
                    exported[run.label] = outcome.exported
        for glob in self.options.choices.omit_paths:
            if exported and all(glob in run.unmatched_globs for run in exported.values()):
                raise Code.OMIT_UNMATCHED(f"--omit-path {shown(glob)} matches no sealed file in any run.")
        return Collection(exported.values(), lacking, expected)

    def _compare(self, expected: Expected) -> tuple[dict[str, ExportedRun], dict[str, Choices]]:
        """Compare the runs' classes. Return the runs that are finished, and what the others decide for each run."""
        choices = self.options.choices
        unusable = (Run(f"{each.path}/", None, each.path.absolute()) for each in expected.lacking if each.path)
        runs = [*expected.runs, *unusable]
        omits = choices.withheld == "omit" or choices.omit or choices.omit_paths
        if not expected.earlier and (len(runs) < 2 or expected.classed_together) and not omits:
            return {}, {}
        stored, exported = self._survey(runs, Surveying((), choices.omit_paths))
        studies = {run.label: run.study for run in runs}
        roots = {root for run in exported.values() if (root := run.collected.row.root)}
        inherited = [each for study in expected.earlier for each in surveys_of(study, expected.withdrawn, roots)]

        def surveys() -> Iterator[Survey]:
            for label, digest in stored.items():
                yield structs.replace(msgspec.json.decode(self.store.read(digest), type=Survey), study=studies[label])

        if (classes := StudyClasses(lambda: chain(surveys(), inherited))).algorithms:
            stored, _ = self._survey(runs, Surveying(classes.algorithms, choices.omit_paths))
            classes = StudyClasses(lambda: chain(surveys(), inherited))
        unshipped = set(choices.omit) if choices.withheld == "include" else {*choices.omit, WITHHELD}
        kept_out = {checksum: name for checksum, name in classes.classes.items() if name in unshipped}
        if checksum := min(kept_out.keys() & self._added_names.keys(), default=None):
            raise added_but_omitted(self._added_names[checksum], kept_out[checksum])
        decided, to_forget, shipping = {}, set[Digest](), {run.label for run in expected.runs}
        for label, survey in zip(stored, surveys(), strict=True):
            if label in shipping:
                _refuse_inline(label, survey, kept_out)
            withheld = {} if expected.classed_together and not inherited else classes.to_withhold(survey)
            omitted = classes.to_omit(survey)
            to_forget.update(digest for digest, name in withheld.items() if name in unshipped)
            decided[label] = Choices(omit_digests=tuple(omitted), withheld_elsewhere=tuple(withheld))
            if withheld or omitted:
                exported.pop(label, None)
        # An export that did not know of the other run may have stored these. Other runs can share what goes with them.
        if to_forget and _forget_content(self.store, to_forget):
            exported.clear()
        return exported, decided

    def _survey(self, runs: Sequence[Run], asked: Surveying) -> tuple[dict[str, Digest], dict[str, ExportedRun]]:
        """Return the stored surveys, and the runs that were exported on the way, each by label."""
        surveys, exported = {}, {}
        work = [partial(Worker.survey, run=run, asked=asked) for run in runs]
        with closing(self._outcomes(runs, work, "Reading runs")) as outcomes:
            for run, outcome in outcomes:
                if isinstance(outcome, EvibagError):
                    raise outcome.about(shown(run.label))
                assert outcome.survey
                surveys[run.label] = outcome.survey
                if outcome.exported:
                    exported[run.label] = outcome.exported
        return surveys, exported

    def _outcomes(
        self, runs: Sequence[Run], work: Sequence[Work], doing: str
    ) -> Generator[tuple[Run, Outcome | EvibagError], None, None]:
        """Do each run's work, and yield its outcome or refusal, in any order. Its objects are then in the store."""
        done = 0
        with closing(self._in_blocks(runs, work)) as blocks:
            for block, outcomes in blocks:
                for place, index in enumerate(block):
                    outcome = outcomes if isinstance(outcomes, EvibagError) else outcomes[place]
                    if isinstance(outcome, EvibagError):
                        if not is_about_the_run(outcome):
                            raise outcome.about(shown(runs[index].label))
                    elif self.handover:
                        self.handover.take(self.store.fresh(), outcome.handed_over)
                    self.progress(doing, done := done + 1, len(runs))
                    yield runs[index], outcome

    def _in_blocks(self, runs: Sequence[Run], work: Sequence[Work]) -> Generator[tuple[list[int], Any], None, None]:
        """Yield the indexes of each block of runs, with its list of outcomes or the error that ended the block."""
        added, store = self._added_names, self.store.fresh()

        def call(block: list[int], place: Store | Handover) -> partial[list[Outcome | EvibagError]]:
            return partial(work_through, [work[index] for index in block], place, self.options, added)

        # A run that is open in this process can be shared only with a forked worker.
        here = _blocks([index for index, run in enumerate(runs) if not run.path])
        yield from zip(here, in_parallel(lambda block: caught(call(block, store)), here), strict=True)
        paths = {index: run.path for index, run in enumerate(runs) if run.path}
        order = list(paths)
        if self.workers.are_needed_for(len(order)):
            # The newest runs are the least likely to be cached. Started first, they overlap the look-ups of the rest.
            order.sort(key=lambda index: -_last_change(paths[index]))
        if away := _blocks(order):
            for number, outcomes in self.workers.results([call(block, self.handover or store) for block in away]):
                yield away[number], outcomes


def _blocks(indexes: list[int]) -> list[list[int]]:
    size = max(1, min(_MOST_RUNS_IN_A_BLOCK, len(indexes) // _FEWEST_BLOCKS))
    return [indexes[start : start + size] for start in range(0, len(indexes), size)]


def _last_change(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_ctime
    return 0.0


def _refuse_inline(label: str, survey: Survey, kept_out: Mapping[str, str]) -> None:
    """Refuse a run whose record holds in itself what the study omits from another run."""
    for checksum in survey.inline:
        if checksum in kept_out and kept_out[checksum] != survey.classes.get(checksum):
            raise Code.OMIT_REFUSED(
                f"A record of {shown(label)} holds {checksum} in its own payload_summary, which cannot be left out. "
                f"Another run classes those bytes as {kept_out[checksum]}.",
                "Sealed bytes are never altered. Let that class ship, or do not share this run.",
            )


def _forget_content(store: Store, digests: Container[Digest]) -> bool:
    """Remove everything that was made from a run of which the store holds one of these files. True if there was any."""
    found = set[Digest]()
    for result in results.all_results(store):
        if ports.FILES.name in result.outputs:
            with suppress(EvibagError):
                if all(file.omitted or file.digest not in digests for file in reading(store, result).rows(ports.FILES)):
                    continue
            found.update(result.origin)
    if found:
        gc.forget(store, found)
        store.distrust()
    return bool(found)

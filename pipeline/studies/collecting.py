"""Exporting every run of a study into its store, and keeping account of each run that cannot be included.

1. Each run is surveyed. It is exported at the same time if nothing is to be omitted, or if the store already has it.
2. The surveys are compared, to find what each run must withhold or omit because of another.
3. Each run that this affects, or that has not been exported yet, is exported.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.rows import RunRow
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
from evibag.pipeline.studies.expected import Expected, Lacking, Run, refused
from evibag.pipeline.studies.members import Handover, Outcome, Work, Worker, is_about_the_run, work_through
from evibag.pipeline.studies.summaries import ExportedRun
from evibag.pipeline.workers import Workers
from evibag.stages.collect.about import Added
from evibag.stages.collect.runs import Runs
from evibag.stages.values import ports
from evibag.stages.values.settings import Choices, Surveying
from evibag.stages.values.study import Collected
from evibag.stages.verify_seal.classes.across_runs import StudyClasses, Survey

_MOST_RUNS_IN_A_BLOCK = 16
_FEWEST_BLOCKS = 64
"""Runs are sent to workers one by one until there are more, so that a few large runs are spread evenly."""
_WHY_ABSENT = {
    "pin": "is pinned, and no source has that digest",
    "study": "is named by the RAES study, and no source is that run",
}


class Collection:
    """The result of exporting a study's runs. Of runs with the same sealed files, the first by label is included."""

    def __init__(self, exported: Iterable[ExportedRun], lacking: Sequence[Lacking], disclosed: frozenset[str]) -> None:
        self.included: list[ExportedRun] = []
        self.seals: list[Digest] = []
        """The seals of all the exported runs, by which the store can later forget what was made from one."""
        self._lacking = [each.row for each in lacking]
        self._errors = {each.row.label: each.error for each in lacking if each.error}
        self._disclosed = disclosed
        self._repeats: dict[str, str] = {}
        first_labels: dict[Digest, str] = {}
        for run in sorted(exported, key=lambda run: run.collected.row.label):
            row = run.collected.row
            self.seals += run.seals
            first = first_labels.get(run.files) or first_labels.setdefault(row.seal or run.files, row.label)
            if first_labels.setdefault(run.files, first) == row.label:
                self.included.append(run)
            else:
                self._repeats[row.label] = first
                self._lacking.append(replace(row, state="repeated", root=None, shipped=None))

    @property
    def nonconforming_release(self) -> str | None:
        """The RAES release that wrote most of the runs that have nonconforming documents."""
        counts = Counter(run.nonconforming_release for run in self.included if run.nonconforming_release)
        return next((release for release, _ in counts.most_common(1)), None)

    def graph(self, added: Mapping[str, bytes], options: Options, *, incomplete: bool) -> Rooted:
        """Define the study's graph over these runs. Unless `incomplete`, it refuses a study that lacks a run."""
        runs = Runs([*(run.collected for run in self.included), *map(Collected, self._lacking)])
        return study_graph.rooted(runs, Added(added), options, partial(self._require_whole, incomplete=incomplete))

    def why_lacking(self, row: RunRow) -> str:
        """Say why a run is not included, in words that follow its label."""
        if error := self._errors.get(row.label):
            return f"{row.state}: {' '.join(error.message.split())} [{error.code}]"
        if row.label in self._repeats:
            return f"is given twice: it has the same sealed files as {shown(self._repeats[row.label])}"
        return _WHY_ABSENT.get(row.reason or "", f"is {row.state}")

    def _require_whole(self, roster: Iterable[RunRow], *, incomplete: bool) -> None:
        rows = list(roster)
        lacking = [row for row in rows if not row.root]
        is_empty = len(lacking) == len(rows)
        if not is_empty and (incomplete or self._disclosed.issuperset(row.label for row in lacking)):
            return
        lines = first_few([f"{shown(row.label)} {self.why_lacking(row)}" for row in lacking], 50)
        hints = list(dict.fromkeys(error.hint for error in self._errors.values()))
        remedy = "A study needs at least one run." if is_empty else Code.STUDY_INCOMPLETE.remedy
        raise Code.STUDY_INCOMPLETE(
            "\n  ".join([f"{len(lacking):,} of the study's {len(rows):,} runs cannot be included:", *lines]),
            "\n  ".join([*hints[:3], remedy]),
        )


@dataclass(frozen=True)
class Collector:
    """Exports a study's runs into `store`, on `workers`. `handover` is needed if those have stores of their own."""

    store: Store
    options: Options
    workers: Workers
    handover: Handover | None
    added: Mapping[str, bytes]
    progress: Progress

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
        return Collection(exported.values(), lacking, expected.disclosed)

    def _compare(self, expected: Expected) -> tuple[dict[str, ExportedRun], dict[str, Choices]]:
        """Compare the runs' classes. Return the runs that are finished, and what the others decide for each run."""
        choices = self.options.choices
        unusable = (Run(each.row.label, None, each.path.absolute()) for each in expected.lacking if each.path)
        runs = [*expected.runs, *unusable]
        if len(runs) < 2 or (expected.classed_together and not choices.omit_paths):
            return {}, {}
        stored, exported = self._survey(runs, Surveying((), choices.omit_paths))

        def surveys() -> Iterator[Survey]:
            return (msgspec.json.decode(self.store.read(digest), type=Survey) for digest in stored.values())

        if (classes := StudyClasses(surveys)).algorithms:
            stored, _ = self._survey(runs, Surveying(classes.algorithms, choices.omit_paths))
            classes = StudyClasses(surveys)
        unshipped = set(choices.omit) if choices.withheld == "include" else {*choices.omit, WITHHELD}
        decided, to_forget = {}, set[Digest]()
        for label, survey in zip(stored, surveys(), strict=True):
            withheld = {} if expected.classed_together else classes.to_withhold(survey)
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
        added, store = {digest_of(data): name for name, data in self.added.items()}, self.store.fresh()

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

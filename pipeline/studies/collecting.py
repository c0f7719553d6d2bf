"""Exporting every run of a study, and keeping account of each that cannot be had. A study is whole or says why not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import RunRow
from evibag.cas import gc, results
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, Exit, first_few, shown
from evibag.cas.base.parallel import caught, in_parallel
from evibag.cas.base.streams import Progress
from evibag.cas.store import Store
from evibag.pipeline.executor import reading
from evibag.pipeline.options import Options
from evibag.pipeline.studies.members import ExportedMember, Handover, Opener, export_member, survey_member
from evibag.pipeline.workers import Call, Workers
from evibag.sources.containers import claimed_run_id
from evibag.stages.values import ports
from evibag.stages.values.settings import Choices, Surveying
from evibag.stages.values.study import Collected
from evibag.stages.verify_seal.classes.across_runs import StudyClasses, Survey

_UNSEALED = (Code.SEAL_ABSENT.code, Code.TRUST_UNSIGNED.code)
_ABSENT = {
    "pin": "is pinned, and no source has that digest",
    "study": "is named by the RAES study, and no source is that run",
}


class Wanted(NamedTuple):
    label: str
    opener: Opener
    path: Path | None = None
    """None for a run inside a study that is open in this process, which no worker could open again."""


@dataclass
class Expectation:
    """The runs that the sources hold or name."""

    wanted: list[Wanted] = field(default_factory=list)
    lacking: list[RunRow] = field(default_factory=list)
    errors: dict[str, EvibagError] = field(default_factory=dict)
    disclosed: set[str] = field(default_factory=set)
    """The labels of those that a source study had already been published without."""
    unusable: dict[str, Path] = field(default_factory=dict)
    """Where the runs lie that are known to be refused or unsealed. What they withhold still counts."""
    classed_together: bool = False
    """True if the runs are those of one study, whose classes already take each other into account."""

    def refuse(self, label: str, path: Path | None, error: EvibagError, state: str | None = None) -> None:
        """The run's ID lets the RAES study's name for it find this row, so that the run is not also called absent."""
        self.errors[label] = error
        if path:
            self.unusable[label] = path
        state = state or ("unsealed" if error.code in _UNSEALED else "refused")
        self.lacking.append(RunRow(label, state, claimed_run_id(path) if path else None, reason=error.code))


def forget_content(store: Store, digests: Container[Digest]) -> None:
    """Remove everything that was made from any run of which the store holds one of these files."""
    found = set[Digest]()
    for result in results.all_results(store):
        if ports.FILES.name in result.outputs:
            with suppress(EvibagError):
                if all(file.omitted or file.digest not in digests for file in reading(store, result).rows(ports.FILES)):
                    continue
            found.update(result.origin)
    if found:
        gc.forget(store, found)


class Collector:
    def __init__(
        self,
        expected: Expectation,
        options: Options,
        workers: Workers,
        store: Store,
        handover: Handover | None,
        progress: Progress,
        added: Mapping[str, bytes],
    ) -> None:
        self._added = {digest_of(data): name for name, data in added.items()}
        self.seals: list[Digest] = []
        self.cached: set[str] = set()
        self.written_with = Counter[str]()
        """The RAES releases that wrote runs with nonconforming documents."""
        self._expected = expected
        self._found = expected
        self._options = options
        self._workers = workers
        self._store = store
        self._handover = handover
        self._progress = progress
        self._repeats: dict[str, str] = {}

    def _results(self, calls: list[tuple[Call, bool]]) -> Generator[tuple[int, Any], None, None]:
        """Yield each call's number with its result or error. Each call comes with whether a worker can be sent it."""
        inside = [index for index, (_, portable) in enumerate(calls) if not portable]
        outside = [index for index, (_, portable) in enumerate(calls) if portable]
        yield from zip(inside, in_parallel(lambda index: caught(calls[index][0]), inside), strict=True)
        if outside:
            results = self._workers.results([calls[index][0] for index in outside], progress=self._progress)
            yield from ((outside[number], result) for number, result in results)

    def _surveys(self, asked: Surveying) -> dict[str, Digest]:
        """Survey every run that can be read, and return the stored surveys by label."""
        runs: list[tuple[str, Opener | None, Path | None]] = [*self._expected.wanted]
        runs += ((label, None, path.absolute()) for label, path in self._expected.unusable.items())
        place, surveys = self._handover or self._store.fresh(), {}
        calls: list[tuple[Call, bool]] = [
            (partial(survey_member, opener, path, asked, self._options, place if path else self._store), bool(path))
            for _, opener, path in runs
        ]
        with closing(self._results(calls)) as results:
            for index, result in results:
                if isinstance(result, EvibagError):
                    raise result.about(shown(runs[index][0]))
                surveys[runs[index][0]] = self._store.fresh().put(result)
                self._progress("Comparing the runs' classes", len(surveys), len(runs))
        return surveys

    def _decided_by_other_runs(self) -> dict[str, Choices]:
        """What each run must withhold or omit because of another, by label."""
        expected, choices = self._expected, self._options.choices
        if len(expected.wanted) + len(expected.unusable) < 2 or (expected.classed_together and not choices.omit_paths):
            return {}

        def surveys() -> Iterator[Survey]:
            return (msgspec.json.decode(self._store.read(digest), type=Survey) for digest in stored.values())

        stored = self._surveys(Surveying((), choices.omit_paths))
        if (classes := StudyClasses(surveys)).algorithms:
            stored = self._surveys(Surveying(classes.algorithms, choices.omit_paths))
            classes = StudyClasses(surveys)
        omitted_classes = {*choices.omit, WITHHELD} if choices.withheld == "omit" else set(choices.omit)
        decided, omitted = {}, set[Digest]()
        for label, survey in zip(stored, surveys(), strict=True):
            withheld = {} if expected.classed_together else classes.to_withhold(survey)
            omitted.update(digest for digest, name in withheld.items() if name in omitted_classes)
            decided[label] = Choices(omit_digests=tuple(classes.to_omit(survey)), withheld_elsewhere=tuple(withheld))
        if omitted:
            forget_content(self._store, omitted)  # An earlier study, without the other run, may have stored it.
        return decided

    def _take(self, wanted: Wanted, result: ExportedMember | EvibagError) -> ExportedMember | None:
        if isinstance(result, ExportedMember):
            if self._handover:
                self._handover.take(self._store.fresh(), result.handed_over)
            return replace(result, handed_over=())
        # A choice that was not made, or a fault of this machine, says nothing of the run.
        if result.exit_code in (Exit.USAGE, Exit.ENVIRONMENT):
            raise result.about(shown(wanted.label))
        self._found.refuse(wanted.label, wanted.path, result)
        return None

    def collect(self) -> list[Collected]:
        expected, done = self._expected, list[ExportedMember]()
        self._found = replace(expected, lacking=list(expected.lacking), errors=dict(expected.errors), unusable={})
        decided, place = self._decided_by_other_runs(), self._handover or self._store.fresh()

        def export(run: Wanted) -> Call:
            own = place if run.path else self._store
            by_others = decided.get(run.label, Choices())
            return partial(export_member, run.label, run.opener, self._options, own, self._added, by_others)

        with closing(self._results([(export(run), bool(run.path)) for run in expected.wanted])) as results:
            for number, (index, result) in enumerate(results, 1):
                if taken := self._take(expected.wanted[index], result):
                    done.append(taken)
                self._progress("Exporting runs", number, len(expected.wanted))
        for glob in self._options.choices.omit_paths:
            if done and all(glob in each.idle_globs for each in done):
                raise Code.OMIT_UNMATCHED(f"--omit-path {shown(glob)} matches no sealed file in any run.")
        return [*self._each_once(done), *map(Collected, self._found.lacking)]

    def _each_once(self, done: list[ExportedMember]) -> Iterator[Collected]:
        first_labels: dict[Digest, str] = {}
        self.written_with.clear()
        for each in sorted(done, key=lambda each: each.collected.row.label):
            row = each.collected.row
            self.seals += each.seals
            if (first := first_labels.setdefault(each.files, row.label)) != row.label:
                self._repeats[row.label] = first
                yield Collected(replace(row, state="repeated", root=None))
                continue
            if each.cached:
                self.cached.add(row.label)
            if each.written_with and Limitation.NONCONFORMING.code in each.collected.limitations:
                self.written_with[each.written_with] += 1
            yield each.collected

    def why(self, row: RunRow) -> str:
        if error := self._found.errors.get(row.label):
            return f"{row.state}: {' '.join(error.message.split())} [{error.code}]"
        if row.label in self._repeats:
            return f"is given twice: it has the same sealed files as {shown(self._repeats[row.label])}"
        return _ABSENT.get(row.reason or "", f"is {row.state}")

    def require_whole(self, rows: Iterable[RunRow], *, incomplete: bool) -> None:
        listed = list(rows)
        lacking = [row for row in listed if not row.root]
        nothing = len(lacking) == len(listed)
        if not nothing and (incomplete or self._expected.disclosed.issuperset(row.label for row in lacking)):
            return
        lines = first_few([f"{shown(row.label)} {self.why(row)}" for row in lacking], 50)
        hints = dict.fromkeys(error.hint for error in self._found.errors.values())
        raise Code.STUDY_INCOMPLETE(
            "\n  ".join([f"{len(lacking):,} of the study's {len(listed):,} runs cannot be included:", *lines]),
            "\n  ".join(
                [*list(hints)[:3], "A study needs at least one run." if nothing else Code.STUDY_INCOMPLETE.remedy]
            ),
        )

"""Exporting every run of a study, and keeping account of each that cannot be had. A study is whole or says why not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evibag.api.run_containers import claimed_run_id
from evibag.api.studies.member_runs import ExportedMember, Handover, Opener, export_member
from evibag.bundle.codes import Code
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import RunRow
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, Exit, first_few, shown
from evibag.cas.base.forking import in_parallel
from evibag.cas.base.streams import Progress
from evibag.cas.store import Store
from evibag.pipeline.options import Options
from evibag.pipeline.pools.driving import Workers, caught
from evibag.stages.values.study import Collected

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

    def refuse(self, label: str, path: Path | None, error: EvibagError, state: str | None = None) -> None:
        """The run's ID lets the RAES study's name for it find this row, so that the run is not also called absent."""
        self.errors[label] = error
        state = state or ("unsealed" if error.code in _UNSEALED else "refused")
        self.lacking.append(RunRow(label, state, claimed_run_id(path) if path else None, reason=error.code))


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

    def _results(self) -> Generator[tuple[Wanted, ExportedMember | EvibagError], None, None]:
        def call(wanted: Wanted, place: Store | Handover) -> partial[ExportedMember]:
            return partial(export_member, wanted.label, wanted.opener, self._options, place, self._added)

        inside = [each for each in self._expected.wanted if each.path is None]
        outside = [each for each in self._expected.wanted if each.path]
        yield from zip(inside, in_parallel(lambda each: caught(call(each, self._store)), inside), strict=True)
        if outside:
            calls = [call(each, self._handover or self._store.fresh()) for each in outside]
            yield from (
                (outside[index], result) for index, result in self._workers.results(calls, progress=self._progress)
            )

    def _take(self, wanted: Wanted, result: ExportedMember | EvibagError) -> ExportedMember | None:
        if isinstance(result, ExportedMember):
            if self._handover:
                self._handover.take(self._store.fresh(), result.handed_over)
            return replace(result, handed_over=())
        # A choice that was not made, or a fault of this machine, says nothing of the run.
        if result.exit_code in (Exit.USAGE, Exit.ENVIRONMENT):
            raise EvibagError(result.code, f"{shown(wanted.label)}: {result.message}", result.hint, result.exit_code)
        self._found.refuse(wanted.label, wanted.path, result)
        return None

    def collect(self) -> list[Collected]:
        expected, done = self._expected, list[ExportedMember]()
        self._found = replace(expected, lacking=list(expected.lacking), errors=dict(expected.errors))
        with closing(self._results()) as results:
            for number, (wanted, result) in enumerate(results, 1):
                if taken := self._take(wanted, result):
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

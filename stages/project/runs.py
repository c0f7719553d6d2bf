"""The runs that a mapping covers: the one that is exported, or each member of a study, by label.

A mapping makes each run's rows as if it were alone. What differs in a study is here: the `label` column, the
order, and what a limitation may name.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Digest
from evibag.stages.project.declaration import LABEL, RUN_ID, SOURCE, Column
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Finding
from evibag.stages.values.task import Task


@dataclass(frozen=True)
class Run:
    task: Task
    """The ports of its own graph."""
    label: str | None = None
    tar: Digest | None = None

    @cached_property
    def _cells(self) -> Mapping[str, bytes]:
        summary = self.task.value(ports.SUMMARY)
        values = {LABEL.column: self.label, RUN_ID.column: summary.run_id, SOURCE.column: summary.source}
        return {name: b'"%b":%b,' % (name.encode(), canonical_json(value)) for name, value in values.items()}

    def opening(self, columns: Iterable[Column]) -> bytes:
        """The start of a row in JSON: its brace, and the leading `columns` with a comma after each."""
        return b"{" + b"".join([self._cells[column.column] for column in columns])

    def disclosed(self, findings: Sequence[Finding]) -> Sequence[Finding]:
        """A run's files are no members of a study, so there each reason is one limitation on the run's bundle."""
        if self.tar is None:
            return findings
        places = Counter[tuple[str, str | None, str | None]]()
        for found in findings:
            places[found.code, found.check, found.reason] += found.places
        return [
            Finding(code=code, source=self.tar, check=check, reason=reason, places=count)
            for (code, check, reason), count in places.items()
        ]


class Runs:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.in_study = task.has(study.COLLECTED)

    def __iter__(self) -> Iterator[Run]:
        if not self.in_study:
            yield Run(self._task)
            return
        for collected in self._task.rows(study.COLLECTED):
            if collected.tar:
                yield Run(collected.task(self._task), collected.row.label, collected.tar.digest)

    def leading(self, columns: Sequence[Column] = (RUN_ID, SOURCE)) -> Sequence[Column]:
        """The columns that are the same in all of a run's rows."""
        return (LABEL, *columns) if self.in_study else columns

    def order(self, within_a_run: str) -> str:
        return f"By label. Within a run: {within_a_run}" if self.in_study else within_a_run

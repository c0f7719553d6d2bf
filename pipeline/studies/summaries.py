"""What a study needs to know of one exported run, and keeping that in the store.

Every stage after `verify-seal` is pure, so one summary can be looked up in place of all their records.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.history import shipped_digest
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import INCLUDED, RunRow
from evibag.cas.base.digest import Digest
from evibag.cas.results import PartialResults, Result
from evibag.cas.store import Store
from evibag.pipeline.graph import Node
from evibag.pipeline.stage_keys import key_parts
from evibag.stages.values import ports, study
from evibag.stages.values.study import Collected
from evibag.stages.values.task import Task


class ExportedRun(NamedTuple):
    """One run that has been through its graph."""

    collected: Collected
    seals: list[Digest]
    """The digests of its marker and its attestation."""
    files: Digest
    """Equal for two runs exactly if they have the same sealed files."""
    unmatched_globs: tuple[str, ...]
    nonconforming_release: str | None
    """The RAES release that wrote it, if it has documents that do not conform."""
    cached: bool
    """True if no stage ran."""


class Summary(NamedTuple):
    """An exported run, and the objects that its stages after `verify-seal` stored."""

    exported: ExportedRun
    objects: list[Digest]


def exported_run(label: str, made: Task, seals: list[Digest], cached: bool) -> ExportedRun:
    """Describe a run, given the outputs of its whole graph."""
    summary, envelope = made.value(ports.SUMMARY), parse_envelope(made.read(ports.ENVELOPE))
    status, result = summary.status or (None, None)
    root = made.digest(ports.ENVELOPE)
    shipped = shipped_digest(file.digest for file in made.rows(ports.FILES) if not file.omitted)
    row = RunRow(label, INCLUDED, summary.run_id, status, result, summary.source, root, shipped=shipped)
    limitations = {each.code: each.count for each in envelope.limitations}
    collected = Collected(row, dict(made.inputs), made.value(study.TAR), envelope.classes, limitations, summary.key_ids)
    release = summary.written_with if Limitation.NONCONFORMING.code in limitations else None
    return ExportedRun(collected, seals, summary.files, summary.idle_globs, release, cached)


class Summaries:
    """The stored summaries of runs that all have the same `later` stages, those after `verify-seal`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored = PartialResults(store, key_parts(Node("summary", __name__), {}))
        self._stages = ""

    def _key(self, label: str, sealed: Result, later: Sequence[Node]) -> str:
        """A key over the label, `verify-seal`'s record, and each later stage's code, settings, libraries and needs."""
        if not self._stages:
            self._stages = repr([(key_parts(node, {}).key, [each.name for each in node.needs]) for node in later])
        return repr((label, sealed.parts.key, sorted(sealed.outputs.items()), self._stages))

    def get(self, label: str, sealed: Result, later: Sequence[Node]) -> Summary | None:
        """Return a run's summary if all its objects are still there, and mark them as in use."""
        if not (digest := self._stored.get(self._key(label, sealed, later))):
            return None
        summary = msgspec.msgpack.decode(self._store.read(digest), type=Summary)
        return summary if all(map(self._store.touch, summary.objects)) else None

    def put(self, label: str, sealed: Result, later: Sequence[Node], summary: Summary) -> None:
        """Store a run's summary."""
        self._stored[self._key(label, sealed, later)] = self._store.fresh().put(msgspec.msgpack.encode(summary))

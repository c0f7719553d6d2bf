"""One run of a study, through its own graph: in the study's store, or on a worker that has another."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from evibag.api.store_settings import capped_store, store_path
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import INCLUDED, RunRow
from evibag.cas.base.digest import Digest, hex_of
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.streams import file_chunks
from evibag.cas.store import Store, damaged
from evibag.pipeline import study_graph
from evibag.pipeline.executor import Executor
from evibag.pipeline.options import Options
from evibag.stages.values import ports, study
from evibag.stages.values.study import Collected
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.origin import Origin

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
    for row in made.rows(ports.FINDINGS, containing=Limitation.WITHHELD_OMITTED.code.encode()):
        if row.digest and row.digest in added:
            raise Code.ADD_REFUSED(
                f"The added file {shown(added[row.digest])} is a withheld file of this run, which this edition omits.",
                "Do not add it. If it comes from the source study, --add another file of that name in its place.",
            )


def export_member(
    label: str, opener: Opener, options: Options, place: Store | Handover, added: Mapping[Digest, str]
) -> ExportedMember:
    """`added` names the study's own files by their digests."""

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
        nullcontext(place) if isinstance(place, Store) else capped_store(store_path(options.store)) as store,
        Executor(store, origin.seal.account.origin, recheck=options.recheck) as executor,
    ):
        last = study_graph.member(origin, options)
        return executor.run_then(last, exported)

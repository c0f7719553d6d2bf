"""Making one bundle of a whole study.

There is no state to resume from but the store: run it again, and each finished run is found there.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

from msgspec import structs

from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.limitations import LimitationCount, count_of
from evibag.bundle.metadata.mappings import select
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.trust.keys import Passphrase
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import StrPath, one_or_many
from evibag.cas.base.create_once import is_within
from evibag.cas.base.digest import digest_of
from evibag.cas.base.errors import CasCode, attempting
from evibag.cas.base.files import make_folders, scratch
from evibag.cas.base.streams import Progress, silent
from evibag.cas.settings import capped_store, store_path
from evibag.pipeline import export_graph, study_graph
from evibag.pipeline.executor import Executor
from evibag.pipeline.export import Exported, key_ids_of, publish, signer_for
from evibag.pipeline.options import Keywords, Options
from evibag.pipeline.output_paths import Output
from evibag.pipeline.studies.added_files import added_files
from evibag.pipeline.studies.collecting import Collector
from evibag.pipeline.studies.expected import Sources
from evibag.pipeline.studies.members import Handover
from evibag.pipeline.workers import Workers
from evibag.sources.discovery import discover
from evibag.stages.collect.about import Added
from evibag.stages.collect.runs import Runs
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.study import COLLECTED, ROSTER
from evibag.stages.values.task import Task


@dataclass(frozen=True)
class Study(Exported):
    """`source` is the first that was given, and `stages` are the study's own."""

    runs: tuple[RunRow, ...]
    run_limitations: Mapping[str, tuple[LimitationCount, ...]]
    """Each included run's own, by label."""
    why_lacking: Mapping[str, str]
    """For each run that is not included, by label."""
    cached: frozenset[str]
    """The labels of the runs for which no stage ran."""
    passed_over: tuple[Path, ...]
    """What the folders hold that shows no sign of being a run."""


def _for_a_study(options: Options, workers: Workers) -> Options:
    if options.attestation:
        raise CasCode.USAGE("--attestation names the file for one run.", "Keep each run's attestation beside it.")
    return replace(
        options,
        projections=select(["parquet", *map(str, options.projections)]),
        choices=structs.replace(options.choices, shared=bool(options.choices.omit_paths)),
        store=os.path.abspath(options.store) if options.store and workers.scheduler else options.store,
    )


def study(
    sources: StrPath | Iterable[StrPath],
    output: StrPath,
    trust: Trust,
    *,
    add: StrPath | Iterable[StrPath] = (),
    incomplete: bool = False,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Study:
    """Export runs, folders of runs, archives or bundles, or an earlier study, to one verified bundle with tables.

        done = evibag.study("runs", "study.tar", Trust.of(keys="lab.pub"), add="CITATION.cff", withheld="omit")

    Unless `jobs` is 1 this starts processes, so a script must call it under `if __name__ == "__main__":`.
    """
    workers, given, out = Workers(jobs, scheduler), [Path(each) for each in one_or_many(sources)], Output.of(output)
    asked, signer = _for_a_study(Options.of(**options), workers), signer_for(key, passphrase)
    root, compressed = store_path(asked.store), asked.compress == "zstd"
    if not given:
        raise CasCode.USAGE("A study needs at least one source.")

    def made_study(made: Task) -> Study:
        digest, rows = made.digest(ports.ENVELOPE), tuple(made.rows(ROSTER))
        limitations, sealers = {}, set[str]()
        for each in made.rows(COLLECTED):
            if each.tar:
                limitations[each.row.label] = tuple(count_of(*pair) for pair in each.limitations.items())
                sealers.update(each.key_ids)
        return Study(
            given[0],
            out.path_for(digest, compressed),
            digest,
            *made.value(ports.PUBLISHED),
            signed=bool(signer),
            envelope=parse_envelope(made.read(ports.ENVELOPE)),
            status=None,
            stages=executor.runs(last),
            written_with=next((release for release, _ in collector.written_with.most_common(1)), None),
            key_ids=key_ids_of(made, sealers),
            runs=rows,
            run_limitations=limitations,
            why_lacking={row.label: collector.why(row) for row in rows if not row.root},
            cached=frozenset(collector.cached),
            passed_over=tuple(discovered.passed_over),
        )

    with ExitStack() as held, attempting("make the study"), workers.limited():
        discovered = discover(given, [out.path, root])
        runs = [each.path for each in (*discovered.found, *discovered.unsealed)]
        out.check(runs, compressed, asked.store)
        if any(is_within(root, path) for path in runs):
            raise CasCode.STORE_UNSAFE("The store would be inside a run, which is never written to.")
        found = Sources(discovered, trust, asked, held, progress, portable=bool(scheduler))
        added, handover = Added(added_files(one_or_many(add), found.about)), None
        if scheduler:
            make_folders(folder := (out.path if out.is_folder else out.path.parent).absolute())
            handover = Handover(held.enter_context(scratch(folder, folder=True))[0])
        store = held.enter_context(capped_store(root))
        collector = Collector(found.expected, asked, workers, store, handover, progress, added.files)
        identity = digest_of("\n".join(sorted(each.label for each in found.expected.wanted)).encode())
        executor = held.enter_context(Executor(store, [identity], recheck=asked.recheck, progress=progress))
        executor.made_from = collector.seals
        whole = partial(collector.require_whole, incomplete=incomplete)
        inventory = study_graph.rooted(Runs(collector.collect), added, asked, whole)
        path_for = partial(out.path_for, compressed=compressed)
        last = export_graph.published(inventory, signer, asked.compress, Destination(path_for, progress))
        return publish(executor, last, path_for, made_study)

"""Making one bundle of a whole study: find the runs, check the added files, export the runs, and run the study's graph.

To resume an interrupted study, run it again: each finished run is cached in the store, and there is no other state.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unicodedata import normalize

from msgspec import structs

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.history import Changes, changes_of
from evibag.bundle.metadata.limitations import LimitationCount, count_of
from evibag.bundle.metadata.mappings import select
from evibag.bundle.metadata.rows import WITHDRAWN, RunRow
from evibag.bundle.profiles import limits
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import StrPath, read_bounded
from evibag.cas.base.create_once import is_within
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.files import make_folders, scratch
from evibag.cas.base.streams import Progress
from evibag.cas.settings import capped_store, store_path
from evibag.pipeline import export_graph
from evibag.pipeline.executor import Executor
from evibag.pipeline.export import Exported, key_ids_of, publish
from evibag.pipeline.options import Options
from evibag.pipeline.output_paths import Output
from evibag.pipeline.studies.collecting import Collector
from evibag.pipeline.studies.earlier import about_files
from evibag.pipeline.studies.expected import Expected, Sources, no_such_label
from evibag.pipeline.studies.members import Handover
from evibag.pipeline.workers import Workers
from evibag.sources.discovery import discover
from evibag.stages.attest.stage import Signer
from evibag.stages.catalogue import deposit, hosts
from evibag.stages.catalogue.about import CITATION, READ_NAMES, check_about, read_citation
from evibag.stages.project import parquet_tables
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.study import ROSTER
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.classes import secret_files

_RETRIES = 3
_LONGEST_REASON = 2000
_NOT_TEXT = re.compile("[\\ud800-\\udfff]")
_TABLES = (*parquet_tables.BY_NAME, "tool_calls")
_RESERVED_NAMES = {
    name.lower()
    for name in (*deposit.FILE_NAMES, paths.DEPOSITED, paths.ENVELOPE, *(f"{each}.parquet" for each in _TABLES))
}
_KNOWN_NAMES = {name.lower(): name for name in READ_NAMES}


@dataclass(frozen=True)
class Study(Exported):
    """A study that was written and verified. `source` is the first that was given; `stages` are the study's own."""

    runs: tuple[RunRow, ...]
    """A row for every expected run, included or not, by label."""
    run_limitations: Mapping[str, tuple[LimitationCount, ...]]
    """The limitations of each included run's own bundle, by label."""
    why_lacking: Mapping[str, str]
    """The reason for each run that is neither included nor withdrawn, by label."""
    cached: frozenset[str]
    """The labels of the runs for which no stage ran."""
    passed_over: tuple[Path, ...]
    """The paths in the source folders that were skipped because they do not look like runs."""
    not_written: Mapping[str, tuple[str, ...]]
    """Each file that the catalogue lacks, with what CITATION.cff must give for it."""
    unused_dois: tuple[str, ...]
    """The DOIs in CITATION.cff, if none of them is known to be the data set's own."""

    @property
    def previous(self) -> tuple[Digest, ...]:
        """The roots of the study's earlier versions, newest first."""
        return self.envelope.previous

    @property
    def changes(self) -> Changes:
        """The labels of the runs that were added, withdrawn and changed since the previous version."""
        return changes_of(self.runs, self.previous)


@dataclass(frozen=True)
class StudyJob:
    """The arguments for making one study."""

    sources: Sequence[Path]
    output: Output
    trust: Trust
    options: Options
    add: Sequence[Path]
    incomplete: bool
    signer: Signer | None
    follows: StrPath | None = None
    withdraw: Sequence[tuple[str, str]] = ()
    """The label of each run to withdraw, with the reason."""
    drop: Sequence[str] = ()
    files_at: str | None = None
    """Where the deposit's files will lie. None keeps the address of a source study."""


def make_study(job: StudyJob, workers: Workers, progress: Progress) -> Study:
    """Make and publish a study. The output's name and the added files are checked before any run is exported."""
    options, output = _options_for_a_study(job.options, workers), job.output
    if not job.sources:
        raise CasCode.USAGE("A study needs at least one source.")
    store_root, withdraw = store_path(options.store), _withdrawals(job.withdraw)
    files_at = None if job.files_at is None else hosts.folder_url(job.files_at)
    with ExitStack() as held, attempting("make the study"), workers.limited():
        discovered = discover(job.sources, [output.path, store_root])
        run_paths = [each.path for each in (*discovered.found, *discovered.unsealed)]
        output.check(run_paths, options.compress == "zstd", options.store)
        if is_within(store_root, *run_paths):
            raise CasCode.STORE_UNSAFE("The store would be inside a run, which is never written to.")
        remote = bool(workers.scheduler)
        old = held.enter_context(_open_previous(job.follows, job.trust, progress)) if job.follows is not None else None
        sources = Sources.open(discovered, job.trust, held, progress)
        added, handover = _added_files(job.add, sources.studies, job.drop), None
        expected = sources.expected(old, withdraw, options, held, portable=remote)
        expected.files_at = files_at or expected.files_at
        for label in expected.unplaced:
            # The label can only name a member of the RAES study. If none was added, fail before exporting any run.
            if not any(paths.STUDY.encode() in data for data in added.values()):
                raise no_such_label(label)
        if remote:
            make_folders(folder := (output.path if output.is_folder else output.path.parent).absolute())
            handover = Handover(held.enter_context(scratch(folder, folder=True))[0])
        collector = Collector(held.enter_context(capped_store(store_root)), options, workers, handover, added, progress)
        attempt = partial(_collect_and_publish, job, expected, collector, tuple(discovered.passed_over))
        # A study's stage drops a damaged object, but cannot remake one of a run's. So a retry exports the runs again.
        for _ in range(_RETRIES):
            try:
                return attempt()
            except EvibagError as error:
                if error.code != CasCode.STORE_DAMAGED.code:
                    raise
        return attempt()


def _open_previous(old: StrPath, trust: Trust, progress: Progress) -> Bundle:
    """Open the version that the study follows. It is opened lazily, so only the parts that are read are checked."""
    try:
        opened = open_bundle(old, trust, lazy=True, progress=progress)
    except EvibagError as refusal:
        raise refusal.about(f"--follows {shown(old)}") from None
    if not opened.envelope.runs:
        opened.close()
        raise CasCode.USAGE(f"--follows {shown(old)} is one run's bundle.", "Give the study's previous version.")
    return opened


def _withdrawals(given: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the reason for each label. A label may end in a slash, as a shell completes a folder's name."""
    reasons: dict[str, str] = {}
    for typed, reason in given:
        label, note = normalize("NFC", typed).removeprefix("./").rstrip("/"), reason.strip()
        if not note or len(note) > _LONGEST_REASON or _NOT_TEXT.search(note):
            raise CasCode.USAGE(
                f"--withdraw {shown(typed)} needs a reason: 1 to {_LONGEST_REASON:,} characters of UTF-8 text.",
                "Say why the run is left out. Every later version of the study shows those words.",
            )
        if reasons.setdefault(label, note) != note:
            raise CasCode.USAGE(f"--withdraw gives {shown(label)} two reasons.", "Give one that says both.")
    return reasons


def _options_for_a_study(options: Options, workers: Workers) -> Options:
    if options.attestation:
        raise CasCode.USAGE("--attestation names the file for one run.", "Keep each run's attestation beside it.")
    return replace(
        options,
        projections=select(["parquet", *map(str, options.projections)]),
        choices=structs.replace(options.choices, shared=bool(options.choices.omit_paths)),
        store=os.path.abspath(options.store) if options.store and workers.scheduler else options.store,
    )


def _collect_and_publish(
    job: StudyJob, expected: Expected, collector: Collector, passed_over: tuple[Path, ...]
) -> Study:
    options, progress, collection = collector.options, collector.progress, collector.collect(expected)
    path_for = partial(job.output.path_for, compressed=options.compress == "zstd")
    graph = collection.graph(collector.added, options, incomplete=job.incomplete)
    last = export_graph.published(graph, job.signer, options.compress, Destination(path_for, progress))

    citation = read_citation(collector.added[CITATION]) if CITATION in collector.added else None

    def study_of(made: Task) -> Study:
        root, rows = made.digest(ports.ENVELOPE), tuple(made.rows(ROSTER))
        included = [run.collected for run in collection.included]
        return Study(
            job.sources[0],
            path_for(root),
            root,
            *made.value(ports.PUBLISHED),
            signed=bool(job.signer),
            envelope=parse_envelope(made.read(ports.ENVELOPE)),
            status=None,
            stages=executor.runs(last),
            written_with=collection.nonconforming_release,
            key_ids=key_ids_of(made, (key_id for run in included for key_id in run.key_ids)),
            runs=rows,
            run_limitations={
                run.row.label: tuple(count_of(*pair) for pair in run.limitations.items()) for run in included
            },
            why_lacking={
                row.label: collection.why_lacking(row) for row in rows if not row.root and row.state != WITHDRAWN
            },
            cached=frozenset(run.collected.row.label for run in collection.included if run.cached),
            passed_over=passed_over,
            not_written=deposit.not_written(citation) if citation else {},
            unused_dois=citation.work.other_dois if citation else (),
        )

    identity = digest_of("\n".join(sorted(run.label for run in expected.runs)).encode())
    with Executor(
        collector.store, [identity], made_from=collection.seals, recheck=options.recheck, progress=progress
    ) as executor:
        return publish(executor, last, path_for, study_of)


def _added_files(given: Iterable[Path], studies: Iterable[Bundle], drop: Sequence[str]) -> dict[str, bytes]:
    """Read the files given to `--add` and the source studies' own, which a given one replaces in any letter case."""
    files: dict[str, tuple[str, bytes]] = {}
    for name, data in map(_read_added, given):
        if name.lower() in files:
            raise Code.ADD_REFUSED(f"Two added files are named {shown(name)}.", "Rename one, or add it once.")
        files[name.lower()] = name, data
    chosen = about_files(studies, files, drop) | dict(files.values())
    check_about(chosen)
    return chosen


def _read_added(path: Path) -> tuple[str, bytes]:
    """Return a file's name in the study and its bytes. Refuse a secret, an empty file, and an unsafe or taken name."""
    data, name = read_bounded(path, limits.DOCUMENT_BYTES), _KNOWN_NAMES.get(path.name.lower(), path.name)
    text, names = secret_files.as_ascii(data), (name, path.resolve().name)
    if secret_files.holds_key(text) or secret_files.is_secret(names, data) or secret_files.named_as_env(names):
        raise Code.ADD_REFUSED(
            f"{shown(path)} holds a private key, or is a .env file.", "Whatever is added is published. Leave it out."
        )
    if not re.fullmatch(paths.ABOUT_NAME, name):
        raise Code.ADD_REFUSED(
            f"{shown(name)} is not a name that is safe on every system.",
            "Rename it, with up to 100 ASCII letters, digits, `_`, `-` and `.`, and neither of the last two first.",
        )
    if name.lower() in _RESERVED_NAMES:
        raise Code.ADD_REFUSED(f"{shown(name)} is the name of a file that evibag writes beside it.", "Rename it.")
    if not data:
        raise Code.ADD_REFUSED(
            f"{shown(path)} is empty, and Zenodo refuses an empty file.", "Fill it, or leave it out."
        )
    return name, data

"""Gathering an authenticated seal's closure into the store.

The outputs depend on the sealed bytes and the request alone, not on whether they came from the run
or from a bundle of it. Only the files that will be shipped enter the store.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.codes import Code
from evibag.bundle.evidence.run_records import RunRecord, only_id, run_ids, run_records, the_run
from evibag.bundle.metadata.classes import ClassTotal, ClassTotals
from evibag.bundle.seals import marker as markers
from evibag.bundle.seals.marker import Listing, Marker
from evibag.bundle.trust import dsse
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import Progress
from evibag.cas.store import Store
from evibag.stages.values import ports, sealed
from evibag.stages.values.rows import Made, SealedFile, Summary, encode
from evibag.stages.values.settings import Choices
from evibag.stages.values.task import Port, Task
from evibag.stages.verify_seal import findings
from evibag.stages.verify_seal.closure import Closure
from evibag.stages.verify_seal.edition import Edition
from evibag.stages.verify_seal.facts import Disclosure, strictest
from evibag.stages.verify_seal.intake import File, Intake
from evibag.stages.verify_seal.sources import Source
from evibag.stages.verify_seal.tracing import Use


@cache
def _ordered(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(words)))


@lru_cache(maxsize=1024)
def _disclosed(disclosures: tuple[Disclosure, ...], sensitivity: str | None) -> tuple[str | None, tuple[str, ...]]:
    for each in disclosures:
        sensitivity = strictest(sensitivity, each.sensitivity)
    return sensitivity, tuple(sorted({label for each in disclosures for label in each.labels}))


def _row(file: File, use: Use, edition: Edition) -> SealedFile:
    facts, grade = use.facts, edition.grades.get(file)
    omitted = edition.omission(file)
    if use.is_document:
        media_type = "application/json"
    else:
        media_type = "application/x-ndjson" if use.ocsf else use.media_type or "application/octet-stream"
    disclosures = use.disclosures + facts.disclosures if facts else use.disclosures
    sensitivity, labels = _disclosed(disclosures, use.sensitivity)
    return SealedFile(
        digest=file.digest,
        size=file.size,
        role=use.role,
        media_type=media_type,
        bound_by=_ordered((*use.listed_by, "document") if use.referrers else use.listed_by),
        checksums=tuple(sorted(use.checksums)),
        referrers=tuple(sorted(use.referrers)),
        contracts=facts.contracts if facts else (),
        items=facts.items if facts else None,
        flaw=facts.flaw if facts else None,
        unread=facts.unread if facts and not omitted else None,
        sealed_after_run=not use.producer,
        sensitivity=sensitivity,
        disclosures=labels,
        visibility=edition.classing.visibility(disclosures),
        file_class=grade.file_class if grade else None,
        ground=grade.ground if grade else None,
        names=tuple(sorted(set(use.names))),
        inline=edition.inline.get(file, ()),
        omitted=omitted,
    )


def run_record_of(marker: Marker, closure: Closure) -> File | None:
    """The file that the marker names as the run's record, if its form names one."""
    if marker.run_record is None:
        return None
    record = closure.resolve(marker.run_record)
    if record is None or "marker" not in closure.uses[record].listed_by:
        raise Code.SEAL_MALFORMED("The marker names as the run's record a file that it does not list.")
    return record


def _runs(
    marker: Marker | None, closure: Closure, intake: Intake, pairs: list[tuple[File, SealedFile]]
) -> tuple[RunRecord | None, set[str]]:
    """The run's RAES record, if one file is that, and the IDs that the run goes by."""
    records = [
        record
        for file, row in pairs
        if paths.RUN in row.contracts
        for record in run_records(file.digest, strict_json.parse_lenient(b"".join(intake.contents(file))))
    ]
    marked, marked_id = (run_record_of(marker, closure), marker.run_id) if marker else (None, None)
    run = the_run(records, marked.digest if marked else None, marked_id)
    backend = (file.facts.runs for file, row in pairs if row.role == paths.BACKEND_RUN and file.facts)
    return run, run_ids(records, marked_id, (name for runs in backend for _, name in runs))


def _packed(intake: Intake, pairs: list[tuple[File, SealedFile]]) -> Iterator[bytes]:
    written = 0
    for file, row in sorted(pairs, key=lambda pair: paths.SOURCE_PATHS[pair[1].role]):
        entry = ustar.entry(paths.source_path(row.role, row.digest), b"".join(intake.contents(file)))
        row.offset, written = written + ustar.BLOCK, written + len(entry)
        yield entry
    yield ustar.END


def _store(intake: Intake, store: Store, files: list[File], rows: list[SealedFile]) -> dict[Port, Digest]:
    packs: dict[Port, list[tuple[File, SealedFile]]] = {name: [] for name in ports.PACKS}
    large = set()
    for file, row in zip(files, rows, strict=True):
        if row.omitted:
            continue
        if file.size > sealed.PACKED_UP_TO:
            large.add(file)
        else:
            row.pack = int(not row.contracts)
            packs[ports.PACKS[row.pack]].append((file, row))
    intake.finish(large, store)
    return {name: store.add(_packed(intake, pairs)).digest for name, pairs in packs.items()}


def _totals(rows: list[SealedFile]) -> tuple[ClassTotal, ...]:
    totals = ClassTotals()
    for row in rows:
        if row.file_class and row.omitted:
            totals.add(row.file_class, omitted=1)
        elif row.file_class:
            totals.add(row.file_class, 1, row.size)
        for content in row.inline:
            totals.add(content.file_class, 1, content.size)
    return totals.totals()


class _Seal(NamedTuple):
    marker: Marker | None
    listings: dict[str, list[Listing]]
    members: list[Made]
    passed_over: dict[str, int]


def _seal(task: Task) -> _Seal:
    marker, listings, members, passed_over = None, {}, [], {}
    if task.has(ports.MARKER):
        data = task.read(ports.MARKER)
        marker = markers.parse_marker(data)
        listings["marker"] = marker.inventory
        members.append(Made(paths.MARKER, "seal", task.digest(ports.MARKER), len(data), "application/json"))
    if task.has(ports.RUN_ATTESTATION):
        data = task.read(ports.RUN_ATTESTATION)
        attestation = dsse.parse_attestation(data)
        subjects, passed_over = attestation.subjects(dsse.RUN_PREDICATE), attestation.passed_over()
        if marker:
            del subjects[marker.name]
        listings["attestation"] = [Listing(path, digest) for path, digest in subjects.items()]
        members.append(
            Made(paths.RUN_ATTESTATION, "seal", task.digest(ports.RUN_ATTESTATION), len(data), "application/json")
        )
    return _Seal(marker, listings, members, passed_over)


def gather(task: Task, source: Source, progress: Progress) -> None:
    store = task.objects
    assert isinstance(store, Store), "Files wait in the store's working folder until they are admitted."
    account = task.value(ports.ACCOUNT)
    marker, listings, members, passed_over = _seal(task)
    with Intake(source, store, progress, defer=True) as intake:
        closure = Closure(intake, listings)
        edition = Edition(closure, intake, task.settings(Choices))
        files = sorted(closure.uses, key=lambda file: file.digest)
        rows = [_row(file, closure.uses[file], edition) for file in files]
        run, ids = _runs(marker, closure, intake, list(zip(files, rows, strict=True)))
        found = chain(
            findings.of_seal(account, marker, passed_over),
            findings.of_files(rows),
            findings.of_other_runs(closure, ids),
            findings.of_dangling_pointers(closure, intake),
        )
        task.put_rows(ports.FINDINGS, sorted(found, key=encode))
        for port, digest in _store(intake, store, files, rows).items():
            task.give(port, digest)
    run_id = only_id(ids)
    summary = Summary(
        account.origin[0],
        run.file if run else None,
        run_id,
        run.status if run else None,
        _totals(rows),
        run.written_with if run else None,
        tuple(edition.idle_globs),
    )
    task.put(ports.ACCOUNT, account)
    task.put(ports.SUMMARY, summary)
    task.put_rows(ports.FILES, rows)
    task.put_rows(ports.ABSENT, findings.absent_content(closure))
    task.put_rows(ports.MEMBERS, members)


def rehearse(task: Task, source: Source, progress: Progress) -> None:
    """Refuse what `gather` would, and store nothing."""
    with Intake(source, None, progress, defer=True) as intake:
        Edition(Closure(intake, _seal(task).listings), intake, task.settings(Choices))

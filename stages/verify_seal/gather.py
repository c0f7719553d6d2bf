"""Gathering an authenticated seal's closure into the store.

The outputs depend on the sealed bytes and the request alone, not on whether they came from the run
or from a bundle of it. Only the files that will be shipped enter the store.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import chain

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.codes import Code
from evibag.bundle.evidence.run_records import RunRecord, run_records, the_run
from evibag.bundle.metadata.classes import WITHHELD, ClassTotal, ClassTotals
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.seals import marker as markers
from evibag.bundle.seals.marker import Listing, Marker
from evibag.bundle.trust import dsse
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import shown
from evibag.cas.base.streams import Progress
from evibag.cas.store import Store
from evibag.stages.values import ports, sealed
from evibag.stages.values.rows import Made, SealedFile, Summary, encode
from evibag.stages.values.settings import Choices
from evibag.stages.values.task import Port, Task
from evibag.stages.verify_seal import findings
from evibag.stages.verify_seal.closure import Closure
from evibag.stages.verify_seal.facts import strictest
from evibag.stages.verify_seal.intake import File, Intake
from evibag.stages.verify_seal.sources import Source
from evibag.stages.verify_seal.tracing import role_of


@cache
def _ordered(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(words)))


def _row(file: File, closure: Closure) -> SealedFile:
    use = closure.uses[file]
    role, omitted = role_of(file, use), closure.omission(file)
    facts = None if use.opaque or omitted else file.facts
    if facts and facts.contracts:
        media_type = "application/json"
    else:
        media_type = "application/x-ndjson" if use.ocsf else use.media_type or "application/octet-stream"
    return SealedFile(
        digest=file.digest,
        size=file.size,
        role=role,
        media_type=media_type,
        bound_by=_ordered(use.listed_by + ("document",) * bool(use.referrers)),
        checksums=tuple(sorted(use.checksums)),
        referrers=tuple(sorted(use.referrers)),
        contracts=facts.contracts if facts else (),
        items=facts.items if facts else None,
        flaw=facts.flaw if facts else None,
        unread=facts.unread if facts else None,
        sealed_after_run=not use.producer,
        sensitivity=strictest(use.sensitivity, facts.sensitivity if facts else None),
        disclosures=_ordered(
            use.labels + (facts.labels if facts else ()) + ("withheld",) * (omitted == Limitation.WITHHELD_OMITTED.code)
        ),
        omitted=omitted,
        file_class=WITHHELD if use.withheld or omitted == Limitation.WITHHELD_OMITTED.code else None,
    )


def run_record_of(marker: Marker, closure: Closure) -> File:
    record = closure.resolve(marker.run_record)
    if record is None or "marker" not in closure.uses[record].listed_by:
        raise Code.SEAL_MALFORMED(f"The run_record_digest in {shown(markers.NAME)} is that of no file that it lists.")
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
    if marker:
        return the_run(records, run_record_of(marker, closure).digest, marker.run_id), {marker.run_id}
    backend = (file.facts.runs for file, row in pairs if row.role == "backend/run-record" and file.facts)
    run_ids = {record.run_id for record in records if record.run_id} or {
        run_id for runs in backend for _, run_id in runs
    }
    return the_run(records, None, None), run_ids


def _packed(intake: Intake, pairs: list[tuple[File, SealedFile]]) -> Iterator[bytes]:
    written = 0
    for file, row in sorted(pairs, key=lambda pair: paths.SOURCE_PATHS[pair[1].role]):
        entry = ustar.entry(paths.source_path(row.role, row.digest), b"".join(intake.contents(file)))
        row.offset, written = written + ustar.BLOCK, written + len(entry)
        yield entry
    yield ustar.END


def _store(intake: Intake, store: Store, files: list[File], rows: list[SealedFile]) -> dict[Port, Digest]:
    packs: dict[Port, list[tuple[File, SealedFile]]] = {name: [] for name in ports.PACKS}
    for file, row in zip(files, rows, strict=True):
        if row.omitted:
            continue
        if file.size > sealed.PACKED_UP_TO:
            intake.admit(file, store)
        else:
            row.pack = int(not row.contracts)
            packs[ports.PACKS[row.pack]].append((file, row))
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


def _seal(task: Task) -> tuple[Marker | None, dict[str, list[Listing]], list[Made]]:
    marker, listings, members = None, {}, []
    if task.has(ports.MARKER):
        data = task.read(ports.MARKER)
        marker = markers.parse_marker(data)
        listings["marker"] = marker.inventory
        members.append(Made(paths.MARKER, "seal", task.digest(ports.MARKER), len(data), "application/json"))
    if task.has(ports.RUN_ATTESTATION):
        data = task.read(ports.RUN_ATTESTATION)
        subjects = dsse.parse_attestation(data).subjects(dsse.RUN_PREDICATE)
        listings["attestation"] = [Listing(path, digest) for path, digest in subjects.items() if path != markers.NAME]
        members.append(
            Made(paths.RUN_ATTESTATION, "seal", task.digest(ports.RUN_ATTESTATION), len(data), "application/json")
        )
    return marker, listings, members


def gather(task: Task, source: Source, progress: Progress) -> None:
    store = task.objects
    assert isinstance(store, Store), "Files wait in the store's working folder until they are admitted."
    account = task.value(ports.ACCOUNT)
    marker, listings, members = _seal(task)
    with Intake(source, store, progress) as intake:
        closure = Closure(intake, listings, task.settings(Choices).withheld)
        files = sorted(closure.uses, key=lambda file: file.digest)
        rows = [_row(file, closure) for file in files]
        run, run_ids = _runs(marker, closure, intake, list(zip(files, rows, strict=True)))
        found = chain(
            findings.of_seal(account, marker),
            findings.of_files(rows),
            findings.of_other_runs(closure, run_ids),
            findings.of_dangling_pointers(closure, intake),
        )
        task.put_rows(ports.FINDINGS, sorted(found, key=encode))
        for port, digest in _store(intake, store, files, rows).items():
            task.give(port, digest)
    run_id = min(run_ids).encode(errors="replace").decode() if len(run_ids) == 1 else None
    summary = Summary(
        account.origin[0], run.file if run else None, run_id, run.status if run else None, _totals(rows), None
    )
    task.put(ports.ACCOUNT, account)
    task.put(ports.SUMMARY, summary)
    task.put_rows(ports.FILES, rows)
    task.put_rows(ports.ABSENT, findings.absent_content(closure))
    task.put_rows(ports.MEMBERS, members)


def rehearse(task: Task, source: Source, progress: Progress) -> None:
    """Refuse what `gather` would, and store nothing."""
    with Intake(source, None, progress) as intake:
        Closure(intake, _seal(task)[1], task.settings(Choices).withheld)

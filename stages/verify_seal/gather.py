"""Gathering an authenticated seal's closure into the store.

The outputs depend on the sealed bytes and the request alone, not on whether they came from the run
or from a bundle of it. Only the files that will be shipped enter the store.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from itertools import chain

from cas import strict_json
from cas.errors import shown
from cas.store import Store
from cas.streams import Progress
from stages import sealed
from stages.bundle import dsse, paths, ustar
from stages.bundle import marker as markers
from stages.bundle.codes import Code
from stages.bundle.envelope import Account
from stages.bundle.limitations import Limitation
from stages.bundle.marker import Listing, Marker
from stages.bundle.runs import RunRecord, run_records, the_run
from stages.sealed import SealedFile, Summary
from stages.task import Outputs, Task
from stages.values import FINDINGS, MEMBERS, Generated, encode, put_lines
from stages.verify_seal import findings
from stages.verify_seal.closure import Closure
from stages.verify_seal.facts import strictest
from stages.verify_seal.intake import File, Intake
from stages.verify_seal.seal_inputs import ACCOUNT, ATTESTATION, MARKER
from stages.verify_seal.sources import Source
from stages.verify_seal.tracing import role_of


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


def _store(intake: Intake, store: Store, files: list[File], rows: list[SealedFile]) -> Outputs:
    packs: dict[str, list[tuple[File, SealedFile]]] = {name: [] for name in sealed.PACKS}
    for file, row in zip(files, rows, strict=True):
        if row.omitted:
            continue
        if file.size > sealed.PACKED_UP_TO:
            intake.admit(file, store)
        else:
            row.pack = int(not row.contracts)
            packs[sealed.PACKS[row.pack]].append((file, row))
    return {name: store.add(_packed(intake, pairs)).digest for name, pairs in packs.items()}


def _profile(rows: list[SealedFile], closure: Closure) -> str:
    if any(row.omitted == Limitation.WITHHELD_OMITTED.code for row in rows):
        return "omit"
    return "include" if any(use.withheld for use in closure.uses.values()) else "none"


def _seal(task: Task) -> tuple[Marker | None, dict[str, list[Listing]], list[Generated]]:
    marker, listings, members = None, {}, []
    if MARKER in task.inputs:
        data = task.read(MARKER)
        marker = markers.parse_marker(data)
        listings["marker"] = marker.inventory
        members.append(Generated(paths.MARKER, "seal", task.inputs[MARKER], len(data), "application/json"))
    if ATTESTATION in task.inputs:
        data = task.read(ATTESTATION)
        subjects = dsse.parse_attestation(data).subjects(dsse.RUN_PREDICATE)
        listings["attestation"] = [Listing(path, digest) for path, digest in subjects.items() if path != markers.NAME]
        members.append(
            Generated(paths.RUN_ATTESTATION, "seal", task.inputs[ATTESTATION], len(data), "application/json")
        )
    return marker, listings, members


def gather(task: Task, source: Source, progress: Progress) -> Outputs:
    store = task.objects
    assert isinstance(store, Store), "Files wait in the store's working folder until they are admitted."
    account = Account.from_json(json.loads(task.read(ACCOUNT)))
    marker, listings, members = _seal(task)
    with Intake(source, store, progress) as intake:
        closure = Closure(intake, listings, task.parameters.get("withheld"))
        files = sorted(closure.uses, key=lambda file: file.digest)
        rows = [_row(file, closure) for file in files]
        run, run_ids = _runs(marker, closure, intake, list(zip(files, rows, strict=True)))
        found = chain(
            findings.of_seal(account, marker),
            findings.of_files(rows),
            findings.of_other_runs(closure, run_ids),
            findings.of_dangling_pointers(closure, intake),
        )
        limitations = put_lines(store, sorted(found, key=encode))
        packs = _store(intake, store, files, rows)
    run_id = min(run_ids).encode(errors="replace").decode() if len(run_ids) == 1 else None
    summary = Summary(
        account.origin[0], _profile(rows, closure), run.file if run else None, run_id, run.status if run else None
    )
    return packs | {
        "account.json": task.inputs[ACCOUNT],
        sealed.SUMMARY: store.put(encode(summary)),
        sealed.FILES: put_lines(store, rows),
        sealed.ABSENT: put_lines(store, findings.absent_content(closure)),
        FINDINGS: limitations,
        MEMBERS: put_lines(store, members),
    }

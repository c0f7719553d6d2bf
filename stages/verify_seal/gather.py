"""Gathering an authenticated seal's closure into the store, with a row for each file.

The outputs depend on the sealed bytes and the choices alone, not on whether the bytes came from the run or from a
bundle of it. Only files that ship enter the store: small ones in packs, as the tar entries that they will be.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeVar

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.evidence.documents import RunRecord, only_id, run_ids, the_run
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.seals.marker import Listing, Marker, parse_marker
from evibag.bundle.trust import dsse
from evibag.cas.base.digest import digest_of
from evibag.cas.base.streams import ahead
from evibag.cas.store import Store
from evibag.sources.authenticate import Seal
from evibag.stages.values import ports
from evibag.stages.values.rows import Block, Finding, Made, SealedFile, Summary, encode
from evibag.stages.values.sealed import PACKED_UP_TO
from evibag.stages.values.settings import Choices
from evibag.stages.values.task import Task
from evibag.stages.verify_seal import findings
from evibag.stages.verify_seal.classes.edition import Edition
from evibag.stages.verify_seal.closure.facts import stricter_sensitivity
from evibag.stages.verify_seal.closure.gathering import Closure, Use
from evibag.stages.verify_seal.closure.intake import File, Intake
from evibag.stages.verify_seal.closure.loose_records import Disclosure

Text = TypeVar("Text", bound=str)

_ENTRIES_AT_ONCE = 256
_BLOCK_FILES, _BLOCK_BYTES = 1024, 1 << 20


class ParsedSeal(NamedTuple):
    """What a run's marker and attestation say."""

    marker: Marker | None
    listings: dict[str, list[Listing]]
    passed_over: dict[str, int]
    key_ids: set[str]

    @classmethod
    def of(cls, seal: Seal) -> ParsedSeal:
        marker = None if seal.marker is None else parse_marker(seal.marker)
        listings = {"marker": marker.inventory} if marker else {}
        if seal.attestation is None:
            return cls(marker, listings, {}, set(seal.account.signers))
        attestation = dsse.parse_attestation(seal.attestation)
        subjects = attestation.subjects(dsse.RUN_PREDICATE)
        if marker:
            del subjects[marker.name]
        listings["attestation"] = [Listing(path, digest) for path, digest in subjects.items()]
        return cls(marker, listings, attestation.passed_over(), {*seal.account.signers, *attestation.key_ids})


def _sorted(items: Collection[Text]) -> tuple[Text, ...]:
    return items if type(items) is tuple and len(items) < 2 else tuple(sorted(items))


@lru_cache(maxsize=16)
def _bound_by(listed_by: tuple[str, ...], pointed_to: bool) -> tuple[str, ...]:
    return tuple(sorted({*listed_by, "document"} if pointed_to else listed_by))


@lru_cache(maxsize=1024)
def _disclosed(disclosures: tuple[Disclosure, ...], sensitivity: str | None) -> tuple[str | None, tuple[str, ...]]:
    """Return the strictest sensitivity, and every label, that these records and `sensitivity` give."""
    for each in disclosures:
        sensitivity = stricter_sensitivity(sensitivity, each.sensitivity)
    return sensitivity, tuple(sorted({label for each in disclosures for label in each.labels}))


def _row(file: File, use: Use, edition: Edition) -> SealedFile:
    facts, disclosures = use.facts, tuple(use.disclosures)
    row = SealedFile(
        digest=file.digest,
        size=file.size,
        checksums=use.checksums and _sorted(use.checksums),
        omitted=edition.omitted.get(file),
        role=use.role,
        media_type="application/x-ndjson" if use.ocsf else use.media_type or "application/octet-stream",
        bound_by=_bound_by(use.listed_by, bool(use.referrers)),
        referrers=_sorted(use.referrers),
        sealed_after_run=not use.producer,
        names=_sorted(use.names),
    )
    if not row.omitted and file.size <= PACKED_UP_TO:
        row.pack, row.offset = 0 if use.is_document else 1, file.offset
    if facts:
        row.contracts, row.items, row.flaw = facts.contracts, facts.items, facts.flaw
        row.unread, row.inline = None if row.omitted else facts.unread, edition.inline.get(file, ())
        disclosures += facts.disclosures
        if use.is_document:
            row.media_type = "application/json"
    row.sensitivity, row.disclosures = _disclosed(disclosures, use.sensitivity)
    row.visibility = edition.rules.visibility(disclosures)
    if grade := edition.grades.get(file):
        row.file_class, row.ground = grade
    return row


class _Totals:
    """What is summed up or indexed from the rows as they are written."""

    def __init__(self) -> None:
        self.classes = ClassTotals()
        self.contracts: set[str] = set()
        self.findings: list[Finding] = []
        self.documents = bytearray()
        """The lines of the port `DOCUMENTS`."""
        self.blocks: list[Block] = []

    def add(self, row: SealedFile) -> SealedFile:
        if row.omitted or row.unread:
            self.findings.append(findings.of_file(row))
        if row.file_class and row.omitted:
            self.classes.add(row.file_class, omitted=1)
        elif row.file_class:
            self.classes.add(row.file_class, 1, row.size)
        for content in row.inline:
            self.classes.add(content.file_class, 1, content.size)
        if row.contracts:
            self.contracts.update(row.contracts)
            if row.role.startswith("raes/") and not row.omitted:
                self._index(row)
        return row

    def _index(self, row: SealedFile) -> None:
        block = self.blocks[-1] if self.blocks else None
        if block is None or block.files == _BLOCK_FILES or block.file_bytes + row.size > _BLOCK_BYTES:
            self.blocks.append(block := Block(len(self.documents), 0, 0, 0))
        line = encode(
            SealedFile(
                digest=row.digest,
                size=row.size,
                checksums=row.checksums,
                offset=row.offset,
                contracts=row.contracts,
                items=row.items,
                flaw=row.flaw,
                names=row.names,
            )
        )
        self.documents += line + b"\n"
        block.size += len(line) + 1
        block.files += 1
        block.file_bytes += row.size


def _pack(folders: dict[str, list[File]], intake: Intake) -> Iterator[bytes]:
    """Yield a pack's bytes. Each file's `offset` then gives its place in the pack, and no longer in the spool."""
    position = 0
    for template, files in sorted(folders.items()):
        for start in range(0, len(files), _ENTRIES_AT_ONCE):
            entries = []
            for file in files[start : start + _ENTRIES_AT_ONCE]:
                entries.append(entry := ustar.entry(template % file.digest[7:], intake.whole(file)))
                file.offset = position + ustar.BLOCK
                position += len(entry)
            yield b"".join(entries)
    yield ustar.END


def _store_files(task: Task, store: Store, intake: Intake, shipped: Iterable[tuple[File, Use]]) -> None:
    """`shipped` is in the order of digests, which within one folder of the bundle is the order of paths."""
    large, documents, content = set(), defaultdict[str, list[File]](list), defaultdict[str, list[File]](list)
    for file, use in shipped:
        if file.size > PACKED_UP_TO:
            large.add(file)
        else:
            (documents if use.is_document else content)[paths.SOURCE_PATHS[use.role]].append(file)
    intake.finish(large, store)
    for port, folders in zip(ports.PACKS, (documents, content), strict=True):
        with closing(ahead(_pack(folders, intake))) as chunks:
            task.give(port, store.add(chunks).digest)


def _the_run(marker: Marker | None, closure: Closure) -> tuple[RunRecord | None, set[str]]:
    """Return the run's RAES record, if one file is that, and the IDs that the run goes by."""
    uses = closure.uses.items()
    records = [each._replace(file=file.digest) for file, use in uses if use.facts for each in use.facts.run_records]
    marked, marked_id = (closure.run_record_of(marker), marker.run_id) if marker else (None, None)
    backend = (use.facts.runs for _, use in uses if use.facts and use.facts.role == paths.BACKEND_RUN)
    run = the_run(records, marked.digest if marked else None, marked_id)
    return run, run_ids(records, marked_id, (name for runs in backend for _, name in runs))


def _seal_files(task: Task, seal: Seal) -> Iterator[Made]:
    for path, port, data in (
        (paths.MARKER, ports.MARKER, seal.marker),
        (paths.RUN_ATTESTATION, ports.RUN_ATTESTATION, seal.attestation),
    ):
        if data is not None:
            yield Made(path, "seal", task.digest(port), len(data), "application/json")


def choose_files(task: Task, intake: Intake, parsed: ParsedSeal) -> Edition:
    """Find the closure, class it and apply the task's choices. Raises whatever refuses the export. Stores nothing."""
    return Edition(Closure(intake, parsed.listings), intake, task.settings(Choices)).apply_choices()


def write_outputs(task: Task, store: Store, seal: Seal, parsed: ParsedSeal, edition: Edition) -> None:
    """Store the files that ship, and write every port of the stage. The edition's files cannot be read afterwards."""
    closure, intake, account, totals = edition.closure, edition.intake, seal.account, _Totals()
    run, ids = _the_run(parsed.marker, closure)
    dangling = list(findings.of_dangling_pointers(closure, intake))
    files: Sequence[File] = sorted(closure.uses, key=lambda file: file.digest)
    _store_files(task, store, intake, ((file, closure.uses[file]) for file in files if file not in edition.omitted))
    task.put_rows(ports.FILES, (totals.add(_row(file, closure.uses[file], edition)) for file in files))
    task.give(ports.DOCUMENTS, store.put(memoryview(totals.documents)))
    task.put_rows(ports.DOCUMENT_BLOCKS, totals.blocks)
    found = chain(
        findings.of_seal(account, parsed.marker, parsed.passed_over),
        totals.findings,
        findings.of_contracts(totals.contracts),
        findings.of_other_runs(closure, ids),
        dangling,
    )
    task.put_rows(ports.FINDINGS, sorted(found, key=encode))
    summary = Summary(
        account.origin[0],
        digest_of("".join([account.marker or "", *(file.digest for file in files)]).encode()),
        run.file if run else None,
        only_id(ids),
        run.status if run else None,
        totals.classes.totals(),
        run.written_with if run else None,
        tuple(edition.idle_globs),
        tuple(sorted(parsed.key_ids)),
    )
    task.put(ports.ACCOUNT, account)
    task.put(ports.SUMMARY, summary)
    task.put_rows(ports.ABSENT, findings.absent_content(closure))
    task.put_rows(ports.MEMBERS, _seal_files(task, seal))

"""Putting the files that ship into the store: the small ones in packs, as the tar entries that they will be.

Gathering an authenticated seal's closure into the store.

The outputs depend on the sealed bytes and the request alone, not on whether they came from the run
or from a bundle of it. Only the files that will be shipped enter the store.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from functools import cache, lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, TypeVar

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import RunRecord, only_id, run_ids, the_run
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.seals import marker as markers
from evibag.bundle.seals.marker import Listing, Marker
from evibag.bundle.trust import dsse
from evibag.cas.base.digest import Digest, digest_of_chunks
from evibag.cas.base.streams import CHUNK, Progress, ahead
from evibag.cas.store import Store
from evibag.sources.authenticate import Seal
from evibag.sources.source import Source
from evibag.stages.values import ports
from evibag.stages.values.rows import Block, Finding, Made, SealedFile, Summary, encode
from evibag.stages.values.sealed import pack_of
from evibag.stages.values.settings import Choices
from evibag.stages.values.task import Port, Task
from evibag.stages.verify_seal import findings
from evibag.stages.verify_seal.classes.across_runs import Survey
from evibag.stages.verify_seal.classes.edition import Edition
from evibag.stages.verify_seal.closure.facts import strictest
from evibag.stages.verify_seal.closure.gathering import Closure, Use
from evibag.stages.verify_seal.closure.intake import File, Intake
from evibag.stages.verify_seal.closure.loose_records import Disclosure


class Packing:
    """`shipped` is in the order of digests, which within one folder of the bundle is the order of paths."""

    def __init__(self, shipped: Iterable[tuple[File, Use]]) -> None:
        self._large: set[File] = set()
        folders: defaultdict[tuple[int, str], list[File]] = defaultdict(list)
        for file, use in shipped:
            if (pack := pack_of(file.size, use.is_document)) is None:
                self._large.add(file)
            else:
                folders[pack, paths.SOURCE_PATHS[use.role]].append(file)
        self._folders = dict(sorted(folders.items()))
        self._next, sizes = dict[tuple[int, str], int](), [0] * len(ports.PACKS)
        for (pack, path), files in self._folders.items():
            self._next[pack, path] = sizes[pack]
            sizes[pack] += sum([ustar.entry_size(file.size) for file in files])

    def place(self, size: int, role: str, is_document: bool) -> tuple[int, int | None]:
        """The pack and offset of each shipped file, when they are asked for in the same order."""
        if (pack := pack_of(size, is_document)) is None:
            return 0, None
        folder = pack, paths.SOURCE_PATHS[role]
        offset = self._next[folder] + ustar.BLOCK
        self._next[folder] += ustar.entry_size(size)
        return pack, offset

    def _pack(self, wanted: int, intake: Intake) -> Iterator[bytes]:
        entries, size = [], 0
        for (pack, path), files in self._folders.items():
            if pack != wanted:
                continue
            for file in files:
                entries.append(entry := ustar.entry(path % file.digest[7:], intake.whole(file)))
                size += len(entry)
                if size >= CHUNK:
                    yield b"".join(entries)
                    entries, size = [], 0
        yield b"".join([*entries, ustar.END])

    def store(self, intake: Intake, store: Store) -> Iterator[tuple[Port, Digest]]:
        intake.finish(self._large, store)
        for pack, port in enumerate(ports.PACKS):
            with closing(ahead(self._pack(pack, intake))) as chunks:
                digest = store.add(chunks).digest
            yield port, digest


Text = TypeVar("Text", bound=str)


def _sorted(items: Collection[Text]) -> tuple[Text, ...]:
    return items if type(items) is tuple and len(items) < 2 else tuple(sorted(items))


@cache
def _bound_by(listed_by: tuple[str, ...], pointed_to: bool) -> tuple[str, ...]:
    return tuple(sorted({*listed_by, "document"} if pointed_to else listed_by))


@lru_cache(maxsize=1024)
def _disclosed(disclosures: tuple[Disclosure, ...], sensitivity: str | None) -> tuple[str | None, tuple[str, ...]]:
    for each in disclosures:
        sensitivity = strictest(sensitivity, each.sensitivity)
    return sensitivity, tuple(sorted({label for each in disclosures for label in each.labels}))


def _row(file: File, use: Use, edition: Edition) -> SealedFile:
    facts, disclosures = use.facts, tuple(use.disclosures)
    row = SealedFile(
        digest=file.digest,
        size=file.size,
        role=use.role,
        media_type="application/x-ndjson" if use.ocsf else use.media_type or "application/octet-stream",
        bound_by=_bound_by(use.listed_by, bool(use.referrers)),
    )
    row.checksums, row.referrers, row.names = _sorted(use.checksums), _sorted(use.referrers), _sorted(use.names)
    row.sealed_after_run, row.omitted = not use.producer, edition.omission(file)
    if facts:
        row.contracts, row.items, row.flaw = facts.contracts, facts.items, facts.flaw
        row.unread, row.inline = None if row.omitted else facts.unread, edition.inline.get(file, ())
        disclosures += facts.disclosures
        if facts.contracts:
            row.media_type = "application/json"
    row.sensitivity, row.disclosures = _disclosed(disclosures, use.sensitivity)
    row.visibility = edition.classing.visibility(disclosures)
    if grade := edition.grades.get(file):
        row.file_class, row.ground = grade
    return row


class _DocumentIndex:
    """The rows of the port `DOCUMENTS`, and the blocks that they are cut into."""

    def __init__(self) -> None:
        self.lines = bytearray()
        self.blocks: list[Block] = []

    def add(self, row: SealedFile) -> None:
        block = self.blocks[-1] if self.blocks else None
        if block is None or block.files == 1024 or block.file_bytes + row.size > 1 << 20:
            self.blocks.append(block := Block(len(self.lines), 0, 0, 0))
        slim = SealedFile(
            digest=row.digest,
            size=row.size,
            checksums=row.checksums,
            offset=row.offset,
            contracts=row.contracts,
            items=row.items,
            flaw=row.flaw,
            names=row.names,
        )
        self.lines += encode(slim) + b"\n"
        block.size = len(self.lines) - block.offset
        block.files += 1
        block.file_bytes += row.size


class _Tally:
    """What is kept of the rows as they go by."""

    def __init__(self) -> None:
        self.classes = ClassTotals()
        self.contracts: set[str] = set()
        self.findings: list[Finding] = []
        self.documents = _DocumentIndex()

    def add(self, row: SealedFile) -> None:
        self.contracts.update(row.contracts)
        if row.omitted or row.unread:
            self.findings.append(findings.of_file(row))
        if row.file_class and row.omitted:
            self.classes.add(row.file_class, omitted=1)
        elif row.file_class:
            self.classes.add(row.file_class, 1, row.size)
        for content in row.inline:
            self.classes.add(content.file_class, 1, content.size)


def _rows(files: Iterable[tuple[File, Use]], edition: Edition, packing: Packing, tally: _Tally) -> Iterator[SealedFile]:
    for file, use in files:
        tally.add(row := _row(file, use, edition))
        if not row.omitted:
            row.pack, row.offset = packing.place(row.size, row.role, bool(row.contracts))
            if row.role.startswith("raes/"):
                tally.documents.add(row)
        yield row


def run_record_of(marker: Marker, closure: Closure) -> File | None:
    """The file that the marker names as the run's record, if its form names one."""
    if marker.run_record is None:
        return None
    record = closure.resolve(marker.run_record)
    if record is None or "marker" not in closure.uses[record].listed_by:
        raise Code.SEAL_MALFORMED("The marker names as the run's record a file that it does not list.")
    return record


def _runs(marker: Marker | None, closure: Closure) -> tuple[RunRecord | None, set[str]]:
    """The run's RAES record, if one file is that, and the IDs that the run goes by."""
    uses = closure.uses.items()
    records = [each._replace(file=file.digest) for file, use in uses if use.facts for each in use.facts.run_records]
    marked, marked_id = (run_record_of(marker, closure), marker.run_id) if marker else (None, None)
    run = the_run(records, marked.digest if marked else None, marked_id)
    backend = (file.facts.runs for file, use in uses if use.role == paths.BACKEND_RUN and file.facts)
    return run, run_ids(records, marked_id, (name for runs in backend for _, name in runs))


class _Seal(NamedTuple):
    marker: Marker | None
    listings: dict[str, list[Listing]]
    members: list[Made]
    passed_over: dict[str, int]
    key_ids: set[str]


def _seal(task: Task, seal: Seal) -> _Seal:
    marker, listings, members, passed_over = None, {}, [], {}
    key_ids = set(seal.account.signers)
    if (data := seal.marker) is not None:
        marker = markers.parse_marker(data)
        listings["marker"] = marker.inventory
        members.append(Made(paths.MARKER, "seal", task.digest(ports.MARKER), len(data), "application/json"))
    if (data := seal.attestation) is not None:
        attestation = dsse.parse_attestation(data)
        subjects, passed_over = attestation.subjects(dsse.RUN_PREDICATE), attestation.passed_over()
        key_ids |= attestation.key_ids
        if marker:
            del subjects[marker.name]
        listings["attestation"] = [Listing(path, digest) for path, digest in subjects.items()]
        members.append(
            Made(paths.RUN_ATTESTATION, "seal", task.digest(ports.RUN_ATTESTATION), len(data), "application/json")
        )
    return _Seal(marker, listings, members, passed_over, key_ids)


def listings_of(task: Task, seal: Seal) -> dict[str, list[Listing]]:
    return _seal(task, seal).listings


def gather(task: Task, source: Source, progress: Progress, seal: Seal, *, surveying: bool = False) -> Survey | None:
    """`seal` holds the bytes of the task's own inputs, which for a large run are worth not reading twice.

    With `surveying`, also return the run's survey, unless a document was left out.
    """
    store, account, tally = task.objects, seal.account, _Tally()
    assert isinstance(store, Store), "Files wait in the store's working folder until they are admitted."
    marker, listings, members, passed_over, key_ids = _seal(task, seal)
    with Intake(source, store, progress, defer=True) as intake:
        closure = Closure(intake, listings)
        edition = Edition(closure, intake, task.settings(Choices)).apply_choices()
        run, ids = _runs(marker, closure)
        files = sorted(closure.uses, key=attrgetter("digest"))
        uses = [closure.uses[file] for file in files]
        packing = Packing((file, use) for file, use in zip(files, uses, strict=True) if not edition.omission(file))
        for port, digest in packing.store(intake, store):
            task.give(port, digest)
        task.put_rows(ports.FILES, _rows(zip(files, uses, strict=True), edition, packing, tally))
        task.give(ports.DOCUMENTS, store.put(memoryview(tally.documents.lines)))
        task.put_rows(ports.DOCUMENT_BLOCKS, tally.documents.blocks)
        found = chain(
            findings.of_seal(account, marker, passed_over),
            tally.findings,
            findings.of_contracts(tally.contracts),
            findings.of_other_runs(closure, ids),
            findings.of_dangling_pointers(closure, intake),
        )
        task.put_rows(ports.FINDINGS, sorted(found, key=encode))
        survey = edition.survey() if surveying and not edition.retraced else None
    run_id = only_id(ids)
    summary = Summary(
        account.origin[0],
        digest_of_chunks(each.encode() for each in (account.marker or "", *(file.digest for file in files))),
        run.file if run else None,
        run_id,
        run.status if run else None,
        tally.classes.totals(),
        run.written_with if run else None,
        tuple(edition.idle_globs),
        tuple(sorted(key_ids)),
    )
    task.put(ports.ACCOUNT, account)
    task.put(ports.SUMMARY, summary)
    task.put_rows(ports.ABSENT, findings.absent_content(closure))
    task.put_rows(ports.MEMBERS, members)
    return survey


def rehearse(task: Task, source: Source, progress: Progress, seal: Seal) -> None:
    """Refuse what `gather` would, and store nothing."""
    with Intake(source, None, progress, defer=True) as intake:
        Edition(Closure(intake, listings_of(task, seal)), intake, task.settings(Choices)).apply_choices()

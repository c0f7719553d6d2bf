"""Checking a block of a run's members: each file's bytes and kind. What it says of other files goes in the ledger."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from evibag.bundle import paths
from evibag.bundle.archive.containers import Container
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents, places
from evibag.bundle.evidence.documents import JSON_START, RunRecord, Sniffer, may_be_document, run_records
from evibag.bundle.metadata.classes import HIDDEN, WITHHELD, ClassTotals
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import Inline, LimitationRow, Member
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import NAMES, parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.class_check import OPAQUE, RunWide, check_ground, check_omission
from evibag.bundle.verifier.format_1_check import label_of
from evibag.bundle.verifier.ledger import Content, Listed, Notes, shelved, shelves_for
from evibag.bundle.verifier.member_bytes import check_bytes, checked_bytes, checksums, compare, spooled
from evibag.bundle.verifier.payload import BlockCheck
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import CHUNK
from evibag.cas.base.strict_json import Json

_MISSING = (Limitation.CONTENT_MISSING.code, Limitation.ARTIFACT_MISSING.code)
_REFERENCE = frozenset({"ref_id", "ref_kind", "ref_version"})
_NOTES_HELD = 16_384


@dataclass(eq=False, repr=False)
class RunFindings:
    shelved: list[list[bytes]] = field(default_factory=list)
    totals: ClassTotals = field(default_factory=ClassTotals)
    wide: RunWide = field(default_factory=RunWide)
    other_checksums: list[tuple[str, Digest, str | None]] = field(default_factory=list)
    """Each with its file's digest and role."""
    missing: Counter[Digest | None] = field(default_factory=Counter)
    """How many pointers of each document are disclosed as leading to nothing."""
    inline: dict[Digest, Sequence[Inline]] = field(default_factory=dict)
    runs: list[RunRecord] = field(default_factory=list)
    backend_ids: list[str] = field(default_factory=list)
    marked: tuple[str | None, str | None] | None = None
    """The marker's run record and run ID."""
    source_signers: tuple[str, ...] = ()


def _unless_reference(part: Json) -> Json:
    """A run names each of its records in a reference. One that is only that says nothing here, and is not kept."""
    return True if part.keys() <= _REFERENCE and set(map(type, part.values())) == {str} else part


def _value(data: bytes) -> Json:
    try:
        return strict_json.parse_lenient(data, _unless_reference if len(data) > 1 << 16 else None)
    except strict_json.JsonError:
        return None


class RunBlock(BlockCheck[RunFindings]):
    def __init__(self, container: Container, envelope: Envelope, source_keys: tuple[PublicKey, ...]) -> None:
        self._container = container
        self._envelope = envelope
        self._classed = bool(envelope.profile.classes)
        self._contracts = envelope.profile.contracts
        self._source_keys = source_keys
        self._found = RunFindings()
        self._notes = Notes.blank()

    def _shelve(self) -> None:
        self._found.shelved.append(shelved(self._notes, shelves_for(self._envelope.members)))
        self._notes = Notes.blank()

    def findings(self) -> RunFindings:
        self._shelve()
        return self._found

    def take_limitation(self, row: LimitationRow) -> None:
        if row.code in _MISSING:
            self._found.missing[row.source] += 1
        elif row.code in OMISSIONS:
            if row.digest is None or row.size is None:
                raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} discloses an omission without a digest and size.")
            if self._classed:
                check_omission(row.digest, row)
            if row.file_class:
                self._found.totals.add(row.file_class, omitted=1)
                self._found.wide.is_edition = True
            self._found.other_checksums += ((checksum, row.digest, None) for checksum in row.checksums)
            self._notes.claims.append((row.digest, row.size, None, row.file_class, row.bound_by, row.referrers, False))
            if len(self._notes.claims) >= _NOTES_HELD:
                self._shelve()

    def take(self, member: Member) -> None:
        if member.role in OPAQUE:
            self._claim(member)
            self._opaque(member)
        elif member.role in paths.SOURCE_ROLES:
            self._claim(member)
            self._document(member, _value(checked_bytes(self._container, member, limits.DOCUMENT_BYTES)))
        elif member.path == paths.MARKER:
            self._marker(member)
        elif member.path == paths.RUN_ATTESTATION:
            self._attestation(member)
        else:
            check_bytes(self._container, member)

    def _claim(self, member: Member) -> None:
        found, digest, name = self._found, member.digest, member.file_class
        if name or member.ground:
            check_ground(digest, name, member.ground)
        if name:
            found.totals.add(name, 1, member.size)
        elif not self._classed:
            name = label_of(member, self._envelope)
        for held in member.inline:
            found.totals.add(held["class"], held["files"], held["size"])
            found.inline[digest] = member.inline
        for checksum in member.checksums:
            found.other_checksums.append((checksum, digest, member.role))
        self._notes.claims.append(
            (digest, member.size, member.role, name, member.bound_by, member.referrers, member.sealed_after_run)
        )

    def _document(self, member: Member, value: Json) -> None:
        found = documents.raes_documents(value, self._contracts)
        contracts = [found[0][1]] if len(found) == 1 else sorted({contract for _, contract, _ in found})
        contracts = contracts or list(filter(None, [documents.contract_of(value)]))
        if not contracts or contracts != member.contracts or documents.role_of(contracts) != member.role:
            raise Code.BUNDLE_MALFORMED(f"{member.path} is not the kind of document that its row says.")
        for _, contract, document in found:
            self._pointers(member, contract, document)
        if paths.RUN in contracts:
            self._found.runs += run_records(member.digest, value)
        elif paths.CAPTURE_PLAN in contracts:
            planned = documents.planned_visibility(value)
            self._found.wide.hidden.update(name for name, given in planned.items() if given in HIDDEN)
        elif member.role == paths.BACKEND_RUN and type(run_id := value.get("run_id")) is str and run_id:
            self._found.backend_ids.append(run_id)

    def _pointers(self, member: Member, contract: str, document: Json) -> None:
        holders, owners = documents.holders_in(document), {}
        # Format 1 knows no record inside another document.
        if holders and (self._classed or contract == paths.RECORD):
            for record in documents.records_in(contract, document):
                raw = record.get("raw_content")
                for holder in holders if len(holders) == 1 and holders[0] is raw else documents.holders_in(raw):
                    owners[id(holder)] = record
        for holder in holders:
            (checksum, uri, size), owner = documents.pointer_in(holder), owners.get(id(holder))
            content = None if owner is None else self._content(owner, checksum)
            if content and content[1] and not checksum:
                self._found.wide.withheld_paths.update(places.paths_of(uri))
            sensitivity = documents.sensitivity_in(holder)
            self._notes.pointers.append(
                (checksum or "", size, member.digest, member.sealed_after_run, uri, sensitivity, content)
            )

    def _content(self, record: Json, checksum: str | None) -> Content:
        if not self._classed:
            return None, documents.state_in(record.get("redaction_state")) == WITHHELD, None, None
        requirement, size = record.get("capture_requirement_ref"), documents.inline_size(record, checksum)
        return (
            documents.sensitivity_in(record),
            documents.withholds(record),
            requirement if type(requirement) is str else None,
            (checksum, size) if checksum and size is not None else None,
        )

    def _opaque(self, member: Member) -> None:
        """A document under another role would hide its pointers. What only a record binds is opaque anyway."""
        if member.role == paths.CONTENT and member.bound_by == ["document"]:
            check_bytes(self._container, member)
        elif data := self._read_if_document(member):
            value = _value(data)
            if (
                documents.raes_documents(value, self._contracts)
                or documents.contract_of(value) in paths.ROLE_OF_CONTRACT
            ):
                self._notes.disguised.append((member.digest,))

    def _read_if_document(self, member: Member) -> bytes | None:
        if member.size <= CHUNK:
            data = checked_bytes(self._container, member, CHUNK)
            return data if may_be_document(data) else None
        rest = self._container.stream(member.path, member.size)
        chunks = chain([head := bytes(next(rest, b""))], rest)
        may_be_json = JSON_START.match(head) or not head.strip(b" \t\r\n\xef\xbb\xbf")
        if member.size > limits.DOCUMENT_BYTES or not may_be_json:
            compare(chunks, checksums(member), member.path)
            return None
        sniffer = Sniffer()
        with spooled(chunks, checksums(member), member.path) as spool:
            for chunk in spool.chunks():
                sniffer.update(chunk)
            return spool.read(0, spool.size) if sniffer.may_be_document else None

    def _list(self, listed: Iterable[Listed]) -> None:
        rest = iter(listed)
        while some := list(islice(rest, _NOTES_HELD)):
            if self._notes.listings:
                self._shelve()
            self._notes.listings.extend(some)

    def _marker(self, member: Member) -> None:
        marker = parse_marker(checked_bytes(self._container, member, limits.SEAL_BYTES))
        self._list((checksum or "", size, path, "marker") for path, checksum, size, _ in marker.inventory)
        self._found.marked = marker.run_record, marker.run_id

    def _attestation(self, member: Member) -> None:
        attestation = dsse.parse_attestation(checked_bytes(self._container, member, limits.SEAL_BYTES))
        if self._source_keys:
            self._found.source_signers = Trust(self._source_keys).check_signature(attestation, "The bundle's run")
        subjects = attestation.subjects(dsse.RUN_PREDICATE)
        if marker := self._envelope.account.marker:
            name = next((name for name in NAMES if subjects.get(name) == marker), None)
            if name is None:
                raise Code.BUNDLE_UNBOUND(f"{paths.MARKER} is not the marker that the run's attestation names.")
            del subjects[name]
        elif NAMES[0] in subjects:
            raise Code.BUNDLE_UNBOUND("The run's attestation names a marker, which is not here.")
        self._list((digest, None, path, "attestation") for path, digest in subjects.items())

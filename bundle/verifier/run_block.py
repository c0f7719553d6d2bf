"""Checking one block of a run's members: each file's bytes, and that each document is of the kind that its row says.

What a file says about other files cannot be checked yet, since those may be in any block. It goes into the ledger,
and `RunPayload` checks it when all blocks are done.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from evibag.bundle import paths
from evibag.bundle.archive.containers import Container
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents, places
from evibag.bundle.metadata.classes import HIDDEN, ClassTotals
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import Inline, LimitationRow, Member
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import NAMES, parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.class_check import OPAQUE_ROLES, RunFacts, check_ground, check_omission
from evibag.bundle.verifier.ledger import Claim, Entries, Reference, SealEntry, bucket_count, encode_buckets
from evibag.bundle.verifier.members import check_bytes, check_chunks, checked_bytes, checked_spool
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import CHUNK
from evibag.cas.base.strict_json import Json

_MISSING = (Limitation.CONTENT_MISSING.code, Limitation.ARTIFACT_MISSING.code)
_ID_KEYS = frozenset({"ref_id", "ref_kind", "ref_version"})
_LARGE_DOCUMENT = 64 << 10
_ENTRIES_IN_MEMORY = 2048


@dataclass(eq=False, repr=False)
class RunFindings:
    """What one block gives to the checks of the whole run."""

    ledger_batches: list[list[bytes]] = field(default_factory=list)
    totals: ClassTotals = field(default_factory=ClassTotals)
    facts: RunFacts = field(default_factory=RunFacts)
    other_checksums: list[tuple[str, Claim]] = field(default_factory=list)
    """Each checksum that is not a SHA-256, with the claim of its file."""
    disclosed_missing: Counter[Digest | None] = field(default_factory=Counter)
    """For each document, how many of its pointers the limitations disclose as leading to nothing."""
    claimed_inline: dict[Digest, Sequence[Inline]] = field(default_factory=dict)
    run_records: list[documents.RunRecord] = field(default_factory=list)
    backend_run_ids: list[str] = field(default_factory=list)
    marker_run_record: str | None = None
    marker_run_id: str | None = None
    source_signers: tuple[str, ...] = ()


def _drop_plain_id(part: Json) -> Json:
    is_plain_id = part.keys() <= _ID_KEYS and set(map(type, part.values())) == {str}
    return True if is_plain_id else part


def _parse(data: bytes) -> Json:
    """Parse a sealed file, or return None if it is not JSON.

    A run record names each of its evidence records in an object that holds only an ID. No rule reads those objects,
    and keeping them would break the memory limit of the benchmark row "verify many".
    """
    try:
        return strict_json.parse_lenient(data, _drop_plain_id if len(data) > _LARGE_DOCUMENT else None)
    except strict_json.JsonError:
        return None


class RunBlock:
    """The check of one block of a run's bundle."""

    # Format 1 replaces these three rules for reading records.
    _records_in = staticmethod(documents.records_in)
    _withholds = staticmethod(documents.withholds)
    _inline_size = staticmethod(documents.inline_size)

    def __init__(self, container: Container, envelope: Envelope, source_keys: tuple[PublicKey, ...]) -> None:
        self._container = container
        self._envelope = envelope
        self._contracts = envelope.profile.contracts
        self._source_keys = source_keys
        self._found = RunFindings()
        self._entries = Entries([], [], [], [])

    def check(self, items: Iterable[Member | LimitationRow]) -> RunFindings:
        """Check the block's members and limitation rows, and return what they say."""
        for item in items:
            if isinstance(item, Member):
                self.check_member(item)
            else:
                self._check_limitation(item)
        self._flush_entries()
        return self._found

    def _flush_entries(self) -> None:
        self._found.ledger_batches.append(encode_buckets(self._entries, bucket_count(self._envelope.members)))
        self._entries = Entries([], [], [], [])

    def check_member(self, member: Member) -> None:
        """Read and check the next member, and record what it says."""
        if member.role in OPAQUE_ROLES:
            self._add_claim(member, self._check_opaque_file(member))
        elif member.role in paths.SOURCE_ROLES:
            self._add_claim(member, False)
            self._check_document_file(member)
        elif member.path == paths.MARKER:
            self._read_marker(member)
        elif member.path == paths.RUN_ATTESTATION:
            self._read_attestation(member)
        else:
            check_bytes(self._container, member)

    # What the bundle claims about a sealed file.

    def _add_claim(self, member: Member, reads_as_document: bool) -> None:
        claim = Claim(
            member.digest,
            member.size,
            member.role,
            self._claimed_class(member),
            member.bound_by,
            member.referrers,
            member.sealed_after_run,
            reads_as_document,
        )
        self._entries.claims.append(claim)
        for checksum in member.checksums:
            self._found.other_checksums.append((checksum, claim))
        for total in member.inline:
            self._found.totals.add(total["class"], total["files"], total["size"])
            self._found.claimed_inline[member.digest] = member.inline

    def _claimed_class(self, member: Member) -> str | None:
        """Check that the row's ground fits its class, count the file in that class, and return the class."""
        if member.file_class or member.ground:
            check_ground(member.digest, member.file_class, member.ground)
        if member.file_class:
            self._found.totals.add(member.file_class, 1, member.size)
        return member.file_class

    def _check_limitation(self, row: LimitationRow) -> None:
        """Record a row that discloses a pointer to nothing, or an omitted file."""
        if row.code in _MISSING:
            self._found.disclosed_missing[row.source] += 1
        elif row.code in OMISSIONS:
            if row.digest is None or row.size is None:
                raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} discloses an omission without a digest and size.")
            self._check_omitted_class(row.digest, row)
            claim = Claim(row.digest, row.size, None, row.file_class, row.bound_by, row.referrers)
            self._entries.claims.append(claim)
            self._found.other_checksums += ((checksum, claim) for checksum in row.checksums)
            if len(self._entries.claims) >= _ENTRIES_IN_MEMORY:
                self._flush_entries()

    def _check_omitted_class(self, digest: Digest, row: LimitationRow) -> None:
        check_omission(digest, row)
        if row.file_class:
            self._found.totals.add(row.file_class, omitted=1)
            self._found.facts.is_edition = True

    # Documents.

    def _check_document_file(self, member: Member) -> None:
        """Require the `contracts` and the role that the file's bytes give it, and record its pointers."""
        value = _parse(checked_bytes(self._container, member, limits.DOCUMENT_BYTES))
        raes_documents = documents.raes_documents(value, self._contracts)
        if raes_documents:
            contracts = sorted({contract for _, contract, _ in raes_documents})
        else:
            contracts = [backend_contract] if (backend_contract := documents.contract_of(value)) else []
        if not contracts or contracts != member.contracts or documents.role_of(contracts) != member.role:
            raise Code.BUNDLE_MALFORMED(f"{member.path} is not the kind of document that its row says.")
        for _, contract, document in raes_documents:
            self._add_references(member, contract, document)
        if paths.RUN in contracts:
            self._found.run_records += documents.run_records(member.digest, value)
        elif paths.CAPTURE_PLAN in contracts:
            planned = documents.planned_visibility(value)
            self._found.facts.hidden_requirements.update(name for name in planned if planned[name] in HIDDEN)
        elif member.role == paths.BACKEND_RUN and type(run_id := value.get("run_id")) is str and run_id:
            self._found.backend_run_ids.append(run_id)

    def _add_references(self, member: Member, contract: str, document: Json) -> None:
        """Record each pointer in a RAES document. One under a record's `raw_content` is to that record's content."""
        holders = documents.holders_in(document)
        record_of_holder = {}
        for record in self._records_in(contract, document) if holders else ():
            raw_content = record.get("raw_content")
            is_only_pointer = len(holders) == 1 and holders[0] is raw_content
            for holder in holders if is_only_pointer else documents.holders_in(raw_content):
                record_of_holder[id(holder)] = record
        for holder in holders:
            self._entries.references.append(self._reference(member, holder, record_of_holder.get(id(holder))))

    def _reference(self, member: Member, holder: Json, record: Json | None) -> Reference:
        checksum, uri, size = documents.pointer_in(holder)
        sensitivity = documents.sensitivity_in(holder)
        if record is None:
            return Reference(checksum or "", size, uri, sensitivity, member.digest, member.sealed_after_run)
        withholds = self._withholds(record)
        if withholds and not checksum:
            self._found.facts.withheld_paths.update(places.paths_of(uri))
        requirement, inline_size = record.get("capture_requirement_ref"), self._inline_size(record, checksum)
        return Reference(
            checksum or "",
            size,
            uri,
            sensitivity,
            member.digest,
            member.sealed_after_run,
            to_content=True,
            record_withholds=withholds,
            record_sensitivity=documents.sensitivity_in(record),
            requirement=requirement if type(requirement) is str else None,
            inline_checksum=None if inline_size is None else checksum,
            inline_size=inline_size or 0,
        )

    # Files that are not documents.

    def _check_opaque_file(self, member: Member) -> bool:
        """Check the bytes of a file with an opaque role. Return True if they nevertheless read as a document."""
        if member.role == paths.CONTENT and member.bound_by == ["document"]:
            # Content that the seal does not list has no path of its own, so it is opaque whatever it holds.
            check_bytes(self._container, member)
            return False
        data = self._bytes_if_like_a_document(member)
        if data is None:
            return False
        value = _parse(data)
        is_raes_document = bool(documents.raes_documents(value, self._contracts))
        return is_raes_document or documents.contract_of(value) in paths.ROLE_OF_CONTRACT

    def _bytes_if_like_a_document(self, member: Member) -> bytes | None:
        """Check a file's bytes. Hold a large file in memory only if it may be a document."""
        if member.size <= CHUNK:
            data = checked_bytes(self._container, member, CHUNK)
            return data if documents.may_be_document(data) else None
        rest = self._container.stream(member.path, member.size)
        head = bytes(next(rest, b""))
        chunks = chain([head], rest)
        may_be_json = documents.JSON_START.match(head) or not head.strip(b" \t\r\n\xef\xbb\xbf")
        if member.size > limits.DOCUMENT_BYTES or not may_be_json:
            check_chunks(chunks, member.path, member.digest, member.checksums)
            return None
        sniffer = documents.Sniffer()
        with checked_spool(chunks, member.path, member.digest, member.checksums) as spool:
            for chunk in spool.chunks():
                sniffer.update(chunk)
            return spool.read(0, spool.size) if sniffer.may_be_document else None

    # The seal.

    def _read_marker(self, member: Member) -> None:
        marker = parse_marker(checked_bytes(self._container, member, limits.SEAL_BYTES))
        for file in marker.inventory:
            self._entries.marked.append(SealEntry(file.checksum or "", file.size, file.path))
            if len(self._entries.marked) >= _ENTRIES_IN_MEMORY:
                self._flush_entries()
        self._found.marker_run_record, self._found.marker_run_id = marker.run_record, marker.run_id

    def _read_attestation(self, member: Member) -> None:
        """Record the attestation's subjects, except the marker, which it must name if and only if there is one."""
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
        for path, digest in subjects.items():
            self._entries.attested.append(SealEntry(digest, None, path))
            if len(self._entries.attested) >= _ENTRIES_IN_MEMORY:
                self._flush_entries()

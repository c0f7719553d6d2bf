"""The payload of a run's bundle: each file's bytes, its role, what binds it, and its class."""

from __future__ import annotations

from itertools import chain

from evibag.bundle import paths
from evibag.bundle.archive.containers import Container
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.run_records import RunRecord, RunStatus, only_id, run_ids, run_records, the_run
from evibag.bundle.evidence.sniffing import JSON_START, Sniffer, may_be_document
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.ed25519 import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.bindings import Bindings
from evibag.bundle.verifier.class_check import ClassCheck
from evibag.bundle.verifier.format_1_check import Format1Check
from evibag.bundle.verifier.payload import Payload, spooled
from evibag.cas.base import strict_json
from evibag.cas.base.streams import CHUNK, file_chunks
from evibag.cas.base.strict_json import Json

_OPAQUE = (paths.CONTENT, paths.ARTIFACT, paths.BACKEND_FILE, paths.OCSF)


def _value(data: bytes) -> Json:
    try:
        return strict_json.parse_lenient(data)
    except strict_json.JsonError:
        return None


class RunPayload(Payload):
    def __init__(self, container: Container, envelope: Envelope, source_keys: tuple[PublicKey, ...]) -> None:
        super().__init__(container, envelope)
        self.source_signers: tuple[str, ...] = ()
        self.status: RunStatus | None = None
        self.run_id: str | None = None
        self._source_keys = source_keys
        self._bindings = Bindings(envelope)
        self._classes = ClassCheck(self.totals) if envelope.profile.classed else Format1Check(envelope)
        self._runs: list[RunRecord] = []
        self._backend_ids: list[str] = []
        self._marked: tuple[str | None, str | None] = (None, None)

    def take_limitation(self, row: LimitationRow) -> None:
        self._bindings.add_limitation(row)
        self._classes.add_limitation(row)

    def take(self, member: Member) -> None:
        if member.role in paths.SOURCE_ROLES:
            self._bindings.add_member(member)
            self._classes.add_member(member)
            if member.role in _OPAQUE:
                self._opaque(member)
            else:
                self._document(member, _value(self.read(member, limits.DOCUMENT_BYTES)))
        elif member.path == paths.MARKER:
            self._marker(self.read(member, limits.SEAL_BYTES))
        elif member.path == paths.RUN_ATTESTATION:
            self._attestation(self.read(member, limits.SEAL_BYTES))
        else:
            self.hash(member)

    def _document(self, member: Member, value: Json) -> None:
        found = documents.raes_documents(value, self.envelope.profile.contracts)
        contracts = [found[0][1]] if len(found) == 1 else sorted({contract for _, contract, _ in found})
        contracts = contracts or list(filter(None, [documents.contract_of(value)]))
        if not contracts or contracts != member.contracts or documents.role_of(contracts) != member.role:
            raise Code.BUNDLE_MALFORMED(f"{member.path} is not the kind of document that its row says.")
        for _, contract, document in found:
            holders = documents.holders_in(document)
            pointers = list(map(documents.pointer_in, holders))
            self._bindings.add_pointers(
                member, pointers, self._classes.read(member, contract, document, holders, pointers)
            )
        if paths.RUN in contracts:
            self._runs += run_records(member.digest, value)
        elif paths.CAPTURE_PLAN in contracts:
            self._classes.read_plan(value)
        elif member.role == paths.BACKEND_RUN and type(run_id := value.get("run_id")) is str and run_id:
            self._backend_ids.append(run_id)

    def _opaque(self, member: Member) -> None:
        """A document under another role would hide its pointers. What only a record binds is opaque anyway."""
        if member.role == paths.CONTENT and member.bound_by == ["document"]:
            self.hash(member)
        elif data := self._read_if_document(member):
            value = _value(data)
            contracts = self.envelope.profile.contracts
            if documents.raes_documents(value, contracts) or documents.contract_of(value) in paths.ROLE_OF_CONTRACT:
                self._classes.add_opaque_document(member)

    def _read_if_document(self, member: Member) -> bytes | None:
        if member.size <= CHUNK:
            data = self.read(member, CHUNK)
            return data if may_be_document(data) else None
        rest = self.container.stream(member.path, member.size)
        chunks = chain([head := bytes(next(rest))], rest)
        if member.size > limits.DOCUMENT_BYTES or not (
            JSON_START.match(head) or not head.strip(b" \t\r\n\xef\xbb\xbf")
        ):
            self.compare(member, chunks)
            return None
        sniffer = Sniffer()
        with spooled(chunks, [member.digest, *member.checksums], member.path) as spool:
            for chunk in file_chunks(spool):
                sniffer.update(chunk)
            spool.seek(0)
            return spool.read() if sniffer.may_be_document else None

    def _marker(self, data: bytes) -> None:
        marker = parse_marker(data)
        self._bindings.check_listing("marker", ((item.checksum, item.size) for item in marker.inventory))
        self._classes.add_paths((item.path, item.checksum) for item in marker.inventory)
        self._marked = (marker.run_record, marker.run_id)

    def _attestation(self, data: bytes) -> None:
        attestation = dsse.parse_attestation(data)
        if self._source_keys:
            self.source_signers = Trust(self._source_keys).check_signature(attestation, "The bundle's run")
        subjects = self._bindings.check_subjects(attestation.subjects(dsse.RUN_PREDICATE))
        self._classes.add_paths(subjects.items())

    def finish(self) -> None:
        envelope, (marked, marked_id) = self.envelope, self._marked
        if (Limitation.UNAUTHENTICATED.code in self.limitations) == bool(envelope.account.authenticated_by):
            raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} does not agree with {paths.ENVELOPE}.")
        self._bindings.finish()
        self._classes.finish(self._bindings)
        run = the_run(self._runs, marked and (self._bindings.digest_of(marked) or ""), marked_id)
        if (run and run.file) != envelope.run:
            raise Code.BUNDLE_UNBOUND(f"{paths.ENVELOPE} does not name the run record that the seal does.")
        self.status = run.status if run else None
        self.run_id = only_id(run_ids(self._runs, marked_id, self._backend_ids))

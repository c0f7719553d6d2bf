"""Checking that the run's seal binds exactly the evidence that the bundle holds.

Each row claims what binds it. Every claim must be true and every true binding must be claimed, so
nothing sealed can be dropped in silence and nothing unsealed can pass as evidence. Pointers hold
digests and cannot form a cycle, so each member leads back to the marker or the attestation.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.run_records import RunRecord, RunStatus, run_records, the_run
from evibag.bundle.evidence.sniffing import may_be_document
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.seals import marker
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.strict_json import Json

_MISSING = (Limitation.CONTENT_MISSING.code, Limitation.ARTIFACT_MISSING.code)


class _Evidence(NamedTuple):
    digest: Digest
    size: int
    role: str | None
    """None if it was omitted."""


def _value(data: bytes) -> Json:
    try:
        return strict_json.parse_lenient(data)
    except strict_json.JsonError:
        return None


class Bindings:
    def __init__(self, envelope: Envelope) -> None:
        self._envelope = envelope
        self._known: dict[str, _Evidence] = {}
        self._claimed: dict[str, set[Digest]] = {"marker": set(), "attestation": set()}
        self._claimed_pointers: set[tuple[Digest, Digest]] = set()
        self._claimed_late: set[Digest] = set()
        self._claimed_missing: Counter[Digest | None] = Counter()
        self._labelled_withheld: set[Digest] = set()
        self._pointers: list[tuple[Digest, str | None, int | None]] = []
        self._withheld: list[str | None] = []
        self._runs: list[RunRecord] = []
        self._marked: tuple[str | None, str | None] = (None, None)

    def _unbound(self, checksum: str, cause: str) -> EvibagError:
        digest, _, role = self._known[checksum]
        return Code.BUNDLE_UNBOUND(
            f"{paths.source_path(role, digest) if role else f'The omitted file {digest}'} {cause}."
        )

    def _claim(self, row: Member | LimitationRow, evidence: _Evidence) -> None:
        digest = evidence.digest
        for checksum in (digest, *row.checksums) if row.checksums else (digest,):
            if self._known.setdefault(checksum, evidence) is not evidence:
                raise self._unbound(checksum, "is accounted for twice")
        if not row.bound_by or ("document" in row.bound_by) != bool(row.referrers):
            raise self._unbound(digest, "is bound by nothing that the bundle holds")
        for authority in row.bound_by:
            if authority != "document":
                self._claimed[authority].add(digest)
        for referrer in row.referrers:
            self._claimed_pointers.add((referrer, digest))

    def add_member(self, member: Member) -> None:
        self._claim(member, _Evidence(member.digest, member.size, member.role))
        if member.sealed_after_run:
            self._claimed_late.add(member.digest)
        if "withheld" in member.disclosures:
            self._labelled_withheld.add(member.digest)

    def add_limitation(self, row: LimitationRow) -> None:
        if row.code in _MISSING:
            self._claimed_missing[row.source] += 1
        elif row.code in OMISSIONS:
            if row.digest is None or row.size is None:
                raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} discloses an omission without a digest and size.")
            self._claim(row, _Evidence(row.digest, row.size, None))

    def read_documents(self, member: Member, data: bytes) -> None:
        found = documents.raes_documents(value := _value(data), self._envelope.profile.contracts)
        contracts = [found[0][1]] if len(found) == 1 else sorted({contract for _, contract, _ in found})
        if not found or contracts != member.contracts or documents.role_of(contracts) != member.role:
            raise Code.BUNDLE_MALFORMED(f"{member.path} is not the kind of document that its row says.")
        for _, contract, document in found:
            for checksum, _, size in map(documents.pointer_in, documents.holders_in(document)):
                self._pointers.append((member.digest, checksum, size))
            state = document.get("redaction_state")
            if state != "none" and contract == paths.RECORD and documents.state_in(state) == "withheld":
                self._withheld += documents.content_checksums(document)
        if paths.RUN in contracts:
            self._runs += run_records(member.digest, value)

    def read_other(self, member: Member, data: bytes) -> None:
        """A document under another role would hide its pointers."""
        if may_be_document(data) and documents.raes_documents(_value(data), self._envelope.profile.contracts):
            raise Code.BUNDLE_MALFORMED(f"{member.path} is a RAES document, and its row does not say so.")

    def _check_listing(self, authority: str, listed: Iterable[tuple[str | None, int | None]]) -> None:
        """Compare what the marker or the attestation lists with the rows that claim it."""
        bound = set()
        for checksum, size in listed:
            known = self._known.get(checksum or "")
            if known is None:
                raise Code.BUNDLE_UNBOUND(
                    f"The run's {authority} lists {checksum}, which is neither here nor disclosed."
                )
            if size is not None and size != known.size:
                raise self._unbound(known.digest, f"does not have the size that the run's {authority} gives it")
            bound.add(known.digest)
        if wrong := bound ^ self._claimed[authority]:
            raise self._unbound(min(wrong), f"is not bound by the run's {authority} as its row says")

    def check_marker(self, data: bytes) -> None:
        parsed = marker.parse_marker(data)
        self._check_listing("marker", ((item.checksum, item.size) for item in parsed.inventory))
        record = self._known.get(parsed.run_record)
        self._marked = (record.digest if record else "", parsed.run_id)

    def check_subjects(self, subjects: dict[str, Digest]) -> None:
        if subjects.pop(marker.NAME, None) != self._envelope.account.marker:
            raise Code.BUNDLE_UNBOUND(f"{paths.MARKER} is not the marker that the run's attestation names.")
        self._check_listing("attestation", ((digest, None) for digest in subjects.values()))

    def _check_pointers(self) -> None:
        pointed, missing = set(), Counter[Digest | None]()
        for referrer, checksum, size in self._pointers:
            known = self._known.get(checksum or "")
            if known is None:
                missing[referrer] += 1
            elif size is None or size == known.size:
                pointed.add((referrer, known.digest))
            else:
                raise self._unbound(known.digest, "does not have the size that a sealed document gives it")
        if wrong := pointed ^ self._claimed_pointers:
            raise self._unbound(min(wrong)[1], "is not pointed to by the documents that its row names")
        if undisclosed := missing - self._claimed_missing:
            raise self._unbound(
                next(iter(undisclosed)) or "", "points to something that is neither here nor disclosed as missing"
            )

    def _check_labels(self) -> None:
        for known in filter(None, (self._known.get(checksum or "") for checksum in self._withheld)):
            if known.role and (known.digest not in self._labelled_withheld or self._envelope.withheld != "include"):
                raise self._unbound(known.digest, "is withheld by a record, and the bundle does not say so")
        late = self._claimed["attestation"] and self._beyond_the_marker()
        if wrong := self._claimed_late ^ (late or set()):
            raise self._unbound(min(wrong), "was not sealed when its row says")

    def _beyond_the_marker(self) -> set[Digest]:
        targets = defaultdict(list)
        for referrer, digest in self._claimed_pointers:
            targets[referrer].append(digest)
        reached = list(self._claimed["marker"])
        for digest in reached:
            reached += targets.pop(digest, ())
        return {known.digest for known in self._known.values() if known.role}.difference(reached)

    def finish(self) -> RunStatus | None:
        """Make the checks that need every row, and return the run's own status."""
        account = self._envelope.account
        for authority, present in (("marker", account.marker), ("attestation", account.attestation)):
            if not present:
                self._check_listing(authority, ())
        self._check_pointers()
        self._check_labels()
        run = the_run(self._runs, *self._marked)
        if (run and run.file) != self._envelope.run:
            raise Code.BUNDLE_UNBOUND(f"{paths.ENVELOPE} does not name the run record that the seal does.")
        return run.status if run else None

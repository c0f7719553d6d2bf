"""Checking that the run's seal binds exactly the evidence that the bundle holds.

Each row claims what binds it. Every claim must be true and every true binding must be claimed, so
nothing sealed can be dropped in silence and nothing unsealed can pass as evidence. Pointers hold
digests and cannot form a cycle, so each member leads back to the marker or the attestation.
"""

from __future__ import annotations

from collections.abc import Iterable

from cas import strict_json
from cas.digest import Digest
from cas.errors import EvibagError
from stages.bundle import documents, marker, paths
from stages.bundle.codes import Code
from stages.bundle.documents import RunStatus
from stages.bundle.envelope import Envelope
from stages.bundle.rows import LimitationRow, Member


class Bindings:
    def __init__(self, envelope: Envelope) -> None:
        self.status: RunStatus | None = None
        self._envelope = envelope
        self._known: dict[str, tuple[Digest, int, str | None]] = {}
        """By each checksum: the digest, the size, and the role unless it was omitted."""
        self._claimed: dict[str, set[Digest]] = {"marker": set(), "attestation": set()}
        self._claimed_pointers: set[tuple[Digest, Digest]] = set()
        self._pointers: list[tuple[Digest, str, int | None]] = []

    def _name(self, checksum: str) -> str:
        digest, _, role = self._known[checksum]
        return paths.source_path(role, digest) if role else f"The omitted file {digest}"

    def _unbound(self, checksum: str, cause: str) -> EvibagError:
        return Code.BUNDLE_UNBOUND(f"{self._name(checksum)} {cause}.")

    def claim(self, row: Member | LimitationRow, digest: Digest, size: int, role: str | None) -> None:
        entry = (digest, size, role)
        for checksum in (digest, *row.checksums) if row.checksums else (digest,):
            if self._known.setdefault(checksum, entry) is not entry:
                raise self._unbound(checksum, "is accounted for twice")
        if not row.bound_by or ("document" in row.bound_by) != bool(row.referrers):
            raise self._unbound(digest, "is bound by nothing that the bundle holds")
        for authority in row.bound_by:
            if authority != "document":
                self._claimed[authority].add(digest)
        for referrer in row.referrers:
            self._claimed_pointers.add((referrer, digest))

    def read_documents(self, member: Member, data: bytes) -> None:
        try:
            value = strict_json.parse_lenient(data)
        except strict_json.JsonError:
            value = None
        found = documents.raes_documents(value)
        contracts = [found[0][1]] if len(found) == 1 else sorted({contract for _, contract, _ in found})
        if not found or contracts != member.contracts or documents.role_of(contracts) != member.role:
            raise Code.BUNDLE_MALFORMED(f"{member.path} is not the kind of document that its row says.")
        for _, _, document in found:
            for checksum, _, size in map(documents.pointer_in, documents.holders_in(document)):
                if checksum:
                    self._pointers.append((member.digest, checksum, size))
        if member.digest == self._envelope.run:
            self.status = documents.status_in(value)

    def check_listing(self, authority: str, listed: Iterable[tuple[str | None, int | None]]) -> None:
        """Compare what the marker or the attestation lists with the rows that claim it."""
        bound = set()
        for checksum, size in listed:
            known = self._known.get(checksum or "")
            if known is None:
                raise Code.BUNDLE_UNBOUND(
                    f"The run's {authority} lists {checksum}, which is neither here nor disclosed."
                )
            if size is not None and size != known[1]:
                raise self._unbound(known[0], f"does not have the size that the run's {authority} gives it")
            bound.add(known[0])
        for digest in sorted(bound ^ self._claimed.pop(authority)):
            raise self._unbound(digest, f"is not bound by the run's {authority} as its row says")

    def check_marker(self, data: bytes) -> None:
        self.check_listing("marker", ((item.checksum, item.size) for item in marker.parse_marker(data).inventory))

    def check_subjects(self, subjects: dict[str, Digest]) -> None:
        if subjects.pop(marker.NAME, None) != self._envelope.account.marker:
            raise Code.BUNDLE_UNBOUND(f"{paths.MARKER} is not the marker that the run's attestation names.")
        self.check_listing("attestation", ((digest, None) for digest in subjects.values()))

    def finish(self) -> None:
        for authority in list(self._claimed):
            self.check_listing(authority, ())
        pointed = set()
        for referrer, checksum, size in self._pointers:
            if known := self._known.get(checksum):
                if size is not None and size != known[1]:
                    raise self._unbound(checksum, "does not have the size that a sealed document gives it")
                pointed.add((referrer, known[0]))
        for _, digest in sorted(pointed ^ self._claimed_pointers):
            raise self._unbound(digest, "is not pointed to by the documents that its row names")
        if self._envelope.run and self.status is None:
            raise Code.BUNDLE_MALFORMED(f"{paths.ENVELOPE} names a run record that is not in the bundle.")

"""Checking that the run's seal binds exactly the evidence that the bundle holds.

Each row claims what binds it. Every claim must be true and every true binding must be claimed, so
nothing sealed can be dropped in silence and nothing unsealed can pass as evidence. Pointers hold
digests and cannot form a cycle, so each member leads back to the marker or the attestation.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.seals.marker import NAMES
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError

_MISSING = (Limitation.CONTENT_MISSING.code, Limitation.ARTIFACT_MISSING.code)


class _Evidence(NamedTuple):
    digest: Digest
    size: int
    role: str | None
    """None if it was omitted."""


class Bindings:
    def __init__(self, envelope: Envelope) -> None:
        self._envelope = envelope
        self._known: dict[str, _Evidence] = {}
        self._claimed: dict[str, set[Digest]] = {"marker": set(), "attestation": set()}
        self._claimed_pointers: set[tuple[Digest, Digest]] = set()
        self._claimed_late: set[Digest] = set()
        self._claimed_missing: Counter[Digest | None] = Counter()
        self._pointers: list[tuple[Digest, str | None, int | None, bool]] = []

    def digest_of(self, checksum: str | None) -> Digest | None:
        known = self._known.get(checksum or "")
        return known.digest if known else None

    def unbound(self, checksum: str, cause: str) -> EvibagError:
        digest, _, role = self._known[checksum]
        return Code.BUNDLE_UNBOUND(
            f"{paths.source_path(role, digest) if role else f'The omitted file {digest}'} {cause}."
        )

    def _claim(self, row: Member | LimitationRow, evidence: _Evidence) -> None:
        digest = evidence.digest
        for checksum in (digest, *row.checksums) if row.checksums else (digest,):
            if self._known.setdefault(checksum, evidence) is not evidence:
                raise self.unbound(checksum, "is accounted for twice")
        if not row.bound_by or ("document" in row.bound_by) != bool(row.referrers):
            raise self.unbound(digest, "is bound by nothing that the bundle holds")
        for authority in row.bound_by:
            if authority != "document":
                self._claimed[authority].add(digest)
        for referrer in row.referrers:
            self._claimed_pointers.add((referrer, digest))

    def add_member(self, member: Member) -> None:
        self._claim(member, _Evidence(member.digest, member.size, member.role))
        if member.sealed_after_run:
            self._claimed_late.add(member.digest)

    def add_limitation(self, row: LimitationRow) -> None:
        if row.code in _MISSING:
            self._claimed_missing[row.source] += 1
        elif row.code in OMISSIONS:
            if row.digest is None or row.size is None:
                raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} discloses an omission without a digest and size.")
            self._claim(row, _Evidence(row.digest, row.size, None))

    def add_pointers(self, member: Member, pointers: Iterable[Pointer], inline: Container[str | None]) -> None:
        """`inline` holds the checksums of the content that the document holds in itself."""
        self._pointers += [(member.digest, checksum, size, checksum in inline) for checksum, _, size in pointers]

    def check_listing(self, authority: str, listed: Iterable[tuple[str | None, int | None]]) -> None:
        """Compare what the marker or the attestation lists with the rows that claim it."""
        bound = set()
        for checksum, size in listed:
            known = self._known.get(checksum or "")
            if known is None:
                raise Code.BUNDLE_UNBOUND(
                    f"The run's {authority} lists {checksum}, which is neither here nor disclosed."
                )
            if size is not None and size != known.size:
                raise self.unbound(known.digest, f"does not have the size that the run's {authority} gives it")
            bound.add(known.digest)
        if wrong := bound ^ self._claimed[authority]:
            raise self.unbound(min(wrong), f"is not bound by the run's {authority} as its row says")

    def check_subjects(self, subjects: dict[str, Digest]) -> dict[str, Digest]:
        """Return those other than the marker."""
        if marker := self._envelope.account.marker:
            name = next((name for name in NAMES if subjects.get(name) == marker), None)
            if name is None:
                raise Code.BUNDLE_UNBOUND(f"{paths.MARKER} is not the marker that the run's attestation names.")
            del subjects[name]
        elif NAMES[0] in subjects:
            raise Code.BUNDLE_UNBOUND("The run's attestation names a marker, which is not here.")
        self.check_listing("attestation", ((digest, None) for digest in subjects.values()))
        return subjects

    def _check_pointers(self) -> None:
        pointed, missing = set(), Counter[Digest | None]()
        for referrer, checksum, size, inline in self._pointers:
            known = self._known.get(checksum or "")
            if known is None:
                missing[referrer] += not inline
            elif size is None or size == known.size:
                pointed.add((referrer, known.digest))
            else:
                raise self.unbound(known.digest, "does not have the size that a sealed document gives it")
        if wrong := pointed ^ self._claimed_pointers:
            raise self.unbound(min(wrong)[1], "is not pointed to by the documents that its row names")
        if undisclosed := missing - self._claimed_missing:
            raise self.unbound(
                next(iter(undisclosed)) or "", "points to something that is neither here nor disclosed as missing"
            )

    def _check_lateness(self) -> None:
        late = self._claimed["attestation"] and self._beyond_the_marker()
        if wrong := self._claimed_late ^ (late or set()):
            raise self.unbound(min(wrong), "was not sealed when its row says")

    def _beyond_the_marker(self) -> set[Digest]:
        targets = defaultdict(list)
        for referrer, digest in self._claimed_pointers:
            targets[referrer].append(digest)
        reached = list(self._claimed["marker"])
        for digest in reached:
            reached += targets.pop(digest, ())
        return {known.digest for known in self._known.values() if known.role}.difference(reached)

    def finish(self) -> None:
        """Make the checks that need every row."""
        account = self._envelope.account
        for authority, present in (("marker", account.marker), ("attestation", account.attestation)):
            if not present:
                self.check_listing(authority, ())
        self._check_pointers()
        self._check_lateness()

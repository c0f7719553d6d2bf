"""The verifier: one bounded pass that accounts for every byte of a bundle.

Trust is settled as soon as the envelope is read. The root binds the inventory, the inventory binds
each member, and the rest of the archive follows from those two and the attestation. A member is
parsed only after its digest has been checked. Where the container can be read in any order, blocks
of members are checked side by side, by the same code and with the same verdict.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from evibag.bundle import paths
from evibag.bundle.archive import order
from evibag.bundle.archive.containers import Container, changed
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.metadata.rows import INCLUDED, Member, RunRow, parse_members
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.deposit_check import is_deposited
from evibag.bundle.verifier.head import Head, read_head
from evibag.bundle.verifier.member_bytes import spooled
from evibag.bundle.verifier.run_payload import RunPayload
from evibag.bundle.verifier.study_payload import StudyPayload
from evibag.cas.base.digest import Digest, digest_of_chunks
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.spool import Spool
from evibag.cas.objects import Blob


@dataclass(frozen=True)
class Verified:
    """What a verification established."""

    root: Digest
    envelope: Envelope
    tag_files: order.TagFiles = field(repr=False)
    signatures: int
    """How many signatures the bundle carries, checked or not."""
    signers: tuple[str, ...]
    """The trusted keys whose signatures over the root verified."""
    pinned: bool
    source_signers: tuple[str, ...]
    """The keys whose signatures over the run were checked again here."""
    status: RunStatus | None
    run_id: str | None = None
    runs: tuple[RunRow, ...] = ()
    """For a study, a row for each run that was expected."""
    run_limitations: Mapping[str, tuple[LimitationCount, ...]] = field(default_factory=dict, repr=False)
    """For a study, each included run's own limitations, by label."""
    deposited: tuple[Member, ...] = field(default=(), repr=False)
    """For a study, the members that a deposit holds copies of."""
    deep: int | None = None
    """How many documents were checked against the bundle's schemas, if that was asked for."""

    @property
    def authenticated(self) -> bool:
        return self.pinned or bool(self.signers)

    @property
    def is_study(self) -> bool:
        return self.envelope.profile.is_study

    def as_row(self, label: str) -> RunRow:
        """A run's bundle, as a study lists it."""
        status, outcome = self.status or (None, None)
        return RunRow(label, INCLUDED, self.run_id, status, outcome, self.envelope.account.origin[0], self.root)


def verify_container(container: Container, trust: Trust, source_keys: tuple[PublicKey, ...] = ()) -> Verified:
    return _verify_rest(container, read_head(container, trust), trust, source_keys)


def _payload_for(envelope: Envelope, source_keys: tuple[PublicKey, ...], spool: Spool) -> RunPayload | StudyPayload:
    if envelope.profile.is_study:
        return StudyPayload(envelope, partial(_verify_rest, source_keys=source_keys))
    if source_keys and not envelope.account.attestation:
        raise Code.TRUST_UNSIGNED("The bundle holds no attestation of its run.", "Leave out --trust-source.")
    return RunPayload(envelope, source_keys, spool)


def _verify_rest(container: Container, head: Head, trust: Trust, source_keys: tuple[PublicKey, ...]) -> Verified:
    envelope = head.envelope
    with Spool() as notes:
        payload = _payload_for(envelope, source_keys, notes)
        chunks = container.stream(paths.INVENTORY, envelope.inventory_size)
        with spooled(chunks, [envelope.inventory], paths.INVENTORY) as inventory:
            try:
                payload.check(container, inventory)
            except EvibagError as failure:
                raise container.explain(failure, parse_members(inventory.chunks(), envelope.profile)) from None

    listed = Blob(envelope.inventory, envelope.inventory_size), Blob(envelope.manifest, payload.manifest_size)
    tag_files = order.TagFiles(head.attestation, head.data, *listed)
    for path, digest, size, _ in tag_files.tail():
        if digest_of_chunks(container.stream(path, size)) != digest:
            raise changed(f"{paths.ATTESTATION} or {path}" if head.attestation and path == paths.TAG_MANIFEST else path)
    container.finish()

    signed = head.root, envelope, tag_files, head.signatures, head.signers, bool(trust.pins)
    if isinstance(payload, RunPayload):
        return Verified(*signed, payload.source_signers, payload.status, payload.run_id)
    deposited = tuple(filter(is_deposited, payload.others.values()))
    return Verified(
        *signed, tuple(sorted(payload.source_signers)), None, None, payload.runs, payload.run_limitations, deposited
    )

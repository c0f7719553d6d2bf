"""The verifier: one bounded pass that accounts for every byte of a bundle.

Trust is settled as soon as the envelope is read. The root binds the inventory, the inventory binds
each member, and the rest of the archive follows from those two and the attestation. A member is
parsed only after its digest has been checked.
"""

from __future__ import annotations

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from evibag.bundle import paths
from evibag.bundle.archive import order
from evibag.bundle.archive.containers import Container, changed, read_tag_file
from evibag.bundle.codes import Code
from evibag.bundle.evidence.run_records import RunStatus
from evibag.bundle.metadata.envelope import Envelope, parse_envelope
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import Member, parse_limitations, parse_members
from evibag.bundle.profiles import limits
from evibag.bundle.trust import dsse
from evibag.bundle.trust.ed25519 import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.bindings import Bindings
from evibag.bundle.verifier.declared_files import check_declared_files
from evibag.cas.base.digest import Chunk, Digest, algorithm_of, checksums_of, digest_of, digest_of_chunks, finish
from evibag.cas.base.errors import EvibagError, attempting
from evibag.cas.base.streams import CHUNK, file_chunks
from evibag.cas.objects import Blob

_SPOOL_IN_MEMORY = 8 << 20
_OPAQUE = (paths.CONTENT, paths.OCSF)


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
    deep: int | None = None
    """How many documents were checked against the bundle's schemas, if that was asked for."""

    @property
    def authenticated(self) -> bool:
        return self.pinned or bool(self.signers)


@contextmanager
def _spooled(chunks: Iterable[Chunk], digest: Digest, path: str) -> Iterator[IO[bytes]]:
    hasher = hashlib.sha256()
    with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY) as spool:
        for chunk in chunks:
            hasher.update(chunk)
            with attempting("write a temporary file"):
                spool.write(chunk)
        if finish(hasher) != digest:
            raise changed(path)
        spool.seek(0)
        yield spool


def _expect(container: Container, path: str, data: bytes) -> None:
    if container.read(path, len(data)) != data:
        raise changed(path)


class _Payload:
    """The pass over `data/`."""

    def __init__(self, container: Container, envelope: Envelope, source_keys: tuple[PublicKey, ...]) -> None:
        self.container = container
        self.envelope = envelope
        self.source_keys = source_keys
        self.source_signers: tuple[str, ...] = ()
        self.bindings = Bindings(envelope)
        self.generated: dict[str, Member] = {}
        self.dictionary = b""
        self.manifest_size = 0
        self.status: RunStatus | None = None

    def check(self, members: Iterable[Member]) -> None:
        manifest, count, late = hashlib.sha256(), 0, 0
        for count, member in enumerate(members, 1):
            if count > self.envelope.members:
                break
            manifest.update(line := order.manifest_line(member.digest, member.path))
            self.manifest_size += len(line)
            late += member.sealed_after_run
            if member.role not in paths.SOURCE_ROLES:
                self._generated(member)
                continue
            self.bindings.add_member(member)
            if member.role.startswith("raes/"):
                self.bindings.read_documents(member, self._read(member, limits.DOCUMENT_BYTES))
            elif member.size > CHUNK or member.role in _OPAQUE:
                self._hash(member)
            else:
                self.bindings.read_other(member, self._read(member, CHUNK))
        stated = (self.envelope.members, self.envelope.sealed_after_run, self.envelope.manifest)
        if (count, late, finish(manifest)) != stated:
            raise Code.BUNDLE_MALFORMED(f"{paths.INVENTORY} does not agree with {paths.ENVELOPE}.")
        check_declared_files(self.generated, self.dictionary, self.envelope)
        self.status = self.bindings.finish()

    def _compare(self, member: Member, chunks: Iterable[Chunk]) -> None:
        expected = [member.digest, *member.checksums]
        if checksums_of(chunks, map(algorithm_of, expected)) != expected:
            raise changed(member.path)

    def _read(self, member: Member, limit: int) -> bytes:
        if member.size > limit:
            limits.require(member.size, limit, f"The size of {member.path}")
        data = self.container.read(member.path, member.size)
        if member.checksums or hashlib.sha256(data).hexdigest() != member.digest[7:]:
            self._compare(member, (data,))
        return data

    def _hash(self, member: Member) -> None:
        if member.size <= CHUNK:
            self._read(member, CHUNK)
        else:
            self._compare(member, self.container.stream(member.path, member.size))

    def _generated(self, member: Member) -> None:
        self.generated[member.path] = member
        if member.path == paths.LIMITATIONS:
            with _spooled(self.container.stream(member.path, member.size), member.digest, member.path) as spool:
                self._limitations(file_chunks(spool))
        elif member.path == paths.DICTIONARY:
            self.dictionary = self._read(member, limits.DOCUMENT_BYTES)
        elif member.path == paths.MARKER:
            self.bindings.check_marker(self._read(member, limits.SEAL_BYTES))
        elif member.path == paths.RUN_ATTESTATION:
            attestation = dsse.parse_attestation(self._read(member, limits.SEAL_BYTES))
            if self.source_keys:
                self.source_signers = Trust(self.source_keys).check_signature(attestation, "The bundle's run")
            self.bindings.check_subjects(attestation.subjects(dsse.RUN_PREDICATE))
        else:
            self._hash(member)

    def _limitations(self, chunks: Iterable[bytes]) -> None:
        counts: Counter[str] = Counter()
        for row in parse_limitations(chunks, self.envelope.profile):
            counts[row.code] += 1
            self.bindings.add_limitation(row)
        envelope = self.envelope
        if (
            sorted(counts.items()) != sorted((stated.code, stated.count) for stated in envelope.limitations)
            or (Limitation.WITHHELD_OMITTED.code in counts) != (envelope.withheld == "omit")
            or (Limitation.UNAUTHENTICATED.code in counts) == bool(envelope.account.authenticated_by)
        ):
            raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} does not agree with {paths.ENVELOPE}.")


def _check_attestation(data: bytes | None, root: Digest, trust: Trust) -> tuple[int, tuple[str, ...]]:
    attestation = None if data is None else dsse.parse_attestation(data)
    signers = trust.check_signature(attestation, "The bundle")
    if attestation and attestation.subjects(dsse.BUNDLE_PREDICATE) != {paths.ENVELOPE: root}:
        raise Code.BUNDLE_DAMAGED(f"{paths.ENVELOPE} is not the one that {paths.ATTESTATION} attests.")
    return len(attestation.signatures) if attestation else 0, signers


def verify_container(container: Container, trust: Trust, source_keys: tuple[PublicKey, ...] = ()) -> Verified:
    attestation = read_tag_file(container, paths.ATTESTATION)
    _expect(container, paths.BAGIT, order.BAGIT_BYTES)
    data = read_tag_file(container, paths.ENVELOPE)
    if data is None:
        raise Code.BUNDLE_DAMAGED(f"The tar header of {paths.ENVELOPE} is damaged.")
    root = digest_of(data)
    trust.check_pin(root, "The bundle's root")
    signatures, signers = _check_attestation(attestation, root, trust)
    envelope = parse_envelope(data)
    if source_keys and not envelope.account.attestation:
        raise Code.TRUST_UNSIGNED("The bundle holds no attestation of its run.", "Leave out --trust-source.")

    payload = _Payload(container, envelope, source_keys)
    chunks = container.stream(paths.INVENTORY, envelope.inventory_size)
    with _spooled(chunks, envelope.inventory, paths.INVENTORY) as inventory:
        try:
            payload.check(parse_members(file_chunks(inventory), envelope.profile))
        except EvibagError as failure:
            inventory.seek(0)
            raise container.explain(failure, parse_members(file_chunks(inventory), envelope.profile)) from None

    tag_files = order.TagFiles(
        attestation,
        data,
        Blob(envelope.inventory, envelope.inventory_size),
        Blob(envelope.manifest, payload.manifest_size),
    )
    for path, digest, size, _ in tag_files.tail():
        if digest_of_chunks(container.stream(path, size)) != digest:
            raise changed(f"{paths.ATTESTATION} or {path}" if attestation and path == paths.TAG_MANIFEST else path)
    container.finish()
    return Verified(
        root, envelope, tag_files, signatures, signers, bool(trust.pins), payload.source_signers, payload.status
    )

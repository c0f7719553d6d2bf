"""Step 1 of "Verifying" in docs/format.md: the head of a bundle, which is its first three files, settles trust.

Accidental damage to those files is reported as damage, and never as a wrong key or pin.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive import order
from evibag.bundle.archive.accidents import accident
from evibag.bundle.archive.containers import Container, changed
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Envelope, parse_envelope
from evibag.bundle.profiles import limits
from evibag.bundle.trust import dsse
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.digest import Digest, digest_of, hex_of
from evibag.cas.base.errors import EvibagError, Exit


class Head(NamedTuple):
    """A bundle's attestation and envelope, once they have passed the trust input."""

    attestation: bytes | None
    data: bytes
    """The envelope's bytes."""
    root: Digest
    envelope: Envelope
    signatures: int
    """How many signatures the attestation carries."""
    signers: tuple[str, ...]
    """The trusted keys whose signatures verified."""
    pinned: bool = False


def _trusted(attestation: bytes | None, data: bytes, trust: Trust) -> Head:
    trust.check_pin(root := digest_of(data), "The bundle's root")
    parsed = None if attestation is None else dsse.parse_attestation(attestation)
    signers = trust.check_signature(parsed, "The bundle")
    if parsed and parsed.subjects(dsse.BUNDLE_PREDICATE) != {paths.ENVELOPE: root}:
        raise Code.BUNDLE_DAMAGED(f"{paths.ENVELOPE} is not the one that {paths.ATTESTATION} attests.")
    signatures = len(parsed.signatures) if parsed else 0
    return Head(attestation, data, root, parse_envelope(data), signatures, signers, bool(trust.pins))


def _refuse_damage(container: Container, files: dict[str, bytes | None]) -> None:
    """Compare these files with the tag manifest, which authenticates nothing but does reveal accidental damage."""
    tail = container.last_bytes()
    for path, data in files.items():
        listed = re.findall(rb"([0-9a-f]{64})  %b\n" % re.escape(path.encode()), tail)
        if listed and data is None:
            raise Code.BUNDLE_DAMAGED(f"{path} is missing.")
        if listed and listed[-1].decode() != hex_of(digest_of(data or b"")):
            raise changed(path, accident(f"sha256:{listed[-1].decode()}", data))


def _read_if_next(container: Container, path: str) -> bytes | None:
    if (size := container.size_of(path)) is None:
        return None
    limits.require(size, limits.ENVELOPE_BYTES, f"The size of {path}")
    return container.read(path, size)


def read_head(container: Container, trust: Trust) -> Head:
    """Read the attestation, `bagit.txt` and the envelope, and check them against `trust`."""
    attestation = _read_if_next(container, paths.ATTESTATION)
    if container.read(paths.BAGIT, len(order.BAGIT_BYTES)) != order.BAGIT_BYTES:
        raise changed(paths.BAGIT)
    data = _read_if_next(container, paths.ENVELOPE)
    if data is None:
        raise Code.BUNDLE_DAMAGED(f"The tar header of {paths.ENVELOPE} is damaged.")
    try:
        head = _trusted(attestation, data, trust)
    except EvibagError as error:
        if error.exit_code != Exit.ENVIRONMENT:
            _refuse_damage(container, {paths.ATTESTATION: attestation, paths.ENVELOPE: data})
        raise
    if container.bag not in (None, head.envelope.profile.bag):
        raise Code.BUNDLE_MALFORMED(f"The archive's folder is not {head.envelope.profile.bag}.")
    return head

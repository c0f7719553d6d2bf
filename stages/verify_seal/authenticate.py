"""Authenticating a run's seal. This happens on every export, whatever the store holds.

Only what the trust input vouches for widens the closure: an attestation counts only if a trusted
key signed it, and then a marker counts only if it is one of its subjects.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Account
from evibag.bundle.profiles import limits
from evibag.bundle.seals import marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.named_files import read_bounded
from evibag.cas.base.streams import read_range
from evibag.cas.base.tree import Tree
from evibag.stages.verify_seal.mismatch import changed

ATTESTATION_SUFFIX = ".dsse.json"


@dataclass(frozen=True)
class Seal:
    """An authenticated seal: the bytes that count, and the account of why they do."""

    account: Account
    marker: bytes | None
    attestation: bytes | None


def attestation_beside(run: Path) -> Path:
    """`RUN.dsse.json`, beside the folder itself however it was named: by `.`, or through a link."""
    if run.name in ("", "..") or run.is_symlink():
        real = os.path.realpath(run)
        run = Path(
            real if run.is_absolute() else os.path.relpath(real + ATTESTATION_SUFFIX)[: -len(ATTESTATION_SUFFIX)]
        )
    return Path(f"{run}{ATTESTATION_SUFFIX}")


def read_marker(tree: Tree) -> bytes | None:
    opened = tree.open(marker.NAME)
    if opened is None:
        return None
    descriptor, status = opened
    with open(descriptor, "rb"), attempting(f"read {marker.NAME}"):
        limits.require(status.st_size, limits.SEAL_BYTES, f"The size of {marker.NAME}")
        return b"".join(read_range(descriptor, 0, status.st_size))


def _sealed_marker(tree: Tree, expected: Digest) -> bytes:
    data = read_marker(tree)
    if data is None:
        raise Code.SOURCE_ABSENT(f"{shown(marker.NAME)} is sealed, but it is not in the run.")
    if digest_of(data) != expected:
        raise changed(marker.NAME, expected, data)
    return data


def _attested(tree: Tree, trust: Trust, path: Path) -> tuple[bytes, tuple[str, ...], bytes | None]:
    if not path.exists():
        raise Code.TRUST_UNSIGNED(
            f"The run has no attestation: there is no {shown(path)}.",
            "Check the path. Sign a run with `evibag seal RUN --key KEY` (for a folder of runs, FOLDER/*), "
            "give --attestation FILE, or use --pin with the SHA-256 of its seal.json.",
        )
    data = read_bounded(path, limits.SEAL_BYTES)
    attestation = dsse.parse_attestation(data)
    signers = trust.check_signature(attestation, "The run's attestation")
    expected = attestation.subjects(dsse.RUN_PREDICATE).get(marker.NAME)
    return data, signers, _sealed_marker(tree, expected) if expected else None


def authenticate(tree: Tree, trust: Trust, attestation_path: Path) -> Seal:
    attestation, signers, data = (
        _attested(tree, trust, attestation_path) if trust.keys else (None, (), read_marker(tree))
    )
    if data is None and (trust.pins or not trust.keys):
        if attestation_path.exists():
            raise Code.SEAL_ABSENT(f"The run has no sealed {marker.NAME}.", "It has an attestation: use --trust alone.")
        raise Code.SEAL_ABSENT(f"The run has no {marker.NAME} and no attestation, so it is not sealed.")
    digest = None if data is None else digest_of(data)
    if digest:
        trust.check_pin(digest, f"The digest of {marker.NAME}")
    ways = tuple(way for way, given in (("attestation", trust.keys), ("pin", trust.pins)) if given)
    return Seal(Account(ways, signers, digest, digest_of(attestation) if attestation else None), data, attestation)

"""`keygen`, `seal` and `seal_many`: making a key, and signing a run's files with it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.trust.keys import Passphrase, PublicKey, load_signing_key
from evibag.cas.base.arguments import StrPath, one_or_many, refuse_key_text
from evibag.cas.base.create_once import publish_bytes
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.base.streams import Progress, silent
from evibag.sources.discovery import Failed
from evibag.sources.sealing import SealedRun, Sealer, runs_to_seal
from evibag.stages.verify_seal.sealing import files_to_seal


@dataclass(frozen=True)
class KeyPair:
    """The paths of the two files that `keygen` wrote, and the key's fingerprint (`SHA256:...`)."""

    private: Path
    public: Path
    fingerprint: str


def keygen(path: StrPath, *, passphrase: bytes | None = None) -> KeyPair:
    """Write a new Ed25519 key to `path` and `path.pub`, in the PEM form that OpenSSL and cosign read.

        trust = evibag.Trust.of(keys=evibag.keygen("lab").public)

    A `passphrase` encrypts the private key. Returns a `KeyPair`. Raises `EvibagError` if either file exists.
    """
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    refuse_key_text(path)
    private, public = Path(path), Path(f"{os.fspath(path)}.pub")
    if taken := [each for each in (private, public) if os.path.lexists(each)]:
        raise CasCode.OUTPUT_EXISTS(f"{shown(taken[0])} already exists.")
    key = Ed25519PrivateKey.generate()
    protection = forms.BestAvailableEncryption(passphrase) if passphrase else forms.NoEncryption()
    publish_bytes(private, key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, protection), 0o600)
    publish_bytes(
        public, key.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo), 0o644
    )
    return KeyPair(private, public, PublicKey(key.public_key().public_bytes_raw()).fingerprint)


def sealer_for(key: StrPath, passphrase: Passphrase, add: StrPath | Iterable[StrPath], all_files: bool) -> Sealer:
    """Load the private key, and return a sealer that finds a run's files exactly as an export will."""
    paths = [os.fspath(path) for path in one_or_many(add)]
    return Sealer(files_to_seal, load_signing_key(Path(key), passphrase), paths, all_files)


def seal(
    run: StrPath,
    key: StrPath,
    *,
    add: StrPath | Iterable[StrPath] = (),
    all_files: bool = False,
    attestation: StrPath | None = None,
    passphrase: Passphrase = None,
    progress: Progress = silent,
) -> SealedRun:
    """Check a run's files against its marker, and sign their digests in `RUN.dsse.json`, beside the run.

        evibag.seal("runs/trial-7", "lab", add=["mcp-side/ocsf.jsonl"])

    `key` is a private key's file, which `passphrase` unlocks, or the public key's file of a key in ssh-agent.

    The marker, what it lists, and what that points to are always signed; `add` names further files or folders of the
    run. `all_files` signs every regular file except private keys, `.env` files and other tools' files, and needs no
    marker. `attestation` is another path to write to.

    Returns a `SealedRun`. Raises `EvibagError`, having written nothing, if a file differs from the marker, if there is
    nothing to seal, or if another attestation is already there.
    """
    given = None if attestation is None else Path(attestation)
    return sealer_for(key, passphrase, add, all_files).seal(Path(run), given, progress)


def seal_many(
    runs: StrPath | Iterable[StrPath],
    key: StrPath,
    *,
    add: StrPath | Iterable[StrPath] = (),
    all_files: bool = False,
    passphrase: Passphrase = None,
    progress: Progress = silent,
) -> list[SealedRun | Failed]:
    """Seal runs, or the runs at any depth in folders of them. One bad run does not stop the rest.

        failed = [each for each in evibag.seal_many("runs", "lab") if isinstance(each, evibag.Failed)]

    The other arguments are those of `seal`, but each path in `add` is sealed in the runs that have it. Returns a
    `SealedRun` or a `Failed` for each run. Raises `EvibagError`, having sealed nothing, if the key cannot be loaded or
    no run has a path in `add`.
    """
    sealer = sealer_for(key, passphrase, add, all_files)
    return sealer.seal_each(runs_to_seal([Path(run) for run in one_or_many(runs)], all_files).found, progress)

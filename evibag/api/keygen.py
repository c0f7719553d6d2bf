"""Making a signing key."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.trust.keys import PublicKey
from evibag.cas.base.arguments import StrPath, refuse_key_text
from evibag.cas.base.create_once import publish_bytes
from evibag.cas.base.errors import CasCode, shown


@dataclass(frozen=True)
class KeyPair:
    private: Path
    public: Path
    fingerprint: str


def keygen(path: StrPath, *, passphrase: bytes | None = None) -> KeyPair:
    """Write a new Ed25519 key to `path` and `path.pub`, in the PEM form that OpenSSL and cosign read."""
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

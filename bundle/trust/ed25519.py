"""Ed25519 keys, in the OpenSSH and PEM forms that people have. Key bytes never reach a message."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evibag.bundle.codes import Code
from evibag.cas.base.arguments import refuse_key_text
from evibag.cas.base.errors import EvibagError, requiring, shown
from evibag.cas.base.named_files import read_bounded

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

KEY_BYTES = 1 << 16
_SSH_WIRE_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"

Passphrase = bytes | Callable[[], bytes] | None
"""A passphrase, or a function that is asked for one only if the key needs it."""


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @property
    def fingerprint(self) -> str:
        """What `ssh-keygen -l` shows."""
        return "SHA256:" + base64.b64encode(hashlib.sha256(_SSH_WIRE_PREFIX + self.raw).digest()).decode().rstrip("=")

    def verifies(self, signature: bytes, message: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True


class SigningKey:
    """A private key. It cannot be pickled, so it stays in the process that loaded it."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self.sign = key.sign
        self.public = PublicKey(key.public_key().public_bytes_raw())


def _key_text(path: Path) -> bytes:
    """The file without what editors and mail add: a byte-order mark, CRLF, indentation, comment lines."""
    refuse_key_text(path)
    if os.path.isfile(path) and path.stat().st_size > KEY_BYTES:
        raise Code.KEY_UNUSABLE(f"{shown(path)} is far too large to be a key.", "Check the order of the arguments.")
    lines = (line.strip() for line in read_bounded(path, KEY_BYTES).removeprefix(BOM_UTF8).splitlines())
    return b"".join(line + b"\n" for line in lines if line and not line.startswith(b"#"))


def _other_type(path: Path, key: object) -> EvibagError:
    kind = re.sub("(Public|Private)Key$", "", type(key).__name__)
    return Code.KEY_UNUSABLE(f"{shown(path)} is a key of type {kind}, and only Ed25519 is used.")


def _unreadable(path: Path, text: bytes, kind: str) -> EvibagError:
    if not text:
        return Code.KEY_UNUSABLE(f"{shown(path)} is empty.")
    if b"\0" in text:
        return Code.KEY_UNUSABLE(f"{shown(path)} is binary or UTF-16, not a text key.", "Save it as UTF-8 text.")
    return Code.KEY_UNUSABLE(f"{shown(path)} is not a {kind} key in OpenSSH or PEM form.")


def load_public_key(path: Path) -> PublicKey:
    with requiring("cryptography", "Checking a signature"):
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    text = _key_text(path)
    if b"PRIVATE KEY-----" in text:
        raise Code.KEY_UNUSABLE(
            f"{shown(path)} is a private key.", "Give its public half, usually the .pub file, and keep this one secret."
        )
    pem = b"-----BEGIN" in text
    if text.count(b"-----BEGIN" if pem else b" AAAA") > 1:
        raise Code.KEY_UNUSABLE(f"{shown(path)} holds several keys.", "Put each in a file, and repeat the flag.")
    try:
        key = serialization.load_pem_public_key(text) if pem else serialization.load_ssh_public_key(text)
    except (ValueError, UnsupportedAlgorithm):
        raise _unreadable(path, text, "public") from None
    if text.startswith(b"sk-"):
        raise Code.KEY_UNUSABLE(f"{shown(path)} is a security-key (FIDO) key, which signs in another form.")
    if not isinstance(key, Ed25519PublicKey):
        raise _other_type(path, key)
    return PublicKey(key.public_bytes_raw())


def load_signing_key(path: Path, passphrase: Passphrase = None) -> SigningKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    text = _key_text(path)
    if b"PUBLIC KEY-----" in text or text.startswith(b"ssh-"):
        raise Code.KEY_UNUSABLE(f"{shown(path)} is a public key.", "Signing needs the private half.")
    load = serialization.load_ssh_private_key if b"BEGIN OPENSSH" in text else serialization.load_pem_private_key
    try:
        key = load(text, None)
    except (ValueError, UnsupportedAlgorithm):
        raise _unreadable(path, text, "private") from None
    except TypeError:
        secret = passphrase() if callable(passphrase) else passphrase
        if not secret:
            raise Code.KEY_PASSPHRASE(f"{shown(path)} needs a passphrase, and got none or an empty one.") from None
        try:
            key = load(text, secret)
        except (ValueError, UnsupportedAlgorithm):
            spaced = "" if secret == secret.strip() else " It begins or ends with a space, which counts."
            raise Code.KEY_PASSPHRASE(f"That passphrase does not open {shown(path)}.{spaced}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise _other_type(path, key)
    return SigningKey(key)

"""Ed25519 keys, in the OpenSSH and PEM forms that people have. Key bytes never reach a message."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evibag.bundle.codes import Code
from evibag.cas.base.arguments import read_bounded, refuse_key_text
from evibag.cas.base.errors import EvibagError, shown

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

KEY_BYTES = 1 << 16
SSH_WIRE_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"

Passphrase = bytes | Callable[[], bytes] | None
"""A passphrase, or a function that is asked for one only if the key needs it."""


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @property
    def fingerprint(self) -> str:
        """What `ssh-keygen -l` shows."""
        return "SHA256:" + base64.b64encode(hashlib.sha256(SSH_WIRE_PREFIX + self.raw).digest()).decode().rstrip("=")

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


def key_lines(path: Path, limit: int) -> list[bytes]:
    """The file's lines without what editors and mail add: a byte-order mark, CRLF, indentation, comments."""
    refuse_key_text(path)
    large = os.path.isfile(path) and path.stat().st_size > limit
    data = b"" if large else read_bounded(path, limit)
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise Code.KEY_UNUSABLE(f"{shown(path)} is UTF-16.", "Save it as UTF-8 text.")
    # A bundle that is given here by mistake may well have someone's key inside.
    if large or b"\0" in data:
        raise Code.KEY_UNUSABLE(
            f"{shown(path)} is binary, or too large to be a key.",
            "Check the order of the arguments. A key is UTF-8 text, in OpenSSH or PEM form.",
        )
    lines = (line.removeprefix(BOM_UTF8).strip() for line in data.splitlines())
    return [b"" if line.startswith(b"#") else line for line in lines]


def type_name(key: object) -> str:
    return re.sub("(Public|Private)Key$", "", type(key).__name__)


def unreadable(path: Path, text: bytes, kind: str) -> EvibagError:
    if not text.strip():
        return Code.KEY_UNUSABLE(f"{shown(path)} is empty.", "Check the command or the download that wrote it.")
    if b"-----\\n" in text:
        return Code.KEY_UNUSABLE(f"{shown(path)} has `\\n` in place of its line breaks.", "Write it with `printf %b`.")
    remedy = "Give the signer's .pub file." if kind == "public" else None
    return Code.KEY_UNUSABLE(f"{shown(path)} is not a {kind} key in OpenSSH or PEM form.", remedy)


def load_signing_key(path: Path, passphrase: Passphrase = None) -> SigningKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    text = b"".join(line + b"\n" for line in key_lines(path, KEY_BYTES) if line)
    if b"PUBLIC KEY-----" in text or text.startswith(b"ssh-"):
        raise Code.KEY_UNUSABLE(f"{shown(path)} is a public key.", "Signing needs the private half.")
    load = serialization.load_ssh_private_key if b"BEGIN OPENSSH" in text else serialization.load_pem_private_key
    try:
        key = load(text, None)
    except (ValueError, UnsupportedAlgorithm):
        raise unreadable(path, text, "private") from None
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
        raise Code.KEY_UNUSABLE(f"{shown(path)} is a key of type {type_name(key)}, and only Ed25519 is used.")
    return SigningKey(key)

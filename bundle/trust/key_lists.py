"""The Ed25519 keys in a file of public keys: PEM blocks, and lines as in `authorized_keys` or `allowed_signers`.

A key that its own line revokes, dates out or makes a certificate authority is never returned. Other types are passed
over, but a damaged Ed25519 key is an error: passing over it would make its owner's bundles look forged.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.trust.ed25519 import SSH_WIRE_PREFIX, PublicKey, key_lines, type_name, unreadable
from evibag.cas.base.errors import EvibagError, requiring, shown

LIST_BYTES = 1 << 20

_PEM = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----([^-]*)(-----END \1-----)?")
_FIELD = re.compile(rb'(?:[^\s"]|"(?:\\.|[^"\\])*+"?)+')
_QUOTED = re.compile(rb'"(?:\\.|[^"\\])*+"')
_SSH_TYPE = re.compile(rb"(?:sk-)?(?:ssh|ecdsa)-[\w.@-]+")
_DATED = re.compile(rb'(?:^|[ ,])(valid-after|valid-before|expiry-time)="?([^", ]*)', re.IGNORECASE)
_REVOKED = "a revoked key"


@dataclass(frozen=True)
class _Entry:
    key: PublicKey | None
    objection: str | None = None


def _damaged(path: Path, line: int) -> EvibagError:
    return Code.KEY_UNUSABLE(
        f"The key at line {line} of {shown(path)} is cut short or damaged.",
        "Copy it again. An OpenSSH key takes one line, and a PEM key runs from its BEGIN line to its END line.",
    )


def _pem_entries(path: Path, text: bytes) -> Iterator[_Entry]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    for block in _PEM.finditer(text):
        if block[1] != b"PUBLIC KEY":
            yield _Entry(None, f"a PEM block of type {block[1].decode()}")
            continue
        try:
            key = load_der_public_key(base64.b64decode(block[2]))
        except UnsupportedAlgorithm:
            yield _Entry(None, "a key of an unknown type")
            continue
        except ValueError:
            raise _damaged(path, text.count(b"\n", 0, block.start()) + 1) from None
        if isinstance(key, Ed25519PublicKey):
            yield _Entry(PublicKey(key.public_bytes_raw()))
        else:
            yield _Entry(None, f"a key of type {type_name(key)}")


def _moment(stamp: str) -> datetime:
    """OpenSSH's YYYYMMDD[HHMM[SS]], in local time unless it ends in Z."""
    digits = stamp.upper().removesuffix("Z")
    moment = datetime.strptime(digits.ljust(14, "0"), "%Y%m%d%H%M%S")
    return moment.astimezone() if digits == stamp else moment.replace(tzinfo=UTC)


def _objection(options: bytes) -> str | None:
    """`options` is all that comes before the key's type."""
    words = re.split(rb"[ ,]", _QUOTED.sub(b"", options).lower())
    if b"@revoked" in words:
        return _REVOKED
    if b"cert-authority" in words or b"@cert-authority" in words:
        return "a certificate authority's key"
    for option, stamp in _DATED.findall(options):
        reached = _moment(stamp.decode()) <= datetime.now(UTC)
        if reached != (option.lower() == b"valid-after"):
            return "a key that has expired" if reached else "a key that is not valid yet"
    return None


def _ssh_entry(line: bytes) -> _Entry | None:
    fields = [*_FIELD.findall(line), b""]
    types = [index for index, field in enumerate(fields) if _SSH_TYPE.fullmatch(field)]
    # A principal may be named like a type, but only a type is followed by a key.
    at = next((index for index in types if fields[index + 1].startswith(b"AAAA")), None)
    if at is None:
        if b"ssh-ed25519" in line:
            raise ValueError
        return None
    if fields[at].startswith(b"sk-"):
        return _Entry(None, "a security-key (FIDO) key, which signs in another form")
    if fields[at] != b"ssh-ed25519":
        return _Entry(None, f"a key of type {shown(fields[at].decode())}")
    wire = base64.b64decode(fields[at + 1], validate=True)
    if wire[:-32] != SSH_WIRE_PREFIX:
        raise ValueError
    return _Entry(PublicKey(wire[-32:]), _objection(b" ".join(fields[:at])))


def read_public_keys(path: Path) -> list[PublicKey]:
    """At least one key, or an error that says what the file holds instead."""
    lines = key_lines(path, LIST_BYTES)
    text = b"\n".join(lines)
    if b"PRIVATE KEY-----" in text:
        raise Code.KEY_UNUSABLE(
            f"{shown(path)} is a private key.", "Give its public half, usually the .pub file, and keep this one secret."
        )
    if b"BEGIN SSH2 PUBLIC KEY" in text:
        raise Code.KEY_UNUSABLE(f"{shown(path)} is in RFC 4716 form.", "Convert it: `ssh-keygen -i -f FILE`.")
    with requiring("cryptography", "Checking a signature"):
        entries = list(_pem_entries(path, text))
    for number, line in enumerate(lines, 1):
        try:
            if entry := _ssh_entry(line):
                entries.append(entry)
        except ValueError:
            raise _damaged(path, number) from None
    if not entries:
        raise unreadable(path, text, "public")
    revoked = {entry.key for entry in entries if entry.objection == _REVOKED}
    if keys := [entry.key for entry in entries if entry.key and not entry.objection and entry.key not in revoked]:
        return keys
    held = "; ".join(sorted({entry.objection for entry in entries if entry.objection})[:5])
    raise Code.KEY_UNUSABLE(
        f"{shown(path)} holds no Ed25519 key to rely on, only: {held}.", "Ask the signer for their Ed25519 public key."
    )

"""Reading Ed25519 keys in OpenSSH and PEM form. No message quotes a key.

A file of public keys may hold PEM blocks, and lines as in `authorized_keys` or `allowed_signers`. Keys that are
revoked, expired, limited to other namespaces, certificate authorities or of another type are skipped. A damaged
Ed25519 key is an error, because skipping it would make its owner's bundles look forged.
"""

from __future__ import annotations

import base64
import hashlib
import os
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.cas.base.arguments import read_bounded, refuse_key_text
from evibag.cas.base.errors import EvibagError, requiring, shown

KEY_BYTES = 1 << 16
_SSH_WIRE_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"

Passphrase = bytes | Callable[[], bytes] | None
"""A passphrase, or a function that is asked for one only if the key needs it."""


@dataclass(frozen=True)
class PublicKey:
    """An Ed25519 public key, as its 32 raw bytes."""

    raw: bytes

    @property
    def fingerprint(self) -> str:
        """The SHA-256 fingerprint, as `ssh-keygen -l` prints it."""
        return "SHA256:" + base64.b64encode(hashlib.sha256(_SSH_WIRE_PREFIX + self.raw).digest()).decode().rstrip("=")

    def verifies(self, signature: bytes, message: bytes) -> bool:
        """True if `signature` is this key's signature of `message`."""
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True)
class SigningKey:
    """The means to sign with one key. A private key cannot be pickled, so it stays in the process that loaded it."""

    public: PublicKey
    sign: Callable[[bytes], bytes]


def _key_lines(path: Path, limit: int) -> list[bytes]:
    """A key file's lines, without byte-order marks, line ends or indentation. A comment becomes an empty line."""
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


def _type_name(key: object) -> str:
    return re.sub("(Public|Private)Key$", "", type(key).__name__)


def _unreadable(path: Path, text: bytes, kind: str) -> EvibagError:
    """The error for a file that holds no key. `kind` is "public" or "private"."""
    if not text.strip():
        return Code.KEY_UNUSABLE(f"{shown(path)} is empty.", "Check the command or the download that wrote it.")
    if b"-----\\n" in text:
        return Code.KEY_UNUSABLE(f"{shown(path)} has `\\n` in place of its line breaks.", "Write it with `printf %b`.")
    remedy = "Give the signer's .pub file." if kind == "public" else None
    return Code.KEY_UNUSABLE(f"{shown(path)} is not a {kind} key in OpenSSH or PEM form.", remedy)


def _agent_key(path: Path, lines: list[bytes]) -> SigningKey:
    """The key in ssh-agent whose public half is in these lines of `path`."""
    from evibag.bundle.trust.agent import AgentKey

    public, *others = set(_public_keys(path, lines))
    if others:
        raise Code.KEY_UNUSABLE(
            f"{shown(path)} lists {len(others) + 1:,} public keys.", "Give --key a file with only the one to sign with."
        )
    return SigningKey(public, AgentKey(_SSH_WIRE_PREFIX + public.raw, shown(path), public.verifies).sign)


def load_signing_key(path: Path, passphrase: Passphrase = None) -> SigningKey:
    """Load a private key's file, or find in ssh-agent the key of a public key's file.

    Raises `key.unusable`, `key.passphrase` or `key.agent`.
    """
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    lines = _key_lines(path, KEY_BYTES)
    text = b"".join(line + b"\n" for line in lines if line)
    if b"PRIVATE KEY-----" not in text and (b"PUBLIC KEY" in text or any(map(_SSH_TYPE.fullmatch, text.split()))):
        return _agent_key(path, lines)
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
        raise Code.KEY_UNUSABLE(f"{shown(path)} is a key of type {_type_name(key)}, and only Ed25519 is used.")
    return SigningKey(PublicKey(key.public_key().public_bytes_raw()), key.sign)


LIST_BYTES = 1 << 20

_PEM = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----([^-]*)(-----END \1-----)?")
_FIELD = re.compile(rb'(?:[^\s"]|"(?:\\.|[^"\\])*+"?)+')
_QUOTED = re.compile(rb'"(?:\\.|[^"\\])*+"')
_SSH_TYPE = re.compile(rb"(?:sk-)?(?:ssh|ecdsa)-[\w.@-]+")
_DATED = re.compile(rb'(?:^|[ ,])(valid-after|valid-before|expiry-time)="?([^", ]*)', re.IGNORECASE)
_NAMESPACES = re.compile(rb'(?:^|[ ,])namespaces=(?:"([^"]*)"|([^ ,]*))', re.IGNORECASE)
_REVOKED = "a revoked key"


@dataclass(frozen=True)
class _Entry:
    """One key in a file of public keys. `objection` describes it if it must not be trusted."""

    key: PublicKey | None
    objection: str | None = None


def _damaged(path: Path, line: int) -> EvibagError:
    return Code.KEY_UNUSABLE(
        f"The key at line {line} of {shown(path)} is cut short or damaged.",
        "Copy it again. An OpenSSH key takes one line, and a PEM key runs from its BEGIN line to its END line.",
    )


def _pem_entries(path: Path, text: bytes) -> Iterator[_Entry]:
    """Yield an entry for each PEM block."""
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
            yield _Entry(None, f"a key of type {_type_name(key)}")


def _ssh_time(stamp: str) -> datetime:
    """Parse OpenSSH's YYYYMMDD[HHMM[SS]], which is local time unless it ends in Z."""
    digits = stamp.upper().removesuffix("Z")
    moment = datetime.strptime(digits.ljust(14, "0"), "%Y%m%d%H%M%S")
    return moment.astimezone() if digits == stamp else moment.replace(tzinfo=UTC)


def _allows_files(namespaces: bytes) -> bool:
    """True if an OpenSSH pattern list admits `file` or `evibag`, and negates neither. Only `*` and `?` are special."""
    matching = [
        pattern
        for pattern in namespaces.replace(b"[", b"[[]").split(b",")
        if any(fnmatchcase(name, pattern.removeprefix(b"!")) for name in (b"file", b"evibag"))
    ]
    return bool(matching) and not any(pattern.startswith(b"!") for pattern in matching)


def _objection(options: bytes) -> str | None:
    """Why the options before an OpenSSH key rule it out, or None if they do not."""
    words = re.split(rb"[ ,]", _QUOTED.sub(b"", options).lower())
    if b"@revoked" in words:
        return _REVOKED
    if b"cert-authority" in words or b"@cert-authority" in words:
        return "a certificate authority's key"
    if not all(_allows_files(quoted or bare) for quoted, bare in _NAMESPACES.findall(options)):
        return "a key whose namespaces include neither file nor evibag"
    for option, stamp in _DATED.findall(options):
        reached = _ssh_time(stamp.decode()) <= datetime.now(UTC)
        if reached != (option.lower() == b"valid-after"):
            return "a key that has expired" if reached else "a key that is not valid yet"
    return None


def _ssh_entry(line: bytes) -> _Entry | None:
    """Parse one OpenSSH line. Returns None if it has no key, and raises `ValueError` if its key is damaged."""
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
    if wire[:-32] != _SSH_WIRE_PREFIX:
        raise ValueError
    return _Entry(PublicKey(wire[-32:]), _objection(b" ".join(fields[:at])))


def read_public_keys(path: Path) -> list[PublicKey]:
    """The usable Ed25519 keys in a file. If there is none, raises `key.unusable`, saying what the file holds."""
    return _public_keys(path, _key_lines(path, LIST_BYTES))


def _public_keys(path: Path, lines: list[bytes]) -> list[PublicKey]:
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
        raise _unreadable(path, text, "public")
    revoked = {entry.key for entry in entries if entry.objection == _REVOKED}
    if keys := [entry.key for entry in entries if entry.key and not entry.objection and entry.key not in revoked]:
        return keys
    held = "; ".join(sorted({entry.objection for entry in entries if entry.objection})[:5])
    raise Code.KEY_UNUSABLE(
        f"{shown(path)} holds no Ed25519 key to rely on, only: {held}.", "Ask the signer for their Ed25519 public key."
    )

"""Trust inputs, and the rules for them. Only `Trust.of` does any I/O.

1. Nothing is relied on without a trust input, and `unauthenticated` must be asked for.
2. Any one of the keys suffices, unless `signers` asks for more, and so does any one of the pins. Keys and pins together
   must both hold. A key counts once, however often it is listed or has signed.
3. A key that comes with a run or a bundle is never a trust input.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.trust.dsse import Attestation
from evibag.bundle.trust.keys import PublicKey, read_public_keys
from evibag.cas.base.arguments import StrPath, one_or_many, read_bounded
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, first_few, shown

_PIN_FILE_BYTES = 256 << 20
_PIN_LINE = re.compile(r"\\?(?:sha256:)?([0-9a-f]{64})(?:\s.*)?|sha2?-?256 ?\(.*\) ?= ([0-9a-f]{64})", re.IGNORECASE)
_PIN_FILE_HINT = "Give a digest a line: a bundle's root, or for runs what `sha256sum RUNS/*/seal.json` prints."


def parse_digest(text: str) -> Digest:
    """Read a SHA-256 as people type it: either letter case, with or without its prefix."""
    match = re.fullmatch(r"(?:sha-?256:\s*)?([0-9a-f]{64})", text.strip().lower())
    if match is None:
        raise CasCode.USAGE(
            "That is not a SHA-256 digest.",
            "Give all 64 hex digits, with or without `sha256:`. For a file, use --pin-file.",
        )
    return Digest("sha256:" + match[1])


def load_public_keys(keys: StrPath | Iterable[StrPath]) -> tuple[PublicKey, ...]:
    """The distinct public keys in one file or several."""
    return tuple(dict.fromkeys(key for file in one_or_many(keys) for key in read_public_keys(Path(file))))


def _read_pins(path: Path) -> list[Digest]:
    """Read the digests of a `sha256sum` listing. The names are not used, so runs may have moved since."""
    pins = []
    for number, line in enumerate(read_bounded(path, _PIN_FILE_BYTES).decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        match = _PIN_LINE.fullmatch(line.strip())
        if match is None:
            if "\0" in line:
                raise CasCode.USAGE(f"{shown(path)} is binary or UTF-16.", "Save it as UTF-8 text.")
            raise CasCode.USAGE(f"Line {number} of {shown(path)} does not begin with a SHA-256 digest.", _PIN_FILE_HINT)
        pins.append(parse_digest(match[1] or match[2]))
    if not pins:
        raise CasCode.USAGE(f"{shown(path)} holds no pins.", _PIN_FILE_HINT)
    return pins


@dataclass(frozen=True)
class Trust:
    """The keys and digests that you rely on to authenticate a run or a bundle. Make one with `Trust.of`.

        Trust.of(keys="lab.pub")           # signed by this key, or by any one of a list
        Trust.of(keys="team", signers=2)   # signed by two different keys of a list
        Trust.of(pin="sha256:...")         # a run's seal.json, or a bundle's root
        Trust.of(unauthenticated=True)     # integrity only

    If both keys and pins are given, both must hold.
    """

    keys: tuple[PublicKey, ...] = ()
    pins: frozenset[Digest] = frozenset()
    unauthenticated: bool = False
    signers: int | None = None
    """How many different keys of `keys` must have signed. One, if this is None."""

    @classmethod
    def of(
        cls,
        *,
        keys: StrPath | Iterable[StrPath] = (),
        pin: str | Iterable[str] = (),
        pin_file: StrPath | None = None,
        unauthenticated: bool = False,
        signers: int | None = None,
    ) -> Trust:
        """Read the trust inputs, and return them as a `Trust`.

        `keys` names one or more files of Ed25519 public keys. `pin` is one or more SHA-256 digests, and `pin_file` a
        file with a digest on each line, as `sha256sum` writes. `unauthenticated` checks integrity only.
        `signers` is how many different ones of the keys must have signed.

        Raises `EvibagError` if nothing is given (`trust.missing`), a key is unusable (`key.unusable`), a file cannot
        be read, a pin is malformed, `unauthenticated` is combined with another input, or there are fewer keys than
        `signers`.
        """
        pins = {*map(parse_digest, [pin] if isinstance(pin, str) else pin)}
        listed = () if pin_file is None else _read_pins(Path(pin_file))
        return cls(load_public_keys(keys), frozenset(pins.union(listed)), unauthenticated, signers)

    @classmethod
    def pinned(cls, digest: Digest) -> Trust:
        """Return a `Trust` in one digest, given as `sha256:` and lowercase hex. `of` accepts other spellings."""
        return cls(pins=frozenset({digest}))

    def __post_init__(self) -> None:
        if self.unauthenticated and (self.keys or self.pins):
            raise CasCode.USAGE("--unauthenticated contradicts --trust and --pin.", "Leave it out.")
        if not (self.keys or self.pins or self.unauthenticated):
            raise Code.TRUST_MISSING("No trust input was given, and a list of checksums is no authority by itself.")
        if self.signers is None:
            return
        if self.signers < 1 or not self.keys:
            raise CasCode.USAGE("--signers takes a number from 1 up, and needs --trust with the signers' public keys.")
        if (different := len(set(self.keys))) < self.signers:
            raise Code.TRUST_SIGNERS(
                f"--signers {self.signers} needs that many different keys, and --trust gives {different}.",
                "Give each signer's public key with --trust. A key counts once, however often it is listed.",
            )

    def with_signers(self, signers: int | None) -> Trust:
        """Return a `Trust` that requires this many different keys to have signed, or this one for None."""
        return self if signers is None else replace(self, signers=signers)

    def require_authentication(self, action: str) -> None:
        """Raise `EvibagError` (`trust.required`) if this checks integrity only. `action` starts the message."""
        if self.unauthenticated:
            raise Code.TRUST_REQUIRED(f"{action} does not take --unauthenticated.")

    def check_pin(self, actual: Digest, what: str) -> None:
        """Raise `EvibagError` (`trust.pin`) if there are pins and `actual` is none of them. `what` names the digest."""
        if self.pins and actual not in self.pins:
            pinned = f"the pinned {min(self.pins)}" if len(self.pins) == 1 else f"any of the {len(self.pins):,} pins"
            raise Code.TRUST_PIN(f"{what} is {actual}, not {pinned}.")

    def check_signature(self, attestation: Attestation | None, what: str) -> tuple[str, ...]:
        """Return the fingerprints of the trusted keys that signed `attestation`; none if no keys are trusted.

        If keys are trusted, raises `EvibagError` when there is no attestation (`trust.unsigned`), none of them
        signed it (`trust.signature`), or too few did (`trust.signers`). `what` names the signed thing in the message.
        """
        if not self.keys:
            return ()
        if attestation is None:
            raise Code.TRUST_UNSIGNED(f"{what} is not signed.")
        signers = attestation.signers(self.keys)
        if len(signers) >= (self.signers or 1):
            return signers
        others = ", ".join(first_few([key.fingerprint for key in self.keys if key.fingerprint not in signers], 5))
        if not signers:
            raise Code.TRUST_SIGNATURE(f"{what} is not signed by a trusted key (tried {others}).")
        raise Code.TRUST_SIGNERS(
            f"{what} is signed by {len(signers)} of the {self.signers} trusted keys that are required, not by {others}."
        )


INTEGRITY_ONLY = Trust(unauthenticated=True)

"""Attestations: DSSE envelopes around in-toto Statement v1, signed with Ed25519.

A `keyid` is a hint for other tools and is never relied on: a signer is a key whose signature verified.
Run and bundle statements have different predicate types, and neither passes for the other.
"""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.profiles import limits
from evibag.bundle.trust.keys import PublicKey, SigningKey
from evibag.cas.base import strict_json
from evibag.cas.base.canonical import canonical_document, canonical_json
from evibag.cas.base.digest import Digest, hex_of
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.json_parts import read_long
from evibag.cas.base.strict_json import Json
from evibag.cas.base.tree import is_relative_path

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
RUN_PREDICATE = "urn:evibag:attestation:run:v1"
BUNDLE_PREDICATE = "urn:evibag:attestation:bundle:v1"

_REASON = re.compile("[a-z][a-z-]{0,39}")
_SHA256 = re.compile("[0-9a-fA-F]{64}")


def _malformed(cause: str) -> EvibagError:
    return Code.ATTESTATION_MALFORMED(f"The attestation {cause}.")


def _subjects(statement: Json, predicate_type: str) -> dict[str, Digest]:
    """Validate an in-toto statement, and return its subjects' digests by name."""
    if statement["_type"] != STATEMENT_TYPE:
        raise _malformed("does not hold an in-toto Statement v1")
    if statement["predicateType"] != predicate_type:
        about = {RUN_PREDICATE: "a run", BUNDLE_PREDICATE: "a bundle"}
        found = about.get(statement["predicateType"], "something else")
        raise Code.TRUST_STATEMENT(f"The attestation is about {found}, not about {about[predicate_type]}.")
    subjects: dict[str, Digest] = {}
    named_well = True
    for subject in statement["subject"]:
        name, value = subject["name"], subject["digest"]["sha256"]
        if not (_SHA256.fullmatch(value) and is_relative_path(name)) or name in subjects:
            named_well = False
        subjects[name] = Digest("sha256:" + value.lower())
    limits.require(len(subjects), limits.MEMBERS, "The number of attested files")
    if not subjects or not named_well:
        raise _malformed("must name its subjects once each, by a relative path and a SHA-256")
    return subjects


@dataclass(frozen=True)
class Attestation:
    """A DSSE envelope: the bytes of an in-toto statement, and the signatures over them."""

    payload: bytes
    signatures: tuple[tuple[str, bytes], ...] = ()
    """Each signature's keyid and bytes."""

    @property
    def _signed_bytes(self) -> bytes:
        """DSSE's pre-authentication encoding of the payload."""
        return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(self.payload), self.payload)

    def signers(self, keys: Iterable[PublicKey]) -> tuple[str, ...]:
        """The sorted fingerprints of those `keys` whose signature verifies."""
        message = self._signed_bytes
        found = {key.fingerprint for key in keys if any(key.verifies(sig, message) for _, sig in self.signatures)}
        return tuple(sorted(found))

    @property
    def key_ids(self) -> set[str]:
        """The IDs that the signatures give for their keys. Anyone can read them, and nothing vouches for them."""
        return {keyid for keyid, _ in self.signatures if keyid}

    def signed_with(self, key: SigningKey) -> Attestation:
        """A copy with this key's signature added."""
        signatures = tuple(sorted({*self.signatures, (key.public.fingerprint, key.sign(self._signed_bytes))}))
        limits.require(len(signatures), limits.SIGNATURES, "The number of signatures")
        return replace(self, signatures=signatures)

    def encode(self) -> bytes:
        """The envelope as canonical JSON."""
        signatures = [{"keyid": keyid, "sig": base64.b64encode(sig).decode()} for keyid, sig in self.signatures]
        payload = base64.b64encode(self.payload).decode()
        return canonical_document({"payload": payload, "payloadType": PAYLOAD_TYPE, "signatures": signatures})

    def subjects(self, predicate_type: str) -> dict[str, Digest]:
        """The statement's digests by name. They are unauthenticated until `signers` has found a trusted key."""
        try:
            return read_long(self.payload, ("subject",), lambda statement: _subjects(statement, predicate_type))
        except (strict_json.JsonError, KeyError, TypeError):
            raise _malformed("holds a malformed statement") from None

    def passed_over(self) -> dict[str, int]:
        """The number of files that `evibag seal` skipped, by reason."""
        if b'"passed_over"' not in self.payload:
            return {}
        try:
            listed = strict_json.parse(self.payload)["predicate"].get("passed_over", ())
            counts = {item["reason"]: item["files"] for item in listed}
            if all(_REASON.fullmatch(reason) and type(n) is int and 0 < n < 10**15 for reason, n in counts.items()):
                return counts
        except (strict_json.JsonError, AttributeError, KeyError, TypeError):
            pass
        raise _malformed("holds a malformed list of the files that were passed over")


def statement(predicate_type: str, subjects: Mapping[str, Digest], passed_over: Iterable[str] = ()) -> Attestation:
    """An unsigned attestation of `subjects`. `passed_over` has one reason for each file that was skipped."""
    counts = [{"files": files, "reason": reason} for reason, files in sorted(Counter(passed_over).items())]
    predicate = {"passed_over": counts} if counts else {}
    listed = [{"digest": {"sha256": hex_of(subjects[name])}, "name": name} for name in sorted(subjects)]
    return Attestation(
        canonical_json(
            {"_type": STATEMENT_TYPE, "predicate": predicate, "predicateType": predicate_type, "subject": listed}
        )
    )


def root_statement(root: Digest) -> Attestation:
    """An unsigned attestation of a bundle's root."""
    return statement(BUNDLE_PREDICATE, {paths.ENVELOPE: root})


def _base64(text: str) -> bytes:
    """Decode base64 in the standard or the URL-safe alphabet, as DSSE allows both."""
    return base64.b64decode(text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4), validate=True)


def parse_attestation(data: bytes) -> Attestation:
    """Parse a DSSE envelope without verifying its signatures. Raises `attestation.malformed`."""
    try:
        envelope = strict_json.parse(data)
        if envelope["payloadType"] != PAYLOAD_TYPE:
            raise _malformed("does not hold an in-toto statement")
        limits.require(len(envelope["signatures"]), limits.SIGNATURES, "The number of signatures")
        signatures = tuple((str(item.get("keyid") or ""), _base64(item["sig"])) for item in envelope["signatures"])
        attestation = Attestation(_base64(envelope["payload"]), signatures)
    except strict_json.JsonError as error:
        raise _malformed(str(error)) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _malformed("is not a DSSE envelope") from None
    if not signatures:
        raise _malformed("holds no signature")
    return attestation

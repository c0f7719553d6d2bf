"""`sign`: signing or countersigning a finished bundle. The root does not change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.archive import zstd
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import Passphrase, SigningKey, load_signing_key
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.writing import write_bundle
from evibag.cas.base.arguments import StrPath
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import Progress, reporting, silent
from evibag.pipeline.output_paths import Output


@dataclass(frozen=True)
class Signed:
    """The bundle that `sign` wrote."""

    path: Path
    root: Digest
    digest: Digest
    """The SHA-256 of the new file."""
    size: int
    signer: str
    """The fingerprint of the key that signed it now."""
    signatures: int
    """How many signatures it carries in all."""


def countersign(bundle: StrPath, output: Output, trust: Trust, key: SigningKey, progress: Progress) -> Signed:
    """Do the work of `sign`, with a key that is already loaded."""
    with open_bundle(bundle, trust, progress=progress) as opened:
        output.check([Path(bundle)], opened.compressed)
        path = output.path_for(opened.root, opened.compressed)
        before = dsse.parse_attestation(opened.attestation) if opened.attestation else dsse.root_statement(opened.root)
        tar: Iterator[bytes] = reporting(opened.archive(before.signed_with(key).encode()), progress, "Writing", None)
        expected = Trust((key.public,), frozenset({opened.root}))
        blob, verified = write_bundle(zstd.compress(tar) if opened.compressed else tar, path, expected)
    return Signed(path, verified.root, *blob, key.public.fingerprint, verified.signatures)


def sign(
    bundle: StrPath,
    output: StrPath,
    trust: Trust,
    key: StrPath,
    *,
    passphrase: Passphrase = None,
    progress: Progress = silent,
) -> Signed:
    """Verify `bundle` against `trust`, and write it to `output` with one more signature, compressed if it was.

        evibag.sign("from-ci.tar", "signed.tar", evibag.Trust.of(pin=root), "release-key")

    `key` is a private key's file, which `passphrase` unlocks, or the public key's file of a key in ssh-agent. If
    `output` is a folder or ends in a slash, the bundle is named by its root.

    Returns a `Signed`. Raises `EvibagError`, having written nothing, if `trust` has no key or pin, if the bundle fails
    verification, or if another file is at `output`.
    """
    trust.require_authentication("Signing")
    return countersign(bundle, Output.of(output), trust, load_signing_key(Path(key), passphrase), progress)

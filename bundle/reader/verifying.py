"""`evibag.verify`: checking a bundle given its path."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack

from evibag.bundle.reader.storage import verify_stored
from evibag.bundle.trust.rules import Trust, load_public_keys
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.arguments import StrPath, path_or_url
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.streams import Progress, silent


def verify(
    bundle: StrPath,
    trust: Trust,
    *,
    trust_source: StrPath | Iterable[StrPath] = (),
    deep: bool = False,
    progress: Progress = silent,
) -> Verified:
    """Check every byte of a run's bundle or a study, and return what was established as a `Verified`.

        root = evibag.verify("run.tar", Trust.of(keys="lab.pub")).root

    `bundle` is a tar, a compressed tar, an unpacked folder, a deposit folder, the http(s) URL of a file, or "-" for
    standard input. `trust` gives the keys or roots to rely on. `trust_source` names public key files with which to
    check the run's own attestation too. `deep` also checks each document against the schemas in the bundle.
    `progress` is called as bytes are read.

    Raises `EvibagError` if the bundle cannot be read, is damaged or malformed, or does not satisfy `trust`.
    """
    if deep:
        # Only this needs the reader, which every other `verify` would pay to load.
        from evibag.bundle.reader.opening import verify_deeply

        return verify_deeply(bundle, trust, trust_source, progress)
    path, source_keys = path_or_url(bundle), load_public_keys(trust_source)
    with ExitStack() as held, attempting(f"read {shown(path)}"):
        verified, _, _ = verify_stored(path, trust, source_keys, progress, held)
    return verified

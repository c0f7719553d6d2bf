"""`evibag.verify`: checking a bundle given its path."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from evibag.bundle.codes import Code
from evibag.bundle.metadata.history import check_follows
from evibag.bundle.metadata.limitations import allowed_codes, not_allowed
from evibag.bundle.reader.storage import verify_stored
from evibag.bundle.trust.rules import INTEGRITY_ONLY, Trust, load_public_keys
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.arguments import StrPath, path_or_url
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.streams import Progress, silent


def verify(
    bundle: StrPath,
    trust: Trust,
    *,
    trust_source: StrPath | Iterable[StrPath] = (),
    deep: bool = False,
    follows: StrPath | None = None,
    signers: int | None = None,
    strict: bool = False,
    allow: str | Iterable[str] = (),
    progress: Progress = silent,
) -> Verified:
    """Check every byte of a run's bundle or a study, and return what was established as a `Verified`.

        root = evibag.verify("run.tar", Trust.of(keys="lab.pub")).root

    `bundle` is a tar, a compressed tar, an unpacked folder, a deposit folder, the http(s) URL of a file, or "-" for
    standard input. `trust` gives the keys or roots to rely on. `trust_source` names public key files with which to
    check the run's own attestation too. `deep` also checks each document against the schemas in the bundle.
    `progress` is called as bytes are read.
    `follows` is the previous version of a study. It is verified too, by its root in the study's `previous` and with no
    other trust, and the study's account of it must be true.
    `signers` is how many different trusted keys must have signed. `strict` refuses any limitation, of the bundle or of
    a study's runs, whose code is not in `allow`.

    Raises `EvibagError` if the bundle cannot be read, is damaged or malformed, or does not satisfy `trust` and
    `signers`; if `follows` is not the version before it (`history.not-previous`), or it misstates that version
    (`history.misstated`); or if `strict` refuses it (`strict.limitation`).
    """
    allowed = allowed_codes(strict, allow)
    if str(bundle) == str(follows) == "-":
        raise CasCode.USAGE("Standard input can give only one of the two versions.", "Give the other as a file.")
    verified = _verify_bytes(bundle, trust.with_signers(signers), trust_source, deep, progress)
    if follows is not None:
        verified = _prove_history(verified, path_or_url(follows), progress)
    if met := not_allowed(chain(verified.envelope.limitations, *verified.run_limitations.values()), allowed):
        raise Code.STRICT(
            f"The bundle is intact, but has limitations that are not allowed: {met}.",
            "`evibag inspect` explains them. Accept each code with --allow CODE.",
        )
    return verified


def _verify_bytes(
    bundle: StrPath, trust: Trust, trust_source: StrPath | Iterable[StrPath], deep: bool, progress: Progress
) -> Verified:
    if deep:
        # Only this needs the reader, which every other `verify` would pay to load.
        from evibag.bundle.reader.opening import verify_deeply

        return verify_deeply(bundle, trust, trust_source, progress)
    path, source_keys = path_or_url(bundle), load_public_keys(trust_source)
    with ExitStack() as held, attempting(f"read {shown(path)}"):
        verified, _, _ = verify_stored(path, trust, source_keys, progress, held)
    return verified


def _prove_history(new: Verified, follows: StrPath, progress: Progress) -> Verified:
    """Verify the previous version, and require that it is the one that `new` names and describes."""
    try:
        old = verify(follows, INTEGRITY_ONLY, progress=progress)
    except EvibagError as error:
        raise error.about(f"--follows {shown(follows)}") from None
    if cause := _why_not_previous(new, old):
        raise Code.NOT_PREVIOUS(f"{shown(follows)} is not the version before this one: {cause}.")
    if new.previous[1:] != old.previous:
        raise Code.HISTORY_FALSE(f"The study's earlier versions are not those that {shown(follows)} lists.")
    check_follows(new.runs, old.runs)
    return replace(new, follows=old.root)


def _why_not_previous(new: Verified, old: Verified) -> str | None:
    if not (new.is_study and old.is_study):
        return f"{'it' if new.is_study else 'this'} is one run's bundle, and only a study has versions"
    if new.previous[:1] == (old.root,):
        return None
    if old.root == new.root:
        return "it is the same version"
    if new.root in old.previous:
        return "it is a later version"
    if old.root in new.previous:
        return f"it is {new.previous.index(old.root) + 1} versions back, and the one before is {new.previous[0]}"
    return f"its root is {old.root}, and this one follows {new.previous[0] if new.previous else 'no other'}"

"""The operator's sealing step: attesting a run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cas.create_once import check_destination, publish_bytes
from cas.digest import Digest
from cas.errors import CasCode, EvibagError, attempting, shown
from cas.streams import Progress, silent
from stages.bundle import dsse, marker
from stages.bundle.keys import Passphrase, SigningKey, load_signing_key
from stages.bundle.trust import StrPath
from stages.verify_seal.authenticate import attestation_beside


@dataclass(frozen=True)
class SealedRun:
    run: Path
    attestation: Path
    signer: str
    marker: Digest | None
    subjects: Mapping[str, Digest]
    added: list[str]
    """The files that only this attestation binds. A bundle discloses them as sealed after the run."""
    passed_over: Mapping[str, str]


def seal_with(
    run: Path,
    key: SigningKey,
    add: Iterable[StrPath],
    all_files: bool,
    attestation: Path | None,
    progress: Progress,
    tidy: bool = True,
) -> SealedRun:
    from stages.verify_seal.sealing import select

    path = attestation or attestation_beside(run)
    check_destination(path, [run])
    with attempting(f"seal {shown(run)}"):
        chosen = select(run, [os.fspath(path) for path in add], all_files, progress)
    try:
        publish_bytes(
            path, dsse.statement(dsse.RUN_PREDICATE, chosen.subjects).signed_with(key).encode(), 0o444, tidy=tidy
        )
    except EvibagError as error:
        if error.code == CasCode.OUTPUT_EXISTS.code:
            raise CasCode.OUTPUT_EXISTS(
                f"{shown(path)} already exists, and attests other files or has another signer.",
                "Move it away to seal the run anew, or write this one elsewhere with --attestation FILE.",
            ) from None
        raise
    return SealedRun(
        run,
        path,
        key.public.fingerprint,
        chosen.subjects.get(marker.NAME),
        chosen.subjects,
        chosen.added,
        chosen.passed_over,
    )


def seal(
    run: StrPath,
    key: StrPath,
    *,
    add: StrPath | Iterable[StrPath] = (),
    all_files: bool = False,
    attestation: StrPath | None = None,
    passphrase: Passphrase = None,
    progress: Progress = silent,
) -> SealedRun:
    """Check a run's marker and its whole closure, and attest them in `RUN.dsse.json`, beside the run.

        evibag.seal("runs/trial-7", "lab", add=["mcp-side/ocsf.jsonl"])

    `all_files` attests every regular file but private keys and `.env` files, and needs no marker.
    """
    added = [add] if isinstance(add, str | os.PathLike) else add
    given = None if attestation is None else Path(attestation)
    return seal_with(Path(run), load_signing_key(Path(key), passphrase), added, all_files, given, progress)

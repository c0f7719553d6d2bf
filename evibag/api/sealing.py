"""The operator's sealing step: attesting a run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from evibag.api.exporting import Failed
from evibag.api.origins import runs_in
from evibag.bundle.seals import marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.ed25519 import Passphrase, SigningKey, load_signing_key
from evibag.cas.base.create_once import check_destination, publish_bytes
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.named_files import StrPath, one_or_many
from evibag.cas.base.streams import Progress, silent
from evibag.stages.verify_seal.authenticate import ATTESTATION_SUFFIX, attestation_beside
from evibag.stages.verify_seal.subjects import select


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


def _seal_with(
    run: Path,
    key: SigningKey,
    add: Iterable[StrPath],
    all_files: bool,
    attestation: Path | None,
    progress: Progress,
    tidy: bool = True,
) -> SealedRun:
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
    given = None if attestation is None else Path(attestation)
    return _seal_with(Path(run), load_signing_key(Path(key), passphrase), one_or_many(add), all_files, given, progress)


def seal_many(
    runs: StrPath | Iterable[StrPath],
    key: StrPath,
    *,
    add: StrPath | Iterable[StrPath] = (),
    all_files: bool = False,
    passphrase: Passphrase = None,
    progress: Progress = silent,
) -> list[SealedRun | Failed]:
    """Seal runs, or the runs in folders of them. One bad run does not stop the rest.

    failed = [each for each in evibag.seal_many("runs", "lab") if isinstance(each, evibag.Failed)]
    """
    signing_key, added, chosen = load_signing_key(Path(key), passphrase), one_or_many(add), []
    # `runs/*` also matches earlier attestations.
    for given in (Path(run) for run in one_or_many(runs) if not os.fspath(run).endswith(ATTESTATION_SUFFIX)):
        sealed, others = (None if added else runs_in(given)) or ([given], [])
        chosen += sorted(sealed + others) if all_files else sealed
    results: list[SealedRun | Failed] = []
    tidied = set()
    for run in chosen:
        try:
            results.append(_seal_with(run, signing_key, added, all_files, None, silent, run.parent not in tidied))
            tidied.add(run.parent)
        except EvibagError as error:
            results.append(Failed(run, error))
        progress("Sealing runs", len(results), len(chosen))
    return results

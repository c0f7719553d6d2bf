"""`evibag keygen` and `evibag seal`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cas.errors import CasCode, EvibagError, exit_code_of, shown
from pipeline.cli import options
from pipeline.cli.output import emit, progress, report_failure

if TYPE_CHECKING:
    from pipeline.sealing import SealedRun


@click.command()
@click.argument("path", type=options.PATH)
@click.option("--ask-passphrase", is_flag=True, help="Encrypt the key with a passphrase that you type.")
@options.passphrase_file
@options.as_json
def keygen(path: Path, ask_passphrase: bool, passphrase_file: Path | None, as_json: bool) -> None:
    """Write a new Ed25519 key to PATH and PATH.pub.

    An Ed25519 key from ssh-keygen or openssl serves just as well.

    \b
      evibag keygen ~/.keys/lab --ask-passphrase
    """
    from pipeline.keygen import keygen as generate

    passphrase = options.read_passphrase(passphrase_file) if passphrase_file else None
    if passphrase == b"":
        raise CasCode.USAGE("The passphrase file's first line is empty.", "Put the passphrase on it.")
    if ask_passphrase and not passphrase:
        passphrase = click.prompt("Passphrase", hide_input=True, confirmation_prompt=True, err=True).encode()
    pair = generate(path, passphrase=passphrase)
    lines = [
        f"Wrote {shown(pair.private)}, to keep secret, and {shown(pair.public)}, to hand out.",
        f"  {pair.fingerprint}",
    ]
    emit(as_json, vars(pair), lines)


def _lines(sealed: SealedRun) -> Iterator[str]:
    from stages.bundle.report import counted

    yield f"Attested {counted(len(sealed.subjects), 'file')} of {shown(sealed.run)} in {shown(sealed.attestation)}"
    yield f"  signer       {sealed.signer}"
    yield f"  marker       {sealed.marker or 'none'}"
    yield from (f"  added        {shown(path)}" for path in sealed.added)
    yield from (f"  passed over  {shown(path)}: {why}" for path, why in sealed.passed_over.items())


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("--key", required=True, type=options.PATH, help="The private key to sign with.")
@click.option("--add", multiple=True, metavar="PATH", help="Also attest this file or folder of the run. Repeatable.")
@click.option("--all", "all_files", is_flag=True, help="Attest every regular file but private keys and .env files.")
@click.option("--attestation", type=options.PATH, help="Write here, in place of RUN.dsse.json.")
@options.passphrase_file
@options.as_json
def seal(
    runs: tuple[Path, ...],
    key: Path,
    add: tuple[str, ...],
    all_files: bool,
    attestation: Path | None,
    passphrase_file: Path | None,
    as_json: bool,
) -> int:
    """Check a run's sealed files, and sign them in RUN.dsse.json, beside the run.

    \b
      evibag seal runs/trial-7 --key lab
      evibag seal runs/trial-7 --key lab --add mcp-side/ocsf.jsonl
      evibag seal runs/*/ --key lab --all        # runs that have no seal.json
    """
    from pipeline.origins import runs_in
    from pipeline.sealing import seal_with
    from stages.bundle.keys import load_signing_key
    from stages.verify_seal.authenticate import ATTESTATION_SUFFIX

    if attestation and len(runs) > 1:
        raise CasCode.USAGE("--attestation names the file for one run.")
    signing_key = load_signing_key(key, options.passphrase_for(key, passphrase_file))
    # A run store stands for its runs, as it does for export, and `runs/*` also matches earlier attestations.
    stores = {run: None if add or attestation else runs_in(run) for run in runs}
    chosen = [
        each for run, store in stores.items() for each in (sorted(store[0] + store[1] * all_files) if store else [run])
    ]
    alone = len(runs) == 1 and not stores[runs[0]]
    results: list[object] = []
    errors, tidied = [], set()
    for run in [run for run in chosen if alone or not run.name.endswith(ATTESTATION_SUFFIX)]:
        try:
            with progress() as shows:
                sealed = seal_with(run, signing_key, add, all_files, attestation, shows, tidy=run.parent not in tidied)
        except EvibagError as error:
            if alone:
                raise
            report_failure(error, about=shown(run))
            errors.append(error)
            results.append({"run": run, "error": error.as_json()})
            continue
        tidied.add(run.parent)
        results.append(vars(sealed) | {"subjects": len(sealed.subjects)})
        if not as_json:
            emit(False, None, _lines(sealed))
    if as_json:
        emit(True, results[0] if alone else {"results": results}, ())
    return exit_code_of(errors)


COMMANDS = (keygen, seal)

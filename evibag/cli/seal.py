"""`evibag keygen` and `evibag seal`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from evibag.api import sealing
from evibag.bundle.report.words import counted
from evibag.cas.base.errors import CasCode, exit_code_of, first_few, shown
from evibag.cli import options
from evibag.cli.output import emit, progress, report_failure
from evibag.sources.discovery import Failed
from evibag.sources.sealing import Missing, SealedRun, runs_to_seal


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
    passphrase = options.read_passphrase(passphrase_file) if passphrase_file else None
    if passphrase == b"":
        raise CasCode.USAGE("The passphrase file's first line is empty.", "Put the passphrase on it.")
    if ask_passphrase and not passphrase:
        passphrase = click.prompt("Passphrase", hide_input=True, confirmation_prompt=True, err=True).encode()
    pair = sealing.keygen(path, passphrase=passphrase)
    lines = [
        f"Wrote {shown(pair.private)}, to keep secret, and {shown(pair.public)}, to hand out.",
        f"  {pair.fingerprint}",
    ]
    emit(as_json, vars(pair), lines)


def _sealed_json(result: SealedRun | Failed) -> dict[str, object]:
    if isinstance(result, Failed):
        return {"run": result.source, "error": result.error.as_json()}
    return vars(result) | {"subjects": len(result.subjects), "missing": list(map(vars, result.missing))}


def _missing_in_words(missing: Missing) -> str:
    what = f"{'the content' if missing.kind == 'content' else 'an artifact'} of {shown(missing.referrer)}"
    return f"{shown(missing.path)}, {what}" if missing.path else what


def _not_sealed(sealed: SealedRun) -> str:
    """Say how many of the run's files are not attested, and name those in the folder of the backend's OCSF log."""
    count, logs = counted(len(sealed.unsealed), "file"), sealed.unsealed_logs
    if not logs:
        return count
    names = ", ".join(first_few([shown(path) for path in logs], 5))
    return f"{count}, including the backend's {'log' if len(logs) == 1 else 'logs'} {names}"


def _advice(sealed: Sequence[SealedRun], all_files: bool) -> Iterator[str]:
    """Say how to seal the files that are still unsealed. With `--all`, each has already been listed with its reason."""
    if not all_files and any(each.unsealed for each in sealed):
        yield "To seal more of a run, move its attestation away and seal again with --add PATH or --all."


def _total(sealed: Sequence[SealedRun], failed: int) -> str:
    """Return the last line for a batch: how many runs were sealed or failed, and how many files are unsealed."""
    total = f"Sealed {len(sealed):,} of {counted(len(sealed) + failed, 'run')}; {failed:,} failed."
    files, logs = sum(len(each.unsealed) for each in sealed), sum(len(each.unsealed_logs) for each in sealed)
    including = f", including {logs:,} of the backend's logs" if logs else ""
    return f"{total} Not sealed: {counted(files, 'file')}{including}." if files else total


def _sealed_lines(sealed: SealedRun) -> Iterator[str]:
    yield f"Attested {counted(len(sealed.subjects), 'file')} of {shown(sealed.run)} in {shown(sealed.attestation)}"
    yield f"  signer       {sealed.signer}"
    yield f"  marker       {sealed.marker or 'none'}"
    yield from (f"  added        {shown(path)}" for path in sealed.added)
    yield from (f"  passed over  {shown(path)}: {why}" for path, why in sealed.passed_over.items())
    for path in sealed.unchecked:
        yield f"  unchecked    {shown(path)}: a list that is empty, or in an unknown form"
    yield f"  not sealed   {_not_sealed(sealed)}"
    for line in first_few([_missing_in_words(missing) for missing in sealed.missing]):
        yield f"  missing      {line}"
    if sealed.missing:
        yield (
            f"  {shown(sealed.run)} was sealed with {counted(len(sealed.missing), 'file')} already missing, which a "
            "bundle discloses. If you can restore any, remove the attestation and seal again."
        )


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("--key", required=True, type=options.PATH, help="A private key, or the .pub of a key in ssh-agent.")
@click.option("--add", multiple=True, metavar="PATH", help="Also attest this path in each run that has it. Repeatable.")
@click.option("--all", "all_files", is_flag=True, help="Attest every file but keys, .env files and other tools' files.")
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
    """Check a run's sealed files, and sign them in RUN.dsse.json, beside its folder or archive.

    \b
      evibag seal runs/trial-7 --key lab
      evibag seal runs --key lab                 # every run in it, at any depth
      evibag seal runs --key lab --add mcp-side/ocsf.jsonl
      evibag seal runs/*/ --key lab --all        # runs that have no marker
    """
    if attestation and len(runs) > 1:
        raise CasCode.USAGE("--attestation names the file for one run.")
    batch = None if attestation else runs_to_seal(runs, all_files)
    sealer = sealing.sealer_for(key, options.passphrase_for(key, passphrase_file), add, all_files)
    if not batch or (len(runs) == 1 and all(run.path == runs[0] and not run.error for run in batch.found)):
        with progress() as shows:
            sealed = sealer.seal(runs[0], attestation, shows)
        emit(as_json, _sealed_json(sealed), [*_sealed_lines(sealed), *_advice([sealed], all_files)])
        return 0
    with progress() as shows:
        results = sealer.seal_each(batch.found, shows)
    failures = [result for result in results if isinstance(result, Failed)]
    for failed in failures:
        report_failure(failed.error, about=shown(failed.source))
    done = [result for result in results if isinstance(result, SealedRun)]
    lines = [line for result in done for line in _sealed_lines(result)]
    lines += (f"Failed {shown(failed.source)} [{failed.error.code}]" for failed in failures)
    lines += (f"Passed over {shown(path)}, with no marker. For a run, give --all" for path in batch.passed_over)
    lines += [*_advice(done, all_files), _total(done, len(failures))]
    emit(as_json, {"results": list(map(_sealed_json, results)), "passed_over": batch.passed_over}, lines)
    return exit_code_of(failed.error for failed in failures)

"""`evibag sign` and `evibag reproduce`."""

from __future__ import annotations

from pathlib import Path

import click

from evibag.api import signing
from evibag.api.reproducing import rebuild
from evibag.bundle.report.words import aligned, counted
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import shown
from evibag.cli import options
from evibag.cli.export import stage_lines
from evibag.cli.output import emit, progress


@click.command()
@click.argument("bundle", type=options.PATH)
@options.trust
@click.option("--key", required=True, type=options.PATH, help="The private key to sign with.")
@options.passphrase_file
@click.option("-o", "--output", required=True, type=options.PATH, help="The signed bundle: a new file.")
@options.as_json
def sign(bundle: Path, trust: Trust, key: Path, passphrase_file: Path | None, output: Path, as_json: bool) -> None:
    """Sign or countersign a finished bundle. Its root does not change.

    \b
      evibag sign from-ci.tar --pin sha256:... --key release -o signed.tar
      evibag sign signed.tar --trust release.pub --key archive -o countersigned.tar
    """

    with progress() as shows:
        signed = signing.sign(
            bundle, output, trust, key, passphrase=options.passphrase_for(key, passphrase_file), progress=shows
        )
    headline = f"Signed {shown(signed.path)}, which carries {counted(signed.signatures, 'signature')}"
    emit(as_json, vars(signed), [headline, *aligned([("root", signed.root), ("signer", signed.signer)])])


@click.command()
@click.argument("bundle", type=options.PATH)
@options.trust
@click.option("--from", "run", type=options.PATH, metavar="RUN", help="Take the sealed bytes from the run's folder.")
@click.option("-o", "--output", type=options.PATH, help="Also write the rebuilt bundle here.")
@options.as_json
def reproduce(bundle: Path, trust: Trust, run: Path | None, output: Path | None, as_json: bool) -> None:
    """Rebuild a bundle with an empty store, and compare it byte for byte. No private key is needed.

    \b
      evibag reproduce trial-7.tar --trust me.pub
      evibag reproduce trial-7.tar --trust me.pub --from runs/trial-7
    """

    with progress() as shows:
        done = rebuild(bundle, trust, run, output, "process", shows)
    facts: list[tuple[str, str]] = [("root", done.root), ("archive", done.digest)]
    facts += [("written to", shown(done.path))] if done.path else []
    facts += [] if done.authenticated else [("trust", "integrity only: nothing shows who made it")]
    lines = [
        f"Reproduced {shown(bundle)} byte for byte, from {shown(run) if run else 'its sealed evidence'}",
        *aligned(facts),
    ]
    emit(as_json, vars(done) | {"stages": list(map(vars, done.stages))}, lines + stage_lines(done.stages))


COMMANDS = (sign, reproduce)

"""`evibag verify` and `evibag unpack`."""

from __future__ import annotations

from pathlib import Path

import click

import evibag
from evibag.bundle.report.verify_command import verify_each
from evibag.bundle.report.words import verified_json, verified_lines
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import shown
from evibag.cli import options
from evibag.cli.output import emit, progress


@click.command()
@click.argument("bundles", nargs=-1, required=True, type=options.PATH, metavar="BUNDLE...")
@options.trust
@click.option(
    "--trust-source", multiple=True, type=options.PATH, metavar="KEY.pub", help="Also check the run's own attestation."
)
@click.option("--deep", is_flag=True, help="Also check each document against the schemas in the bundle.")
@options.as_json
def verify(bundles: tuple[Path, ...], trust: Trust, trust_source: tuple[Path, ...], deep: bool, as_json: bool) -> int:
    """Check every byte of a bundle or a study: a tar, a compressed tar, a folder, or - for stdin.

    \b
      evibag verify trial-7.tar --trust sender.pub
      evibag verify trial-7.tar --pin sha256:... --trust-source lab.pub --deep
      evibag verify bundles/*.tar --trust sender.pub
    """
    return verify_each(bundles, trust, trust_source, deep=deep, as_json=as_json, progress=progress)


@click.command()
@click.argument("bundle", type=options.PATH)
@click.argument("destination", type=options.PATH, metavar="DEST")
@options.trust
@options.as_json
def unpack(bundle: Path, destination: Path, trust: Trust, as_json: bool) -> None:
    """Verify a bundle or a study, and then unpack it into the new folder DEST.

    \b
      evibag unpack trial-7.tar trial-7 --trust sender.pub
    """
    with progress() as shows:
        # By its public name the reader is loaded only now, and `verify` does not pay for it.
        verified = evibag.unpack(bundle, destination, trust, progress=shows)
    lines = [
        *verified_lines(shown(bundle), verified),
        f"Unpacked into {shown(destination)}. Start with data/README.md.",
    ]
    emit(as_json, verified_json(str(bundle), verified) | {"destination": destination}, lines)


COMMANDS = (verify, unpack)

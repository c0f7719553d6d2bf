"""`evibag sign` and `evibag reproduce`. Each takes many bundles, and one bad bundle does not stop the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from evibag.api.reproducing import Reproduced, Request, rebuild
from evibag.api.signing import countersign
from evibag.bundle.report.words import UNAUTHENTICATED_FACT, Facts, aligned, counted, releases_in_words
from evibag.bundle.trust.keys import load_signing_key
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import Url
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.base.streams import Progress
from evibag.cli import options
from evibag.cli.export import stage_lines
from evibag.cli.output import Report, report_each
from evibag.pipeline.output_paths import Output

_SAME_FILE = {
    True: "the same bytes as the original file",
    False: "the same archive, but compressed or padded otherwise, so not the same file",
    None: "the same archive",
}


def _each(
    bundles: Sequence[Path | Url], work: Callable[[Path | Url, Progress], Report], verb: str, as_json: bool
) -> int:
    """Report on each bundle, and end a list of several with a line such as "Signed 2 of 3 bundles; 1 failed"."""

    def summary(failed: int) -> str:
        return f"{verb} {len(bundles) - failed:,} of {counted(len(bundles), 'bundle')}; {failed:,} failed."

    return report_each(bundles, work, as_json, summary, lambda bundle: {"bundle": bundle})


@click.command()
@options.bundles
@options.trust
@click.option("--key", required=True, type=options.PATH, help="A private key, or the .pub of a key in ssh-agent.")
@options.passphrase_file
@click.option("-o", "--output", required=True, type=options.OUTPUT, help="The signed bundle, or a folder for bundles.")
@options.as_json
def sign(
    bundles: tuple[Path | Url, ...], trust: Trust, key: Path, passphrase_file: Path | None, output: str, as_json: bool
) -> int:
    """Sign or countersign finished bundles. Their roots do not change.

    \b
      evibag sign from-ci.tar --pin sha256:... --key release -o signed.tar
      evibag sign bundles/*.tar --trust release.pub --key archive -o countersigned/
    """
    trust.require_authentication("Signing")
    destination = Output.of(output, many=len(bundles) > 1)
    signing_key = load_signing_key(key, options.passphrase_for(key, passphrase_file))

    def work(bundle: Path | Url, shows: Progress) -> Report:
        signed = countersign(bundle, destination, trust, signing_key, shows)
        carried = f"{shown(signed.path)}, which carries {counted(signed.signatures, 'signature')}"
        facts = aligned([("root", signed.root), ("signer", signed.signer)])
        value = {"bundle": bundle} | vars(signed)
        return Report(value, [f"Signed {carried}", *facts], f"Signed {shown(bundle)} -> {carried}")

    return _each(bundles, work, "Signed", as_json)


def _releases_used(done: Reproduced) -> str:
    """Name the library releases that the rebuild used, and the bundle's recorded releases where they differ."""
    if other := {name: release for name, release in done.recorded.items() if release != done.used[name]}:
        return f"{releases_in_words(done.used)}; the bundle records {releases_in_words(other)}"
    return f"{releases_in_words(done.used)}, as recorded{' and fetched' if done.fetched else ''}"


def _reproduction_report(done: Reproduced, bundle: Path | Url, source: Path | Url | None) -> Report:
    what = shown(bundle) if done.compared == "file" else f"the uncompressed archive of {shown(bundle)}"
    headline, used = f"Reproduced {what} byte for byte", _releases_used(done)
    facts: Facts = [("root", done.root), ("archive", done.digest), ("releases", used)]
    line = f"{headline}, with {used}"
    if done.unseen:
        unseen = f"{counted(done.unseen, 'file')} left out, and not seen here; --from with the run proves the classes"
        facts.append(("edition", unseen))
    if done.written:
        facts.append(("written to", f"{shown(done.written.path)}: {_SAME_FILE[done.written.identical]}"))
        line += f" -> {shown(done.written.path)}"
    if not done.authenticated:
        facts.append(UNAUTHENTICATED_FACT)
        line += "; integrity only"
    headline += f", from {shown(source) if source else 'its sealed evidence'}"
    value = {"bundle": bundle} | asdict(done) | {"path": done.path}
    return Report(value, [headline, *aligned(facts), *stage_lines(done.stages)], line)


@click.command()
@options.bundles
@options.trust
@click.option(
    "--from",
    "source",
    type=options.BUNDLE,
    metavar="RUN|BUNDLE",
    help="Take the sealed bytes from the run, or from a larger edition.",
)
@click.option("--fetch-releases", is_flag=True, help="Fetch the RAES and pyarrow that the bundle records, with pip.")
@click.option("-o", "--output", type=options.OUTPUT, help="Also write the rebuilt bundle here, or into this folder.")
@options.as_json
def reproduce(
    bundles: tuple[Path | Url, ...],
    trust: Trust,
    source: Path | Url | None,
    fetch_releases: bool,
    output: str | None,
    as_json: bool,
) -> int:
    """Rebuild bundles with an empty store, and compare them byte for byte. No private key is needed.

    \b
      evibag reproduce trial-7.tar --trust me.pub
      evibag reproduce public.tar --trust me.pub --from committee.tar
      evibag reproduce bundles/*.tar --trust me.pub --fetch-releases

    \b
    Exit 0: the same bytes. Exit 1: the bundle does not follow from its evidence.
    Exit 4: that cannot be told with the installed releases; the message says what settles it.
    """
    if source == Path("-") and (len(bundles) > 1 or source in bundles):
        raise CasCode.USAGE("Standard input can be read only once.", "Give --from a file or a folder.")
    destination = None if output is None else Output.of(output, many=len(bundles) > 1)
    requests = {bundle: Request(bundle, trust, source, destination, fetch_releases) for bundle in bundles}

    def work(bundle: Path | Url, shows: Progress) -> Report:
        return _reproduction_report(rebuild(requests[bundle], shows), bundle, source)

    return _each(bundles, work, "Reproduced", as_json)

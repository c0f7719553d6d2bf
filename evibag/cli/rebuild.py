"""`evibag sign` and `evibag reproduce`. Each takes many bundles, and one bad bundle does not stop the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import click

from evibag.api.reproducing import Reproduced, Request, rebuild
from evibag.api.signing import countersign
from evibag.bundle.report.words import UNAUTHENTICATED_FACT, Facts, aligned, counted, releases_in_words
from evibag.bundle.trust.keys import load_signing_key
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import CasCode, EvibagError, exit_code_of, shown, unforeseen
from evibag.cas.base.streams import Progress
from evibag.cli import options
from evibag.cli.export import stage_lines
from evibag.cli.output import emit, progress, report_failure
from evibag.pipeline.output_paths import Output

_bundles = click.argument("bundles", nargs=-1, required=True, type=options.PATH, metavar="BUNDLE...")
_OUTPUT = click.Path(readable=False)
_SAME_FILE = {
    True: "the same bytes as the original file",
    False: "the same archive, but compressed or padded otherwise, so not the same file",
    None: "the same archive",
}


class _Said(NamedTuple):
    value: dict[str, object]
    alone: Iterable[str]
    among_many: str


def _each(bundles: Sequence[Path], work: Callable[[Path, Progress], _Said], verb: str, as_json: bool) -> int:
    def said_of(bundle: Path) -> _Said:
        with progress() as shows:
            said = work(bundle, shows)
        return said._replace(value={"bundle": bundle} | said.value)

    if len(bundles) == 1:
        said = said_of(bundles[0])
        emit(as_json, said.value, said.alone)
        return 0
    results, errors = [], []
    for bundle in bundles:
        try:
            said = said_of(bundle)
        except Exception as caught:
            errors.append(error := caught if isinstance(caught, EvibagError) else unforeseen(caught))
            report_failure(error, about=shown(bundle))
            said = _Said({"bundle": bundle, "error": error.as_json()}, (), f"Failed {shown(bundle)} [{error.code}]")
        results.append(said.value)
        if not as_json:
            click.echo(said.among_many)
    total = f"{verb} {len(bundles) - len(errors):,} of {counted(len(bundles), 'bundle')}; {len(errors):,} failed."
    emit(as_json, {"results": results}, [total])
    return exit_code_of(errors)


@click.command()
@_bundles
@options.trust
@click.option("--key", required=True, type=options.PATH, help="The private key to sign with.")
@options.passphrase_file
@click.option("-o", "--output", required=True, type=_OUTPUT, help="The signed bundle, or a folder for bundles.")
@options.as_json
def sign(
    bundles: tuple[Path, ...], trust: Trust, key: Path, passphrase_file: Path | None, output: str, as_json: bool
) -> int:
    """Sign or countersign finished bundles. Their roots do not change.

    \b
      evibag sign from-ci.tar --pin sha256:... --key release -o signed.tar
      evibag sign bundles/*.tar --trust release.pub --key archive -o countersigned/
    """
    trust.require_authentication("Signing")
    destination = Output.of(output, many=len(bundles) > 1)
    signing_key = load_signing_key(key, options.passphrase_for(key, passphrase_file))

    def work(bundle: Path, shows: Progress) -> _Said:
        signed = countersign(bundle, destination, trust, signing_key, shows)
        carried = f"{shown(signed.path)}, which carries {counted(signed.signatures, 'signature')}"
        facts = aligned([("root", signed.root), ("signer", signed.signer)])
        return _Said(vars(signed), [f"Signed {carried}", *facts], f"Signed {shown(bundle)} -> {carried}")

    return _each(bundles, work, "Signed", as_json)


def _releases_used(done: Reproduced) -> str:
    if other := {name: release for name, release in done.recorded.items() if release != done.used[name]}:
        return f"{releases_in_words(done.used)}; the bundle records {releases_in_words(other)}"
    return f"{releases_in_words(done.used)}, as recorded{' and fetched' if done.fetched else ''}"


def _reproduced(done: Reproduced, bundle: Path, source: Path | None) -> _Said:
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
    return _Said(asdict(done) | {"path": done.path}, [headline, *aligned(facts), *stage_lines(done.stages)], line)


@click.command()
@_bundles
@options.trust
@click.option(
    "--from",
    "source",
    type=options.PATH,
    metavar="RUN|BUNDLE",
    help="Take the sealed bytes from the run, or from a larger edition.",
)
@click.option("--fetch-releases", is_flag=True, help="Fetch the RAES and pyarrow that the bundle records, with pip.")
@click.option("-o", "--output", type=_OUTPUT, help="Also write the rebuilt bundle here, or into this folder.")
@options.as_json
def reproduce(
    bundles: tuple[Path, ...],
    trust: Trust,
    source: Path | None,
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

    def work(bundle: Path, shows: Progress) -> _Said:
        return _reproduced(rebuild(requests[bundle], shows), bundle, source)

    return _each(bundles, work, "Reproduced", as_json)


COMMANDS = (sign, reproduce)

"""`evibag ald`: packing, checking, saving and restoring ALD portable bundles."""

from __future__ import annotations

from pathlib import Path

import click

from evibag.ald import storage
from evibag.ald.bundle import AldBundle, Kind
from evibag.cas.base.errors import shown
from evibag.cli import options
from evibag.cli.output import emit, progress


def _show(as_json: bool, headline: str, bundle: AldBundle, *last_lines: str, **facts: object) -> None:
    """Describe an ALD bundle, repeating none of its free text. `facts` are further keys for `--json`."""
    facts |= {"digest": bundle.digest, "size": len(bundle.data), "version": bundle.version, "kind": bundle.kind}
    facts |= {"mode": None, "rows": None, "winners": [], "files": list(bundle.files)}
    slots = [name.partition(".")[0].removeprefix("selected_") for name in bundle.files if "/" not in name]
    table = {"digest": bundle.digest, "holds": ", ".join(slots).replace("_", " "), "network": bundle.kind}
    if analysis := bundle.analysis:
        mode, rows = analysis.manifest.mode, analysis.manifest.observations.cars
        facts |= {"mode": mode, "rows": rows, "winners": list(analysis.winners)}
        training = f"training; descriptor rows: {rows:,}; winners: {', '.join(analysis.winners)}"
        table["analysis"] = training if mode == "train" else "frozen evaluation"
    lines = [f"  {key:<12}{text}" for key, text in table.items()]
    emit(as_json, facts, [f"{headline}: ALD bundle, version {bundle.version}", *lines, *last_lines])


@click.group()
def ald() -> None:
    """Read and write ALD portable bundles: a trained network, with its track, receipt and analysis.

    \b
      evibag ald pack --network best.evolution --track oval.track -o run.json
      evibag ald verify run.json
      evibag ald save run.json hf://buckets/me/runs
    """


@ald.command()
@click.option("--network", required=True, type=options.PATH, help="The .evolution file.")
@click.option("--track", type=options.PATH, help="The .track file.")
@click.option("--recipe", type=options.PATH, help="The recipe, as JSON.")
@click.option("--receipt", type=options.PATH, help="The run receipt, as JSON. Any field outside the format is refused.")
@click.option("--analysis", type=options.PATH, help="The analysis archive (gzip). Needs --track and --receipt.")
@click.option(
    "--kind",
    type=click.Choice(["input", "result"], case_sensitive=False),
    help="What the network is. Default: what the receipt says, else input.",
)
@options.new_file
@options.as_json
def pack(network: Path, kind: Kind | None, output: str, as_json: bool, **parts: Path | None) -> None:
    """Write a bundle: version 2 with an analysis archive, else version 1.

    \b
      evibag ald pack --network best.evolution -o network.json
      evibag ald pack --network best.evolution --track oval.track --receipt receipt.json \\
          --analysis analysis.gz -o run.json
    """
    packed = storage.pack(output, network, kind=kind, **parts)
    path = storage.destination_of(packed, output)
    _show(as_json, f"Packed {shown(path)}", packed, path=path)


@ald.command()
@click.argument("bundle", type=options.PATH)
@options.as_json
def verify(bundle: Path, as_json: bool) -> None:
    """Check every field, hash, limit and binding. The format has no signature, so this shows integrity only.

    \b
      evibag ald verify run.json
    """
    _show(as_json, f"Intact {shown(bundle)}", storage.verify(bundle), path=bundle)


@ald.command()
@click.argument("bundle", type=options.PATH)
@click.argument("destination", type=options.PATH, metavar="DEST")
@options.as_json
def unpack(bundle: Path, destination: Path, as_json: bool) -> None:
    """Verify a bundle, and then unpack it into the new folder DEST. Nothing in it is run.

    \b
      evibag ald unpack run.json run
    """
    headline = f"Unpacked {shown(bundle)} into {shown(destination)}"
    _show(as_json, headline, storage.unpack(bundle, destination), path=bundle, destination=destination)


@ald.command()
@click.argument("bundle", type=options.PATH)
@click.argument("url")
@options.as_json
def save(bundle: Path, url: str, as_json: bool) -> None:
    """Save a bundle, its report and its analysis in an existing private bucket, and read each back.

    \b
      evibag ald save run.json hf://buckets/me/runs
      evibag ald save run.json s3://my-runs/2026
    """
    with progress() as shows:
        saved = storage.save(bundle, url, shows)
    objects = [{"name": name, "uploaded": uploaded} for name, uploaded in saved.uploaded.items()]
    lines = (
        f"  {'url':<12}{saved.url}",
        f"  {'objects':<12}{len(objects)} read back and verified; {sum(saved.uploaded.values())} uploaded now",
    )
    _show(as_json, f"Saved {shown(bundle)}", saved.bundle, *lines, path=bundle, url=saved.url, objects=objects)


@ald.command()
@click.argument("url")
@options.new_file
@options.as_json
def restore(url: str, output: str, as_json: bool) -> None:
    """Download a saved bundle. It appears only once all of it has verified.

    \b
      evibag ald restore hf://buckets/me/runs/ald-<digest> -o run.json
    """
    with progress() as shows:
        restored = storage.restore(url, output, shows)
    path = storage.destination_of(restored, output)
    _show(as_json, f"Restored {shown(path)}", restored, path=path, url=url)

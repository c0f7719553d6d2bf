"""Packing, verifying and unpacking ALD bundles on disk. Nothing is written until the whole bundle has passed."""

from __future__ import annotations

from pathlib import Path

from evibag.ald.bundle import AldBundle, Kind, pack_bundle, parse_bundle
from evibag.ald.decoding import READ, WRITE
from evibag.cas.base.arguments import StrPath, names_folder, read_bounded
from evibag.cas.base.create_once import check_destination, publish_bytes, publish_folder, require_free
from evibag.cas.base.digest import hex_of

_SPACING_FACTOR = 4  # The limits on a recipe and a receipt do not count spacing, so their files may be larger.


def check_output(output: StrPath) -> None:
    """Raise an error early if a bundle could not be written to `output`, a file or a folder."""
    check_destination(Path(output, "bundle") if names_folder(output) else Path(output))


def destination_of(bundle: AldBundle, output: StrPath) -> Path:
    """Return the bundle's path: `output` itself, or a name made from its digest if `output` is a folder."""
    return Path(output, f"ald-{hex_of(bundle.digest)[:32]}.json") if names_folder(output) else Path(output)


def pack(
    output: StrPath,
    network: Path,
    *,
    track: Path | None = None,
    recipe: Path | None = None,
    receipt: Path | None = None,
    analysis: Path | None = None,
    kind: Kind | None = None,
) -> AldBundle:
    """Make a bundle from the given files, and write it to the new file or the folder `output`."""
    check_output(output)
    bundle = pack_bundle(
        read_bounded(network, WRITE.network),
        read_bounded(track, WRITE.track) if track else None,
        read_bounded(recipe, WRITE.recipe * _SPACING_FACTOR) if recipe else None,
        read_bounded(receipt, WRITE.receipt * _SPACING_FACTOR) if receipt else None,
        read_bounded(analysis, WRITE.archive) if analysis else None,
        kind,
    )
    publish_bytes(destination_of(bundle, output), bundle.data)
    return bundle


def verify(path: Path) -> AldBundle:
    """Read the bundle at `path`, and check it against every rule."""
    return parse_bundle(read_bounded(path, READ.bundle))


def unpack(path: Path, destination: Path) -> AldBundle:
    """Verify the bundle at `path`, and write its files into the new folder `destination`."""
    require_free(destination)
    check_destination(destination)
    bundle = verify(path)
    publish_folder(destination, ((name, (data,)) for name, data in bundle.files.items()))
    return bundle

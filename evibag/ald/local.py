"""ALD bundles as files. Reads are bounded, and nothing appears until the whole bundle has passed."""

from __future__ import annotations

from pathlib import Path

from evibag.ald.envelope import Kind
from evibag.ald.limits import READ, WRITE
from evibag.ald.pack import pack_bundle
from evibag.ald.parsing import AldBundle, parse_bundle
from evibag.cas.base.arguments import StrPath, names_folder, read_bounded
from evibag.cas.base.create_once import check_destination, publish_bytes, publish_folder, require_free
from evibag.cas.base.digest import hex_of

_INDENTED = 4  # The caps on a recipe and a receipt do not count spacing, so their files may be larger.


def check_output(output: StrPath) -> None:
    check_destination(Path(output, "bundle") if names_folder(output) else Path(output))


def destination_of(bundle: AldBundle, output: StrPath) -> Path:
    """In a folder, a bundle is named by its digest."""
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
    check_output(output)
    bundle = pack_bundle(
        read_bounded(network, WRITE.network),
        read_bounded(track, WRITE.track) if track else None,
        read_bounded(recipe, WRITE.recipe * _INDENTED) if recipe else None,
        read_bounded(receipt, WRITE.receipt * _INDENTED) if receipt else None,
        read_bounded(analysis, WRITE.archive) if analysis else None,
        kind,
    )
    publish_bytes(destination_of(bundle, output), bundle.data)
    return bundle


def verify(path: Path) -> AldBundle:
    return parse_bundle(read_bounded(path, READ.bundle))


def unpack(path: Path, destination: Path) -> AldBundle:
    require_free(destination)
    check_destination(destination)
    bundle = verify(path)
    publish_folder(destination, ((name, (data,)) for name, data in bundle.files.items()))
    return bundle

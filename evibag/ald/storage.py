"""Packing, verifying and unpacking ALD bundles (docs/ald.md), and saving them in private buckets.

Nothing is written until the whole bundle has passed its checks. In a bucket, each bundle's prefix is named for its
digest, and every object is read back. The bundle is uploaded last, so a prefix that holds it is complete. Saving again
finishes an interrupted save.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from msgspec import UNSET, structs

from evibag.ald.bundle import ARCHIVE, AldBundle, Kind, pack_bundle, parse_bundle
from evibag.ald.decoding import READ, WRITE, require
from evibag.ald.documents import HistoryRow
from evibag.cas.base.arguments import StrPath, names_folder, read_bounded
from evibag.cas.base.create_once import check_destination, publish_bytes, publish_folder, require_free
from evibag.cas.base.digest import Blob, digest_of, hex_of
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import Progress, file_chunks, reporting, silent
from evibag.remote.bucket import Location, Privacy, parse_url
from evibag.remote.codes import RemoteCode
from evibag.remote.providers import connect

_BUNDLE = "bundle.json"
_SAVED_NAME = re.compile(rf"(?:.*/)?ald-([0-9a-f]{{64}})/{re.escape(_BUNDLE)}")
_SPACING_FACTOR = 4  # The limits on a recipe and a receipt ignore whitespace, so their files may be larger.


def _check_output(output: StrPath) -> None:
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
    _check_output(output)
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


@dataclass(frozen=True)
class Saved:
    """The result of `save`. `url` is the bundle's prefix, which `restore` takes."""

    bundle: AldBundle
    url: str
    uploaded: dict[str, bool]
    """Each object's name under `url`; False where the bucket already held it."""


def _objects(bundle: AldBundle) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each object to save, with the bundle last."""
    if bundle.receipt:
        report = bundle.receipt.report
        yield "report.json", msgspec.json.format(msgspec.json.encode(structs.replace(report, history=UNSET))) + b"\n"
        if report.history is not UNSET:
            text, rows = io.StringIO(), map(structs.astuple, report.history)
            csv.writer(text, lineterminator="\n").writerows([HistoryRow.__struct_fields__, *rows])
            yield "history.csv", text.getvalue().encode()
    yield from ((name, data) for name, data in bundle.files.items() if name == ARCHIVE or name.startswith("analysis/"))
    yield _BUNDLE, bundle.data


def _chunks(data: bytes) -> Iterator[bytes]:
    return file_chunks(io.BytesIO(data))


def _not_private(at: Location) -> EvibagError:
    return RemoteCode.NOT_PRIVATE(f"Anyone can read {at.shown}, without credentials.")


def save(path: Path, url: str, progress: Progress = silent) -> Saved:
    """Verify the bundle at `path`, and save it with its report and analysis under `url`. A public bucket is refused."""
    parent, bundle = parse_url(url), verify(path)
    prefix = parent / f"ald-{hex_of(bundle.digest)}"
    objects = [(name, prefix / name, data) for name, data in _objects(bundle)]
    privacy = Privacy(parent, _not_private(parent))
    with connect(prefix) as bucket:
        uploaded = {
            name: bucket.save(at, Blob(digest_of(data), len(data)), partial(_chunks, data), privacy, progress)
            for name, at, data in objects
        }
    return Saved(bundle, str(prefix), uploaded)


def restore(url: str, output: StrPath, progress: Progress = silent) -> AldBundle:
    """Download a bundle, verify it and write it to `output`. `url` is its prefix, or its own `.json` object."""
    at = parse_url(url)
    at = at if at.name.lower().endswith(".json") else at / _BUNDLE
    _check_output(output)
    with connect(at) as bucket:
        if bucket.is_public(at):
            raise _not_private(at)
        with bucket.reading(at) as download:
            require(download.size, READ.bundle, at.shown)
            data = b"".join(reporting(download.chunks, progress, "Downloading", download.size))
    if (named := _SAVED_NAME.fullmatch(at.path)) and named[1] != hex_of(digest_of(data)):
        raise RemoteCode.MISNAMED(f"The bytes of {at.shown} do not have the digest in its name.")
    bundle = parse_bundle(data)
    publish_bytes(destination_of(bundle, output), data)
    return bundle

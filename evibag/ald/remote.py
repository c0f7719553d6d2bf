"""Saving ALD bundles to a private bucket, and restoring them. Each bundle's prefix is named for its digest.

Every object is read back. The bundle is uploaded last, so a prefix that holds it is complete. Saving again finishes
an interrupted save.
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

from evibag.ald import local
from evibag.ald.bundle import ARCHIVE, AldBundle, parse_bundle
from evibag.ald.decoding import READ, require
from evibag.ald.documents import HistoryRow
from evibag.cas.base.arguments import StrPath
from evibag.cas.base.create_once import publish_bytes
from evibag.cas.base.digest import Blob, digest_of, hex_of
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import CHUNK, Progress, reporting, silent
from evibag.remote.bucket import Location, Privacy, parse_url
from evibag.remote.codes import RemoteCode
from evibag.remote.providers import connect

_BUNDLE = "bundle.json"
_SAVED_NAME = re.compile(rf"(?:.*/)?ald-([0-9a-f]{{64}})/{re.escape(_BUNDLE)}")


@dataclass(frozen=True)
class Saved:
    """The result of `save`. `url` is the bundle's prefix, which `restore` takes."""

    bundle: AldBundle
    url: str
    uploaded: dict[str, bool]
    """Each object's name under `url`; False where the bucket already held it."""


def _history_csv(history: list[HistoryRow]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([HistoryRow.__struct_fields__, *map(structs.astuple, history)])
    return text.getvalue().encode()


def _objects(bundle: AldBundle) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each object to save, with the bundle last."""
    if bundle.receipt:
        report = bundle.receipt.report
        yield "report.json", msgspec.json.format(msgspec.json.encode(structs.replace(report, history=UNSET))) + b"\n"
        if report.history is not UNSET:
            yield "history.csv", _history_csv(report.history)
    yield from ((name, data) for name, data in bundle.files.items() if name == ARCHIVE or name.startswith("analysis/"))
    yield _BUNDLE, bundle.data


def _chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))


def _not_private(at: Location) -> EvibagError:
    return RemoteCode.NOT_PRIVATE(f"Anyone can read {at.shown}, without credentials.")


def save(path: Path, url: str, progress: Progress = silent) -> Saved:
    """Verify the bundle at `path`, and save it with its report and analysis under `url`. A public bucket is refused."""
    parent, bundle = parse_url(url), local.verify(path)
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
    local.check_output(output)
    with connect(at) as bucket:
        if bucket.is_public(at):
            raise _not_private(at)
        with bucket.reading(at) as download:
            require(download.size, READ.bundle, at.shown)
            data = b"".join(reporting(download.chunks, progress, "Downloading", download.size))
    if (named := _SAVED_NAME.fullmatch(at.path)) and named[1] != hex_of(digest_of(data)):
        raise RemoteCode.MISNAMED(f"The bytes of {at.shown} do not have the digest in its name.")
    bundle = parse_bundle(data)
    publish_bytes(local.destination_of(bundle, output), data)
    return bundle

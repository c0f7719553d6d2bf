"""`push` and `pull`: moving bundles to a bucket and back. Only verified bytes are uploaded, or kept from a download."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from evibag.api.downloads import local_sources
from evibag.bundle.archive.containers import Archive, uncompressed
from evibag.bundle.metadata.classes import PUBLIC
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.publicity import check_classes, require_publishable
from evibag.bundle.trust.rules import Trust, parse_digest
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.bundle.verifier.writing import write_bundle
from evibag.cas.base.arguments import StrPath, Url, names_folder, path_or_url
from evibag.cas.base.create_once import already_published, check_destination
from evibag.cas.base.digest import Digest, finish
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import Progress, ahead, passing_to, reporting, silent
from evibag.pipeline.output_paths import tar_suffix
from evibag.remote.bucket import Bucket, Location, Privacy, parse_url
from evibag.remote.codes import RemoteCode
from evibag.remote.providers import connect
from evibag.remote.rereading import rereadable

_PUSHED_NAME = re.compile(r"sha256-([0-9a-f]{64})\.tar(?:\.zst)?")


@dataclass(frozen=True)
class Pushed:
    """A bundle that `push` saved: its local `path`, its `url`, its root, and the SHA-256 and size of its file."""

    path: Path | Url
    url: str
    root: Digest
    digest: Digest
    size: int
    authenticated: bool
    uploaded: bool
    """False if the bucket already held these bytes."""


@dataclass(frozen=True)
class Pulled:
    """A bundle that `pull` wrote: its `path`, its `url`, its file's SHA-256 and size, and the verifier's result."""

    path: Path
    url: str
    digest: Digest
    size: int
    verified: Verified

    @property
    def root(self) -> Digest:
        """The bundle's root."""
        return self.verified.root


def push(
    bundle: StrPath, url: str, trust: Trust, *, publish: str | Iterable[str] = (), progress: Progress = silent
) -> Pushed:
    """Verify `bundle` against `trust`, save it under the prefix `url`, named by its digest, and read it back.

        saved_at = evibag.push("run.tar", "s3://lab-evidence/study-4", evibag.Trust.of(keys="lab.pub")).url

    `url` begins with `s3://` or `hf://buckets/`. Returns a `Pushed`. Raises `EvibagError` if the bundle fails
    verification or cannot be saved, or if anyone can read the bucket and `publish` does not name every class of file
    that the bundle ships.
    """
    with pushing(url, trust, publish) as push_one:
        return push_one(bundle, progress)


@contextmanager
def pushing(
    url: str, trust: Trust, publish: str | Iterable[str] = ()
) -> Iterator[Callable[[StrPath, Progress], Pushed]]:
    """Connect to the bucket once, and yield a function that pushes one bundle to it."""
    prefix, classes = parse_url(url), [publish] if isinstance(publish, str) else list(publish)
    check_classes(classes)
    with connect(prefix) as bucket:
        yield lambda path, progress: _push(path, bucket, prefix, trust, classes, progress)


def _privacy(envelope: Envelope, publish: list[str], prefix: Location) -> Privacy | None:
    """Return the requirement that the bucket be private, or None if `publish` allows all of the bundle to be public."""
    public = f"Anyone can read {prefix.shown}, without credentials."
    try:
        require_publishable(envelope, publish, f"{public} Saving there")
    except EvibagError as undecided:
        if publish:
            return Privacy(prefix, undecided)
        how = undecided.hint
    else:
        if publish:
            return None
        how = f"To publish the bundle, add --publish {PUBLIC}."
    return Privacy(prefix, RemoteCode.NOT_PRIVATE(public, f"{RemoteCode.NOT_PRIVATE.remedy} {how}"))


def _push(
    bundle: StrPath, bucket: Bucket, prefix: Location, trust: Trust, publish: list[str], progress: Progress
) -> Pushed:
    with local_sources(bundle, progress) as local, rereadable(local.paths[0]) as file:
        with closing(ahead(reporting(file.first(), progress, "Verifying", file.size))) as chunks:
            tar, compressed = uncompressed(chunks)
            verified = verify_container(Archive(tar), trust)
        at = prefix / f"{file.blob.digest.replace(':', '-')}{tar_suffix(compressed)}"
        uploaded = bucket.save(at, file.blob, file.again, _privacy(verified.envelope, publish, prefix), progress)
        return Pushed(path_or_url(bundle), str(at), verified.root, *file.blob, verified.authenticated, uploaded)


def pull(url: str, output: StrPath, trust: Trust, *, progress: Progress = silent) -> Pulled:
    """Download the bundle at `url`, and write it to `output` if all of it verifies against `trust`.

        evibag.pull(saved_at, "run.tar", evibag.Trust.of(keys="lab.pub"))

    If `output` is a folder or ends in `/`, the file goes in it, under the object's name. Returns a `Pulled`. Raises
    `EvibagError`, leaving no file, if the download or the verification fails, or if another file is at `output`.
    """
    at, path = parse_url(url), Path(output)
    if names_folder(output):
        path /= at.name
    check_destination(path)
    with connect(at) as bucket, bucket.reading(at) as download:
        chunks = reporting(download.chunks, progress, "Downloading", download.size)
        if named := _PUSHED_NAME.fullmatch(at.name):
            digest = parse_digest(named[1])
            already_published(path, digest, download.size)  # Refuses another file there before the download.
            chunks = _as_named(chunks, digest, at)
        blob, verified = write_bundle(chunks, path, trust)
    return Pulled(path, str(at), *blob, verified)


def _as_named(chunks: Iterable[bytes], digest: Digest, at: Location) -> Iterator[bytes]:
    """Pass chunks through, and refuse them unless they have the digest in the object's name.

    One key signs many bundles, so a signature alone would let one pass for another.
    """
    hasher = hashlib.sha256()
    yield from passing_to(chunks, hasher.update)
    if finish(hasher) != digest:
        raise RemoteCode.MISNAMED(f"The bytes of {at.shown} do not have the digest in its name.")

"""`store gc --forget`: removing from the store everything that was ever made from a run.

Records are filed under the digests of a run's seals. But a run may have been sealed again, or exported under an
attestation that is now gone, so it is recognised by its files too. The store is a cache, so in doubt more is removed.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas import gc, results
from evibag.cas.base.digest import Digest, digest_of_chunks
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.streams import file_chunks
from evibag.cas.results import Result
from evibag.cas.store import Store
from evibag.pipeline.executor import reading
from evibag.sources.discovery import discover
from evibag.sources.run_files import is_bundle, open_run, seal_digests, source_of
from evibag.sources.source import Opened
from evibag.stages.values import ports

_SHORTEST_PREFIX = len("sha256:") + 8


def _seals_by_digest(records: list[Result], given: str) -> set[Digest]:
    """Return the seals of the one run or study whose seal or root begins with `given`."""
    prefix = "sha256:" + given.strip().lower().removeprefix("sha256:")
    found: dict[Digest, list[Digest]] = {}
    for result in records:
        for digest in filter(None, (*result.origin, result.outputs.get(ports.ENVELOPE.name))):
            if digest.startswith(prefix) and len(prefix) >= _SHORTEST_PREFIX:
                found.setdefault(digest, []).extend((*result.origin, *result.made_from))
    if len(found) != 1:
        raise CasCode.NOT_FOUND(
            f"{shown(given)} is no path, and not the digest of one run in the store.",
            "`evibag store ls` lists the runs.",
        )
    return set(*found.values())


def _digests_in_bundle(path: Path) -> Iterator[Digest]:
    """Yield the digests of a bundle's seals and sealed files."""
    with open_bundle(path, INTEGRITY_ONLY) as bundle:
        yield from bundle.verified.envelope.account.origin
        yield from filter(None, (row.seal for row in bundle.runs()))
        yield from filter(None, (row.digest for row in bundle.by_checksum.values()))


def _digests_in_folder(folder: Path, sizes: set[int]) -> Iterator[Digest]:
    """Yield the digest of each file under `folder` that has one of these sizes."""

    def fail(error: OSError) -> None:
        raise error

    for parent, _, names in os.walk(folder, onerror=fail):
        for path in (Path(parent, name) for name in names):
            if path.is_file() and path.stat().st_size in sizes:
                with path.open("rb") as file:
                    yield digest_of_chunks(file_chunks(file))


def _digests_in_archive(path: Path, names: set[str]) -> Iterator[Digest]:
    """Yield the digest of each file of a run's archive that has one of these names."""
    with open_run(path) as files:
        source = source_of(files)
        for opened in (source.open((name,), None) for name in names):
            if isinstance(opened, Opened):
                with opened:
                    yield digest_of_chunks(opened.chunks)


def _seals_by_path(store: Store, records: list[Result], path: Path) -> set[Digest]:
    """Return the seals of the stored runs that the runs or bundles at `path` match.

    A stored run matches if `path` holds one of its seals, more than half of its files, or any of its withheld files.
    """
    closures = []
    for result in records:
        if ports.FILES.name in result.outputs:
            with suppress(EvibagError):
                closures.append((result, list(reading(store, result).rows(ports.FILES))))
    discovered, sizes = discover([path]), {file.size for _, files in closures for file in files}
    held = set(_digests_in_folder(path, sizes)) if path.is_dir() else set()
    for source in (each.path for each in (*discovered.found, *discovered.expected) if each.path.exists()):
        if is_bundle(source):
            held.update(_digests_in_bundle(source))
            continue
        held.update(seal_digests(source))
        if not source.is_dir():
            names = {name for _, files in closures for file in files for name in file.names}
            held.update(_digests_in_archive(source, names))
    found = {digest for result in records if not held.isdisjoint(result.origin) for digest in result.origin}
    for result, files in closures:
        shared = [file for file in files if file.digest in held]
        if 2 * len(shared) > len(files) or any(file.file_class == WITHHELD and file.size for file in shared):
            found.update(result.origin)
    # A record whose run's file list is gone from the store cannot be compared, so it is removed too.
    known = {digest for result, _ in closures for digest in result.origin}
    unknown = (result.origin for result in records if known.isdisjoint(result.origin) and not result.made_from)
    return found.union(*unknown)


def forget(store: Store, runs: Iterable[str]) -> gc.Removed:
    """Remove all that the store holds of these runs. Raise if another process could store it again.

    Each is a run's folder or archive, a folder of runs, a bundle, a study, a seal's digest or a root.
    """
    records, found = list(results.all_results(store)), set[Digest]()
    for run in runs:
        with attempting(f"read {shown(run)}"):
            found |= _seals_by_path(store, records, Path(run)) if Path(run).exists() else _seals_by_digest(records, run)
    # A record may name a run by both its marker and its attestation. Forget the run under both digests.
    found.update(*(result.origin for result in records if not found.isdisjoint(result.origin)))
    removed = gc.forget(store, found)
    if gc.is_in_use(store):
        raise Code.NOT_FORGOTTEN("Another process is using the store, and may hold or store that run's content again.")
    return removed

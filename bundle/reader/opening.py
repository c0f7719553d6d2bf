"""Verifying a bundle by its name: a tar, a compressed tar, an unpacked folder, a deposit, or `-` for standard input."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.reader.members import Bundle, Slice
from evibag.bundle.reader.schema_audit import check_documents
from evibag.bundle.trust.rules import Trust, load_public_keys
from evibag.bundle.verifier.deposit_check import check_copies, is_deposit
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.files import write_all
from evibag.cas.base.named_files import StrPath, open_named
from evibag.cas.base.streams import Progress, ahead, passing_to, read_chunks, reporting, silent
from evibag.cas.base.tree import Tree


@contextmanager
def _tar_chunks(
    path: Path, progress: Progress
) -> Iterator[tuple[Iterator[bytes], BinaryIO, tuple[int, int, int] | None, bool]]:
    """Yield the tar's chunks, their file, the tar's extent if it can be read in any order, and whether it is zstd."""
    path, piped = path / paths.DEPOSITED if is_deposit(path) else path, path == Path("-")
    file = open(0, "rb", closefd=False) if piped else open_named(path)  # noqa: SIM115
    with file, attempting(f"read {shown(path)}"):
        size = os.fstat(file.fileno()).st_size
        chunks, compressed = uncompressed(reporting(read_chunks(file.fileno()), progress, "Verifying", size or None))
        extent = None if compressed or piped or not file.seekable() else (file.fileno(), 0, size)
        with closing(ahead(chunks)) as prefetched:
            yield prefetched, file, extent, compressed


def open_bundle(
    bundle: StrPath, trust: Trust, *, trust_source: StrPath | Iterable[StrPath] = (), progress: Progress = silent
) -> Bundle:
    """Verify a bundle whole, and open it for reading without unpacking it.

        with evibag.open("run.tar", Trust.of(keys="lab.pub")) as bundle:
            records = bundle.table("evidence_records")

    A compressed or piped bundle is expanded to a private temporary file.
    """
    path, source_keys = Path(bundle), load_public_keys(trust_source)
    with ExitStack() as held:
        if path.is_dir() and not is_deposit(path):
            folder = Folder(held.enter_context(Tree(path, links=True)), path)
            with attempting(f"read {shown(path)}"):
                return Bundle(verify_container(folder, trust, source_keys), folder, False, held)
        with _tar_chunks(path, progress) as (chunks, file, extent, compressed):
            if extent:
                descriptor = held.enter_context(open(os.dup(file.fileno()), "rb")).fileno()
            else:
                descriptor = held.enter_context(tempfile.TemporaryFile()).fileno()
                chunks = passing_to(chunks, lambda chunk: _spool(descriptor, chunk))
            verified = _with_copies(path, verify_container(Archive(chunks, extent), trust, source_keys))
            return Bundle(verified, Slice(descriptor, 0), compressed, held)


def _with_copies(path: Path, verified: Verified) -> Verified:
    if is_deposit(path):
        with Tree(path, links=True) as tree, attempting(f"read {shown(path)}"):
            check_copies(tree, verified.deposited)
    return verified


def _spool(descriptor: int, chunk: bytes) -> None:
    with attempting("write a temporary file (TMPDIR chooses where)"):
        write_all(descriptor, chunk)


def verify(
    bundle: StrPath,
    trust: Trust,
    *,
    trust_source: StrPath | Iterable[StrPath] = (),
    deep: bool = False,
    progress: Progress = silent,
) -> Verified:
    """Check every byte of a bundle against `trust`, or raise `EvibagError` naming what fails.

        root = evibag.verify("run.tar", Trust.of(keys="lab.pub")).root

    `trust_source` checks the run's own attestation again with these public keys. `deep` also checks
    each document against the schemas in the bundle.
    """
    path = Path(bundle)
    if deep or (path.is_dir() and not is_deposit(path)):
        with open_bundle(bundle, trust, trust_source=trust_source, progress=progress) as opened:
            return replace(opened.verified, deep=_audit(opened) if deep else None)
    with _tar_chunks(path, progress) as (chunks, _, extent, _):
        return _with_copies(path, verify_container(Archive(chunks, extent), trust, load_public_keys(trust_source)))


def _audit(bundle: Bundle) -> int:
    if not bundle.verified.is_study:
        return check_documents(bundle)
    checked = 0
    for row in bundle.runs():
        if row.root:
            with bundle.run(row.label) as run:
                checked += check_documents(run)
    return checked

"""Verifying a bundle by its name: a tar, a compressed tar, an unpacked folder, a deposit, or `-` for standard input."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.trust.rules import Trust, load_public_keys
from evibag.bundle.verifier.deposit_check import check_copies, is_deposit
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.arguments import StrPath, open_named
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.parallel import may_fork
from evibag.cas.base.streams import Progress, ahead, read_chunks, reporting, silent
from evibag.cas.base.tree import Tree

STDIN = Path("-")


def is_unpacked(path: Path) -> bool:
    return path != STDIN and os.path.isdir(path) and not is_deposit(path)


def open_tar(path: Path) -> BinaryIO:
    if path == STDIN:
        return open(0, "rb", closefd=False)
    return open_named(path / paths.DEPOSITED if is_deposit(path) else path)


@contextmanager
def tar_chunks(
    path: Path, progress: Progress
) -> Iterator[tuple[Iterator[bytes], BinaryIO, tuple[int, int, int] | None, bool]]:
    """Yield the tar's chunks, their file, the tar's extent if it can be read in any order, and whether it is zstd."""
    with open_tar(path) as file, attempting(f"read {shown(path)}"):
        size = os.fstat(file.fileno()).st_size
        chunks, compressed = uncompressed(reporting(read_chunks(file.fileno()), progress, "Verifying", size or None))
        in_order = compressed or path == STDIN or not size or not file.seekable()  # A device gives its size as 0.
        # A thread that reads ahead would keep workers from being forked.
        with closing(ahead(chunks)) if in_order or not may_fork() else nullcontext(chunks) as read:
            yield read, file, None if in_order else (file.fileno(), 0, size), compressed


def with_copies(path: Path, verified: Verified) -> Verified:
    if is_deposit(path):
        with Tree(path, links=True) as tree, attempting(f"read {shown(path)}"):
            check_copies(tree, verified.deposited)
    return verified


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
    if deep:
        # Only this needs the reader, which every other `verify` would pay to load.
        from evibag.bundle.reader.opening import verify_deeply

        return verify_deeply(bundle, trust, trust_source, progress)
    path, source_keys = Path(bundle), load_public_keys(trust_source)
    if is_unpacked(path):
        with Tree(path, links=True) as tree, attempting(f"read {shown(path)}"):
            return verify_container(Folder(tree, path), trust, source_keys)
    with tar_chunks(path, progress) as (chunks, _, extent, _):
        return with_copies(path, verify_container(Archive(chunks, extent, progress), trust, source_keys))

"""Verifying a bundle by its name: a tar, a compressed tar, an unpacked folder, or `-` for standard input."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.reader.members import Bundle
from evibag.bundle.reader.schema_audit import check_documents
from evibag.bundle.trust.rules import Trust, load_public_keys
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.files import write_all
from evibag.cas.base.named_files import StrPath, open_named
from evibag.cas.base.streams import Progress, ahead, passing_to, read_chunks, reporting, silent
from evibag.cas.base.tree import Tree


@contextmanager
def _tar_chunks(path: Path, progress: Progress) -> Iterator[tuple[Iterator[bytes], BinaryIO, bool]]:
    """Yield the tar's chunks, the file that they come from, and whether it is compressed."""
    file = open(0, "rb", closefd=False) if path == Path("-") else open_named(path)  # noqa: SIM115
    with file, attempting(f"read {shown(path)}"):
        size = os.fstat(file.fileno()).st_size or None
        chunks, compressed = uncompressed(reporting(read_chunks(file.fileno()), progress, "Verifying", size))
        with closing(ahead(chunks)) as prefetched:
            yield prefetched, file, compressed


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
        if path.is_dir():
            folder = Folder(held.enter_context(Tree(path)), path)
            with attempting(f"read {shown(path)}"):
                return Bundle(verify_container(folder, trust, source_keys), folder, False, held)
        with _tar_chunks(path, progress) as (chunks, file, compressed):
            if compressed or path == Path("-") or not file.seekable():
                descriptor = held.enter_context(tempfile.TemporaryFile()).fileno()
                chunks = passing_to(chunks, lambda chunk: _spool(descriptor, chunk))
            else:
                descriptor = held.enter_context(open(os.dup(file.fileno()), "rb")).fileno()
            return Bundle(verify_container(Archive(chunks), trust, source_keys), descriptor, compressed, held)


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
    if deep or Path(bundle).is_dir():
        with open_bundle(bundle, trust, trust_source=trust_source, progress=progress) as opened:
            return replace(opened.verified, deep=check_documents(opened) if deep else None)
    with _tar_chunks(Path(bundle), progress) as (chunks, _, _):
        return verify_container(Archive(chunks), trust, load_public_keys(trust_source))

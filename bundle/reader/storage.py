"""Access to a bundle's bytes in a tar file, a compressed file, a pipe or a folder.

`verify_stored` checks them all in one pass. A `Storage` gives random access, and leaves the checking to its caller.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.deposit_check import check_copies, is_deposit
from evibag.bundle.verifier.head import Head, read_head
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.arguments import open_named
from evibag.cas.base.digest import Chunk
from evibag.cas.base.errors import attempting
from evibag.cas.base.files import write_all
from evibag.cas.base.parallel import may_fork
from evibag.cas.base.streams import CHUNK, Cursor, Progress, ahead, passing_to, read_chunks, read_range, reporting
from evibag.cas.base.tree import Tree

STDIN = Path("-")
_SKIPPED_BYTES = 64 << 20
_HEAD_STEP = 4096


def is_unpacked(path: Path) -> bool:
    """True if `path` is an unpacked bundle: a folder that is not a deposit."""
    return path != STDIN and os.path.isdir(path) and not is_deposit(path)


def open_tar(path: Path) -> BinaryIO:
    """Open the bundle's file: `path` itself, the study in a deposit folder, or standard input."""
    if path == STDIN:
        return open(0, "rb", closefd=False)
    return open_named(path / paths.DEPOSITED if is_deposit(path) else path)


class Storage(Protocol):
    """Random access to the files of a bag. A folder uses their paths, and a tar their offsets."""

    def read(self, path: str, offset: int, size: int) -> Iterator[Chunk]:
        """Yield a file's bytes. Yields fewer than `size` if the tar ends first."""

    def inner(self, path: str, offset: int, size: int) -> Slice:
        """Open a member that is itself a tar. The caller closes the slice's descriptor."""


class Slice(NamedTuple):
    """Storage for an uncompressed tar that begins at `start` in an open file."""

    descriptor: int
    start: int

    def read(self, path: str, offset: int, size: int) -> Iterator[bytes]:
        return read_range(self.descriptor, self.start + offset, size)

    def inner(self, path: str, offset: int, size: int) -> Slice:
        return Slice(os.dup(self.descriptor), self.start + offset)

    def head(self, size: int, trust: Trust) -> Head:
        """Read the first three files of this tar of `size` bytes, and check its root against `trust`."""
        steps = (self.read("", at, min(_HEAD_STEP, size - at)) for at in range(0, size, _HEAD_STEP))
        return read_head(Archive(chain.from_iterable(steps), (*self, size)), trust)


class Unpacked(NamedTuple):
    """Storage for an unpacked bundle."""

    folder: Folder

    def read(self, path: str, offset: int, size: int) -> Iterator[Chunk]:
        return self.folder.stream(path, size)

    def inner(self, path: str, offset: int, size: int) -> Slice:
        return Slice(self.folder.open(path), 0)


def _spool(descriptor: int, chunk: Chunk) -> None:
    """Write a chunk to a temporary file, with an error that names TMPDIR if that fails."""
    with attempting("write a temporary file (TMPDIR chooses where)"):
        write_all(descriptor, chunk)


class StreamedTar:
    """Storage for a compressed or piped tar. It is copied to a temporary file, only as far as it is read.

    If the stream can be restarted with `again`, a long range that is skipped is not copied. Reading that range later
    restarts the stream and copies everything, so no order of reads costs more than two passes.
    """

    def __init__(self, chunks: Iterator[bytes], again: Callable[[], Iterator[bytes]] | None, descriptor: int) -> None:
        self._cursor, self._again, self._descriptor = Cursor(chunks), again, descriptor
        self._kept_from = 0
        self._lock = threading.Lock()

    def _keep(self, offset: int, end: int) -> None:
        """Make sure that the temporary file holds the bytes from `offset` to `end`."""
        with self._lock:
            if self._again and offset < self._kept_from:
                self._cursor, self._again, self._kept_from = Cursor(self._again()), None, 0
            cursor = self._cursor
            if self._again and offset - cursor.position > _SKIPPED_BYTES:
                self._kept_from = cursor.position + sum(map(len, cursor.pieces(offset - cursor.position)))
            os.lseek(self._descriptor, cursor.position, os.SEEK_SET)
            for piece in cursor.pieces(max(end - cursor.position, 0)):
                _spool(self._descriptor, piece)

    def read(self, path: str, offset: int, size: int) -> Iterator[bytes]:
        for start in range(offset, offset + size, CHUNK):
            end = min(start + CHUNK, offset + size)
            self._keep(start, end)
            yield from read_range(self._descriptor, start, end - start)
            if self._cursor.position < end:
                return

    def inner(self, path: str, offset: int, size: int) -> Slice:
        self._keep(offset, offset + size)
        return Slice(os.dup(self._descriptor), offset)


def verify_stored(
    path: Path,
    trust: Trust,
    source_keys: tuple[PublicKey, ...],
    progress: Progress,
    held: ExitStack,
    temporary: Callable[[], BinaryIO] | None = None,
) -> tuple[Verified, Storage, bool]:
    """Verify the bundle at `path`. Return (result, storage, compressed). The storage lasts as long as `held`.

    The storage of a compressed or piped tar is usable only if `temporary` is given, to make a file to expand it into.
    """
    if is_unpacked(path):
        folder = Folder(held.enter_context(Tree(path, links=True)), path)
        return verify_container(folder, trust, source_keys), Unpacked(folder), False
    file = held.enter_context(open_tar(path))
    descriptor, size = file.fileno(), os.fstat(file.fileno()).st_size
    chunks, compressed = uncompressed(reporting(read_chunks(descriptor), progress, "Verifying", size or None))
    in_order = compressed or path == STDIN or not size or not file.seekable()  # A device gives its size as 0.
    extent = None if in_order else (descriptor, 0, size)
    # A thread that reads ahead would keep workers from being forked.
    with closing(ahead(chunks)) if in_order or not may_fork() else nullcontext(chunks) as chunks:
        if in_order and temporary:
            descriptor = held.enter_context(temporary()).fileno()
            chunks = passing_to(chunks, partial(_spool, descriptor))
        verified = verify_container(Archive(chunks, extent, progress), trust, source_keys)
    if is_deposit(path):
        with Tree(path, links=True) as tree:
            check_copies(tree, verified.deposited)
    return verified, Slice(descriptor, 0), compressed

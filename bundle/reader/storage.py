"""Access to a bundle's bytes in a tar file, a compressed file, a pipe or a folder. The callers check the bytes."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from evibag.bundle import paths
from evibag.bundle.archive.containers import Folder, uncompressed
from evibag.bundle.verifier.deposit_check import check_copies, is_deposit
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.arguments import open_named
from evibag.cas.base.digest import Chunk
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.files import write_all
from evibag.cas.base.parallel import may_fork
from evibag.cas.base.streams import CHUNK, Cursor, Progress, ahead, read_chunks, read_range, reporting
from evibag.cas.base.tree import Tree

STDIN = Path("-")
_SKIPPED_BYTES = 64 << 20


def is_unpacked(path: Path) -> bool:
    """True if `path` is an unpacked bundle: a folder that is not a deposit."""
    return path != STDIN and os.path.isdir(path) and not is_deposit(path)


def open_tar(path: Path) -> BinaryIO:
    """Open the bundle's file: `path` itself, the study in a deposit folder, or standard input."""
    if path == STDIN:
        return open(0, "rb", closefd=False)
    return open_named(path / paths.DEPOSITED if is_deposit(path) else path)


@contextmanager
def tar_chunks(
    path: Path, progress: Progress
) -> Iterator[tuple[Iterator[bytes], BinaryIO, tuple[int, int, int] | None, bool]]:
    """Open a bundle's file for one pass, and provide (chunks, file, extent, compressed).

    `chunks` is the uncompressed tar. `extent` is (descriptor, offset, size) if the tar allows random access, else None.
    """
    with open_tar(path) as file, attempting(f"read {shown(path)}"):
        size = os.fstat(file.fileno()).st_size
        chunks, compressed = uncompressed(reporting(read_chunks(file.fileno()), progress, "Verifying", size or None))
        in_order = compressed or path == STDIN or not size or not file.seekable()  # A device gives its size as 0.
        # A thread that reads ahead would keep workers from being forked.
        with closing(ahead(chunks)) if in_order or not may_fork() else nullcontext(chunks) as read:
            yield read, file, None if in_order else (file.fileno(), 0, size), compressed


def check_deposit(path: Path, verified: Verified) -> Verified:
    """If `path` is a deposit folder, check its loose copies of the study's files. Return `verified`."""
    if is_deposit(path):
        with Tree(path, links=True) as tree, attempting(f"read {shown(path)}"):
            check_copies(tree, verified.deposited)
    return verified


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


class Unpacked(NamedTuple):
    """Storage for an unpacked bundle."""

    folder: Folder

    def read(self, path: str, offset: int, size: int) -> Iterator[Chunk]:
        return self.folder.stream(path, size)

    def inner(self, path: str, offset: int, size: int) -> Slice:
        return Slice(self.folder.open(path), 0)


def spool(descriptor: int, chunk: Chunk) -> None:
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
                spool(self._descriptor, piece)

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

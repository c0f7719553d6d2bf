"""Access to a bundle's bytes in a tar file, a compressed file, a pipe, a folder or at a URL.

`verify_stored` checks them all in one pass. A `Storage` gives random access, and leaves the checking to its caller.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol

from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.profiles import limits
from evibag.bundle.reader.ranges import FileRanges, Ranges, Temporary
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.deposit_check import check_copies, is_deposit, study_in
from evibag.bundle.verifier.head import Head, read_head
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.arguments import Url, open_named
from evibag.cas.base.digest import Chunk
from evibag.cas.base.parallel import may_fork
from evibag.cas.base.streams import Progress, ahead, passing_to, read_chunks, reporting
from evibag.cas.base.tree import Tree

if TYPE_CHECKING:
    from evibag.bundle.reader.http import HttpFile

STDIN = Path("-")
HEAD_BYTES = 4 * limits.ENVELOPE_BYTES
"""A tar's first three files lie within this many bytes of its start."""
_STEP = 4096
_TAIL_BYTES = 64 << 10


def is_unpacked(path: Path) -> bool:
    """True if `path` is an unpacked bundle: a folder that is not a deposit."""
    return path != STDIN and os.path.isdir(path) and not is_deposit(path)


def open_tar(path: Path) -> BinaryIO:
    """Open the bundle's file: `path` itself, the study in a deposit folder, or standard input."""
    if path == STDIN:
        return open(0, "rb", closefd=False)
    return open_named(study_in(path) if is_deposit(path) else path)


def open_url(url: Url, progress: Progress, *, whole: bool) -> closing[HttpFile]:
    """Make the first request for the file at `url`: for all of it, or else to read it in ranges."""
    from evibag.bundle.reader.http import HttpFile  # Only a URL pays for loading this, with `ssl` and `email`.

    return closing(HttpFile(url, progress, whole=whole))


class Storage(Protocol):
    """Random access to the files of a bag. A folder uses their paths, and a tar their offsets."""

    def read(self, path: str, offset: int, size: int) -> Iterator[Chunk]:
        """Yield a file's bytes. Yields fewer than `size` if the tar ends first."""

    def inner(self, path: str, offset: int, held: ExitStack) -> Slice:
        """Open a member that is itself a tar. It lasts as long as `held`, even if this storage is closed first."""


class _Shared:
    """Open files and connections, shared by a study and its open runs. The last of those to close closes them."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources, self._holders, self._lock = resources, 0, threading.Lock()

    def hold(self, held: ExitStack) -> None:
        with self._lock:
            self._holders += 1
        held.callback(self._release)

    def _release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._resources.close()


class Slice(NamedTuple):
    """Storage for an uncompressed tar that begins at `start` in `ranges`."""

    ranges: Ranges
    start: int
    shared: _Shared

    @classmethod
    def of(cls, ranges: Ranges, resources: ExitStack) -> Slice:
        """Return storage for all of `ranges`. What `resources` holds now stays open while an inner tar needs it."""
        shared = _Shared(resources.pop_all())
        shared.hold(resources)
        return cls(ranges, 0, shared)

    def read(self, path: str, offset: int, size: int) -> Iterator[bytes]:
        return self.ranges.read(self.start + offset, size)

    def inner(self, path: str, offset: int, held: ExitStack) -> Slice:
        self.shared.hold(held)
        return self._replace(start=self.start + offset)

    def head(self, size: int, trust: Trust, tail: Callable[[int], bytes] | None = None) -> Head:
        """Read the first three files of this tar of `size` bytes, and check its root against `trust`.

        `tail`, if given, is used to read the tar's last bytes, which explain a failure.
        """
        return read_head(_SliceStart(self, size, tail), trust)


class _SliceStart(Archive):
    """The start of a tar that allows random access, so that explaining a failure does not read all of it."""

    def __init__(self, tar: Slice, size: int, tail: Callable[[int], bytes] | None) -> None:
        self._tar, self._size, self._tail = tar, size, tail
        steps = (tar.read("", at, min(_STEP, size - at)) for at in range(0, min(size, HEAD_BYTES), _STEP))
        super().__init__(chain.from_iterable(steps))

    def last_bytes(self) -> bytes:
        if self._tail:
            return self._tail(_TAIL_BYTES)
        return b"".join(self._tar.read("", max(self._size - _TAIL_BYTES, 0), min(self._size, _TAIL_BYTES)))


class Download(Archive):
    """A tar that is arriving from a URL. After a wrong key or pin, little more is downloaded to explain the error."""

    skimmed_bytes = 64 << 20

    def __init__(self, tar: Iterator[bytes], remote: HttpFile | None = None) -> None:
        """`remote`, if given, is asked for the end of a tar that is too long to skim."""
        self._remote = remote
        super().__init__(tar)

    def last_bytes(self) -> bytes:
        return super().last_bytes() or (self._remote.tail(_TAIL_BYTES) if self._remote else b"")


CLOSED = Slice(FileRanges(-1), 0, _Shared(ExitStack()))
"""The storage of a closed bundle, on which every read fails."""


class Unpacked(NamedTuple):
    """Storage for an unpacked bundle."""

    folder: Folder

    def read(self, path: str, offset: int, size: int) -> Iterator[Chunk]:
        return self.folder.stream(path, size)

    def inner(self, path: str, offset: int, held: ExitStack) -> Slice:
        held.callback(os.close, descriptor := self.folder.open(path))
        return Slice.of(FileRanges(descriptor), held)


def verify_stored(
    path: Path | Url,
    trust: Trust,
    source_keys: tuple[PublicKey, ...],
    progress: Progress,
    held: ExitStack,
    *,
    keep: bool = False,
) -> tuple[Verified, Storage, bool]:
    """Verify the bundle at `path`. Return (result, storage, compressed). The storage lasts as long as `held`.

    With `keep`, a tar that is compressed, piped or at a URL is copied to a temporary file, for the storage to read.
    """
    copy = Temporary(held)

    def verified_stream(tar: Iterator[bytes], remote: HttpFile | None = None) -> Verified:
        kept = passing_to(tar, partial(copy.write, None)) if keep else tar
        return verify_container(Download(kept, remote) if remote else Archive(kept), trust, source_keys)

    if isinstance(path, Url):
        with open_url(path, progress, whole=True) as remote:
            chunks, compressed = uncompressed(reporting(remote.read(0), progress, "Verifying", remote.size))
            return verified_stream(chunks, remote), Slice.of(copy, held), compressed
    if is_unpacked(path):
        folder = Folder(held.enter_context(Tree(path, links=True)), path)
        verified = verify_container(folder, trust, source_keys)
        return replace(verified, not_checked=folder.not_checked), Unpacked(folder), False
    file = held.enter_context(open_tar(path))
    descriptor, size = file.fileno(), os.fstat(file.fileno()).st_size
    chunks, compressed = uncompressed(reporting(read_chunks(descriptor), progress, "Verifying", size or None))
    in_order = compressed or path == STDIN or not size or not file.seekable()  # A device gives its size as 0.
    # A thread that reads ahead would keep workers from being forked.
    with closing(ahead(chunks)) if in_order or not may_fork() else nullcontext(chunks) as chunks:
        if in_order:
            verified = verified_stream(chunks)
        else:
            verified = verify_container(Archive(chunks, (descriptor, 0, size), progress), trust, source_keys)
    if is_deposit(path):
        verified = replace(verified, not_checked=check_copies(path, verified.deposited))
    return verified, Slice.of(copy if in_order else FileRanges(descriptor), held), compressed

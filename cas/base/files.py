"""Writing files durably, and temporary files and folders that are cleaned up even after a crash.

A process holds a lock on each temporary entry that it makes. The kernel frees the lock when the process dies, so
`sweep` can tell an abandoned entry from one in use.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from evibag.cas.base.digest import Chunk
from evibag.cas.base.parallel import in_threads

# How a file system refuses `F_FULLFSYNC`, as network shares do.
_NO_FULL_FSYNC = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)


@contextmanager
def open_descriptor(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Open a file or a folder for the length of the block. A file that this creates is owner-only."""
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: Chunk) -> None:
    """Write all of `data`, however little each system call takes."""
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def write_new(path: str, chunks: Iterable[Chunk]) -> None:
    """Create an owner-only file that does not exist yet, from its chunks."""
    with open_descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
        for chunk in chunks:
            write_all(descriptor, chunk)


def flush(descriptor: int) -> None:
    """Make what was written durable. On macOS `fsync` stops at the drive's cache, and `F_FULLFSYNC` does not."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _NO_FULL_FSYNC:
                raise
    os.fsync(descriptor)


def sync(path: Path | str) -> None:
    """Make a file, or a folder's entries, durable."""
    with open_descriptor(path) as descriptor:
        flush(descriptor)


def sync_all(paths: Sequence[Path | str]) -> None:
    """Make many files and folders durable."""

    def sync_share(share: Sequence[Path | str]) -> None:
        for path in share:
            with open_descriptor(path) as descriptor:
                os.fsync(descriptor)

    # Side by side, many small files share each commit of the file system's journal.
    list(in_threads(sync_share, [paths[start::8] for start in range(8)], 8))
    # Emptying the drive's cache once serves them all.
    if paths:
        sync(paths[-1])


def make_folders(folder: Path) -> None:
    """Create `folder` and its missing parents, each owner-only and durable."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync(folder.parent)


_NAME = re.compile(r"\.evibag-[0-9a-f]{24}\.tmp")


def is_scratch(name: str) -> bool:
    """True for the name of a temporary file or folder of evibag's own."""
    return bool(_NAME.fullmatch(name))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch(parent: Path, *, folder: bool) -> Iterator[tuple[Path, int]]:
    """Make a randomly named file or folder in `parent`; yield its path and descriptor; remove it."""
    while True:
        path = parent / f".evibag-{os.urandom(12).hex()}.tmp"
        if folder:
            path.mkdir(0o700)
        try:
            descriptor = os.open(path, os.O_RDONLY if folder else os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except FileNotFoundError:
            if folder:
                continue
            raise
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Another process may have swept it in the moment before the lock was taken.
            if path.exists():
                yield path, descriptor
                return
        finally:
            _remove(path)
            os.close(descriptor)


def sweep(parent: Path) -> list[Path]:
    """Remove the temporary entries that this user's dead processes left in `parent`. Return those still in use."""
    live = []
    for name in filter(is_scratch, os.listdir(parent)):
        path = parent / name
        with suppress(OSError), open_descriptor(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.fstat(descriptor).st_uid == os.geteuid():
                    _remove(path)
            except BlockingIOError:
                live.append(path)
    return live


@contextmanager
def private_folder() -> Iterator[Path]:
    """Yield a new owner-only folder in the system's temporary folder, and remove it afterwards."""
    import tempfile  # Slow to import, and most commands never need it.

    sweep(temporary := Path(tempfile.gettempdir()))
    with scratch(temporary, folder=True) as (folder, _):
        yield folder

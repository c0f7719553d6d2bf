"""Writing files and folders fully and durably."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from evibag.cas.base.digest import Chunk

# What a file system without it answers, as network shares do.
_NO_FULL_FSYNC = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)


def write_all(descriptor: int, data: Chunk) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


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


def _on_opened(path: Path | str, action: Callable[[int], None]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        action(descriptor)
    finally:
        os.close(descriptor)


def sync(path: Path | str) -> None:
    _on_opened(path, flush)


def sync_all(paths: Sequence[Path | str]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    def sync_share(share: Sequence[Path | str]) -> None:
        for path in share:
            _on_opened(path, os.fsync)

    # Side by side, many small files share each commit of the file system's journal.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sync_share, [paths[start::8] for start in range(8)]))
    # Emptying the drive's cache once serves them all.
    if paths:
        sync(paths[-1])


def make_folders(folder: Path) -> None:
    """Create `folder` and its missing parents, each owner-only and durable."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync(folder.parent)

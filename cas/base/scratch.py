"""Owner-only working files and folders that cannot outlive their process for long.

The owner holds a lock on each, and the kernel frees it when the owner dies, so `sweep` can tell
litter from work in progress.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAME = re.compile(r"\.evibag-[0-9a-f]{24}\.tmp")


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
    """Remove what dead processes of this user left in `parent`, and return what is still in use."""
    live = []
    for name in filter(_NAME.fullmatch, os.listdir(parent)):
        path = parent / name
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.fstat(descriptor).st_uid == os.geteuid():
                    _remove(path)
            except BlockingIOError:
                live.append(path)
            finally:
                os.close(descriptor)
    return live

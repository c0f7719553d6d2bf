"""Writing files and folders fully and durably."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from evibag.cas.base.digest import Chunk


def write_all(descriptor: int, data: Chunk) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: Sequence[Path | str]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    def sync_share(share: Sequence[Path | str]) -> None:
        for path in share:
            sync(path)

    # Side by side, many small files share each commit of the file system's journal.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sync_share, [paths[start::8] for start in range(8)]))


def make_folders(folder: Path) -> None:
    """Create `folder` and its missing parents, each owner-only and durable."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync(folder.parent)

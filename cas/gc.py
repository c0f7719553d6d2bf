"""Keeping the store sound and small.

Trimming spares whatever was used since the oldest running process began, so it needs no lock and
never stalls an export. An export that loses an object all the same rebuilds it.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from evibag.cas.base.digest import Digest
from evibag.cas.base.files import sweep
from evibag.cas.base.streams import Progress, silent
from evibag.cas.results import PARTIAL_RESULTS, all_results, load, recorded_keys, result_path
from evibag.cas.store import GROWTH_UNIT, Store

_OBJECT_PATH = re.compile(r".*/objects/([0-9a-f]{2})/([0-9a-f]{62})")


class Entry(NamedTuple):
    """One file in the store, with the time of its last use."""

    used: float
    size: int
    path: str
    digest: Digest | None
    """None for a result."""


@dataclass(frozen=True)
class Removed:
    """What a pass over the store removed, and the bytes that it left."""

    files: int
    size: int
    kept_size: int


def entries(store: Store) -> Iterator[Entry]:
    """Yield every object, result and partial result."""
    folders = [entry.path for entry in os.scandir(store.root / "objects") if entry.is_dir(follow_symlinks=False)]
    paths = [f"{folder}/{name}" for folder in folders for name in os.listdir(folder)]
    named = [(m[0], Digest(f"sha256:{m[1]}{m[2]}")) for m in map(_OBJECT_PATH.fullmatch, paths) if m]
    records = [*(result_path(store, key) for key in recorded_keys(store)), *store.root.glob(f"{PARTIAL_RESULTS}/*")]
    for path, digest in [*named, *((str(record), None) for record in records)]:
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            yield Entry(status.st_mtime, status.st_size, path, digest)


def _remove(doomed: Iterable[Entry], total: int) -> Removed:
    files = size = 0
    for entry in doomed:
        with suppress(FileNotFoundError):
            os.unlink(entry.path)
        files, size = files + 1, size + entry.size
    return Removed(files, size, total - size)


def _others_began(store: Store) -> float:
    """Return when the earliest of the store's other users opened it, or infinity if there is none."""
    starts = [math.inf]
    for work in sweep(store.root / "work"):
        if work != store.work:
            with suppress(FileNotFoundError):
                starts.append((work / "since").stat().st_mtime)
    return min(starts)


def is_in_use(store: Store) -> bool:
    """True if another process, or another call in this one, has the store open."""
    return _others_began(store) < math.inf


def trim(store: Store, *, max_size: int | None = None, max_age: float | None = None) -> Removed:
    """Remove what has been unused for `max_age` seconds, then the least recently used down to `max_size`."""
    found = sorted(entries(store), key=lambda entry: entry.used)
    total = left = sum(entry.size for entry in found)
    spared = _others_began(store)
    stale = -math.inf if max_age is None else time.time() - max_age
    doomed = []
    for entry in found:
        if entry.used >= spared or (entry.used > stale and (max_size is None or left <= max_size)):
            break
        doomed.append(entry)
        left -= entry.size
    return _remove(doomed, total)


def keep_under(store: Store, cap: int) -> None:
    """Trim to `cap`, scanning only once a sixteenth of it has been written since the last time."""
    growth, slack = store.root / "growth", cap // 16
    with suppress(FileNotFoundError):
        if growth.stat().st_size * GROWTH_UNIT >= slack and trim(store, max_size=cap - slack).kept_size <= cap - slack:
            growth.unlink()


def forget(store: Store, origin: Collection[Digest]) -> Removed:
    """Remove every result that came from `origin`, with its objects, and every file that no result owns.

    So all partial results go too, whichever source they came from.
    """
    own: set[str] = set()
    others: set[str] = set()
    for result in all_results(store):
        paths = others if {*result.origin, *result.made_from}.isdisjoint(origin) else own
        paths.add(result_path(store, result.parts.key))
        paths.update(map(store.path_of, result.objects))
    found = list(entries(store))
    doomed = (entry for entry in found if entry.path in own or entry.path not in others)
    return _remove(doomed, sum(entry.size for entry in found))


def check(store: Store, progress: Progress = silent) -> Removed:
    """Check every object and result, and remove the damaged ones."""
    found = list(entries(store))
    total, done = sum(entry.size for entry in found), 0
    bad = {result_path(store, key) for key in recorded_keys(store) if load(store, key) is None}
    for entry in found:
        if entry.digest and not store.is_sound(entry.digest):
            bad.add(entry.path)
        progress("Checking the store", done := done + entry.size, total)
    return _remove((entry for entry in found if entry.path in bad), total)

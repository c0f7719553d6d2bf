"""A snapshot of a run's files as they were read, by which a later export can tell that they are unchanged.

A snapshot has a line for each path: the path, its digest and its signature, with tabs between. An absent file has
neither of the last two. A file is hashed again if its signature differs, or if it was too new to have one. No path
holds a control character.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator

from evibag.cas.base.digest import digest_of_chunks
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.parallel import in_parallel
from evibag.cas.base.streams import ahead, read_chunks
from evibag.cas.base.tree import Tree, settled_signature, signature_of
from evibag.sources.run_archive import RunArchive

_BLOCK = 2 << 20  # About 10,000 lines: enough work to be worth sending to a worker.


def snapshot_line(name: str, digest: str = "", signature: str = "") -> bytes:
    """Return the line for one path. Without a digest, it says that the file was absent."""
    return f"{name}\t{digest}\t{signature}\n".encode(errors="surrogateescape")


def _parsed(block: bytes) -> list[list[str]]:
    return [line.split("\t") for line in block.decode(errors="surrogateescape").split("\n")[:-1]]


def _rehashed(tree: Tree, name: str, digest: str) -> str | None:
    """Return the file's signature now, or None if it no longer has this digest."""
    now = time.time_ns()
    if (opened := tree.open(name)) is None:
        return None
    descriptor, status = opened
    try:
        if digest_of_chunks(ahead(read_chunks(descriptor))) != digest:
            return None
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return settled_signature(status, now) or ""


def _new_signatures_in_folder(tree: Tree, block: bytes) -> dict[str, str] | None:
    """Return the signatures that changed while the bytes did not, or None if any file differs."""
    changes = {}
    for name, digest, signature in _parsed(block):
        status = tree.status(name)
        if status is None or stat.S_ISDIR(status.st_mode):
            if digest:
                return None
        elif signature != signature_of(status):
            if not digest or (now := _rehashed(tree, name, digest)) is None:
                return None
            if now != signature:
                changes[name] = now
    return changes


def _new_signatures_in_archive(archive: RunArchive, snapshot: bytes) -> dict[str, str] | None:
    lines = _parsed(snapshot)
    if {signature for _, digest, signature in lines if digest} == {archive.signature}:
        return {}
    changes = {}
    for name, digest, _ in lines:
        member = archive.members.get(name)
        if (digest_of_chunks(archive.contents(member)) if member else "") != digest:
            return None
        if member and archive.signature:
            changes[name] = archive.signature
    return changes


def _blocks(snapshot: bytes) -> Iterator[slice]:
    start = 0
    while start < len(snapshot):
        end = snapshot.find(b"\n", start + _BLOCK) + 1 or len(snapshot)
        yield slice(start, end)
        start = end


def recheck(snapshot: bytes, files: Tree | RunArchive) -> bytes | None:
    """Compare a run with its snapshot. Return None if it differs, else the snapshot with today's signatures."""
    changes: dict[str, str] = {}
    try:
        if isinstance(files, Tree):
            found = in_parallel(lambda block: _new_signatures_in_folder(files, snapshot[block]), _blocks(snapshot))
        else:
            found = iter([_new_signatures_in_archive(files, snapshot)])
        for more in found:
            if more is None:
                return None
            changes |= more
    except EvibagError:
        return None  # Gathering will meet the same fault, and give the verdict of a cold run.
    if not changes:
        return snapshot
    return b"".join(
        b"".join(
            [snapshot_line(name, digest, changes.get(name, was)) for name, digest, was in _parsed(snapshot[block])]
        )
        for block in _blocks(snapshot)
    )

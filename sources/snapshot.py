"""What a run looked like when its closure was gathered, so a rerun can tell that it still does.

A file is hashed again when its size, mtime, ctime or inode changed, or when its timestamps were
too recent to tell (Git's "racily clean" case). A file that was absent is looked for again. An
archive has one such signature for all its members.

A witness is a line for each name: the name, its digest and its signature, with tabs between. An absent
file has neither, and one that was too new has no signature. No name holds a control character.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from itertools import islice
from threading import Lock
from typing import TYPE_CHECKING

from evibag.cas.base.digest import Digest, digest_of, digest_of_chunks
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.parallel import in_parallel
from evibag.cas.base.streams import ahead, read_chunks
from evibag.cas.base.tree import Tree

if TYPE_CHECKING:
    from evibag.sources.run_archive import RunArchive

RACY_NS = 2_100_000_000  # The coarsest common file systems keep times to two seconds.
_BLOCK = 2 << 20  # About 10,000 lines, which pay for a worker.


def _signature(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {status.st_nlink}"


def settled_signature(status: os.stat_result, opened_at: int) -> str | None:
    """What would differ if the file changed, or None if it is too new for that to be sure."""
    since = opened_at - RACY_NS
    return None if status.st_mtime_ns > since or status.st_ctime_ns > since else _signature(status)


def _joined(lines: list[str]) -> bytes:
    return "".join(lines).encode(errors="surrogateescape")


def _split(block: bytes) -> list[list[str]]:
    return [line.split("\t") for line in block.decode(errors="surrogateescape").split("\n")[:-1]]


class Witness:
    """It shares its names and digests with the closure, and keeps the signatures as one text, to save memory."""

    def __init__(self) -> None:
        self._absent: set[str] = set()
        self._names: list[str] = []
        self._digests: list[Digest] = []
        self._signatures = bytearray()
        self._lock = Lock()

    def absent(self, name: str) -> None:
        self._absent.add(name)

    def present(self, name: str, digest: Digest, signature: str | None) -> None:
        with self._lock:
            self._names.append(name)
            self._digests.append(digest)
            self._signatures += f"{signature or ''}\n".encode()

    def _absences(self) -> bytes:
        return _joined([f"{name}\t\t\n" for name in sorted(self._absent)])

    def found(self) -> Digest:
        """A digest of which files were there. The seal fixes all the rest, so it is enough to say which were not."""
        return digest_of(self._absences())

    def encode(self) -> Iterator[bytes]:
        yield self._absences()
        seen = zip(self._names, self._digests, self._signatures.decode().splitlines(), strict=True)
        while lines := [f"{name}\t{digest}\t{signature}\n" for name, digest, signature in islice(seen, 1024)]:
            yield _joined(lines)


def _rehashed(tree: Tree, name: str, digest: str) -> str | None:
    """The file's signature now, or None unless it still has this digest."""
    now = time.time_ns()
    opened = tree.open(name)
    if opened is None:
        return None
    try:
        same = digest_of_chunks(ahead(read_chunks(opened[0]))) == digest
    except OSError:
        return None
    finally:
        os.close(opened[0])
    return settled_signature(opened[1], now) or "" if same else None


def _changes_in_folder(tree: Tree, block: bytes) -> dict[str, str] | None:
    changes = {}
    for name, digest, signature in _split(block):
        status = tree.status(name)
        if status is None or stat.S_ISDIR(status.st_mode):
            if digest:
                return None
        elif signature != _signature(status):
            if not digest or (now := _rehashed(tree, name, digest)) is None:
                return None
            if now != signature:
                changes[name] = now
    return changes


def _changes_in_archive(archive: RunArchive, block: bytes) -> dict[str, str] | None:
    seen = _split(block)
    if {signature for _, digest, signature in seen if digest} == {archive.signature}:
        return {}
    changes = {}
    for name, digest, _ in seen:
        member = archive.members.get(name)
        if (digest_of_chunks(archive.contents(member)) if member else "") != digest:
            return None
        if member and archive.signature:
            changes[name] = archive.signature
    return changes


def _blocks(witness: bytes) -> Iterator[slice]:
    start = 0
    while start < len(witness):
        end = witness.find(b"\n", start + _BLOCK) + 1 or len(witness)
        yield slice(start, end)
        start = end


def recheck(witness: bytes, files: Tree | RunArchive) -> bytes | None:
    """None if the run differs. Otherwise the witness, with the signatures that have changed brought up to date."""
    if isinstance(files, Tree):
        found = in_parallel(lambda block: _changes_in_folder(files, witness[block]), _blocks(witness))
    else:
        found = (_changes_in_archive(files, block) for block in [witness])
    changes: dict[str, str] = {}
    try:
        for more in found:
            if more is None:
                return None
            changes |= more
    except EvibagError:
        return None  # Gathering meets the same trouble, and gives the verdict of a cold run.
    if not changes:
        return witness
    return b"".join(
        _joined([f"{name}\t{digest}\t{changes.get(name, was)}\n" for name, digest, was in _split(witness[block])])
        for block in _blocks(witness)
    )

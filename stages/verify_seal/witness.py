"""What a run looked like when its closure was gathered, so a rerun can tell that it still does.

A file is hashed again when its size, mtime, ctime or inode changed, or when its timestamps were
too recent to tell (Git's "racily clean" case). A file that was absent is looked for again. An
archive has one such signature for all its members.
"""

from __future__ import annotations

import json
import os
import stat
import time
from typing import TYPE_CHECKING

from evibag.cas.base.digest import Digest, digest_of, digest_of_chunks
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import ahead, read_chunks
from evibag.cas.base.tree import Tree

if TYPE_CHECKING:
    from evibag.stages.verify_seal.run_archive import RunArchive

RACY_NS = 2_100_000_000  # The coarsest common file systems keep times to two seconds.


def _signature(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {status.st_nlink}"


def settled_signature(status: os.stat_result, opened_at: int) -> str | None:
    """What would differ if the file changed, or None if it is too new for that to be sure."""
    return None if max(status.st_mtime_ns, status.st_ctime_ns) > opened_at - RACY_NS else _signature(status)


class Witness:
    def __init__(self, data: bytes = b"{}") -> None:
        self._seen: dict[str, str | None] = json.loads(data)
        """By name: None if absent, else the digest followed by the signature, if that can be relied on."""

    def encode(self) -> bytes:
        return json.dumps(self._seen).encode()

    def found(self) -> Digest:
        """A digest of which files were there, and with what bytes."""
        return digest_of(json.dumps(sorted((name, seen[:71]) for name, seen in self._seen.items() if seen)).encode())

    def absent(self, name: str) -> None:
        self._seen[name] = None

    def present(self, name: str, digest: Digest, signature: str | None) -> None:
        self._seen[name] = f"{digest} {signature}" if signature else digest

    def recheck(self, files: Tree | RunArchive) -> bool | None:
        """None if the run differs. Otherwise, whether this witness was brought up to date on the way."""
        try:
            return self._recheck_folder(files) if isinstance(files, Tree) else self._recheck_archive(files)
        except EvibagError:
            return None  # Gathering meets the same trouble, and gives the verdict of a cold run.

    def _recheck_archive(self, archive: RunArchive) -> bool | None:
        if {seen[72:] for seen in self._seen.values() if seen} == {archive.signature}:
            return False
        for name, seen in self._seen.items():
            member = archive.members.get(name)
            digest = digest_of_chunks(archive.contents(member)) if member else None
            if digest != (seen and seen[:71]):
                return None
            if digest:
                self.present(name, digest, archive.signature)
        return archive.signature is not None

    def _recheck_folder(self, tree: Tree) -> bool | None:
        updated = False
        for name, seen in self._seen.items():
            status = tree.status(name)
            if status and stat.S_ISDIR(status.st_mode):
                status = None
            if status is None or seen is None:
                if status is not None or seen is not None:
                    return None
            elif seen[72:] != _signature(status):
                if not self._hashes_to(tree, name, Digest(seen[:71])):
                    return None
                updated |= self._seen[name] != seen
        return updated

    def _hashes_to(self, tree: Tree, name: str, digest: Digest) -> bool:
        now = time.time_ns()
        opened = tree.open(name)
        if opened is None:
            return False
        try:
            same = digest_of_chunks(ahead(read_chunks(opened[0]))) == digest
        except OSError:
            return False
        finally:
            os.close(opened[0])
        self.present(name, digest, settled_signature(opened[1], now))
        return same

"""Remembering which marker an archive holds, since reading it again may mean inflating gigabytes.

The record is keyed by the file's signature, as a witness is. It names a marker that an export has already stored,
and confers no trust: those bytes are authenticated every time.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from evibag.bundle.seals.marker import NAMES
from evibag.cas import results
from evibag.cas.base.errors import EvibagError
from evibag.cas.results import KeyParts, Result
from evibag.cas.store import open_store
from evibag.sources.authenticate import Seal
from evibag.sources.run_archive import RunArchive
from evibag.sources.run_files import find_marker


def _parts(archive: RunArchive) -> KeyParts:
    return KeyParts("archive-marker", __name__, False, {"signature": archive.signature, "names": NAMES}, {}, {}, {})


def recall_marker(archive: RunArchive, root: Path) -> None:
    """Tell the archive its marker, if the store at `root` knows it. Any trouble there is only a miss."""
    if archive.signature and root.is_dir():
        with suppress(EvibagError), open_store(root) as store:
            if known := results.recall(store, _parts(archive).key):
                ((name, digest),) = known.outputs.items()
                archive.known_marker = name, store.read(digest)


def remember_marker(archive: RunArchive, seal: Seal, root: Path) -> None:
    digest = seal.account.marker
    if archive.signature and digest and not archive.known_marker:
        with suppress(EvibagError), open_store(root) as store:
            if store.touch(digest) and (found := find_marker(archive)) and found[1] == seal.marker:
                results.record(store, Result(_parts(archive), {found[0]: digest}, [digest], seal.account.origin, 0.0))

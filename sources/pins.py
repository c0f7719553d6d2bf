"""Which of many pins belongs to which source, and which belong to none."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.trust.rules import INTEGRITY_ONLY, Trust
from evibag.bundle.verifier.head import Head, read_head
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import read_chunks
from evibag.cas.base.tree import Tree
from evibag.sources.discovery import Discovered, Found
from evibag.sources.kinds import is_bundle, seal_digests


def peek(path: Path) -> Head | None:
    """What the start of a bundle claims. None for anything else, whose own use will say what is wrong with it."""
    with suppress(EvibagError, OSError):
        if path.is_dir() and is_bundle(path):
            with Tree(path, links=True) as tree:
                return read_head(Folder(tree, path), INTEGRITY_ONLY)
        if path.is_file() and is_bundle(path):
            with path.open("rb") as file:
                return read_head(Archive(uncompressed(read_chunks(file.fileno()))[0]), INTEGRITY_ONLY)
    return None


def _claimed_digest(found: Found) -> Digest | None:
    if found.marker:
        return found.marker
    if head := peek(found.path):
        return head.root
    with suppress(EvibagError, OSError):
        return next(iter(seal_digests(found.path)), None)
    return None


class Pins:
    """Each source is still checked by whoever reads it. This only chooses the pin that it is checked against."""

    def __init__(self, trust: Trust, discovered: Discovered) -> None:
        self._trust = trust
        self._unmatched = set(trust.pins).difference(
            discovered.containers, (each.marker for each in discovered.expected)
        )

    def trust_for(self, found: Found) -> Trust:
        """A worker gets its source's own pin, not a study's worth."""
        pins = self._trust.pins
        digest = _claimed_digest(found) if pins else None
        if digest is None or (digest not in pins and pins.isdisjoint(found.vouched_by)):
            return self._trust
        self._unmatched.discard(digest)
        return replace(self._trust, pins=frozenset({digest}))

    def match(self, digests: Iterable[Digest | None]) -> None:
        self._unmatched.difference_update(digests)

    @property
    def unmatched(self) -> list[Digest]:
        return sorted(self._unmatched)

"""Working out which of the files read so far are in the closure, and why. It does no I/O.

A record's content is opaque. Even if it looks like a document, its pointers are not followed and it
can withhold nothing, since captured bytes may come from an attacker. So documents are visited after
all that point to them; pointers hold digests, so there is always such an order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import islice
from typing import TypeVar

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence.places import BLOBS, EVALUATOR, OCSF_PATH
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import Digest
from evibag.stages.verify_seal.closure.facts import Claim, Facts, strictest
from evibag.stages.verify_seal.closure.intake import File
from evibag.stages.verify_seal.closure.loose_records import Disclosure

Item = TypeVar("Item")


@lru_cache(maxsize=1024)
def _folder_is(folder: str) -> tuple[bool, bool]:
    return bool(BLOBS.search(f"{folder}/")), bool(EVALUATOR.search(f"{folder}/"))


def in_blobs(name: str) -> bool:
    return _folder_is(name.rpartition("/")[0])[0]


def in_evaluator(name: str) -> bool:
    return _folder_is(name.rpartition("/")[0])[1]


@lru_cache(maxsize=1024)
def _alone(disclosure: Disclosure) -> tuple[Disclosure]:
    return (disclosure,)


def _with(items: Collection[Item], more: Iterable[Item]) -> Collection[Item]:
    """Most files have one name, referrer and disclosure, which a tuple holds in the least room. Some have many."""
    grown = items if isinstance(items, dict) else dict.fromkeys(items)
    grown.update(dict.fromkeys(more))
    return grown if len(grown) > 1 else tuple(grown)


class Use(msgspec.Struct, gc=False):
    """Why a file is in the closure, and what the seal and the documents say about it."""

    names: Collection[str] = ()
    """Its paths in the run: first those that the seal lists, then those that pointers give."""
    referrers: Collection[Digest] = ()
    listed: int = 0
    """How many of its names the seal lists."""
    listed_by: tuple[str, ...] = ()
    producer: bool = False
    """The producer's marker binds it, directly or through documents."""
    ocsf: bool = False
    disclosures: Collection[Disclosure] = ()
    """What the records say whose content it is."""
    captured_at: set[str] | None = None
    """For a listed file, the paths at which it is a record's content. The empty path stands for all."""
    checksums: tuple[str, ...] = ()
    media_type: str | None = None
    sensitivity: str | None = None
    facts: Facts | None = None
    """What it says, unless it is opaque."""

    def bind(self, checksum: str | None, media_type: str | None) -> None:
        if checksum and not checksum.startswith("sha256:") and checksum not in self.checksums:
            self.checksums += (checksum,)
        if media_type and (self.media_type is None or media_type < self.media_type):
            self.media_type = media_type

    @property
    def opaque(self) -> bool:
        """A document that is sealed under a path of its own stays one when a record captures a copy of it."""
        if not self.disclosures:
            return self.ocsf or (bool(self.names) and all(map(in_blobs, self.names)))
        captured = self.captured_at
        if self.ocsf or not captured or "" in captured:
            return True
        return all(name in captured or in_blobs(name) for name in islice(self.names, self.listed))

    @property
    def is_document(self) -> bool:
        return bool(self.facts and self.facts.contracts)

    @property
    def role(self) -> str:
        if self.ocsf:
            return paths.OCSF
        if self.facts and self.facts.contracts:
            return self.facts.role
        if self.disclosures:
            return paths.CONTENT
        return paths.ARTIFACT if self.referrers else paths.BACKEND_FILE


class Trace:
    """A file in `unread` is taken to say nothing, as a document that an edition leaves out does."""

    def __init__(
        self,
        listings: Mapping[str, Sequence[Listing]],
        listed: Mapping[str, File],
        by_checksum: Mapping[str, File],
        unread: Container[File],
    ) -> None:
        self.uses: dict[File, Use] = {}
        self.unresolved: list[tuple[File, Claim]] = []
        self.wrong_sizes: list[tuple[File, File]] = []
        """Each file whose size a document contradicts, with that document."""
        self._listed = listed
        self._resolve = by_checksum.get
        for path, file in listed.items():
            if use := self.uses.get(file):
                use.names = _with(use.names, (path,))
                use.listed += 1
            else:
                self.uses[file] = Use((path,), listed=1)
        if ocsf := listed.get(OCSF_PATH):
            self.uses[ocsf].ocsf = True
        for authority, items in listings.items():
            only = (authority,)
            for listing in items:
                use = self.uses[listed[listing.path]]
                use.bind(listing.checksum, listing.media_type)
                if authority not in use.listed_by:
                    use.listed_by += only
                use.producer |= authority == "marker"
        for file, facts in self._in_order(by_checksum):
            holder = self.uses.get(file)
            if holder and not holder.opaque and file not in unread:
                holder.facts = facts
                for claim in facts.claims:
                    self._apply(claim, file, holder)

    def take_in_silent_files(self) -> None:
        """Give what a new trace would, after more files were read of which none says anything."""
        waiting, self.unresolved = self.unresolved, []
        for file, claim in waiting:
            self._apply(claim, file, self.uses[file])

    def _in_order(self, by_checksum: Mapping[str, File]) -> Iterator[tuple[File, Facts]]:
        """The files that say something, each after all that point to it."""
        speaking = {file: file.facts for file in by_checksum.values() if file.facts}
        pointed_from: dict[File, list[File]] = defaultdict(list)
        for file, facts in speaking.items():
            for claim in facts.claims:
                if (target := self._resolve(claim.checksum or "")) and target.facts:
                    pointed_from[target].append(file)
        for file in TopologicalSorter(pointed_from).static_order():
            yield file, speaking.pop(file)
        yield from speaking.items()

    def _apply(self, claim: Claim, file: File, holder: Use) -> None:
        target = self._resolve(claim.checksum or "")
        if target is None:
            self.unresolved.append((file, claim))
            return
        if claim.size is not None and claim.size != target.size:
            self.wrong_sizes.append((target, file))
        use = self.uses.get(target)
        if use is None:
            use = self.uses[target] = Use(claim.names, (file.digest,))
        else:
            use.names, use.referrers = _with(use.names, claim.names), _with(use.referrers, (file.digest,))
        use.bind(claim.checksum, claim.media_type)
        if claim.sensitivity:
            use.sensitivity = strictest(use.sensitivity, claim.sensitivity)
        use.producer |= holder.producer
        if claim.uri == OCSF_PATH and OCSF_PATH not in self._listed:
            use.ocsf |= not (target.facts and target.facts.contracts and use.listed_by)
        if claim.content:
            use.sensitivity = strictest(use.sensitivity, claim.content.sensitivity)
            use.disclosures = _with(use.disclosures, (claim.content,)) if use.disclosures else _alone(claim.content)
            if use.listed and (target.facts or target.unparsed):
                use.captured_at = use.captured_at or set()
                use.captured_at.update(claim.names or [""])

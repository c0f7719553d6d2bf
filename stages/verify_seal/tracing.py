"""Working out which of the files read so far are in the closure, and why. It does no I/O.

A record's content is opaque. Even if it looks like a document, its pointers are not followed and it
can withhold nothing, since captured bytes may come from an attacker. So documents are visited after
all that point to them; pointers hold digests, so there is always such an order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from evibag.bundle import paths
from evibag.bundle.evidence.places import BLOBS, OCSF_PATH, paths_of
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import Digest
from evibag.stages.verify_seal.facts import Claim, Disclosure, Facts, strictest
from evibag.stages.verify_seal.intake import File


@dataclass(slots=True)
class Use:
    """Why a file is in the closure, and what the seal and the documents say about it."""

    names: list[str]
    """Its paths in the run: first those that the seal lists, then those that pointers give."""
    referrers: list[Digest]
    listed: int = 0
    """How many of its names the seal lists."""
    listed_by: tuple[str, ...] = ()
    producer: bool = False
    """The producer's marker binds it, directly or through documents."""
    ocsf: bool = False
    disclosures: tuple[Disclosure, ...] = ()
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
        if media_type:
            self.media_type = min(media_type, self.media_type or media_type)

    @property
    def opaque(self) -> bool:
        """A document that is sealed under a path of its own stays one when a record captures a copy of it."""
        if not self.disclosures:
            return self.ocsf or (bool(self.names) and all(map(BLOBS.search, self.names)))
        captured = self.captured_at
        if self.ocsf or not captured or "" in captured:
            return True
        return all(name in captured or BLOBS.search(name) for name in self.names[: self.listed])

    @property
    def is_document(self) -> bool:
        return bool(self.facts and self.facts.contracts)

    @property
    def role(self) -> str:
        if self.ocsf:
            return paths.OCSF
        if self.facts and self.facts.contracts:
            return self.facts.role
        return paths.CONTENT if self.disclosures else paths.ARTIFACT if self.referrers else paths.BACKEND_FILE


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
            use = self._use(file)
            use.names.append(path)
            use.listed += 1
            use.ocsf |= path == OCSF_PATH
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

    def _use(self, file: File) -> Use:
        return self.uses.get(file) or self.uses.setdefault(file, Use([], []))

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
        use, names = self._use(target), paths_of(claim.uri)
        use.bind(claim.checksum, claim.media_type)
        use.sensitivity = strictest(use.sensitivity, claim.sensitivity)
        use.producer |= holder.producer
        if names != use.names[-1:]:
            use.names += names
        if claim.uri == OCSF_PATH and OCSF_PATH not in self._listed:
            use.ocsf |= not (target.facts and target.facts.contracts and use.listed_by)
        if not use.referrers or use.referrers[-1] != file.digest:
            use.referrers.append(file.digest)
        if claim.content:
            use.sensitivity = strictest(use.sensitivity, claim.content.sensitivity)
            if claim.content not in use.disclosures:
                use.disclosures += (claim.content,)
            if use.listed and (target.facts or target.unparsed):
                use.captured_at = use.captured_at or set()
                use.captured_at.update(names or [""])

"""Working out which of the files read so far are in the closure, and why. It does no I/O.

A record's content is opaque. Even if it looks like a document, its pointers are not followed and it
can withhold nothing, since captured bytes may come from an attacker. So documents are visited after
all that point to them; pointers hold digests, so there is always such an order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from urllib.parse import unquote

from evibag.bundle import paths
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import Digest
from evibag.cas.base.tree import is_relative_path
from evibag.stages.verify_seal.facts import Claim, strictest
from evibag.stages.verify_seal.intake import File

OCSF_PATH = "mcp-side/ocsf.jsonl"


@dataclass(slots=True)
class Use:
    """Why a file is in the closure, and what the seal and the documents say about it."""

    listed_by: tuple[str, ...] = ()
    producer: bool = False
    """The producer's marker binds it, directly or through documents."""
    ocsf: bool = False
    content: bool = False
    own_paths: frozenset[str] | None = None
    """For a listed file that is also a record's content: the paths at which it is sealed in its own right."""
    referrers: list[Digest] = field(default_factory=list)
    checksums: tuple[str, ...] = ()
    media_type: str | None = None
    sensitivity: str | None = None
    labels: tuple[str, ...] = ()

    def bind(self, checksum: str | None, media_type: str | None) -> None:
        if checksum and not checksum.startswith("sha256:") and checksum not in self.checksums:
            self.checksums += (checksum,)
        if media_type:
            self.media_type = min(media_type, self.media_type or media_type)

    def disclose(self, sensitivity: str | None, labels: tuple[str, ...]) -> None:
        self.sensitivity = strictest(self.sensitivity, sensitivity)
        if labels and labels != self.labels:
            self.labels = tuple(sorted({*labels, *self.labels}))

    @property
    def withheld(self) -> bool:
        return "withheld" in self.labels

    @property
    def opaque(self) -> bool:
        """A sealed document stays one when a record captures a copy of it, unless the record withholds that."""
        return self.ocsf or (self.content and (not self.own_paths or self.withheld))


def paths_of(uri: str | None) -> list[str]:
    """A URI as run-relative paths. One with a scheme, an absolute one, or one that climbs gives none."""
    if uri is None or ":" in uri.partition("/")[0]:
        return []
    path = uri.removeprefix("./")
    return [name for name in ((path, unquote(path)) if "%" in path else (path,)) if is_relative_path(name)]


def is_left_out_as_secret(file: File, use: Use) -> bool:
    if file.omitted:
        return file.omitted == Limitation.SECRET_OMITTED.code
    return file.secret and not use.content and not (file.facts and file.facts.contracts)


def role_of(file: File, use: Use) -> str:
    if use.ocsf:
        return paths.OCSF
    if file.facts and file.facts.contracts and not use.opaque:
        return file.facts.role
    return paths.CONTENT if use.content else paths.ARTIFACT if use.referrers else paths.BACKEND_FILE


class Trace:
    def __init__(
        self, listings: Mapping[str, Sequence[Listing]], listed: Mapping[str, File], by_checksum: Mapping[str, File]
    ) -> None:
        self.uses: dict[File, Use] = defaultdict(Use)
        self.dangling: list[tuple[File, Claim]] = []
        self.wrong_sizes: list[tuple[File, File]] = []
        """Each file whose size a document contradicts, with that document."""
        self.also_withheld: list[Pointer] = []
        """What records withhold without a pointer that can be followed."""
        self._listed = listed
        self._resolve = by_checksum.get
        for authority, items in listings.items():
            for listing in items:
                use = self.uses[listed[listing.path]]
                use.bind(listing.checksum, listing.media_type)
                use.listed_by += (authority,) * (authority not in use.listed_by)
                use.producer |= authority == "marker"
                use.ocsf |= listing.path == OCSF_PATH
        for file in self._in_order(by_checksum):
            holder = self.uses.get(file)
            if holder and file.facts and not holder.opaque and not is_left_out_as_secret(file, holder):
                self.also_withheld += file.facts.also_withholds
                for claim in file.facts.claims:
                    self._apply(claim, file, holder)
        self._withhold_the_rest()

    def _in_order(self, by_checksum: Mapping[str, File]) -> Iterator[File]:
        """The files that say something of others, each after all that point to it."""
        holders = {
            file: facts.claims
            for file in by_checksum.values()
            if (facts := file.facts) and (facts.claims or facts.also_withholds)
        }
        pointed_from: dict[File, list[File]] = defaultdict(list)
        for file, claims in holders.items():
            for claim in claims:
                if (target := self._resolve(claim.checksum or "")) and target in holders:
                    pointed_from[target].append(file)
        chained = list(TopologicalSorter(pointed_from).static_order())
        yield from chained
        for file in chained:
            del holders[file]
        yield from holders

    @cached_property
    def _listed_paths(self) -> dict[File, list[str]]:
        found = defaultdict(list)
        for path, file in self._listed.items():
            found[file].append(path)
        return found

    def _apply(self, claim: Claim, file: File, holder: Use) -> None:
        target = self._resolve(claim.checksum or "")
        if target is None:
            self.dangling.append((file, claim))
            if not claim.checksum and claim.content and "withheld" in claim.content.labels:
                self.also_withheld.append(Pointer(None, claim.uri, None))
            return
        if claim.size is not None and claim.size != target.size:
            self.wrong_sizes.append((target, file))
        use = self.uses[target]
        use.bind(claim.checksum, claim.media_type)
        use.disclose(claim.sensitivity, ())
        use.producer |= holder.producer
        use.ocsf |= (
            claim.uri == OCSF_PATH
            and OCSF_PATH not in self._listed
            and not (target.facts and target.facts.contracts and use.listed_by)
        )
        if not use.referrers or use.referrers[-1] != file.digest:
            use.referrers.append(file.digest)
        if claim.content:
            use.content = True
            use.disclose(*claim.content)
            if use.listed_by and (target.facts or target.unparsed):
                # Without a path of its own, the content can only be the listed file.
                names, before = (
                    paths_of(claim.uri),
                    self._listed_paths[target] if use.own_paths is None else use.own_paths,
                )
                use.own_paths = frozenset(before).difference(names) if names else frozenset()

    def _withhold_the_rest(self) -> None:
        for pointer in self.also_withheld:
            for target in (self._resolve(pointer.checksum or ""), *map(self._listed.get, paths_of(pointer.uri))):
                use = self.uses.get(target) if target else None
                if (
                    target
                    and use
                    and not is_left_out_as_secret(target, use)
                    and (use.opaque or not (target.facts and target.facts.contracts))
                ):
                    use.disclose(None, ("withheld",))

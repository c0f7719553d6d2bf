"""The closure: the files that a seal lists, and every file that a sealed RAES document points to.

A record's content is opaque. Even if it looks like a document, its pointers are not followed and it
can withhold nothing, since captured bytes may come from an attacker. So documents are visited after
all that point to them; pointers hold digests, so there is always such an order.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import unquote

from cas.digest import Digest
from cas.errors import shown
from cas.tree import is_relative_path
from stages.bundle import limits, paths
from stages.bundle.codes import Code
from stages.bundle.limitations import Limitation
from stages.bundle.marker import Listing
from stages.verify_seal.facts import Claim, strictest
from stages.verify_seal.intake import File, Intake, Want

OCSF_PATH = "mcp-side/ocsf.jsonl"


@dataclass(slots=True)
class Use:
    """Why a file is in the closure, and what the seal and the documents say about it."""

    listed_by: tuple[str, ...] = ()
    producer: bool = False
    """The producer's marker binds it, directly or through documents."""
    ocsf: bool = False
    content: bool = False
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
    def opaque(self) -> bool:
        return self.content or self.ocsf

    @property
    def withheld(self) -> bool:
        return "withheld" in self.labels


def _paths_of(uri: str | None) -> list[str]:
    """A URI as run-relative paths. One with a scheme, an absolute one, or one that climbs gives none."""
    if uri is None or ":" in uri.partition("/")[0]:
        return []
    path = uri.removeprefix("./")
    return [name for name in ((path, unquote(path)) if "%" in path else (path,)) if is_relative_path(name)]


class Closure:
    """Gathers the closure of `listings`, which are keyed by what vouches for them."""

    def __init__(self, intake: Intake, listings: Mapping[str, Sequence[Listing]], withheld: str | None) -> None:
        self.uses: dict[File, Use] = {}
        self.dangling: list[tuple[File, Claim]] = []
        self.listed: dict[str, File] = {}
        self._intake = intake
        self._listings = listings
        self._withheld = withheld
        self._files: dict[Digest, File] = {}
        self._by_checksum: dict[str, File] = {}
        self._tried: set[tuple[str, str]] = set()
        self._take_listed()
        for depth in count(1):
            self._trace()
            while self._parse_candidates() or self._learn_algorithms():
                self._trace()
            if not self._follow_pointers():
                return
            limits.require(depth, limits.POINTER_DEPTH, "The length of a chain of pointers")

    def resolve(self, checksum: str | None) -> File | None:
        return self._by_checksum.get(checksum or "")

    def omission(self, file: File) -> str | None:
        """The limitation under which a file is left out, if it is."""
        use = self.uses[file]
        if file.omitted or (use.withheld and self._withheld == "omit"):
            return file.omitted or Limitation.WITHHELD_OMITTED.code
        declared = use.content or (file.facts and file.facts.contracts)
        return Limitation.SECRET_OMITTED.code if file.secret and not declared else None

    def _admit(self, file: File) -> File:
        known = self._files.setdefault(file.digest, file)
        known.secret |= file.secret
        self._by_checksum[known.digest] = known
        for checksum in known.checksums:
            self._by_checksum[checksum] = known
        return known

    def _take_listed(self) -> None:
        by_path: dict[str, list[Listing]] = defaultdict(list)
        for listings in self._listings.values():
            for listing in listings:
                by_path[listing.path].append(listing)
        limits.require(len(by_path), limits.MEMBERS, "The number of sealed files")
        self._intake.learn_algorithms(
            (item.checksum for items in by_path.values() for item in items if item.checksum), ()
        )
        wants = (
            Want((path,), [item.checksum for item in items if item.checksum], items[0].size, opaque=path == OCSF_PATH)
            for path, items in sorted(by_path.items())
        )
        for want, file in self._intake.fetch(wants):
            if file is None:
                verb = "is sealed" if want.checksums else "was to be sealed"
                raise Code.SOURCE_ABSENT(f"{shown(want.names[0])} {verb}, but it is not in the run.")
            self.listed[want.names[0]] = self._admit(file)

    def _in_order(self) -> Iterator[File]:
        """The files that hold pointers, each after all that point to it."""
        holders = {file: file.facts.claims for file in self._files.values() if file.facts and file.facts.claims}
        targets = {
            file: found
            for file, claims in holders.items()
            if (found := [target for claim in claims if (target := self.resolve(claim.checksum)) in holders])
        }
        waiting = Counter(target for found in targets.values() for target in found)
        ready = [file for file in holders if file not in waiting]
        for file in ready:
            yield file
            for target in targets.get(file, ()):
                waiting[target] -= 1
                if target and not waiting[target]:
                    ready.append(target)

    def _trace(self) -> None:
        """Work out, from the files read so far, which are in the closure and why."""
        self.uses, self.dangling = {}, []
        for authority, listings in self._listings.items():
            for listing in listings:
                use = self._use(self.listed[listing.path])
                use.bind(listing.checksum, listing.media_type)
                use.listed_by += (authority,) * (authority not in use.listed_by)
                use.producer |= authority == "marker"
                use.ocsf |= listing.path == OCSF_PATH
        for file in self._in_order():
            holder = self.uses.get(file)
            if holder and not holder.opaque and file.facts:
                for claim in file.facts.claims:
                    self._apply(claim, file, holder)
        for file in [
            file for file, use in self.uses.items() if file.facts and file.facts.maybe_withheld and not use.opaque
        ]:
            for digits in file.facts.maybe_withheld if file.facts else ():
                target = self.resolve(f"sha256:{digits}")
                if target and target in self.uses and not (target.facts and target.facts.contracts):
                    self.uses[target].disclose(None, ("withheld",))
        self._require_decision(file for file, use in self.uses.items() if use.labels and use.withheld)

    def _use(self, file: File) -> Use:
        use = self.uses.get(file)
        if use is None:
            use = self.uses[file] = Use()
        return use

    def _apply(self, claim: Claim, file: File, holder: Use) -> None:
        target = self.resolve(claim.checksum)
        if target is None:
            self.dangling.append((file, claim))
            return
        if claim.size is not None and claim.size != target.size:
            raise Code.SOURCE_CHANGED(f"{shown(target.name)} does not have the size that {shown(file.name)} gives it.")
        use = self._use(target)
        use.bind(claim.checksum, claim.media_type)
        use.disclose(claim.sensitivity, ())
        use.producer |= holder.producer
        if not use.referrers or use.referrers[-1] != file.digest:
            use.referrers.append(file.digest)
        if claim.content:
            use.content = True
            use.disclose(*claim.content)

    def _require_decision(self, withheld: Iterable[File]) -> None:
        if self._withheld is None and (names := sorted(file.name for file in withheld)):
            more = f" and {len(names) - 1:,} more" * (len(names) > 1)
            raise Code.WITHHELD_UNDECIDED(f"The run stores content that its records withhold: {shown(names[0])}{more}.")

    def _parse_candidates(self) -> bool:
        files = [file for file, use in self.uses.items() if file.unparsed and not use.opaque]
        for file in files:
            self._intake.parse(file)
        return any(file.facts and (file.facts.claims or file.facts.maybe_withheld) for file in files)

    def _learn_algorithms(self) -> bool:
        checksums = (claim.checksum for _, claim in self.dangling if claim.checksum)
        learned = self._intake.learn_algorithms(checksums, self._files.values())
        for file in list(self._files.values()) if learned else ():
            self._admit(file)
        return learned

    def _follow_pointers(self) -> bool:
        by_checksum: dict[str, list[Claim]] = defaultdict(list)
        for _, claim in self.dangling:
            if claim.checksum:
                by_checksum[claim.checksum].append(claim)
        limits.require(len(self._files) + len(by_checksum), 2 * limits.MEMBERS, "The number of files and pointers")
        withheld: list[Want] = []
        others: list[Want] = []
        for checksum, claims in sorted(by_checksum.items()):
            names = sorted({name for claim in claims for name in _paths_of(claim.uri)})
            if self._tried and self._tried.issuperset((checksum, name) for name in ("", *names)):
                continue
            held_back = any(claim.content and "withheld" in claim.content.labels for claim in claims)
            keep, opaque = self._withheld == "include" or not held_back, any(claim.content for claim in claims)
            (withheld if held_back else others).append(Want(names, (checksum,), claims[0].size, keep, opaque))
        # Withheld content comes first, so that the operator is asked before the long wait.
        found = self._fetch(withheld)
        self._require_decision(found)
        return bool(self._fetch(others) or found)

    def _fetch(self, wants: list[Want]) -> list[File]:
        found = []
        for want, file in self._intake.fetch(wants):
            if file:
                found.append(self._admit(file))
            else:
                self._tried.update((want.checksums[0], name) for name in ("", *want.names))
        return found


def role_of(file: File, use: Use) -> str:
    if use.opaque:
        return paths.OCSF if use.ocsf else paths.CONTENT
    if file.facts and file.facts.contracts:
        return file.facts.role
    return paths.ARTIFACT if use.referrers else paths.BACKEND_FILE

"""The closure: the files that a seal lists, and every file that a sealed RAES document points to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count

from evibag.bundle.codes import Code
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import shown
from evibag.stages.verify_seal.facts import Claim
from evibag.stages.verify_seal.intake import File, Intake, Want
from evibag.stages.verify_seal.tracing import OCSF_PATH, Trace, Use, is_left_out_as_secret, paths_of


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
            self._settle()
            if not self._follow_pointers():
                return
            limits.require(depth, limits.POINTER_DEPTH, "The length of a chain of pointers")

    def resolve(self, checksum: str | None) -> File | None:
        return self._by_checksum.get(checksum or "")

    def omission(self, file: File) -> str | None:
        """The limitation under which a file is left out, if it is."""
        use = self.uses[file]
        if is_left_out_as_secret(file, use):
            return Limitation.SECRET_OMITTED.code
        return Limitation.WITHHELD_OMITTED.code if file.omitted or (use.withheld and self._withheld == "omit") else None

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

    def _settle(self) -> None:
        """Trace until every file that may be a document has been read. Only then can a refusal be trusted."""
        while True:
            self.uses, self.dangling = {}, []
            trace = Trace(self._listings, self.listed, self._by_checksum)
            self.uses, self.dangling = dict(trace.uses), trace.dangling
            if not (self._parse_candidates() or self._learn_algorithms(trace)):
                break
            del trace
        for target, document in trace.wrong_sizes:
            raise Code.SOURCE_CHANGED(
                f"{shown(target.name)} does not have the size that {shown(document.name)} gives it."
            )
        self._require_decision(file for file, use in self.uses.items() if use.labels and use.withheld)

    def _require_decision(self, withheld: Iterable[File]) -> None:
        if self._withheld is None and (names := sorted(file.name for file in withheld)):
            more = f" and {len(names) - 1:,} more" * (len(names) > 1)
            raise Code.WITHHELD_UNDECIDED(f"The run stores content that its records withhold: {shown(names[0])}{more}.")

    def _parse_candidates(self) -> bool:
        files = [file for file, use in self.uses.items() if file.unparsed and not use.opaque]
        for file in files:
            self._intake.parse(file)
        return any(file.facts and (file.facts.claims or file.facts.also_withholds) for file in files)

    def _learn_algorithms(self, trace: Trace) -> bool:
        named = chain(
            (claim.checksum for _, claim in trace.dangling), (pointer.checksum for pointer in trace.also_withheld)
        )
        checksums = filter(None, named)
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
            names = sorted({name for claim in claims for name in paths_of(claim.uri)})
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

"""Finding the closure: the files that a seal lists, and every file that a sealed RAES document points to.

A record's content is opaque. Even if it looks like a document, its pointers are not followed and it can withhold
nothing, since captured bytes may come from an attacker. So a file is visited only after every document that points
to it. Pointers hold digests, so they form no cycle and there is always such an order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import count, islice
from typing import TypeVar

import msgspec

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.evidence.places import BLOBS, EVALUATOR, OCSF_PATH, paths_of
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import Listing, Marker
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import shown
from evibag.stages.verify_seal.classes import secret_files
from evibag.stages.verify_seal.closure.facts import Claim, Facts, stricter_sensitivity
from evibag.stages.verify_seal.closure.intake import File, Intake, Wanted
from evibag.stages.verify_seal.closure.loose_records import Disclosure

Item = TypeVar("Item")
Listings = Mapping[str, Sequence[Listing]]
"""The files that a seal lists, by what vouches for them: `marker` or `attestation`."""


@lru_cache(maxsize=1024)
def _kind_of_folder(folder: str) -> tuple[bool, bool]:
    return bool(BLOBS.search(f"{folder}/")), bool(EVALUATOR.search(f"{folder}/"))


def in_blobs(name: str) -> bool:
    """True for a path under `evidence/blobs/`."""
    return _kind_of_folder(name.rpartition("/")[0])[0]


def in_evaluator(name: str) -> bool:
    """True for a path under `evaluator/`."""
    return _kind_of_folder(name.rpartition("/")[0])[1]


def _extended(items: Collection[Item], more: Iterable[Item]) -> Collection[Item]:
    """Add to an ordered set. It is a tuple while it has one item, as most do, and a dict once it has more."""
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
    """True if the producer's marker lists the file, or lists a document whose pointers lead to it."""
    ocsf: bool = False
    disclosures: Collection[Disclosure] = ()
    """What each record that has this file as its content says about it. Empty if there is no such record."""
    captured_at: set[str] | None = None
    """For a listed file, the paths at which it is a record's content. The empty path stands for all."""
    checksums: tuple[str, ...] = ()
    media_type: str | None = None
    sensitivity: str | None = None
    facts: Facts | None = None
    """The contracts and pointers that were parsed from the file. None if it is opaque."""
    is_document: bool = False

    def declare(self, checksum: str | None, media_type: str | None) -> None:
        """Take in the checksum and the media type that a listing or a pointer gives the file."""
        if checksum and not checksum.startswith("sha256:") and checksum not in self.checksums:
            self.checksums += (checksum,)
        if media_type and (self.media_type is None or media_type < self.media_type):
            self.media_type = media_type

    @property
    def opaque(self) -> bool:
        """True if the file is never parsed as a document. Content that is also sealed at another path is parsed."""
        if not self.disclosures:
            return self.ocsf or (bool(self.names) and all(map(in_blobs, self.names)))
        captured = self.captured_at
        if self.ocsf or not captured or "" in captured:
            return True
        return all(name in captured or in_blobs(name) for name in islice(self.names, self.listed))

    @property
    def role(self) -> str:
        """Its role in the bundle's inventory."""
        if self.ocsf:
            return paths.OCSF
        if self.facts and self.is_document:
            return self.facts.role
        if self.disclosures:
            return paths.CONTENT
        return paths.ARTIFACT if self.referrers else paths.BACKEND_FILE


class _Trace:
    """Which of the files fetched so far are in the closure, and why. It does no I/O.

    The pointers of a file in `unread` are ignored, as for a document that an edition leaves out.
    """

    def __init__(
        self, listings: Listings, listed: Mapping[str, File], by_checksum: Mapping[str, File], unread: Container[File]
    ) -> None:
        self.uses: dict[File, Use] = {}
        self.unresolved: list[tuple[File, Claim]] = []
        self.wrong_sizes: list[tuple[File, File]] = []
        """Each file whose size a document contradicts, with that document."""
        self._listed = listed
        self._by_checksum = by_checksum
        self._add_listed(listings)
        for file, facts in self._referrers_first():
            holder = self.uses.get(file)
            if holder and not holder.opaque and file not in unread:
                holder.facts, holder.is_document = facts, bool(facts.contracts)
                self.apply((file, claim) for claim in facts.claims)

    def _add_listed(self, listings: Listings) -> None:
        for path, file in self._listed.items():
            if use := self.uses.get(file):
                use.names = _extended(use.names, (path,))
                use.listed += 1
            else:
                self.uses[file] = Use((path,), (), 1)
        if log := self._listed.get(OCSF_PATH):
            self.uses[log].ocsf = True
        for authority, entries in listings.items():
            alone = (authority,)
            for entry in entries:
                use = self.uses[self._listed[entry.path]]
                use.declare(entry.checksum, entry.media_type)
                if authority not in use.listed_by:
                    use.listed_by += alone
                use.producer |= authority == "marker"

    def _referrers_first(self) -> Iterator[tuple[File, Facts]]:
        """Yield the parsed files, each after all that point to it."""
        parsed = {file: file.facts for file in self._by_checksum.values() if file.facts}
        referrers: dict[File, list[File]] = defaultdict(list)
        for file, facts in parsed.items():
            for claim in facts.claims:
                if (target := self._by_checksum.get(claim.checksum or "")) and target.facts:
                    referrers[target].append(file)
        for file in TopologicalSorter(referrers).static_order():
            yield file, parsed.pop(file)
        yield from parsed.items()

    def apply(self, pointers: Iterable[tuple[File, Claim]]) -> None:
        """Add what each pointer says to the use of its target, or keep the pointer as unresolved."""
        for file, claim in pointers:
            target = self._by_checksum.get(claim.checksum or "")
            if target is None:
                self.unresolved.append((file, claim))
                continue
            if claim.size is not None and claim.size != target.size:
                self.wrong_sizes.append((target, file))
            if use := self.uses.get(target):
                use.names, use.referrers = _extended(use.names, claim.names), _extended(use.referrers, (file.digest,))
            else:
                use = self.uses[target] = Use(claim.names, (file.digest,))
            use.declare(claim.checksum, claim.media_type)
            use.producer |= self.uses[file].producer
            if claim.sensitivity:
                use.sensitivity = stricter_sensitivity(use.sensitivity, claim.sensitivity)
            if claim.uri == OCSF_PATH and OCSF_PATH not in self._listed:
                use.ocsf |= not (target.facts and target.facts.contracts and use.listed_by)
            if said := claim.content:
                use.sensitivity = stricter_sensitivity(use.sensitivity, said.sensitivity)
                use.disclosures = _extended(use.disclosures, (said,)) if use.disclosures else (said,)
                if use.listed and (target.facts or target.unparsed):
                    use.captured_at = use.captured_at or set()
                    use.captured_at.update(claim.names or [""])


class Closure:
    """A run's closure. Creating it fetches the listed files, and follows their documents' pointers to the end.

    With `unchecked`, the listings name every file of a run that may be damaged. Pointers are then matched with those
    files, and are neither followed nor enforced.
    """

    def __init__(self, intake: Intake, listings: Listings, *, unchecked: bool = False) -> None:
        self.listed: dict[str, File] = {}
        self.unchecked = unchecked
        self._intake = intake
        self._listings = listings
        self._files: list[File] = []
        self._by_checksum: dict[str, File] = {}
        self._not_found: set[tuple[str, str]] = set()
        self._fetch_listed()
        self.retrace()
        for depth in count(1):
            # A wrong size counts only once it is known which files are documents.
            while self._parse_candidates() or self.learn_algorithms(
                each.checksum for _, each in self._trace.unresolved
            ):
                self.retrace()
            if unchecked:
                return
            self._check_sizes()
            if not (found := self._follow_pointers()):
                return
            limits.require(depth, limits.POINTER_DEPTH, "The length of a chain of pointers")
            if any(file.facts for file in found):
                self.retrace()
            else:
                waiting, self._trace.unresolved = self._trace.unresolved, []
                self._trace.apply(waiting)

    @property
    def dangling(self) -> list[tuple[File, Claim]]:
        """Each pointer to bytes that are neither sealed nor inside a record, with the file that holds the pointer."""
        inline = {claim.checksum for _, claim in self._trace.unresolved if claim.inline is not None}
        return [
            (file, claim)
            for file, claim in self._trace.unresolved
            if claim.inline is None and (claim.content or claim.checksum not in inline)
        ]

    def resolve(self, checksum: str | None) -> File | None:
        """Return the fetched file that has this checksum, if there is one."""
        return self._by_checksum.get(checksum or "")

    def named_by(self, pointers: Iterable[Pointer]) -> set[File]:
        """Return the files of the closure that have any of these pointers' checksums or paths."""
        if not (wanted := list(pointers)):
            return set()
        self.learn_algorithms(pointer.checksum for pointer in wanted)
        found = [self.resolve(pointer.checksum) for pointer in wanted]
        found += (self.listed.get(path) for pointer in wanted for path in paths_of(pointer.uri))
        return {file for file in found if file and file in self.uses}

    def run_record_of(self, marker: Marker) -> File | None:
        """Return the file that the marker names as the run's record, if its form names one."""
        if marker.run_record is None:
            return None
        record = self.resolve(marker.run_record)
        if record is None or "marker" not in self.uses[record].listed_by:
            raise Code.SEAL_MALFORMED("The marker names as the run's record a file that it does not list.")
        return record

    def is_secret(self, file: File) -> bool:
        """True for a private key or `.env` file that is neither a document nor a record's content."""
        if file.omitted:
            return file.omitted == Limitation.SECRET_OMITTED.code
        use = self.uses[file]
        if use.disclosures or use.is_document or file.size > secret_files.KEY_BYTES:
            return False
        return secret_files.is_secret(use.names, self._intake.whole(file))

    def retrace(self, unread: Collection[File] = ()) -> None:
        """Work out `uses` afresh, ignoring the pointers of the documents in `unread`."""
        self.unread = unread
        self.uses: dict[File, Use] = {}
        self._trace = _Trace({}, {}, {}, ())  # Frees the last trace, so that two of a large run are never held at once.
        self._trace = _Trace(self._listings, self.listed, self._by_checksum, unread)
        self.uses = self._trace.uses

    def learn_algorithms(self, checksums: Iterable[str | None]) -> bool:
        """Hash every fetched file with these checksums' algorithms too, for `resolve`. True if any was new."""
        learned = self._intake.learn_algorithms(filter(None, checksums), self._files)
        if learned:
            for file in self._files:
                self._register(file)
        return learned

    def _register(self, file: File) -> File:
        """Index a file by its checksums. Return it, or the file with the same bytes that was fetched earlier."""
        known = self._by_checksum.get(file.digest)
        if known is None:
            known = self._by_checksum[file.digest] = file
            self._files.append(file)
        for checksum in known.checksums:
            self._by_checksum[checksum] = known
        return known

    def _fetch_listed(self) -> None:
        by_path: dict[str, Wanted] = {}
        for entries in self._listings.values():
            for path, checksum, size, _ in entries:
                if (known := by_path.get(path)) is None:
                    by_path[path] = Wanted((path,), (checksum,) if checksum else (), size, path == OCSF_PATH)
                elif checksum and checksum not in known.checksums:
                    known.checksums += (checksum,)
        limits.require(len(by_path), limits.MEMBERS, "The number of sealed files")
        wanted = [by_path[path] for path in sorted(by_path)]
        del by_path
        self.learn_algorithms(checksum for each in wanted for checksum in each.checksums)
        for each, file in zip(wanted, self._intake.fetch(wanted), strict=True):
            if file is None:
                verb = "is sealed" if each.checksums else "was to be sealed"
                raise Code.SOURCE_ABSENT(f"{shown(each.names[0])} {verb}, but it is not in the run.")
            self.listed[each.names[0]] = self._register(file)
        # Large files are still unparsed. If no pointer names one, paths alone say which to parse, saving a `retrace`.
        waiting = {path: file for path, file in self.listed.items() if file.unparsed}
        claims = (claim for file in self._files if file.facts for claim in file.facts.claims)
        if waiting and not any((target := self.resolve(claim.checksum)) and target.unparsed for claim in claims):
            self._intake.parse([file for file, use in _Trace({}, waiting, {}, ()).uses.items() if not use.opaque])

    def _parse_candidates(self) -> bool:
        """Parse the files that may be documents. True if any is."""
        files = [file for file, use in self.uses.items() if file.unparsed and not use.opaque]
        self._intake.parse(files)
        return any(file.facts for file in files)

    def _check_sizes(self) -> None:
        if self._trace.wrong_sizes:
            target, document = self._trace.wrong_sizes[0]
            raise Code.SOURCE_CHANGED(
                f"{shown(target.name)} does not have the size that {shown(document.name)} gives it."
            )

    def _pointed_to(self) -> list[Wanted]:
        """Return what the unresolved pointers name, unless it was looked for under all of those paths already."""
        by_checksum: dict[str, Wanted] = {}
        more_names: dict[str, set[str]] = {}
        for _, claim in self._trace.unresolved:
            if claim.checksum:
                wanted = by_checksum.setdefault(claim.checksum, Wanted(claim.names, (claim.checksum,), claim.size))
                wanted.opaque = wanted.opaque or claim.content is not None
                if len(claim.names) > 1 or claim.names != wanted.names:
                    more_names.setdefault(claim.checksum, set(wanted.names)).update(claim.names)
        limits.require(len(self._files) + len(by_checksum), 2 * limits.MEMBERS, "The number of files and pointers")
        for checksum, names in more_names.items():
            by_checksum[checksum].names = tuple(sorted(names))
        found = [by_checksum[checksum] for checksum in sorted(by_checksum)]
        return [each for each in found if not (self._not_found and self._not_found.issuperset(_attempts(each)))]

    def _follow_pointers(self) -> list[File]:
        wanted, found = self._pointed_to(), []
        for each, file in zip(wanted, self._intake.fetch(wanted), strict=True):
            if file:
                found.append(self._register(file))
            else:
                self._not_found.update(_attempts(each))
        return found


def _attempts(wanted: Wanted) -> list[tuple[str, str]]:
    """The ways in which a file is looked for: by its checksum alone, and at each path."""
    return [(wanted.checksums[0], name) for name in ("", *wanted.names)]

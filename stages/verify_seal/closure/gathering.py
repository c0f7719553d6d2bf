"""Working out which of the files read so far are in the closure, and why. It does no I/O.

A record's content is opaque. Even if it looks like a document, its pointers are not followed and it
can withhold nothing, since captured bytes may come from an attacker. So documents are visited after
all that point to them; pointers hold digests, so there is always such an order.

The closure: the files that a seal lists, and every file that a sealed RAES document points to.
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
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import shown
from evibag.stages.verify_seal.classes import secret_files
from evibag.stages.verify_seal.closure.facts import Claim, Facts, strictest
from evibag.stages.verify_seal.closure.intake import File, Intake, Want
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


class Closure:
    """Gathers the closure of `listings`, which are keyed by what vouches for them.

    With `unchecked`, the listings name every file of a run that may be damaged. Pointers are then matched with those
    files, and are neither followed nor enforced.
    """

    def __init__(self, intake: Intake, listings: Mapping[str, Sequence[Listing]], *, unchecked: bool = False) -> None:
        self.listed: dict[str, File] = {}
        self._intake = intake
        self._listings = listings
        self._files: list[File] = []
        self._by_checksum: dict[str, File] = {}
        self._tried: set[tuple[str, str]] = set()
        self._take_listed()
        self._parse_what_nothing_points_to()
        self.retrace()
        for depth in count(1):
            self._settle()
            if unchecked:
                return
            self._check_sizes()
            found = self._follow_pointers()
            if not found:
                return
            limits.require(depth, limits.POINTER_DEPTH, "The length of a chain of pointers")
            if any(file.facts for file in found):
                self.retrace()
            else:
                self._trace.take_in_silent_files()

    @property
    def dangling(self) -> list[tuple[File, Claim]]:
        """The pointers to bytes that are neither sealed nor inside a record."""
        inline = {claim.checksum for _, claim in self._trace.unresolved if claim.inline is not None}
        return [
            (file, claim)
            for file, claim in self._trace.unresolved
            if claim.inline is None and (claim.content or claim.checksum not in inline)
        ]

    def resolve(self, checksum: str | None) -> File | None:
        return self._by_checksum.get(checksum or "")

    def named_by(self, pointers: Iterable[Pointer]) -> set[File]:
        """The files of the closure that have any of these checksums or paths."""
        if not (wanted := list(pointers)):
            return set()
        self.learn_algorithms(pointer.checksum for pointer in wanted)
        found = [self.resolve(pointer.checksum) for pointer in wanted]
        found += (self.listed.get(path) for pointer in wanted for path in paths_of(pointer.uri))
        return {file for file in found if file and file in self.uses}

    def is_secret(self, file: File) -> bool:
        """Whether it is a key or `.env` file, and neither a document nor evidence that a record declares."""
        if file.omitted:
            return file.omitted == Limitation.SECRET_OMITTED.code
        use = self.uses[file]
        if use.disclosures or use.is_document or file.size > secret_files.KEY_BYTES:
            return False
        return secret_files.is_secret(use.names, self._intake.whole(file))

    def retrace(self, unread: Collection[File] = ()) -> None:
        """Trace as if these documents said nothing."""
        self.unread = unread
        self.uses: dict[File, Use] = {}
        self._trace = Trace({}, {}, {}, ())  # Two traces of a large run are never held at once.
        self._trace = Trace(self._listings, self.listed, self._by_checksum, unread)
        self.uses = self._trace.uses

    def _admit(self, file: File) -> File:
        known = self._by_checksum.get(file.digest)
        if known is None:
            known = self._by_checksum[file.digest] = file
            self._files.append(file)
        for checksum in known.checksums:
            self._by_checksum[checksum] = known
        return known

    def _take_listed(self) -> None:
        wants: dict[str, Want] = {}
        for listings in self._listings.values():
            for path, checksum, size, _ in listings:
                want = wants.setdefault(path, Want((path,), (), size, path == OCSF_PATH))
                if checksum and checksum not in want.checksums:
                    want.checksums += (checksum,)
        limits.require(len(wants), limits.MEMBERS, "The number of sealed files")
        self.learn_algorithms(checksum for want in wants.values() for checksum in want.checksums)
        for want, file in self._intake.fetch([wants[path] for path in sorted(wants)]):
            if file is None:
                verb = "is sealed" if want.checksums else "was to be sealed"
                raise Code.SOURCE_ABSENT(f"{shown(want.names[0])} {verb}, but it is not in the run.")
            self.listed[want.names[0]] = self._admit(file)

    def _parse_what_nothing_points_to(self) -> None:
        """Spare a trace: if nothing points to the files not parsed yet, their paths alone say which are opaque."""
        waiting = {path: file for path, file in self.listed.items() if file.unparsed}
        claims = (claim for file in self._files if file.facts for claim in file.facts.claims)
        if waiting and not any((target := self.resolve(claim.checksum)) and target.unparsed for claim in claims):
            alone = Trace({}, waiting, {}, ())
            self._intake.parse([file for file, use in alone.uses.items() if not use.opaque])

    def _settle(self) -> None:
        """Trace until every file that may be a document has been read. Only then can a refusal be trusted."""
        while self._parse_candidates() or self.learn_algorithms(claim.checksum for _, claim in self._trace.unresolved):
            self.retrace()

    def _check_sizes(self) -> None:
        if self._trace.wrong_sizes:
            target, document = self._trace.wrong_sizes[0]
            raise Code.SOURCE_CHANGED(
                f"{shown(target.name)} does not have the size that {shown(document.name)} gives it."
            )

    def _parse_candidates(self) -> bool:
        files = [file for file, use in self.uses.items() if file.unparsed and not use.opaque]
        self._intake.parse(files)
        return any(file.facts for file in files)

    def learn_algorithms(self, checksums: Iterable[str | None]) -> bool:
        learned = self._intake.learn_algorithms(filter(None, checksums), self._files)
        if learned:
            for file in self._files:
                self._admit(file)
        return learned

    def _wanted(self) -> list[Want]:
        """What the unresolved pointers name, and has not been looked for under all of those names."""
        wants: dict[str, Want] = {}
        other_names: dict[str, set[str]] = {}
        for _, claim in self._trace.unresolved:
            if claim.checksum:
                want = wants.setdefault(claim.checksum, Want(claim.names, (claim.checksum,), claim.size))
                want.opaque = want.opaque or claim.content is not None
                if len(claim.names) > 1 or claim.names != want.names:
                    other_names.setdefault(claim.checksum, set(want.names)).update(claim.names)
        limits.require(len(self._files) + len(wants), 2 * limits.MEMBERS, "The number of files and pointers")
        for checksum, names in other_names.items():
            wants[checksum].names = tuple(sorted(names))
        return [
            wants[checksum]
            for checksum in sorted(wants)
            if not (self._tried and self._tried.issuperset((checksum, name) for name in ("", *wants[checksum].names)))
        ]

    def _follow_pointers(self) -> list[File]:
        found = []
        for want, file in self._intake.fetch(self._wanted()):
            if file:
                found.append(self._admit(file))
            else:
                self._tried.update((want.checksums[0], name) for name in ("", *want.names))
        return found

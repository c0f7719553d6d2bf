"""The closure: the files that a seal lists, and every file that a sealed RAES document points to."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.evidence.places import OCSF_PATH, paths_of
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.errors import shown
from evibag.stages.verify_seal.classes import secret_files
from evibag.stages.verify_seal.closure.facts import Claim
from evibag.stages.verify_seal.closure.intake import File, Intake, Want
from evibag.stages.verify_seal.closure.tracing import Trace, Use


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

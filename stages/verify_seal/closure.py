"""The closure: the files that a seal lists, and every file that a sealed RAES document points to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.evidence.places import OCSF_PATH, paths_of
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import shown
from evibag.stages.verify_seal import secret_files
from evibag.stages.verify_seal.facts import Claim
from evibag.stages.verify_seal.intake import File, Intake, Want
from evibag.stages.verify_seal.tracing import Trace, Use


class Closure:
    """Gathers the closure of `listings`, which are keyed by what vouches for them."""

    def __init__(self, intake: Intake, listings: Mapping[str, Sequence[Listing]]) -> None:
        self.uses: dict[File, Use] = {}
        self.listed: dict[str, File] = {}
        self._unresolved: list[tuple[File, Claim]] = []
        self._intake = intake
        self._listings = listings
        self._files: dict[Digest, File] = {}
        self._by_checksum: dict[str, File] = {}
        self._tried: set[tuple[str, str]] = set()
        self._take_listed()
        for depth in count(1):
            self._settle()
            if not self._follow_pointers():
                return
            limits.require(depth, limits.POINTER_DEPTH, "The length of a chain of pointers")

    @property
    def dangling(self) -> list[tuple[File, Claim]]:
        """The pointers to bytes that are neither sealed nor inside their own record."""
        return [(file, claim) for file, claim in self._unresolved if claim.inline is None]

    def resolve(self, checksum: str | None) -> File | None:
        return self._by_checksum.get(checksum or "")

    def named_by(self, pointers: Iterable[Pointer]) -> set[File]:
        """The files of the closure that have any of these checksums or paths."""
        wanted = list(pointers)
        self._learn_algorithms(pointer.checksum for pointer in wanted)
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
        return secret_files.is_secret(use.names, b"".join(self._intake.contents(file)))

    def retrace(self, unread: Collection[File] = ()) -> list[tuple[File, File]]:
        """Trace as if these documents said nothing. Return each file whose size a document contradicts, with that."""
        self.uses, self._unresolved = {}, []
        trace = Trace(self._listings, self.listed, self._by_checksum, unread)
        self.uses, self._unresolved = trace.uses, trace.unresolved
        return trace.wrong_sizes

    def _admit(self, file: File) -> File:
        known = self._by_checksum[file.digest] = self._files.setdefault(file.digest, file)
        for checksum in known.checksums:
            self._by_checksum[checksum] = known
        return known

    def _take_listed(self) -> None:
        by_path: dict[str, list[Listing]] = defaultdict(list)
        for listings in self._listings.values():
            for listing in listings:
                by_path[listing.path].append(listing)
        limits.require(len(by_path), limits.MEMBERS, "The number of sealed files")
        self._learn_algorithms(item.checksum for items in by_path.values() for item in items)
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
        wrong_sizes = self.retrace()
        while self._parse_candidates() or self._learn_algorithms(claim.checksum for _, claim in self._unresolved):
            wrong_sizes = self.retrace()
        if wrong_sizes:
            target, document = wrong_sizes[0]
            raise Code.SOURCE_CHANGED(
                f"{shown(target.name)} does not have the size that {shown(document.name)} gives it."
            )

    def _parse_candidates(self) -> bool:
        files = [file for file, use in self.uses.items() if file.unparsed and not use.opaque]
        self._intake.parse(files)
        return any(file.facts for file in files)

    def _learn_algorithms(self, checksums: Iterable[str | None]) -> bool:
        learned = self._intake.learn_algorithms(filter(None, checksums), self._files.values())
        if learned:
            for file in list(self._files.values()):
                self._admit(file)
        return learned

    def _follow_pointers(self) -> bool:
        by_checksum: dict[str, list[Claim]] = defaultdict(list)
        for _, claim in self._unresolved:
            if claim.checksum:
                by_checksum[claim.checksum].append(claim)
        limits.require(len(self._files) + len(by_checksum), 2 * limits.MEMBERS, "The number of files and pointers")
        wants = []
        for checksum, claims in sorted(by_checksum.items()):
            names = sorted({name for claim in claims for name in paths_of(claim.uri)})
            if not (self._tried and self._tried.issuperset((checksum, name) for name in ("", *names))):
                wants.append(Want(names, (checksum,), claims[0].size, any(claim.content for claim in claims)))
        found = False
        for want, file in self._intake.fetch(wants):
            if file:
                found = bool(self._admit(file))
            else:
                self._tried.update((want.checksums[0], name) for name in ("", *want.names))
        return found

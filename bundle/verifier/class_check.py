"""Checking each file's class and role against what the shipped documents and the seal's paths decide.

A class may be stricter than they decide only as `withheld`, whose grounds may be in bytes that are not
parsed here, or in an edition, where it may rest on a document that was left out. `reproduce` proves those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cache

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents, places
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.metadata.classes import HIDDEN, SENSITIVITIES, STRICTNESS, UNDECLARED, WITHHELD, ClassTotals, Ground
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.verifier.bindings import Bindings
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json

# What the documents and the paths say of a file, as bits.
_WITHHELD, _CONTENT, _IN_BLOBS, _OUTSIDE_BLOBS, _OCSF_LOG = (1 << bit for bit in range(5))
_SENSITIVE = {name: 32 << rank for rank, name in enumerate(SENSITIVITIES)}
_NOT_WITHHELD = {UNDECLARED: Ground.UNDESCRIBED, **dict.fromkeys(SENSITIVITIES, Ground.SENSITIVITY)}


def _decided(said: int) -> str:
    sensitivity = SENSITIVITIES[(said >> 5).bit_length() - 1] if said >> 5 else None
    return WITHHELD if said & _WITHHELD or (said & _IN_BLOBS and not sensitivity) else sensitivity or UNDECLARED


def _said_by(path: str) -> int:
    said = _IN_BLOBS if places.BLOBS.search(path) else _OUTSIDE_BLOBS
    return said | (_WITHHELD if places.EVALUATOR.search(path) else 0) | (_OCSF_LOG if path == places.OCSF_PATH else 0)


@dataclass(slots=True)
class _Disguise:
    """The paths of an opaque file that reads as a document."""

    member: Member
    listed: set[str]
    captured: set[str]


class ClassCheck:
    def __init__(self, totals: ClassTotals) -> None:
        self._totals = totals
        self._claims: dict[Digest, tuple[str | None, str | None]] = {}
        """Each file's role, which is None if it was left out, and its class."""
        self._said: dict[str | None, int] = defaultdict(int)
        self._hidden: set[str] = set()
        self._disguises: dict[str | None, _Disguise] = {}
        self._inline: dict[Digest, dict[str, int]] = defaultdict(dict)
        self._claimed_inline: dict[Digest, Member] = {}
        self._is_edition = False
        self._shared: dict[tuple[str | None, str | None], tuple[str | None, str | None]] = {}

    def _claim(self, digest: Digest, role: str | None, row: Member | LimitationRow) -> None:
        name, ground = row.file_class, row.ground
        sound = (
            ground not in (None, *_NOT_WITHHELD.values())
            if name == WITHHELD
            else ground == _NOT_WITHHELD.get(name or "")
        )
        if not sound:
            raise Code.BUNDLE_MALFORMED(f"The ground that is given for the class of {digest} is not one of that class.")
        self._claims[digest] = self._shared.setdefault((role, name), (role, name))

    def add_member(self, member: Member) -> None:
        self._claim(member.digest, member.role, member)
        if member.file_class:
            self._totals.add(member.file_class, 1, member.size)
        for held in member.inline:
            self._totals.add(held["class"], held["files"], held["size"])
            self._claimed_inline[member.digest] = member

    def add_limitation(self, row: LimitationRow) -> None:
        if row.code not in OMISSIONS or row.digest is None:
            return
        fitting = {None: Limitation.SECRET_OMITTED, WITHHELD: Limitation.WITHHELD_OMITTED}.get(row.file_class)
        if row.code != (fitting or Limitation.OMITTED).code:
            raise Code.BUNDLE_MALFORMED(f"The omission of {row.digest} has a code that does not fit its class.")
        self._claim(row.digest, None, row)
        if row.file_class:
            self._totals.add(row.file_class, omitted=1)
            self._is_edition = True

    def add_opaque_document(self, member: Member) -> None:
        disguise = _Disguise(member, set(), set())
        self._disguises.update(dict.fromkeys((member.digest, *member.checksums), disguise))

    def read_plan(self, plan: Json) -> None:
        self._hidden.update(name for name, given in documents.planned_visibility(plan).items() if given in HIDDEN)

    def _said_by_record(self, record: Json) -> int:
        requirement = record.get("capture_requirement_ref")
        hidden = requirement in self._hidden if type(requirement) is str else bool(self._hidden)
        said = _CONTENT | _SENSITIVE[documents.sensitivity_in(record) or SENSITIVITIES[-1]]
        return said | _WITHHELD if hidden or documents.withholds(record) else said

    def read(
        self, member: Member, contract: str, document: Json, holders: list[Json], pointers: list[Pointer]
    ) -> Container[str | None]:
        """Take in what a document says, and return the checksums of the content that it holds in itself."""
        owners = {}
        for record in documents.records_in(contract, document):
            raw = record.get("raw_content")
            for holder in holders if len(holders) == 1 and holders[0] is raw else documents.holders_in(raw):
                owners[id(holder)] = record
        for holder, (checksum, uri, _) in zip(holders, pointers, strict=True):
            names, said = places.paths_of(uri), _SENSITIVE.get(documents.sensitivity_in(holder) or "", 0)
            for name in names:
                said |= _said_by(name)
            if (record := owners.get(id(holder))) is not None:
                said |= (own := self._said_by_record(record))
                if checksum and (size := documents.inline_size(record, checksum)) is not None:
                    self._inline[member.digest][checksum] = size
                    self._said[f"inline {checksum}"] |= own
                if checksum in self._disguises:
                    self._disguises[checksum].captured.update(names or [""])
            self._said[checksum] |= said
        return self._inline.get(member.digest, ())

    def add_paths(self, listed: Iterable[tuple[str, str | None]]) -> None:
        for path, checksum in listed:
            self._said[checksum] |= _said_by(path)
            if checksum in self._disguises:
                self._disguises[checksum].listed.add(path)

    def _check_file(self, role: str | None, claimed: str | None, said: int) -> str | None:
        """What is wrong with a file's row, if anything is."""
        if role is None and claimed is None:
            return "is a record's content, and is left out as a key" if said & _CONTENT else None
        if role == paths.OCSF and not said & _OCSF_LOG:
            return "is not the run's OCSF log"
        if role in (paths.CONTENT, paths.ARTIFACT, paths.BACKEND_FILE) and (role == paths.CONTENT) != bool(
            said & _CONTENT
        ):
            return "does not have the role that the records give it"
        is_document = role not in (None, paths.CONTENT, paths.ARTIFACT, paths.BACKEND_FILE, paths.OCSF)
        if is_document and not said & (_WITHHELD | _CONTENT | _IN_BLOBS):
            return "is a document, which has no class" if claimed and not self._is_edition else None
        decided = _decided(said)
        if claimed in (decided, WITHHELD) or (
            claimed and self._is_edition and STRICTNESS[claimed] < STRICTNESS[decided]
        ):
            return None
        return f"is {decided} by the sealed documents and its paths, and its row does not say so"

    def _check_disguise(self, disguise: _Disguise, said: int) -> None:
        own = [name for name in disguise.listed - disguise.captured if not places.BLOBS.search(name)]
        if said & _CONTENT:
            rightly_opaque = "" in disguise.captured or not own
        else:
            rightly_opaque = said & (_IN_BLOBS | _OUTSIDE_BLOBS) == _IN_BLOBS
        if not (rightly_opaque or disguise.member.role == paths.OCSF):
            raise Code.BUNDLE_MALFORMED(f"{disguise.member.path} is a document, and its row does not say so.")

    def _check_inline(self, digest: Digest, bindings: Bindings) -> None:
        sizes, member = self._inline.get(digest, {}), self._claimed_inline.get(digest)
        claimed = (
            [held["class"] for held in member.inline for _ in range(min(held["files"], len(sizes) + 1))]
            if member
            else []
        )
        decided = [_decided(self._said[f"inline {checksum}"]) for checksum in sizes]
        ranks = (sorted(map(STRICTNESS.__getitem__, names)) for names in (claimed, decided))
        same_size = sum(sizes.values()) == (sum(held["size"] for held in member.inline) if member else 0)
        if len(claimed) != len(decided) or not same_size or any(one > other for one, other in zip(*ranks, strict=True)):
            raise bindings.unbound(digest, "holds other content in its records than its row says")

    def finish(self, bindings: Bindings) -> None:
        for checksum in [each for each in self._said if each and not each.startswith("sha256:")]:
            if digest := bindings.digest_of(checksum):
                self._said[digest] |= self._said[checksum]
        for disguise in self._disguises.values():
            self._check_disguise(disguise, self._said.get(disguise.member.digest, 0))
        verdict = cache(self._check_file)
        for digest, (role, claimed) in self._claims.items():
            if fault := verdict(role, claimed, self._said.get(digest, 0)):
                raise bindings.unbound(digest, fault)
        for digest in sorted({*self._inline, *self._claimed_inline}):
            self._check_inline(digest, bindings)

"""The rules under "Roles and classes" in docs/format.md: each file has the role and class that the evidence gives.

`Facts` gathers what the pointers, the records and the seal's paths say about one file. The two tables of the format
are then `_role_fault` and `Facts.file_class`.

A row may be stricter than the facts in two cases. `withheld` may rest on bytes that the verifier does not parse. In an
edition, any class may rest on a document that was left out. `reproduce` proves those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import places
from evibag.bundle.metadata.classes import SENSITIVITIES, STRICTNESS, UNDECLARED, WITHHELD, Ground
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import Inline, LimitationRow
from evibag.bundle.verifier.bindings import Claims, unbound
from evibag.bundle.verifier.ledger import Claim, Entries, Reference
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError

OPAQUE_ROLES = frozenset({paths.CONTENT, paths.ARTIFACT, paths.BACKEND_FILE, paths.OCSF})
"""The roles of sealed files that are not read as documents."""

_GROUND_OF_CLASS = {None: None, UNDECLARED: Ground.UNDESCRIBED} | dict.fromkeys(SENSITIVITIES, Ground.SENSITIVITY)


@dataclass(eq=False, repr=False)
class RunFacts:
    """What bears on the class of any file in the run."""

    hidden_requirements: set[str] = field(default_factory=set)
    """The capture requirements that a capture plan hides."""
    withheld_paths: set[str] = field(default_factory=set)
    """The paths at which a record withholds content without giving a usable checksum."""
    is_edition: bool = False
    """True if the bundle omits a file that has a class."""

    def update(self, other: RunFacts) -> None:
        """Add the facts that another block of members gave."""
        self.hidden_requirements |= other.hidden_requirements
        self.withheld_paths |= other.withheld_paths
        self.is_edition |= other.is_edition


class InlineContent(NamedTuple):
    """Content that a record holds in itself."""

    record_file: Digest
    file_class: str
    size: int


@lru_cache(maxsize=256)
def _is_in_blobs_and_in_evaluator(folder: str) -> tuple[bool, bool]:
    return bool(places.BLOBS.search(folder)), bool(places.EVALUATOR.search(folder))


class Facts:
    """What the sealed documents and the seal say about one file. Each fact is false until an entry shows it."""

    pointed_to = False
    is_content = False
    """A record has it as its content."""
    is_content_at_any_path = False
    """A record has it as its content, and gives no path for it."""
    has_own_path = False
    """The seal lists it outside `evidence/blobs/`, at a path where it is no record's content."""
    in_blobs = False
    outside_blobs = False
    named_as_log = False
    """The seal or a pointer gives it the OCSF log's path."""
    listed_as_log = False
    """The seal gives it that path."""
    withheld = False
    """A record or a capture plan withholds it, or it lies in `evaluator/`."""
    withheld_by_path = False
    """A record withholds its path, and gives no checksum. This alone does not give a document a class."""
    sensitivity: str | None = None
    """The strictest that a pointer or a record gives it."""

    def add_path(self, path: str) -> bool:
        """Note one of the file's paths. Return True if it is in `evidence/blobs/`."""
        in_blobs, in_evaluator = _is_in_blobs_and_in_evaluator(path[: path.rfind("/") + 1])
        if in_blobs:
            self.in_blobs = True
        else:
            self.outside_blobs = True
        if in_evaluator:
            self.withheld = True
        if path == places.OCSF_PATH:
            self.named_as_log = True
        return in_blobs

    def add_sensitivity(self, sensitivity: str) -> None:
        """Note a sensitivity, and keep the strictest."""
        if self.sensitivity is None or STRICTNESS[sensitivity] < STRICTNESS[self.sensitivity]:
            self.sensitivity = sensitivity

    def add_record(self, reference: Reference, hidden: Collection[str]) -> None:
        """Note what a record says about its content. One that names no requirement may be of any that is hidden."""
        self.is_content = True
        self.add_sensitivity(reference.record_sensitivity or SENSITIVITIES[-1])
        if reference.record_withholds or (
            hidden and (reference.requirement is None or reference.requirement in hidden)
        ):
            self.withheld = True

    def is_opaque(self) -> bool:
        """True if the file is never read as a document, whatever its bytes are."""
        if self.is_content:
            return self.is_content_at_any_path or not self.has_own_path
        return self.in_blobs and not self.outside_blobs

    def file_class(self) -> str:
        """The class that these facts give a file that has one."""
        if self.withheld or self.withheld_by_path or (self.in_blobs and not self.sensitivity):
            return WITHHELD
        return self.sensitivity or UNDECLARED


def _facts_by_digest(entries: Entries, run: RunFacts) -> Mapping[str, Facts]:
    facts_of = defaultdict[str, Facts](Facts)
    content_paths: set[tuple[str, str]] = set()
    for reference in entries.references:
        facts, pointed_paths = facts_of[reference.checksum], places.paths_of(reference.uri)
        facts.pointed_to = True
        if reference.sensitivity:
            facts.add_sensitivity(reference.sensitivity)
        for path in pointed_paths:
            facts.add_path(path)
            if reference.to_content:
                content_paths.add((reference.checksum, path))
        if reference.to_content:
            facts.add_record(reference, run.hidden_requirements)
            if not pointed_paths:
                facts.is_content_at_any_path = True
    for checksum, path in {(checksum, path) for checksum, _, path in entries.marked + entries.attested}:
        facts = facts_of[checksum]
        in_blobs = facts.add_path(path)
        if not in_blobs and (checksum, path) not in content_paths:
            facts.has_own_path = True
        if path == places.OCSF_PATH:
            facts.listed_as_log = True
        if path in run.withheld_paths:
            facts.withheld_by_path = True
    return facts_of


def _role_fault(role: str, facts: Facts) -> str | None:
    """Say what is wrong with a shipped file's role, if anything is."""
    if role == paths.OCSF:
        return None if facts.named_as_log else "is not the run's OCSF log"
    if facts.listed_as_log:
        return "is the run's OCSF log, and its row does not say so"
    if role not in OPAQUE_ROLES:
        return "is captured content, which is never a document" if facts.is_opaque() else None
    if facts.is_content:
        expected = paths.CONTENT
    elif facts.pointed_to:
        expected = paths.ARTIFACT
    else:
        expected = paths.BACKEND_FILE
    return None if role == expected else "does not have the role that the records give it"


def _class_fault(claim: Claim, facts: Facts, is_edition: bool) -> str | None:
    """Say what is wrong with a file's class, if anything is."""
    claimed = claim.file_class
    if claimed == WITHHELD:
        return None
    if claim.role is None and claimed is None:
        return "is a record's content, and is left out as a key" if facts.is_content else None
    is_document = claim.role is not None and claim.role not in OPAQUE_ROLES
    if is_document and not (facts.withheld or facts.is_content or facts.in_blobs):
        return "is a document, which has no class" if claimed and not is_edition else None
    expected = facts.file_class()
    if claimed == expected or (claimed and is_edition and STRICTNESS[claimed] < STRICTNESS[expected]):
        return None
    return f"is {expected} by the sealed documents and its paths, and its row does not say so"


def undeclared_document(claim: Claim) -> EvibagError:
    """The error for a document under an opaque role, which would hide its pointers."""
    path = paths.source_path(claim.role or "", claim.checksum)
    return Code.BUNDLE_MALFORMED(f"{path} is a document, and its row does not say so.")


def check_roles_and_classes(entries: Entries, claims: Claims, run: RunFacts) -> list[InlineContent]:
    """Check each claim in one bucket of the ledger. Return the bucket's inline content, for `holds_as_claimed`."""
    facts_of = _facts_by_digest(entries, run)
    for claim in entries.claims:
        if claim.reads_as_document and claim.role != paths.OCSF and not facts_of[claim.checksum].is_opaque():
            raise undeclared_document(claim)
    for claim in entries.claims:
        facts = facts_of[claim.checksum]
        if fault := (claim.role and _role_fault(claim.role, facts)) or _class_fault(claim, facts, run.is_edition):
            raise unbound(claim, fault)
    return _inline_content(entries, facts_of, claims, run)


def _inline_content(
    entries: Entries, facts_of: Mapping[str, Facts], claims: Claims, run: RunFacts
) -> list[InlineContent]:
    """Inline content has the class of the file with the same bytes. If there is none, its records decide."""
    inline_facts = defaultdict[str, Facts](Facts)
    sizes: dict[tuple[Digest, str], int] = {}
    for reference in entries.references:
        if checksum := reference.inline_checksum:
            sizes[reference.referrer, checksum] = reference.inline_size
            if reference.checksum in claims:
                inline_facts[checksum] = facts_of[reference.checksum]
            else:
                inline_facts[checksum].add_record(reference, run.hidden_requirements)
    return [InlineContent(file, inline_facts[checksum].file_class(), size) for (file, checksum), size in sizes.items()]


def holds_as_claimed(claimed: Sequence[Inline], held: Sequence[InlineContent]) -> bool:
    """True if a row's `inline` counts all the content that its records hold, in classes that are strict enough."""
    files, size = sum(total["files"] for total in claimed), sum(total["size"] for total in claimed)
    if files != len(held) or size != sum(content.size for content in held):
        return False
    claimed_ranks = sorted(STRICTNESS[total["class"]] for total in claimed for _ in range(total["files"]))
    required_ranks = sorted(STRICTNESS[content.file_class] for content in held)
    return all(rank <= required for rank, required in zip(claimed_ranks, required_ranks, strict=True))


def check_ground(digest: Digest, file_class: str | None, ground: str | None) -> None:
    """Require the ground that goes with the class. `withheld` takes any ground but those of the other classes."""
    fits = ground not in _GROUND_OF_CLASS.values() if file_class == WITHHELD else ground == _GROUND_OF_CLASS[file_class]
    if not fits:
        raise Code.BUNDLE_MALFORMED(f"The ground that is given for the class of {digest} is not one of that class.")


def check_omission(digest: Digest, row: LimitationRow) -> None:
    """Require the limitation code and the ground that go with an omitted file's class."""
    special = {None: Limitation.SECRET_OMITTED, WITHHELD: Limitation.WITHHELD_OMITTED}
    if row.code != special.get(row.file_class, Limitation.OMITTED).code:
        raise Code.BUNDLE_MALFORMED(f"The omission of {digest} has a code that does not fit its class.")
    check_ground(digest, row.file_class, row.ground)

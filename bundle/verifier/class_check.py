"""Checking each file's class and role against what the shipped documents and the seal's paths decide.

A class may be stricter than they decide only as `withheld`, whose grounds may be in bytes that are not
parsed here, or in an edition, where it may rest on a document that was left out. `reproduce` proves those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import places
from evibag.bundle.metadata.classes import SENSITIVITIES, STRICTNESS, UNDECLARED, WITHHELD, Ground
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import Inline, LimitationRow
from evibag.bundle.verifier.bindings import refusal
from evibag.bundle.verifier.ledger import Claim, Content, Notes
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError

OPAQUE = frozenset({paths.CONTENT, paths.ARTIFACT, paths.BACKEND_FILE, paths.OCSF})

# What the documents and the paths say of a file, as bits. The sensitivities come above them.
_FLAGS = 10
(
    _WITHHELD,
    _WITHHELD_BY_PATH,  # A record withholds it and gives no checksum. That does not reach a document.
    _POINTED_TO,
    _CONTENT,
    _CONTENT_ANYWHERE,  # A record gives no path for it, so it is that record's content at every path.
    _OWN_PATH,  # The seal lists it outside the blobs, at a path where it is no record's content.
    _IN_BLOBS,
    _OUTSIDE_BLOBS,
    _NAMED_AS_LOG,
    _LISTED_AS_LOG,
) = (1 << bit for bit in range(_FLAGS))
_SENSITIVE = {None: 0} | {name: 1 << _FLAGS + rank for rank, name in enumerate(SENSITIVITIES)}
_NOT_WITHHELD = {None: None, UNDECLARED: Ground.UNDESCRIBED} | dict.fromkeys(SENSITIVITIES, Ground.SENSITIVITY)

Held = tuple[Digest, str, int]
"""Content that a record holds in itself: the record's file, and the content's class and size."""


@dataclass(eq=False, repr=False)
class RunWide:
    """What bears on the class of any file of the run."""

    hidden: set[str] = field(default_factory=set)
    """The requirements that a capture plan hides."""
    withheld_paths: set[str] = field(default_factory=set)
    is_edition: bool = False


def check_ground(digest: Digest, name: str | None, ground: str | None) -> None:
    if ground in _NOT_WITHHELD.values() if name == WITHHELD else ground != _NOT_WITHHELD[name]:
        raise Code.BUNDLE_MALFORMED(f"The ground that is given for the class of {digest} is not one of that class.")


def check_omission(digest: Digest, row: LimitationRow) -> None:
    fitting = {None: Limitation.SECRET_OMITTED, WITHHELD: Limitation.WITHHELD_OMITTED}.get(row.file_class)
    if row.code != (fitting or Limitation.OMITTED).code:
        raise Code.BUNDLE_MALFORMED(f"The omission of {digest} has a code that does not fit its class.")
    check_ground(digest, row.file_class, row.ground)


def undeclared_document(claim: Claim) -> EvibagError:
    return Code.BUNDLE_MALFORMED(
        f"{paths.source_path(claim[2] or '', claim[0])} is a document, and its row does not say so."
    )


@lru_cache(maxsize=256)
def _said_by_folder(folder: str) -> int:
    said = _IN_BLOBS if places.BLOBS.search(folder) else _OUTSIDE_BLOBS
    return said | _WITHHELD if places.EVALUATOR.search(folder) else said


def _said_by_path(path: str) -> int:
    said = _said_by_folder(path[: path.rfind("/") + 1])
    return said | _NAMED_AS_LOG if path == places.OCSF_PATH else said


def _said_by_record(content: Content, hidden: Collection[str]) -> int:
    """A record that names no requirement may be of any, and one that gives no sensitivity has the strictest."""
    sensitivity, withholds, requirement, _ = content
    said = _CONTENT | _SENSITIVE[sensitivity or SENSITIVITIES[-1]]
    return said | _WITHHELD if withholds or (hidden and (requirement is None or requirement in hidden)) else said


def _said_of_each(notes: Notes, run: RunWide) -> dict[str, int]:
    said: dict[str, int] = defaultdict(int)
    captured = set()
    for checksum, _, _, _, uri, sensitivity, content in notes.pointers:
        names, bits = places.paths_of(uri), _POINTED_TO | _SENSITIVE[sensitivity]
        for name in names:
            bits |= _said_by_path(name)
            if content:
                captured.add((checksum, name))
        if content:
            bits |= _said_by_record(content, run.hidden) | (0 if names else _CONTENT_ANYWHERE)
        said[checksum] |= bits
    for checksum, _, path, _ in notes.listings:
        bits = _said_by_path(path)
        if bits & _OUTSIDE_BLOBS and (checksum, path) not in captured:
            bits |= _OWN_PATH
        if bits & _NAMED_AS_LOG:
            bits |= _LISTED_AS_LOG
        if path in run.withheld_paths:
            bits |= _WITHHELD_BY_PATH
        said[checksum] |= bits
    return said


def _decided(said: int) -> str:
    sensitivity = SENSITIVITIES[(said >> _FLAGS).bit_length() - 1] if said >> _FLAGS else None
    if said & (_WITHHELD | _WITHHELD_BY_PATH) or (said & _IN_BLOBS and not sensitivity):
        return WITHHELD
    return sensitivity or UNDECLARED


def _is_opaque(said: int) -> bool:
    """Whether it is no document, whatever its bytes are."""
    if said & _CONTENT:
        return bool(said & _CONTENT_ANYWHERE or not said & _OWN_PATH)
    return said & (_IN_BLOBS | _OUTSIDE_BLOBS) == _IN_BLOBS


def _role_fault(role: str, said: int) -> str | None:
    if role == paths.OCSF:
        return None if said & _NAMED_AS_LOG else "is not the run's OCSF log"
    if said & _LISTED_AS_LOG:
        return "is the run's OCSF log, and its row does not say so"
    if role not in OPAQUE:
        return "is captured content, which is never a document" if _is_opaque(said) else None
    other = paths.ARTIFACT if said & _POINTED_TO else paths.BACKEND_FILE
    given = paths.CONTENT if said & _CONTENT else other
    return None if role == given else "does not have the role that the records give it"


def _class_fault(role: str | None, claimed: str | None, said: int, is_edition: bool) -> str | None:
    if role is None and claimed is None:
        return "is a record's content, and is left out as a key" if said & _CONTENT else None
    if role and role not in OPAQUE and not said & (_WITHHELD | _CONTENT | _IN_BLOBS):
        return "is a document, which has no class" if claimed not in (None, WITHHELD) and not is_edition else None
    decided = _decided(said)
    if claimed in (decided, WITHHELD) or (claimed and is_edition and STRICTNESS[claimed] < STRICTNESS[decided]):
        return None
    return f"is {decided} by the sealed documents and its paths, and its row does not say so"


@cache
def _fault(role: str | None, claimed: str | None, said: int, is_edition: bool) -> str | None:
    """What is wrong with a file's row, if anything is."""
    return (role and _role_fault(role, said)) or _class_fault(role, claimed, said, is_edition)


def _held(notes: Notes, said: Mapping[str, int], known: Mapping[str, Claim], run: RunWide) -> list[Held]:
    """The same bytes have the same class, in a record or in a file."""
    own: dict[str, int] = defaultdict(int)
    sizes = {}
    for key, _, record, _, _, _, content in notes.pointers:
        if content and content[3]:
            checksum, size = content[3]
            sizes[record, checksum] = size
            own[checksum] |= said[key] if key in known else _said_by_record(content, run.hidden)
    return [(record, _decided(own[checksum]), size) for (record, checksum), size in sizes.items()]


def check_classes(notes: Notes, known: Mapping[str, Claim], run: RunWide) -> list[Held]:
    """Judge one shelf. Return the content on it that records hold, for `holds_as_claimed`."""
    said = _said_of_each(notes, run)
    for (digest,) in notes.disguised:
        if not (_is_opaque(said[digest]) or known[digest][2] == paths.OCSF):
            raise undeclared_document(known[digest])
    for claim in notes.claims:
        if fault := _fault(claim[2], claim[3], said[claim[0]], run.is_edition):
            raise refusal(claim, fault)
    return _held(notes, said, known, run)


def holds_as_claimed(claimed: Sequence[Inline], held: Sequence[Held]) -> bool:
    """Whether a row's `inline` counts all that its records hold, in classes that are strict enough."""
    sums = sum(each["files"] for each in claimed), sum(each["size"] for each in claimed)
    if sums != (len(held), sum(size for _, _, size in held)):
        return False
    ranks = sorted(STRICTNESS[each["class"]] for each in claimed for _ in range(each["files"]))
    decided = sorted(STRICTNESS[name] for _, name, _ in held)
    return all(rank <= least for rank, least in zip(ranks, decided, strict=True))

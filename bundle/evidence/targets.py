"""Resolving a reference to a sealed document, a part of one, or a file. `validate` and the page share this.

A reference that fits two different targets is ambiguous, and resolves to neither.
"""

from __future__ import annotations

import hashlib
import json
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Generic, NamedTuple, Protocol, TypeVar

from evibag.bundle import paths
from evibag.bundle.evidence.documents import Steps, pointer_in
from evibag.bundle.evidence.locating import Locator, is_quotable
from evibag.bundle.evidence.references import DOCUMENT_KINDS, IDENTITIES, REQUIREMENT, Outline, Reference
from evibag.cas.base.digest import HEX_LENGTH, Digest, algorithm_of, checksums_of
from evibag.cas.base.strict_json import Json

Thing = TypeVar("Thing")

RESOLVED, MISMATCH, AMBIGUOUS, UNRESOLVED, EXTERNAL = "resolved", "mismatch", "ambiguous", "unresolved", "external"


class Candidate(NamedTuple, Generic[Thing]):
    """A possible target. `versions`, `digests` or `paths` is None if the target has none, so any value matches."""

    thing: Thing
    content: Hashable
    """Equal for copies of one thing."""
    versions: Collection[str | None] | None
    digests: Collection[str] | None
    paths: Collection[str] | None


def content_of(value: Json) -> bytes:
    """A hash that is equal for JSON values that differ only in spacing, escapes and the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


def algorithms_in(references: Iterable[Reference]) -> set[str]:
    """The known hash algorithms that the references' digests use."""
    return {algorithm_of(reference.digest) for reference in references if reference.digest} & HEX_LENGTH.keys()


def canonical_digests(forms: Iterable[Json | None], algorithms: Collection[str]) -> list[str]:
    """The checksums of the RFC 8785 form of each value that has one."""
    import rfc8785  # Imported here: few references give a digest, and bundle/ loads without third-party packages.

    found: list[str] = []
    for form in forms:
        if form is not None:
            with suppress(ValueError):
                found += checksums_of([rfc8785.dumps(form)], algorithms)
    return found


class Candidates(Generic[Thing]):
    """The candidates for one kind and ID, indexed by version, digest and path so that a lookup scans few."""

    def __init__(self, candidates: Iterable[Candidate[Thing]] = ()) -> None:
        self._all: list[Candidate[Thing]] = []
        self._by_qualifier: dict[tuple[str, str | None], list[Candidate[Thing]]] = defaultdict(list)
        self._known: dict[Reference, tuple[str, Thing | None]] = {}
        for candidate in candidates:
            self.add(candidate)

    def add(self, candidate: Candidate[Thing]) -> None:
        """Index a candidate. Add them all before the first `choose`, whose answers are cached."""
        self._all.append(candidate)
        for field in ("versions", "digests", "paths"):
            values = getattr(candidate, field)
            # The key None lists the candidates that match any value.
            for value in (None,) if values is None else set(values) - {None}:
                self._by_qualifier[field, value].append(candidate)

    def choose(self, reference: Reference) -> tuple[str, Thing | None]:
        """The status of a reference (resolved, ambiguous or mismatch), and its target if it is resolved."""
        if reference not in self._known:
            self._known[reference] = self._search(reference)
        return self._known[reference]

    def _search(self, reference: Reference) -> tuple[str, Thing | None]:
        """Scan only the candidates that fit the most selective of the reference's qualifiers."""
        given = {"versions": reference.version, "digests": reference.digest, "paths": reference.path}
        asked = [(field, value) for field, value in given.items() if value is not None]
        shortlists: list[tuple[Sequence[Candidate[Thing]], ...]] = [(self._all,)]
        for field, value in asked:
            shortlists.append((self._by_qualifier.get((field, value), ()), self._by_qualifier.get((field, None), ())))
        first = None
        for candidate in chain(*min(shortlists, key=lambda lists: sum(map(len, lists)))):
            if all((values := getattr(candidate, field)) is None or value in values for field, value in asked):
                if first and candidate.content != first.content:
                    return AMBIGUOUS, None
                first = first or candidate
        return (RESOLVED, first.thing) if first else (MISMATCH, None)


Place = tuple[Digest, int | None]
"""Where a document is: the digest of its file, and its index if the file is an array."""
Entry = tuple[Place, str | None, Outline]
"""A document's place, ID and outline. It is a plain tuple because workers pickle one for each record."""
_Name = tuple[str, str]


def pointer_to(position: int | None) -> str:
    """The JSON Pointer of a document within its file."""
    return "" if position is None else f"/{position}"


class SourceFile(Protocol):
    """What resolving needs to know of a sealed file. `names` are its paths in the run."""

    @property
    def digest(self) -> Digest: ...
    @property
    def checksums(self) -> Sequence[str]: ...
    @property
    def names(self) -> Sequence[str]: ...


class Target(NamedTuple):
    """What a reference resolves to: a document, a part of one (at `steps`), or a whole file (no `contract`)."""

    digest: Digest
    position: int | None = None
    contract: str = ""
    version: str | None = None
    steps: Steps = ()

    @property
    def place(self) -> Place:
        """The place of the document that is, or holds, the target."""
        return self.digest, self.position


class Closure(NamedTuple):
    """Callbacks that read the sealed files. Only repeated IDs and references by digest or path need them."""

    file: Callable[[Digest], SourceFile]
    """Gives the file of documents that has this digest."""
    load: Callable[[Digest], Json]
    """Parses that file."""
    dump: Callable[[str, Json], Json | None] = lambda contract, value: None
    """Gives the form of a document that RAES computes its digest from."""
    files: Callable[[Collection[str]], Iterable[SourceFile]] = lambda keys: ()
    """Gives shipped files, including all that have one of these checksums or paths."""


class Targets:
    """An index of everything that references can name, built from documents sorted by digest and position."""

    def __init__(self, closure: Closure, documents: Iterable[Entry]) -> None:
        self._closure = closure
        self._first: dict[str, dict[str, Target]] = defaultdict(dict)
        self._further: dict[_Name, list[Target]] = defaultdict(list)
        self._candidates: dict[tuple[str, str, Place | None], Candidates[Target]] = {}
        self._files: dict[str, SourceFile] = {}
        self._loaded: tuple[Digest | None, Locator] = (None, Locator(None))
        outlines: dict[int, Outline] = {}
        for (digest, position), name, outline in documents:
            outlines[id(outline)] = outline
            contract = outline.contract
            if name:
                self._declare(IDENTITIES[contract][0], name, Target(digest, position, contract, outline.version))
            for part in outline.parts:
                if part.kind and part.id:
                    self._declare(part.kind, part.id, Target(digest, position, contract, part.version, part.steps))
        references = (reference for outline in outlines.values() for _, reference in outline.references)
        self._prepare({each for each in references if each.digest or each.path})

    def _declare(self, kind: str, name: str, target: Target) -> None:
        if self._first[kind].setdefault(name, target) is not target:
            self._further[kind, name].append(target)

    def _locator(self, digest: Digest) -> Locator:
        """A `Locator` over a file's JSON. Only the last file is cached, so visit files in order."""
        if self._loaded[0] != digest:
            self._loaded = (digest, Locator(self._closure.load(digest)))
        return self._loaded[1]

    def locate(self, place: Place, steps: Steps) -> str:
        """The pointer, safe to publish, to a location that a document has. The file is parsed only if need be."""
        digest, position = place
        steps = steps if position is None else (position, *steps)
        return "".join(f"/{step}" for step in steps) if is_quotable(steps) else self._locator(digest)(steps)

    def value(self, target: Target) -> Json:
        """The JSON value of a target."""
        value = self._locator(target.digest).value
        for step in target.steps if target.position is None else (target.position, *target.steps):
            value = value[step]
        return value

    def _prepare(self, exact: Iterable[Reference]) -> None:
        """Index the targets of repeated IDs, and of the `exact` references, which give a digest or a path."""
        asked: dict[_Name, list[Reference]] = {name: [] for name in self._further}
        undeclared: set[str] = set()
        for reference in exact:
            if reference.id in self._first[reference.kind]:
                asked.setdefault((reference.kind, reference.id), []).append(reference)
            elif reference.kind not in DOCUMENT_KINDS:
                undeclared.add(reference.digest or reference.path or "")
        algorithms = {name: algorithms_in(references) for name, references in asked.items()}
        work = [
            (name, each) for name in asked for each in (self._first[name[0]][name[1]], *self._further.get(name, ()))
        ]
        groups: dict[tuple[str, str, Place | None], list[Candidate[Target]]] = defaultdict(list)
        for (kind, name), target in sorted(work, key=lambda pair: (pair[1].digest, pair[1].position or 0)):
            candidate = self._candidate(kind, target, algorithms[kind, name])
            groups[kind, name, None].append(candidate)
            if target.steps:
                groups[kind, name, target.place].append(candidate._replace(content=None))
        for (kind, name, place), candidates in groups.items():
            # Two parts of one document, such as two participants with one implementation, lead to the same place.
            if len({each.thing.place for each in candidates}) == 1:
                candidates = [each._replace(content=None) for each in candidates]
            self._candidates[kind, name, place] = Candidates(candidates)
        if undeclared:
            for file in self._closure.files(undeclared):
                for key in (file.digest, *file.checksums, *file.names):
                    if key in undeclared:
                        self._files[key] = file

    def _candidate(self, kind: str, target: Target, algorithms: Collection[str]) -> Candidate[Target]:
        """Read a target, and list the versions, digests and paths that a reference to it may give."""
        value = self.value(target)
        content = content_of(value)
        if kind == "evidence":
            # RAES compares the digest and the path of such a reference with the artifact's checksum and URI.
            checksum, uri, _ = pointer_in(value)
            return Candidate(target, content, None, (checksum or "",), (posixpath.normpath(uri or ""),))
        versions = (target.version,) if target.version or kind in DOCUMENT_KINDS else None
        if kind not in DOCUMENT_KINDS and kind != "manifest":
            return Candidate(target, content, versions, None, None)
        file = self._closure.file(target.digest)
        digests = [file.digest, *file.checksums]
        if algorithms:
            dumped = self._closure.dump(paths.APPARATUS if target.steps else target.contract, value)
            digests += canonical_digests((value, dumped), algorithms)
        return Candidate(target, content, versions, digests, frozenset(file.names) or None)

    def resolve(self, reference: Reference, within: Place | None = None) -> tuple[str, Target | None]:
        """The status and target of a reference. Parts of the document at `within` are preferred to others."""
        kind, name = reference.kind, reference.id
        target = self._first[kind].get(name)
        if target is None:
            return self._undeclared(reference)
        found: tuple[str, Target | None]
        if (candidates := self._candidates.get((kind, name, None))) is None:
            unversioned = not target.version and kind not in DOCUMENT_KINDS
            found = (
                (RESOLVED, target) if unversioned or reference.version in (None, target.version) else (MISMATCH, None)
            )
        else:
            own = self._candidates.get((kind, name, within)) if within else None
            found = own.choose(reference) if own and own.choose(reference)[1] else candidates.choose(reference)
        if kind == "manifest" and found[0] == MISMATCH:
            # A manifest's version names its contract, so another version means another component, not a mismatch.
            alike = candidates and candidates.choose(Reference(kind, name, reference.version))[0] != MISMATCH
            return found if alike else (EXTERNAL, None)
        return found

    def _undeclared(self, reference: Reference) -> tuple[str, Target | None]:
        """Resolve a reference whose ID no document declares: to a file, a capture requirement, or nothing."""
        if reference.kind in DOCUMENT_KINDS:
            return UNRESOLVED, None
        if file := self._files.get(reference.digest or reference.path or ""):
            return (RESOLVED, Target(file.digest)) if reference.path in (None, *file.names) else (MISMATCH, None)
        if reference == Reference("evidence", reference.id):
            return self.resolve(Reference(REQUIREMENT, reference.id))
        return EXTERNAL, None

"""What each `{ref_kind, ref_id}` leads to among the sealed documents and files, and nowhere else."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence.documents import Steps, pointer_in
from evibag.bundle.evidence.locating import Locator
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.candidates import (
    EXTERNAL,
    MISMATCH,
    RESOLVED,
    UNRESOLVED,
    Candidate,
    Candidates,
    algorithms_in,
    canonical_digests,
    content_of,
)
from evibag.stages.validate.naming import DOCUMENT_KINDS, IDENTITIES, REQUIREMENT, Named, Reference
from evibag.stages.values.rows import SealedFile

Place = tuple[Digest, int | None]
"""A document: its file, and its position if that is an array."""
_Name = tuple[str, str]


class Target(msgspec.Struct, frozen=True, gc=False):
    """A document or a part of one, or with no contract a whole file."""

    file: SealedFile
    position: int | None = None
    contract: str = ""
    version: str | None = None
    steps: Steps = ()

    @property
    def place(self) -> Place:
        return self.file.digest, self.position

    @property
    def at(self) -> str:
        return "" if self.position is None else f"/{self.position}"


class Closure(NamedTuple):
    """How to look further at the sealed files, which few references call for."""

    load: Callable[[SealedFile], Json]
    dump: Callable[[str, Json], Json | None] = lambda contract, value: None
    """The form of a document that RAES digests."""
    files: Callable[[Collection[str]], Iterable[SealedFile]] = lambda keys: ()
    """At least those that have one of these checksums or paths."""


class Targets:
    def __init__(self, closure: Closure) -> None:
        self._closure = closure
        self._first: dict[str, dict[str, Target]] = defaultdict(dict)
        self._further: dict[_Name, list[Target]] = defaultdict(list)
        self._candidates: dict[tuple[str, str, Place | None], Candidates[Target]] = {}
        self._files: dict[str, SealedFile] = {}
        self._loaded: tuple[Digest | None, Locator] = (None, Locator(None))

    def add(self, document: Target, named: Named) -> None:
        if named.id:
            self._declare(IDENTITIES[document.contract][0], named.id, document)
        for part in named.parts:
            if part.kind and part.id:
                self._declare(
                    part.kind, part.id, msgspec.structs.replace(document, version=part.version, steps=part.steps)
                )

    def _declare(self, kind: str, name: str, target: Target) -> None:
        if self._first[kind].setdefault(name, target) is not target:
            self._further[kind, name].append(target)

    def locator(self, file: SealedFile) -> Locator:
        """The last file stays loaded, so go through them in order."""
        if self._loaded[0] != file.digest:
            self._loaded = (file.digest, Locator(self._closure.load(file)))
        return self._loaded[1]

    def value(self, target: Target) -> Json:
        value = self.locator(target.file).value
        for step in target.steps if target.position is None else (target.position, *target.steps):
            value = value[step]
        return value

    def prepare(self, exact: Iterable[Reference]) -> None:
        """Call it after the last `add`, with the references that give a digest or a path. Each file is read once."""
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
        for (kind, name), target in sorted(work, key=lambda pair: (pair[1].file.digest, pair[1].position or 0)):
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
                    if key in undeclared and not file.omitted:
                        self._files[key] = file

    def _candidate(self, kind: str, target: Target, algorithms: Collection[str]) -> Candidate[Target]:
        value, file = self.value(target), target.file
        content = content_of(value)
        if kind == "evidence":
            # RAES compares the digest and the path of such a reference with the artifact's checksum and URI.
            checksum, uri, _ = pointer_in(value)
            return Candidate(target, content, None, (checksum or "",), (posixpath.normpath(uri or ""),))
        versions = (target.version,) if target.version or kind in DOCUMENT_KINDS else None
        if kind not in DOCUMENT_KINDS and kind != "manifest":
            return Candidate(target, content, versions, None, None)
        digests = [file.digest, *file.checksums]
        if algorithms:
            dumped = self._closure.dump(paths.APPARATUS if target.steps else target.contract, value)
            digests += canonical_digests((value, dumped), algorithms)
        return Candidate(target, content, versions, digests, frozenset(file.names) or None)

    def resolve(self, reference: Reference, within: Place | None = None) -> tuple[str, Target | None]:
        """A document's own parts come before those of another."""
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
            # A manifest's version is its contract, so one of another version is another component's.
            alike = candidates and candidates.choose(Reference(kind, name, reference.version))[0] != MISMATCH
            return found if alike else (EXTERNAL, None)
        return found

    def _undeclared(self, reference: Reference) -> tuple[str, Target | None]:
        if reference.kind in DOCUMENT_KINDS:
            return UNRESOLVED, None
        if file := self._files.get(reference.digest or reference.path or ""):
            return (RESOLVED, Target(file)) if reference.path in (None, *file.names) else (MISMATCH, None)
        if reference == Reference("evidence", reference.id):
            return self.resolve(Reference(REQUIREMENT, reference.id))
        return EXTERNAL, None

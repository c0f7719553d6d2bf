"""Choosing among the things that share a kind and an ID. A reference that fits two that differ is joined to neither."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import rfc8785

from evibag.cas.base.digest import HEX_LENGTH, algorithm_of, checksums_of
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.naming import Reference

Thing = TypeVar("Thing")

RESOLVED, MISMATCH, AMBIGUOUS, UNRESOLVED, EXTERNAL = "resolved", "mismatch", "ambiguous", "unresolved", "external"


class Candidate(NamedTuple, Generic[Thing]):
    """Where `versions`, `digests` or `paths` is None the thing has none to compare, and any will do."""

    thing: Thing
    content: Hashable
    """Equal for copies of one thing."""
    versions: Collection[str | None] | None
    digests: Collection[str] | None
    paths: Collection[str] | None


def content_of(value: Json) -> bytes:
    """The same for two values that differ only in spacing, escapes and the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


def algorithms_in(references: Iterable[Reference]) -> set[str]:
    return {algorithm_of(reference.digest) for reference in references if reference.digest} & HEX_LENGTH.keys()


def canonical_digests(forms: Iterable[Json | None], algorithms: Collection[str]) -> list[str]:
    """The checksums of the RFC 8785 form of each value that has one."""
    found: list[str] = []
    for form in forms:
        if form is not None:
            with suppress(ValueError):
                found += checksums_of([rfc8785.dumps(form)], algorithms)
    return found


class Candidates(Generic[Thing]):
    """Indexed by each qualifier, so that a reference costs the same however many there are."""

    def __init__(self, candidates: Sequence[Candidate[Thing]]) -> None:
        self._all = candidates
        self._having: dict[tuple[int, str | None], list[Candidate[Thing]]] = defaultdict(list)
        self._known: dict[Reference, tuple[str, Thing | None]] = {}
        for candidate in candidates:
            for qualifier, values in enumerate(candidate[2:]):
                for value in (None,) if values is None else set(values) - {None}:
                    self._having[qualifier, value].append(candidate)

    def choose(self, reference: Reference) -> tuple[str, Thing | None]:
        if reference not in self._known:
            self._known[reference] = self._search(reference)
        return self._known[reference]

    def _search(self, reference: Reference) -> tuple[str, Thing | None]:
        qualifiers = enumerate((reference.version, reference.digest, reference.path))
        asked = [(qualifier, value) for qualifier, value in qualifiers if value is not None]
        pools: list[tuple[Sequence[Candidate[Thing]], ...]] = [(self._all,)]
        pools += ((self._having.get(pair, ()), self._having.get((pair[0], None), ())) for pair in asked)
        first = None
        for pool in min(pools, key=lambda pair: sum(map(len, pair))):
            for candidate in pool:
                held = candidate[2:]
                if all((values := held[qualifier]) is None or value in values for qualifier, value in asked):
                    if first and candidate.content != first.content:
                        return AMBIGUOUS, None
                    first = first or candidate
        return (RESOLVED, first.thing) if first else (MISMATCH, None)

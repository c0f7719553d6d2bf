"""Resolving every reference in a run's documents, conforming or not.

Each reference becomes a `Link`, a row of the `references` table. Each target that is missing becomes one limitation,
which lists every file that refers to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import msgspec

from evibag.bundle.evidence.documents import Steps
from evibag.bundle.evidence.references import DOCUMENT_KINDS, Outline, Reference
from evibag.bundle.evidence.targets import AMBIGUOUS, EXTERNAL, MISMATCH, UNRESOLVED, Entry, Place, Targets
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.digest import Digest
from evibag.stages.validate.report import Tally
from evibag.stages.values.rows import Finding, Link

_KNOWN_KINDS = DOCUMENT_KINDS | {
    *("analysis-artifact", "backend", "capability", "evidence", "manifest", "materialization-attestation"),
    *("measurement-channel", "metric-definition", "participant-implementation", "processor", "profile"),
    *("protocol", "result", "scenario", "scenario-snapshot"),
}
"""The reference kinds that a limitation may quote. Any other kind is source text, and is reported as "other"."""
_LIMITATIONS = {
    MISMATCH: Limitation.REFERENCE_MISMATCH,
    AMBIGUOUS: Limitation.REFERENCE_AMBIGUOUS,
    UNRESOLVED: Limitation.REFERENCE_UNRESOLVED,
    EXTERNAL: Limitation.REFERENCE_EXTERNAL,
}
_CACHED_OUTLINES = 4096
_unpack = msgspec.msgpack.Decoder(list[tuple[Steps, Reference]]).decode


class PackedReferences:
    """The references of a run record, as MessagePack that is decoded a piece at a time.

    As objects, 100,000 of them take 45 MB, which the memory target of the benchmark row `many, cold` cannot spare.
    """

    def __init__(self, references: Iterable[tuple[Steps, Reference]]) -> None:
        source = iter(references)
        self._pieces = []
        while piece := list(islice(source, 1024)):
            self._pieces.append(msgspec.msgpack.encode(piece))

    def __iter__(self) -> Iterator[tuple[Steps, Reference]]:
        for piece in self._pieces:
            yield from _unpack(piece)


class Gaps:
    """The targets that references name and that do not resolve, in the order in which they were met."""

    def __init__(self) -> None:
        self._gaps: dict[tuple[str, Reference], tuple[str, list[Digest]]] = {}

    def referrers(self, status: str, reference: Reference, locate: Callable[[], str]) -> list[Digest]:
        """The list to which the caller adds the file of each reference to this target. `locate` places the first."""
        key = (status, reference._replace(path=None))
        if key not in self._gaps:
            self._gaps[key] = (locate(), [])
        return self._gaps[key][1]

    def disclose(self, tally: Tally) -> None:
        """Add a limitation for each gap. Its references fail the check, unless the target is outside the bundle."""
        for (status, reference), (at, referrers) in self._gaps.items():
            if status != EXTERNAL:
                tally.count("references", False, times=len(referrers))
            row = Finding(
                code=_LIMITATIONS[status].code,
                source=referrers[0],
                at=at or None,
                check="references",
                reason=reference.kind if reference.kind in _KNOWN_KINDS else "other",
                places=len(referrers),
                referrers=tuple(sorted(dict.fromkeys(referrers))),
            )
            tally.findings.append(row)


_Resolved = tuple[tuple[Any, ...], list[Digest] | None]
"""The fields of a `Link` from `at` on, and the referrers of its gap if it has no target."""


@lru_cache(maxsize=256)
def _pointer(steps: Steps) -> str:
    """The exact JSON Pointer of a location. The cache serves the items of an array, which share their parent."""
    if not steps:
        return ""
    last = steps[-1]
    return f"{_pointer(steps[:-1])}/{last.replace('~', '~0').replace('/', '~1') if type(last) is str else last}"


def _resolve(place: Place, outline: Outline, targets: Targets, gaps: Gaps) -> Iterator[_Resolved]:
    """Resolve the references of one document."""
    within = place if outline.parts else None
    for steps, reference in outline.references:
        status, target = targets.resolve(reference, within)
        gap = None if target else gaps.referrers(status, reference, partial(targets.locate, place, steps))
        kind, name, version, digest, _ = reference
        yield (_pointer(steps), kind, name, version, digest, target is not None, status, target and target.digest), gap


def links_of(entries: Sequence[Entry], targets: Targets, tally: Tally) -> Iterator[Link]:
    """Yield a link for each reference. After the last, the `references` check and the gaps are added to `tally`."""
    gaps, passed = Gaps(), 0
    by_outline: dict[int, list[_Resolved]] = {}
    for place, name, outline in entries:
        resolved: Iterator[_Resolved] | list[_Resolved] | None = by_outline.get(id(outline))
        if resolved is None:
            resolved = _resolve(place, outline, targets, gaps)
            # Documents that share an outline resolve alike, unless a reference may name the document's own parts.
            if not outline.parts:
                if len(by_outline) >= _CACHED_OUTLINES:
                    by_outline.clear()
                resolved = by_outline[id(outline)] = list(resolved)
        digest, position = place
        for fields, referrers in resolved:
            if referrers is None:
                passed += 1
            else:
                referrers.append(digest)
            yield Link(digest, position, outline.contract, name, *fields)
    tally.count("references", True, times=passed)
    gaps.disclose(tally)

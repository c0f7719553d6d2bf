"""Resolving every reference in a run's documents, conforming or not.

Each reference becomes a `Link`, a row of the `references` table. Each target that is missing becomes one limitation,
which lists every file that refers to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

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


class Gap(NamedTuple):
    """A target that references name and that does not resolve. `source` and `at` locate the first reference."""

    status: str
    kind: str
    source: Digest
    at: str
    referrers: list[Digest]
    """The file of each reference to the target, with repeats."""

    def finding(self) -> Finding:
        """The limitation that discloses the gap."""
        return Finding(
            code=_LIMITATIONS[self.status].code,
            source=self.source,
            at=self.at or None,
            check="references",
            reason=self.kind if self.kind in _KNOWN_KINDS else "other",
            places=len(self.referrers),
            referrers=tuple(sorted(dict.fromkeys(self.referrers))),
        )


class Gaps(dict[tuple[str | None, ...], Gap]):
    """The gaps, in the order in which they were met."""

    def of(self, status: str, reference: Reference, source: Digest, locate: Callable[[], str]) -> Gap:
        """The gap for a reference's target. `locate` is called only if the gap is new."""
        key = (status, reference.kind, reference.id, reference.version, reference.digest)
        if key not in self:
            self[key] = Gap(status, reference.kind, source, locate(), [])
        return self[key]


_Resolved = tuple[tuple[Any, ...], Gap | None]
"""The fields of a `Link` from `at` on, and the reference's gap if it has no target."""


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
        gap = None if target else gaps.of(status, reference, place[0], partial(targets.locate, place, steps))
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
        for fields, gap in resolved:
            if gap:
                gap.referrers.append(digest)
            else:
                passed += 1
            yield Link(digest, position, outline.contract, name, *fields)
    tally.count("references", True, times=passed)
    for gap in gaps.values():
        # A target outside the bundle is disclosed, but is no failure.
        if gap.status != EXTERNAL:
            tally.count("references", False, times=len(gap.referrers))
        tally.findings.append(gap.finding())

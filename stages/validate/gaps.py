"""References that lead to no one target. Each target is one row, with every file that refers to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from evibag.bundle.evidence.references import DOCUMENT_KINDS, Reference
from evibag.bundle.evidence.targets import AMBIGUOUS, EXTERNAL, MISMATCH, UNRESOLVED
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.digest import Digest
from evibag.stages.values.rows import Finding

KINDS = DOCUMENT_KINDS | {
    *("analysis-artifact", "backend", "capability", "evidence", "manifest", "materialization-attestation"),
    *("measurement-channel", "metric-definition", "participant-implementation", "processor", "profile"),
    *("protocol", "result", "scenario", "scenario-snapshot"),
}
"""Those that a row may name. Any other is source text."""
_LIMITATIONS = {
    MISMATCH: Limitation.REFERENCE_MISMATCH,
    AMBIGUOUS: Limitation.REFERENCE_AMBIGUOUS,
    UNRESOLVED: Limitation.REFERENCE_UNRESOLVED,
    EXTERNAL: Limitation.REFERENCE_EXTERNAL,
}


@dataclass(slots=True)
class Gap:
    source: Digest
    at: str
    places: int = 0
    referrers: list[Digest] = field(default_factory=list)

    def met_in(self, file: Digest) -> None:
        self.places += 1
        self.referrers.append(file)


class Gaps:
    def __init__(self) -> None:
        self._gaps: dict[tuple[str, str, str, str | None, str | None], Gap] = {}

    def of(self, status: str, reference: Reference, source: Digest, locate: Callable[[], str]) -> Gap:
        """The gap of this target. Only the first place that names it is located."""
        key = (status, reference.kind, reference.id, reference.version, reference.digest)
        if key not in self._gaps:
            self._gaps[key] = Gap(source, locate())
        return self._gaps[key]

    def findings(self) -> Iterator[Finding]:
        for (status, kind, *_), gap in self._gaps.items():
            yield Finding(
                code=_LIMITATIONS[status].code,
                source=gap.source,
                at=gap.at or None,
                check="references",
                reason=kind if kind in KINDS else "other",
                places=gap.places,
                referrers=tuple(sorted(dict.fromkeys(gap.referrers))),
            )

"""References that lead to no one target. Each target is one row, with every file that refers to it.

Reference closure: the fate of every reference in the sealed documents. They need not conform to take part.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from evibag.bundle.evidence.documents import Steps
from evibag.bundle.evidence.references import DOCUMENT_KINDS, Named, Reference
from evibag.bundle.evidence.targets import AMBIGUOUS, EXTERNAL, MISMATCH, UNRESOLVED, Closure, Target, Targets
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.report import Tally
from evibag.stages.values.rows import Finding, Link, SealedFile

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


_REMEMBERED = 4096


class _Fates(NamedTuple):
    """Of the references of one document, and of every other that makes the same."""

    links: list[tuple[Any, ...]]
    """The fields of each link, from `at` on."""
    gaps: list[Gap]
    passed: int
    failed: int


def _pointer(steps: Steps) -> str:
    return "".join(
        [f"/{step if type(step) is int else str(step).replace('~', '~0').replace('/', '~1')}" for step in steps]
    )


class References:
    def __init__(
        self,
        load: Callable[[SealedFile], Json],
        tally: Tally,
        read: Iterable[tuple[Target, Named]],
        **further: Any,
    ) -> None:
        """`read` are the documents, and `further` the other fields of a `Closure`."""
        self._tally = tally
        self._documents = sorted(read, key=lambda pair: (pair[0].file.digest, pair[0].position or 0))
        self.targets = Targets(Closure(load, **further), self._documents)
        self._gaps = Gaps()

    def _locate(self, document: Target, steps: Steps) -> str:
        return self.targets.locator(document.file)(steps if document.position is None else (document.position, *steps))

    def _follow(self, document: Target, named: Named) -> _Fates:
        links, gaps, external = [], [], 0
        resolve, within = self.targets.resolve, document.place if named.parts else None
        for steps, reference in named.mentions:
            status, target = resolve(reference, within)
            if target is None:
                external += status == EXTERNAL
                gaps.append(
                    self._gaps.of(status, reference, document.file.digest, partial(self._locate, document, steps))
                )
            named_as = (_pointer(steps), reference.kind, reference.id, reference.version, reference.digest)
            links.append((*named_as, target is not None, status, target and target.file.digest))
        return _Fates(links, gaps, len(links) - len(gaps), len(gaps) - external)

    def links(self) -> Iterator[Link]:
        """Resolve every reference, and tally the outcome."""
        known: dict[int, _Fates] = {}
        passed = failed = 0
        for document, named in self._documents:
            fates = known.get(id(named.mentions)) if not named.parts else None
            if fates is None:
                fates = self._follow(document, named)
                if len(known) >= _REMEMBERED:
                    known.clear()
                if not named.parts:
                    known[id(named.mentions)] = fates
            digest, position, contract, name = document.file.digest, document.position, document.contract, named.id
            passed, failed = passed + fates.passed, failed + fates.failed
            for gap in fates.gaps:
                gap.met_in(digest)
            for fields in fates.links:
                yield Link(digest, position, contract, name, *fields)
        self._tally.count("references", True, times=passed)
        self._tally.count("references", False, times=failed)
        self._tally.findings += self._gaps.findings()

"""Reference closure: the fate of every reference in the sealed documents. They need not conform to take part."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from evibag.bundle.evidence.documents import Steps
from evibag.bundle.evidence.references import Named
from evibag.bundle.evidence.targets import EXTERNAL, Closure, Target, Targets
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.gaps import Gap, Gaps
from evibag.stages.validate.tally import Tally
from evibag.stages.values.rows import Link, SealedFile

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

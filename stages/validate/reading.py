"""One pass over the sealed documents, which checks each alone and keeps only what the checks across them need.

Records and measures are checked in blocks of a fixed size, on every core. The result is the same on one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from evibag.bundle import paths
from evibag.bundle.evidence.references import Named, Naming
from evibag.bundle.evidence.targets import Target
from evibag.cas.base.parallel import in_parallel
from evibag.stages.validate.conformance import check_document
from evibag.stages.validate.joins import Joins
from evibag.stages.validate.raes_release import Model
from evibag.stages.validate.report import Tally
from evibag.stages.values.rows import Finding, SealedFile, Verdict
from evibag.stages.values.sealed import Sealed, SealedDocument

BLOCK = 512
_HELD_BYTES = 8 << 20
_NUMEROUS = (paths.RECORD, paths.MEASURE)


@dataclass
class _Checked:
    tally: Tally = field(default_factory=Tally)
    joins: Joins = field(default_factory=Joins)
    verdicts: list[Verdict] = field(default_factory=list)
    named: list[Named] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)


def _located(file: SealedFile) -> SealedFile:
    """What it takes to find, name and read the file. The whole row is three times the size."""
    return SealedFile(
        digest=file.digest,
        size=file.size,
        checksums=file.checksums,
        pack=file.pack,
        offset=file.offset,
        names=file.names,
        role="",
        media_type="",
        bound_by=(),
        flaw=file.flaw,
    )


def _document_of(row: Finding) -> tuple[str, int]:
    """A document is an object, so a place that starts with a number is in an array of them."""
    first = (row.at or "/").split("/")[1]
    return row.source or "", int(first) if first.isdigit() else 0


class Reading:
    def __init__(self, sealed: Sealed) -> None:
        self._sealed = sealed
        self.tally, self.joins = Tally(), Joins()
        self.verdicts: list[Verdict] = []
        self.named: list[tuple[Target, Named]] = []
        self.models: list[tuple[Target, Model]] = []
        """Of every document that was checked in this process, with None for each that does not conform."""
        for held in self._numerous():
            blocks = [held[start : start + BLOCK] for start in range(0, len(held), BLOCK)]
            for block, checked in zip(blocks, in_parallel(self._check, blocks), strict=True):
                self._take(block, checked)
        self.verdicts.sort(key=lambda verdict: (verdict.digest, verdict.position or 0))
        self.tally.findings.sort(key=_document_of)

    def _documents(self) -> Iterator[SealedDocument]:
        contracts: dict[str, str] = {}
        last = located = None
        for file, position, contract, text, flaw in self._sealed.documents():
            if located is None or file is not last:
                last, located = file, _located(file)
            yield SealedDocument(located, position, contracts.setdefault(contract, contract), text, flaw)

    def _numerous(self) -> Iterator[list[SealedDocument]]:
        """Yield those for the workers, as many at a time as may be held, and check the others here.

        The first block stays here too: a small run then starts no worker, and a worker finds RAES's models built.
        """
        here: list[SealedDocument] = []
        held: list[SealedDocument] = []
        size = seen = 0
        for document in self._documents():
            seen += document.contract in _NUMEROUS
            (held if document.contract in _NUMEROUS and seen > BLOCK else here).append(document)
            size += len(document.text)
            if size >= _HELD_BYTES:
                self._take(here, self._check(here, keep_models=True))
                yield held
                here, held, size = [], [], 0
        self._take(here, self._check(here, keep_models=True))
        yield held

    def _check(self, documents: Iterable[SealedDocument], *, keep_models: bool = False) -> _Checked:
        checked, naming = _Checked(), Naming()
        for document in documents:
            value = document.parse()
            checked.named.append(naming(document.contract, value, flawed=bool(document.flaw)))
            checked.joins.add(document, value)
            conforms, model = check_document(document, value, checked.tally)
            if not conforms:
                checked.verdicts.append(Verdict(document.file.digest, document.position, conforms))
            if keep_models:
                checked.models.append(model)
        return checked

    def _take(self, documents: list[SealedDocument], checked: _Checked) -> None:
        targets = [
            Target(file, position, contract, named.version)
            for (file, position, contract, _, _), named in zip(documents, checked.named, strict=True)
        ]
        self.named += zip(targets, checked.named, strict=True)
        self.models += zip(targets, checked.models, strict=False)
        self.verdicts += checked.verdicts
        self.tally.add(checked.tally)
        self.joins.take(checked.joins)

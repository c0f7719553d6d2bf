"""The `validate` stage: check a run's sealed documents against RAES and against each other.

No document is changed: one that does not conform is disclosed as a limitation, and ships as it was sealed. The stage
reads only files that ship, so every edition of a run can be validated again from its own bundle.

Workers check the documents block by block, and parse each one once. They return only what the checks across
documents need. The outputs do not depend on the blocks or on the number of workers.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence.documents import planned_visibility
from evibag.bundle.evidence.references import IDENTITIES, Outline, id_of, outline_of
from evibag.bundle.evidence.targets import Closure, Entry, Place, Targets
from evibag.cas.base.digest import Digest
from evibag.cas.base.parallel import in_parallel
from evibag.cas.base.strict_json import Json
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.conformance import check_document
from evibag.stages.validate.cross_checks import CrossChecks, Models, abridge
from evibag.stages.validate.joins import Joins
from evibag.stages.validate.links import PackedReferences, links_of
from evibag.stages.validate.raes_release import Model
from evibag.stages.validate.report import Tally, put_outputs
from evibag.stages.values import ports
from evibag.stages.values.rows import Block, Finding, SealedFile, Verdict, encode
from evibag.stages.values.sealed import Sealed, SealedDocument, parse_again
from evibag.stages.values.task import Task

_MODELS_FROM_WORKERS = (paths.RUN, paths.TASK, paths.CAPTURE_SPEC)
"""The contracts whose models a worker sends back. Any other model is built again if a check needs it."""
_UNIQUE_FIELDS = (IDENTITIES[paths.RECORD][1], "captured_at", "raw_content")
"""The fields in which the evidence records of one run usually differ."""
_MOST_SEARCHES = 8


@dataclass
class _Checked:
    """The results of checking the documents of one block, or of several blocks in digest order."""

    tally: Tally = field(default_factory=Tally)
    joins: Joins = field(default_factory=Joins)
    entries: list[Entry] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    models: dict[Place, Model] = field(default_factory=dict)

    def extend(self, later: _Checked) -> None:
        self.tally.add(later.tally)
        self.joins.extend(later.joins)
        self.entries += later.entries
        self.verdicts += later.verdicts
        self.models |= later.models


def _template_of(document: SealedDocument, record: Json) -> bytes | None:
    """A key that is equal for evidence records that have the same outline and the same joins, or None.

    Comparing keys costs a fifth of outlining each record, which the benchmark row `many, cold` needs.
    """
    if document.contract != paths.RECORD or document.flaw:
        return None
    shared = record.copy()
    unique = [shared.pop(name, None) for name in _UNIQUE_FIELDS]
    return None if b'"ref_id"' in encode(unique) else encode(shared)


def _check_block(sealed: Sealed, block: Block, *, keep_all_models: bool) -> _Checked:
    """Check each document of a block on its own."""
    checked = _Checked()
    templates: dict[bytes | None, tuple[Outline, list[Place]]] = {}
    for file in sealed.files_in(block):
        for document in sealed.documents_of(file):
            value, contract, place = document.parse(), document.contract, (file.digest, document.position)
            conforms, model = check_document(document, value, checked.tally)
            if not conforms:
                checked.verdicts.append(Verdict(*place, conforms))
            elif keep_all_models or contract in _MODELS_FROM_WORKERS:
                checked.models[place] = abridge(model) if contract == paths.RUN else model
            template = _template_of(document, value)
            if template is None or template not in templates:
                outline = outline_of(contract, value, flawed=bool(document.flaw))
                if contract == paths.RUN:
                    outline = outline._replace(references=PackedReferences(outline.references))
                templates[template] = outline, checked.joins.group_for(place, contract, value)
            outline, group = templates[template]
            group.append(place)
            checked.entries.append((place, id_of(contract, value), outline))
    return checked


def _document_of(row: Finding) -> tuple[str, int]:
    """The file and array index of a finding's document. Only in an array does a pointer start with a number."""
    first = (row.at or "/").split("/")[1]
    return row.source or "", int(first) if first.isdigit() else 0


class _Documents:
    """A run's document files, in blocks."""

    def __init__(self, sealed: Sealed) -> None:
        self._sealed = sealed
        self._blocks = sealed.document_blocks()
        self._first_digests: list[Digest] = []
        self._last_read: dict[Digest, SealedFile] = {}

    def check(self) -> _Checked:
        """Check every document on its own, on all cores."""
        # The run record may take a quarter of the time, so the largest block starts first.
        order = sorted(self._blocks, key=lambda block: -block.file_bytes)
        check = partial(_check_block, self._sealed, keep_all_models=len(order) == 1)
        results = {block.offset: result for block, result in zip(order, in_parallel(check, order), strict=True)}
        checked = _Checked()
        for block in self._blocks:
            result = results.pop(block.offset)
            (digest, _), _, _ = result.entries[0]
            self._first_digests.append(digest)
            checked.extend(result)
        checked.tally.findings.sort(key=_document_of)
        return checked

    def file(self, digest: Digest) -> SealedFile:
        """The row of a document file, after `check`. Only the last block's rows are cached, so ask in digest order."""
        if digest not in self._last_read:
            block = self._blocks[bisect_right(self._first_digests, digest) - 1]
            self._last_read = {file.digest: file for file in self._sealed.files_in(block)}
        return self._last_read[digest]

    def load(self, digest: Digest) -> Json:
        """Parse a document file again."""
        file = self.file(digest)
        return parse_again(self._sealed.read(file), file.flaw)


def _files_with(task: Task, keys: Collection[str]) -> Iterator[SealedFile]:
    """The shipped files that may have one of these checksums or paths.

    Most runs name a scenario by digest, and searching the file table for a few keys is far cheaper than decoding it.
    """
    texts, decoder = [encode(key) for key in keys], msgspec.json.Decoder(SealedFile)
    for block in task.blocks(ports.FILES):
        if len(texts) > _MOST_SEARCHES or any(text in block for text in texts):
            yield from (file for file in decoder.decode_lines(block) if not file.omitted)


def _planned_visibilities(sealed: Sealed) -> Iterator[tuple[str, str]]:
    """Each (capture requirement, visibility) that a sealed capture plan gives."""
    for file in sealed.with_role(paths.ROLE_OF_CONTRACT[paths.CAPTURE_PLAN]):
        if not file.flaw and type(plan := parse_again(sealed.read(file), None)) is dict:
            yield from planned_visibility(plan).items()


def run(task: Task) -> None:
    """Write the validation report, its limitations, the schemas used, and the links, verdicts and annotations."""
    with Sealed(task) as sealed, raes.caching_output_contracts():
        documents = _Documents(sealed)
        checked = documents.check()
        tally, entries = checked.tally, checked.entries
        targets = Targets(Closure(documents.file, documents.load, raes.dumped, partial(_files_with, task)), entries)
        CrossChecks(sealed, Models(entries, checked.models, checked.verdicts, targets)).run(tally)
        task.put_rows(ports.LINKS, links_of(entries, targets, tally))
        clocks = checked.joins.check(targets, _planned_visibilities(sealed), tally)
        backend = [f"{file.digest}#" for file in sealed.with_role("backend/provenance")]
        task.put_rows(ports.ANNOTATIONS, checked.joins.annotations(clocks, sealed.summary.run, backend))
    task.put_rows(ports.VERDICTS, checked.verdicts)
    put_outputs(task, tally, (outline.contract for _, _, outline in entries))


raes.preload()  # At import, so that the stage's own process loads RAES while verify-seal is still running.

"""The `validate` stage. It changes no document: what does not conform is disclosed, and shipped as sealed.

It reads only what ships, so every edition of a run can be validated again from its own bundle.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence.documents import planned_visibility
from evibag.cas.base.strict_json import Json
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.cross_checks import CrossChecks, Models
from evibag.stages.validate.links import References
from evibag.stages.validate.reading import Reading
from evibag.stages.validate.report import put_outputs
from evibag.stages.values import ports
from evibag.stages.values.rows import SealedFile, encode
from evibag.stages.values.sealed import Sealed, parse_again
from evibag.stages.values.task import Task

_FEW = 8


def _files_with(task: Task, keys: Collection[str]) -> Iterator[SealedFile]:
    """Most runs name a scenario by digest, and searching the rows for it is far cheaper than decoding them."""
    texts, decoder = [encode(key) for key in keys], msgspec.json.Decoder(SealedFile)
    for block in task.blocks(ports.FILES):
        if len(texts) > _FEW or any(text in block for text in texts):
            yield from (file for file in decoder.decode_lines(block) if not file.omitted)


def run(task: Task) -> None:
    with Sealed(task) as sealed:

        def load(file: SealedFile) -> Json:
            return parse_again(sealed.read(file), file.flaw)

        read = Reading(sealed)
        tally, contracts = read.tally, {document.contract for document, _ in read.named}
        references = References(load, tally, read.named, dump=raes.dumped, files=partial(_files_with, task))
        refused = ((verdict.digest, verdict.position) for verdict in read.verdicts)
        CrossChecks(sealed, Models(read.models, refused, references.targets)).run(tally)
        read.models.clear()
        task.put_rows(ports.LINKS, references.links())
        plans = (load(file) for file in sealed.with_role(paths.ROLE_OF_CONTRACT[paths.CAPTURE_PLAN]) if not file.flaw)
        planned = [planned_visibility(plan) for plan in plans if type(plan) is dict]
        clocks = read.joins.check(references.targets, planned, tally)
        backend = [f"{file.digest}#" for file in sealed.with_role("backend/provenance")]
        task.put_rows(ports.ANNOTATIONS, read.joins.annotations(clocks, sealed.summary.run, backend))
    task.put_rows(ports.VERDICTS, read.verdicts)
    put_outputs(task, tally, {contract: raes.published(contract) for contract in contracts})

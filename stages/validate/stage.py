"""The `validate` stage. It changes no document: what does not conform is disclosed, and shipped as sealed.

It reads only what ships, so every edition of a run can be validated again from its own bundle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from evibag.bundle import paths
from evibag.cas.base import strict_json
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.conformance import check_document
from evibag.stages.validate.cross_checks import RAES_ITEM_BOUND, CrossChecks
from evibag.stages.validate.joins import Joins
from evibag.stages.validate.models import Models
from evibag.stages.validate.naming import Named, Naming
from evibag.stages.validate.outputs import put_outputs
from evibag.stages.validate.raes_release import Model
from evibag.stages.validate.references import References
from evibag.stages.validate.tally import Tally
from evibag.stages.validate.targets import Target
from evibag.stages.validate.values import with_values
from evibag.stages.values import ports
from evibag.stages.values.rows import Verdict
from evibag.stages.values.sealed import Sealed, SealedDocument
from evibag.stages.values.task import Task

_NUMEROUS = (paths.RECORD, paths.MEASURE)


@dataclass
class _Read:
    tally: Tally = field(default_factory=Tally)
    joins: Joins = field(default_factory=Joins)
    verdicts: list[Verdict] = field(default_factory=list)
    named: list[tuple[Target, Named]] = field(default_factory=list)
    models: list[tuple[Target, Model]] = field(default_factory=list)


def _read(
    sealed: Sealed, documents: Iterable[SealedDocument], visibilities: Callable[[], Mapping[str | None, str]]
) -> _Read:
    read, naming = _Read(), Naming()
    for document, value in with_values(sealed, documents):
        file, position, contract, _ = document
        named = naming(contract, value, flawed=bool(file.flaw))
        read.named.append((target := Target(file, position, contract, named.version), named))
        read.joins.add(document, value, visibilities)
        conforms, model = check_document(document, value, read.tally)
        if not conforms:
            read.verdicts.append(Verdict(file.digest, position, conforms))
        if contract not in _NUMEROUS or len(read.models) < RAES_ITEM_BOUND:
            read.models.append((target, model))
    return read


def run(task: Task) -> None:
    @cache
    def visibilities() -> dict[str | None, str]:
        files = task.rows(ports.FILES, containing=b'"visibility"')
        return {key: file.visibility for file in files if file.visibility for key in (file.digest, *file.checksums)}

    with Sealed(task) as sealed:
        read = _read(sealed, sealed.documents(), visibilities)
        tally = read.tally
        references = References(
            lambda file: strict_json.parse_lenient(sealed.read(file)), tally, dump=raes.dumped, files=sealed.files
        )
        for target, named in read.named:
            references.take(target, named)
        refused = ((verdict.digest, verdict.position) for verdict in read.verdicts)
        CrossChecks(sealed, Models(read.models, refused, references.targets)).run(tally)
        task.put_rows(ports.LINKS, references.links())
        clocks = read.joins.check(references.targets, tally)
        backend = [f"{file.digest}#" for file in sealed.with_role("backend/provenance")]
        task.put_rows(ports.ANNOTATIONS, read.joins.annotations(clocks, sealed.summary.run, backend))
    task.put_rows(ports.VERDICTS, read.verdicts)
    put_outputs(
        task, tally, {contract: raes.published(contract) for contract in {each.contract for each, _ in read.named}}
    )

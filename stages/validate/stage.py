"""The `validate` stage. It changes no document: what does not conform is disclosed, and shipped as sealed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec

from evibag.bundle import paths
from evibag.cas.base import strict_json
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.conformance import Conformance
from evibag.stages.validate.cross_checks import CrossChecks
from evibag.stages.validate.joins import Joins
from evibag.stages.validate.raes_release import Published
from evibag.stages.validate.references import References
from evibag.stages.validate.tally import Tally
from evibag.stages.values import ports
from evibag.stages.values.rows import Made, ShippedSchema, Verdict, made
from evibag.stages.values.sealed import Sealed, SealedDocument
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task


def _values(sealed: Sealed) -> Iterator[tuple[SealedDocument, Json]]:
    decode, flawed = msgspec.json.Decoder().decode, (None, None)
    for document in sealed.documents():
        if document.text is not None:
            yield document, decode(document.text)
            continue
        if flawed[0] is not document.file:
            flawed = (document.file, strict_json.parse_lenient(sealed.read(document.file)))  # type: ignore[assignment]
        whole: Json = flawed[1]
        yield document, whole if document.position is None else whole[document.position]


def _schemas(task: Task, used: Mapping[str, tuple[Published, ...]]) -> tuple[list[Made], list[ShippedSchema]]:
    """The schemas that were used, with their publication records, and their entries in the dictionary."""
    members, entries = [], []
    for contract in sorted(used):
        for published in used[contract]:
            path = paths.schema_path("raes", published.contract_id)
            members.append(schema := made(path, "schema", task.objects.add([published.schema])))
            entries.append(
                entry := ShippedSchema(contract, task.settings(Recorded).libraries["raes"], path, schema.digest)
            )
            if published.publication:
                entry.publication = paths.schema_path("raes-publication", published.contract_id)
                members.append(made(entry.publication, "schema", task.objects.add([published.publication])))
    return members, entries


def run(task: Task) -> None:
    objects, tally, verdicts = task.objects, Tally(), []
    with Sealed(task) as sealed:
        conformance, cross_checks = Conformance(tally), CrossChecks(sealed, tally)
        references = References(lambda file: strict_json.parse_lenient(sealed.read(file)), tally)
        joins = Joins(sealed, references, tally)
        for document, value in _values(sealed):
            references.add(document, value)
            joins.add(document, value)
            conforms, model = conformance.check(document, value)
            cross_checks.add(document, model)
            if not conforms:
                verdicts.append(Verdict(document.file.digest, document.position, conforms))
        cross_checks.run()
        task.put_rows(ports.LINKS, references.links())
        task.put_rows(ports.ANNOTATIONS, joins.annotations())
    members, schemas = _schemas(task, conformance.used)
    report = objects.add([canonical_json(tally.report(task.settings(Recorded).libraries["raes"]))])
    task.give(ports.VALIDATION, report.digest)
    task.put_rows(ports.SCHEMAS, schemas)
    task.put_rows(ports.VERDICTS, verdicts)
    task.put_rows(ports.FINDINGS, tally.findings)
    task.put_rows(ports.MEMBERS, [*members, made(paths.VALIDATION, "packaging", report)])

"""The `validate` stage. It changes no document: what does not conform is disclosed, and shipped as sealed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec

from cas import strict_json
from cas.strict_json import Json
from stages.bundle import paths
from stages.sealed import Sealed, SealedDocument
from stages.task import Outputs, Task
from stages.validate.conformance import Conformance
from stages.validate.cross_checks import CrossChecks
from stages.validate.joins import Joins
from stages.validate.raes_release import Published
from stages.validate.references import References
from stages.validate.tally import Tally
from stages.values import FINDINGS, MEMBERS, Generated, Verdict, canonical, generated, put_lines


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


def _schemas(task: Task, used: Mapping[str, tuple[Published, ...]]) -> tuple[list[Generated], list[Json]]:
    """The schemas that were used, with their publication records, and their entries in the dictionary."""
    members, entries = [], []
    for contract in sorted(used):
        for published in used[contract]:
            schema = generated(
                paths.schema_path("raes", published.contract_id), "schema", task.objects.add([published.schema])
            )
            entry = {
                "contract": contract,
                "raes": task.releases["raes"],
                "schema": schema.path,
                "digest": schema.digest,
            }
            members.append(schema)
            if published.publication:
                entry["publication"] = paths.schema_path("raes-publication", published.contract_id)
                members.append(generated(entry["publication"], "schema", task.objects.add([published.publication])))
            entries.append(entry)
    return members, entries


def run(task: Task) -> Outputs:
    objects, tally, verdicts = task.objects, Tally(), []
    with Sealed.of(task) as sealed:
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
        links = put_lines(objects, references.links())
        annotations = put_lines(objects, joins.annotations())
    members, contracts = _schemas(task, conformance.used)
    report = objects.add([canonical(tally.report(task.releases["raes"]))])
    return {
        "validation.json": report.digest,
        "contracts.json": objects.put(canonical(contracts)),
        "verdicts.jsonl": put_lines(objects, verdicts),
        "references.jsonl": links,
        "annotations.jsonl": annotations,
        FINDINGS: put_lines(objects, tally.findings),
        MEMBERS: put_lines(objects, [*members, generated(paths.VALIDATION, "packaging", report)]),
    }

"""What validation adds to a bundle, a run's or a study's: the report, its limitations and the schemas that it used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from evibag.bundle import paths
from evibag.cas.base.canonical import canonical_json
from evibag.cas.objects import Blob
from evibag.stages.validate.tally import CHECKS, Tally
from evibag.stages.values import ports
from evibag.stages.values.rows import ShippedSchema, made
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task

if TYPE_CHECKING:
    from evibag.stages.validate.raes_release import Published


def _stored(task: Task, data: bytes) -> Blob:
    return Blob(task.objects.put(data), len(data))


def put_outputs(
    task: Task, tally: Tally, used: Mapping[str, Iterable[Published]], expected: Iterable[str] = CHECKS
) -> None:
    release, members, entries = task.settings(Recorded).libraries["raes"], [], []
    for contract in sorted(used):
        for published in used[contract]:
            path = paths.schema_path("raes", published.contract_id)
            members.append(schema := made(path, "schema", _stored(task, published.schema)))
            entries.append(entry := ShippedSchema(contract, release, path, schema.digest))
            if published.publication:
                entry.publication = paths.schema_path("raes-publication", published.contract_id)
                members.append(made(entry.publication, "schema", _stored(task, published.publication)))
    report = task.objects.add([canonical_json(tally.report(release, expected))])
    task.give(ports.VALIDATION, report.digest)
    task.put_rows(ports.SCHEMAS, entries)
    task.put_rows(ports.FINDINGS, tally.findings)
    task.put_rows(ports.MEMBERS, [*members, made(paths.VALIDATION, "packaging", report)])

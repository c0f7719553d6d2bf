"""The report `data/validation.json`: counting the outcome of each check, and writing the stage's outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from evibag.bundle import paths
from evibag.bundle.evidence.targets import Place, pointer_to
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.canonical import canonical_document
from evibag.cas.base.strict_json import Json
from evibag.stages.validate import raes_release as raes
from evibag.stages.values import ports
from evibag.stages.values.rows import Finding, ShippedSchema, finding, made
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task

CHECKS = {
    "conformance": "The document passes the json, schema, model, datetimes and observability checks that apply to it.",
    "json": "The file is JSON without duplicate keys, lone surrogates or numbers that are not finite.",
    "schema": "The document follows the JSON Schema that RAES publishes. This is structural only.",
    "model": "The document passes RAES's own validator for its contract, as far as that needs no outside context.",
    "datetimes": "The archival timestamps are valid and in order.",
    "observability": "The run's augmentation and realized-form disclosures meet RAES's conformance rules.",
    "run-task": "The run agrees in structure with its task.",
    "run-evidence": "The run's records and their content satisfy the evidence that its task requires.",
    "run-time-model": "The run agrees with the sealed time model.",
    "run-trial-plan": "The run agrees with the sealed admitted trial plan.",
    "run-difficulty": "The run's difficulty provenance agrees with its authoring input.",
    "apparatus-manifests": "The run's apparatus agrees with the sealed processor and backend manifests.",
    "study": "The study agrees in structure with its tasks and runs.",
    "artifact-manifest": "The associated-artifact manifest agrees with its parent and with each artifact's bytes.",
    "references": "Each reference to something sealed finds just one of that kind, ID, version, digest and path.",
    "capture-requirement": "Each record names a requirement and a window of its capture spec.",
    "run-join": "Each record names the task and the apparatus of its own run.",
    "visibility": "Each record whose content a capture plan hides from the participants says that it is withheld.",
}

_SCOPE = (
    "These checks compare sealed documents with RAES and with each other. They say nothing of whether "
    "the evidence is true, complete or fit for a study. Digests and sizes were checked with the seal."
)


class Tally:
    """How often each check passed, failed or was not run, and the limitations that disclose the failures."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._counts: Counter[tuple[str, str | None, str, str | None]] = Counter()
        """By check, contract, outcome, and the reason why the check was not run."""

    def add(self, other: Tally) -> None:
        """Add the counts and findings of another tally, made for another block of documents."""
        self.findings += other.findings
        self._counts.update(other._counts)

    def count(self, check: str, passed: bool, contract: str | None = None, times: int = 1) -> None:
        """Count a check that ran."""
        if times:
            self._counts[check, contract, "passed" if passed else "failed", None] += times

    def not_run(self, check: str, reason: str, contract: str | None = None, times: int = 1) -> None:
        """Count a check that could not run."""
        self._counts[check, contract, "not_run", reason] += times

    def record(self, check: str, place: Place, reasons: Sequence[str]) -> None:
        """Count a check across documents, which passed if there are no `reasons`, and disclose each reason."""
        digest, position = place
        self.count(check, not reasons)
        self.findings += (finding(Limitation.CHECK_FAILED, digest, pointer_to(position), check, why) for why in reasons)

    def attempt(self, check: str, place: Place, model: raes.Model, run: Callable[[], Sequence[str] | None]) -> None:
        """Record the faults that `run` returns. Count "not run" on `NotRun`, or if no `model` could be built."""
        try:
            if model is None:
                raise raes.NotRun("The document does not conform.")
            self.record(check, place, run() or ())
        except raes.NotRun as reason:
            self.not_run(check, str(reason))

    def report(self, release: str, expected: Iterable[str] = CHECKS) -> Json:
        """The value of `validation.json`. An `expected` check is listed even if it applied to nothing."""
        for check in set(expected) - {check for check, *_ in self._counts}:
            self.not_run(check, "The bundle holds nothing that it applies to.", times=0)
        entries: dict[tuple[int, str, str], Json] = {}
        order = list(CHECKS)
        for (check, of_contract, outcome, reason), number in self._counts.items():
            entry = entries.setdefault((order.index(check), of_contract or "", reason or ""), {"check": check})
            fields = {"contract": of_contract, "reason": reason, outcome: number}
            entry |= {name: value for name, value in fields.items() if value}
            ran = "failed" if "failed" in entry else "passed"
            entry["status"] = "not-run" if reason else ran
            entry["description"] = CHECKS[check]
        return {"raes": release, "scope": _SCOPE, "checks": [entries[key] for key in sorted(entries)]}


def put_outputs(task: Task, tally: Tally, contracts: Iterable[str], expected: Iterable[str] = CHECKS) -> None:
    """Write the report and its limitations, and ship the schemas of the documents' `contracts`."""
    release, members, entries = task.settings(Recorded).libraries["raes"], [], []
    for contract in sorted(set(contracts)):
        for published in raes.published(contract):
            path = paths.schema_path("raes", published.contract_id)
            members.append(schema := made(path, "schema", task.objects.add([published.schema])))
            entries.append(entry := ShippedSchema(contract, release, path, schema.digest))
            if published.publication:
                entry.publication = paths.schema_path("raes-publication", published.contract_id)
                members.append(made(entry.publication, "schema", task.objects.add([published.publication])))
    report = task.objects.add([canonical_document(tally.report(release, expected))])
    task.give(ports.VALIDATION, report.digest)
    task.put_rows(ports.SCHEMAS, entries)
    task.put_rows(ports.FINDINGS, tally.findings)
    task.put_rows(ports.MEMBERS, [*members, made(paths.VALIDATION, "packaging", report)])

"""The account of what was checked: `data/validation.json`, and the limitations that go with it."""

from __future__ import annotations

import re
from collections import Counter

from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.values.rows import Finding, finding

CHECKS = {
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
    "references": "Each reference to a document finds one of that kind, ID, version and digest.",
    "capture-requirement": "Each record names a requirement and a window of its capture spec.",
    "run-join": "Each record names the task and the apparatus of its own run.",
}

_SCOPE = (
    "These checks compare sealed documents with RAES and with each other. They say nothing of whether "
    "the evidence is true, complete or fit for a study. Digests and sizes were checked with the seal."
)


def as_reason(words: str) -> str:
    """Code-owned words, in the form of a limitation's `reason`."""
    return re.sub("[^a-z0-9_.]+", "-", words.lower()).lstrip("0123456789_.-")[:80].rstrip("-") or "invalid"


class Tally:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._counts: Counter[tuple[str, str | None, str, str | None]] = Counter()

    def count(self, check: str, passed: bool, contract: str | None = None) -> None:
        self._counts[check, contract, "passed" if passed else "failed", None] += 1

    def not_run(self, check: str, reason: str, contract: str | None = None) -> None:
        self._counts[check, contract, "not_run", reason] += 1

    def cross(self, check: str, passed: bool, source: Digest, at: str, reason: str | None = None) -> None:
        """Count a cross-document check, and disclose its failure."""
        self.count(check, passed)
        if not passed:
            self.findings.append(finding(Limitation.CHECK_FAILED, source, at, check, reason and as_reason(reason)))

    def report(self, release: str) -> Json:
        entries: dict[tuple[int, str, str], Json] = {}
        order = list(CHECKS)
        counted = {check for check, *_ in self._counts}
        for check in set(CHECKS) - counted:
            self._counts[check, None, "not_run", "The closure holds nothing that it applies to."] = 0
        for (check, contract, outcome, reason), number in self._counts.items():
            entry = entries.setdefault((order.index(check), contract or "", reason or ""), {"check": check})
            entry |= {
                name: value for name, value in (("contract", contract), ("reason", reason), (outcome, number)) if value
            }
            entry["status"] = "not-run" if reason else "failed" if "failed" in entry else "passed"
            entry["description"] = CHECKS[check]
        return {"raes": release, "scope": _SCOPE, "checks": [entries[key] for key in sorted(entries)]}

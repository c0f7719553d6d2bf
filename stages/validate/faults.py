"""A fault: a place in a document and a reason, which is always a word of ours.

RAES's messages quote source values, so they are only matched, from their start, against the table here.
`bundle/report/reasons.py` says each word in a sentence.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from evibag.bundle.evidence.documents import Steps

BROKEN_RULE = "raes-rule"
"""A rule of RAES's that the table does not have."""
REFUSED_VALUE = "refused-value"
"""Any of pydantic's own errors. Their types change between its releases."""
MORE_FAULTS = "more-faults"

_COMPONENT = "(?:apparatus|participant implementation) component '[^']*' "

RULES = {
    # One document
    "bad-time": r"[\w .\[\]-]{1,200} must (?:be|use) a valid RFC 3339",
    "ends-before-start": r"(?:capture window ends|ended)_at must be greater than or equal to",
    "duplicate-items": r"[\w .-]{1,200} must (?:not contain duplicates|be unique)",
    "key-differs-from-id": r"[\w .]{1,200} keys must match embedded",
    "checksum-length": "checksum value must match",
    "reference-too-exact": r"[\w /-]{1,200} must not carry ref_(?:digest|path)|generic scenario \w+ are id-only",
    "no-content": "raw evidence content must include",
    "no-content-checksum": "content_uri raw evidence must include content_checksum",
    "no-loss-disclosure": r"redacted or withheld evidence records must include raw_content\.loss_disclosure",
    "redaction-policy": "redacted or withheld evidence records require exactly one|redacted capture requirements must",
    "hidden-value-given": "withheld evidence cannot carry|redacted or withheld experiment parameters must not",
    "unbounded-window": "capture windows must declare",
    "unknown-window": "capture requirement window_refs must resolve|evidence record capture window (?:does|must)",
    "no-invalidation": "invalidated experiment runs must include",
    "no-result": "succeeded experiment runs must include",
    "unlisted-evidence": r"(?:result_summaries|\w+_disclosures) evidence_refs must",
    "participant-provenance": "experiment runs with participant impl|participant.implementation.(?:prov|apparatus)",
    "core-component": "apparatus components must include",
    "no-setup-evidence": "observed_setup_evidence must include",
    "study-incomplete": "study and benchmark records must include",
    # A run's apparatus and its manifests
    "manifest-digest": _COMPONENT + "manifest_ref digest",
    "manifest-identity": _COMPONENT + "(?:identity|manifest_ref|must include manifest_ref)",
    "manifests-incompatible": "processor and backend manifests are not mutually compatible",
    # A run and its task
    "other-task": "(?:run task_ref|difficulty run task reference) must match|"
    "evidence record task_ref does not match|study run members must reference",
    "other-scenario": "run scenario_snapshot_ref|archival run scenario snapshot",
    "apparatus-not-allowed": r"run apparatus [\w ]+ must satisfy task",
    "undeclared-metric": "run result metric_id values must be declared|study analysis_plan metrics (?:must be|require)",
    # Its evidence
    "other-run": "evidence record run_ref does not match|realized-time provenance run_id",
    "other-apparatus": "evidence record apparatus_context_ref does not match",
    "unknown-requirement": "evidence records must resolve to admitted|task evidence requirements do not resolve",
    "record-not-artifact": "evidence record (?:must resolve to exactly one emitted|artifact_ref does not match)",
    "record-count": r"capture requirement \S+ must resolve to exactly one evidence record",
    "outside-window": "evidence was captured (?:before|after)",
    "window-unproved": "(?:interval )?capture window timing cannot be proved",
    "incomplete-evidence": "(?:lossy|withheld) evidence cannot satisfy|redacted evidence is not permitted",
    "output-contract": "emitted evidence (?:does not satisfy the declared output_contract|is missing required field)",
    "requirement-unmet": r"(?:evidence record|emitted evidence) [\w ]+ does not match the (?:admitted|capture|valid)",
    "evidence-lacking": "validated evidence bindings do not satisfy|run result evidence_refs do not resolve"
    "|run evidence_artifacts must satisfy",
    # Its time model, trial plan and difficulty
    "no-time-model": "experiment run requires realized_time_model",
    "other-clock": r"experiment run clock_context\.",
    "other-time-model": "realized-time provenance",
    "no-trial-provenance": "plan-aware archival run requires",
    "other-plan": "archival run trial provenance does not match",
    "other-plan-entry": "archival run (?:references an unknown|identity or|stochastic|realized|binding|participant)",
    "other-outcome": "archival run status does not match|successful terminal attempt cannot",
    "cleanup-receipt": "execution attempt reference does not resolve|cleanup receipt",
    "other-design": "difficulty authoring design reference must match",
    "other-difficulty": "run difficulty (?:condition|provenance)|difficulty (?:condition|run admission|run provenance)",
    # A study
    "ineligible-run": "study evaluation-run members used for analysis must not be",
    "no-evaluation-run": r"study \w+ requires at least one included evaluation-run",
    "unknown-condition": "study run_allocation requires evaluation-run membership|study evaluation-run groupings",
    "several-conditions": "study evaluation-run members must (?:not assign the same run|satisfy exactly one)",
    "condition-unmet": "study evaluation-run members must satisfy their condition",
    "too-few-runs": "study run_allocation target_runs_per_condition",
    "random-controls-differ": "study run_allocation compared evaluation runs must use a consistent",
    "metric-not-reported": "study analysis_plan metrics must have result_summaries",
    # The codes of RAES's diagnostics
    "set-digest": r"associated-artifact\.set-digest",
    "other-parent": r"associated-artifact\.parent",
    "artifact-bytes": r"associated-artifact\.payload",
    "disclosure-incomplete": r"conformance\.observability",
}
_RULE = re.compile("|".join(f"({pattern})" for pattern in RULES.values()), re.ASCII)
_REASONS = (BROKEN_RULE, *RULES)


class Fault(NamedTuple):
    steps: Steps
    reason: str


def reason_for(message: str) -> str:
    """Our word for one of RAES's messages or diagnostic codes."""
    match = _RULE.match(message)
    return _REASONS[match.lastindex or 0] if match else BROKEN_RULE


def in_order(faults: Iterable[Fault]) -> tuple[Fault, ...]:
    """Each once, in an order that owes nothing to the library that found them."""
    # Where two places first differ they are in the same list or object, so their steps have the same type.
    return tuple(sorted(set(faults)))

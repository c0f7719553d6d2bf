"""A readable clause for each `reason` of a limitation row. These words never enter a bundle, so they may change."""

from __future__ import annotations

import re

from evibag.bundle.metadata.limitations import BY_CODE
from evibag.bundle.metadata.rows import LimitationRow

# `{}` is the field that the row's JSON Pointer `at` ends in, or `a value` if it does not end in a field's name.
OF_A_VALUE = {
    "wrong-type": "{} has the wrong type",
    "not-allowed": "{} is not one of the allowed values",
    "wrong-format": "{} is not written in the required form",
    "too-short": "{} is empty or too short",
    "too-long": "{} is too long",
    "too-small": "{} is too small",
    "too-large": "{} is too large",
    "too-few": "{} has too few entries",
    "too-many": "{} has too many entries",
    "duplicate-items": "{} repeats an entry that must be unique",
    "wrong-items": "{} does not hold the kind or number of entries that it must",
    "wrong-key": "{} has a key that is not allowed",
    "missing-part": "{} lacks a required field",
    "forbidden": "{} holds something that the contract forbids here",
    "no-single-form": "{} does not fit exactly one of the forms that the contract allows",
    "schema-rule": "{} breaks the contract's schema",
    "refused-value": "{} is refused by RAES's model",
    "raes-rule": "{} breaks one of RAES's own rules",
}
SENTENCES = {
    "more-faults": "the document has more faults than are listed",
    "not-json": "it is not one JSON value in UTF-8",
    "nested-record": "it holds evidence records inside another value",
    "duplicate-key": "the file repeats a key within one object",
    "non-finite-number": "the file holds a number that is not finite",
    "lone-surrogate": "the file holds text that is not valid Unicode",
    "bad-time": "a time is not a valid RFC 3339 date and time",
    "ends-before-start": "the end is before the start",
    "key-differs-from-id": "an entry's key differs from the ID inside it",
    "checksum-length": "a checksum has the wrong length for its algorithm",
    "reference-too-exact": "a reference gives a version, digest or path where RAES allows none",
    "no-content": "the record has neither content nor a summary of it",
    "no-content-checksum": "the record points to its content without a checksum",
    "no-loss-disclosure": "redacted or withheld evidence does not say what was lost",
    "redaction-policy": "a redaction policy is missing, or is given where nothing is redacted",
    "hidden-value-given": "something marked as redacted or withheld still gives its value",
    "unbounded-window": "a capture window has no start, end or trigger",
    "unknown-window": "a capture window is named that the capture spec does not give for that requirement",
    "no-invalidation": "the run is invalidated and does not say why",
    "no-result": "the run succeeded and reports no result",
    "unlisted-evidence": "a result or disclosure cites evidence that the run does not list",
    "participant-provenance": "the participants' implementations and their provenance do not agree",
    "core-component": "the apparatus lacks its processor or its backend",
    "no-setup-evidence": "the apparatus has no evidence of its setup",
    "study-incomplete": "the study lacks its questions, claims, allocation, analysis plan or validity notes",
    "manifest-digest": "the digest given for a manifest is not that of the sealed manifest",
    "manifest-identity": "a component of the apparatus and its manifest do not name each other",
    "manifests-incompatible": "the processor's and the backend's manifests do not declare each other compatible",
    "other-task": "it names a different task",
    "other-scenario": "the run's scenario is not the one that was planned",
    "apparatus-not-allowed": "the run's apparatus does not meet the task's constraints",
    "undeclared-metric": "a metric is used that the task does not declare",
    "other-run": "it names a different run",
    "other-apparatus": "the record names a different apparatus from its run's",
    "unknown-requirement": "a capture requirement is named that the capture spec does not have",
    "record-not-artifact": "a record's content is not exactly one of the run's evidence artifacts",
    "record-count": "a capture requirement does not have exactly one record",
    "outside-window": "evidence was captured outside its capture window",
    "window-unproved": "nothing shows that evidence was captured within its window",
    "incomplete-evidence": "required evidence is lossy, redacted or withheld",
    "output-contract": "captured content does not follow its declared output_contract",
    "requirement-unmet": "a record or its content is not what its capture requirement asks for",
    "evidence-lacking": "the run lacks evidence that its task requires",
    "not-withheld": "the capture plan hides this content from the participants, but the record does not say withheld",
    "no-time-model": "a time model is sealed, and the run does not say how it realised it",
    "other-clock": "the run's clock is not one that its time model governs",
    "other-time-model": "the run was made under a time model other than the sealed one",
    "no-trial-provenance": "a trial plan is sealed, and the run does not say which of its entries it is",
    "other-plan": "the run was admitted under a trial plan other than the sealed one",
    "other-plan-entry": "the run differs from its entry in the trial plan",
    "other-outcome": "the run's status differs from that of its last attempt's cleanup receipt",
    "cleanup-receipt": "a cleanup receipt does not match its attempt or its plan",
    "other-design": "the run's difficulty provenance names an authoring input other than the sealed one",
    "other-difficulty": "the run's difficulty policy is that of no condition in the authoring input",
    "ineligible-run": "an evaluation run is invalidated, superseded or not evaluated",
    "no-evaluation-run": "the study has no evaluation run",
    "unknown-condition": "an evaluation run is in none of the study's conditions",
    "several-conditions": "a run is assigned more than once, or fits more than one condition",
    "condition-unmet": "a run does not meet the condition that it is assigned to",
    "too-few-runs": "a condition has fewer runs than the study's target",
    "random-controls-differ": "compared runs bind the same stochastic control differently",
    "metric-not-reported": "an evaluation run has no result for a metric of the analysis plan",
    "set-digest": "the manifest's set digest is not that of its artifacts",
    "other-parent": "the manifest does not match its parent",
    "artifact-bytes": "an artifact's bytes are not those that the manifest describes",
    "disclosure-incomplete": "an augmentation or realized-form disclosure lacks what RAES requires",
}
FAILED_CHECKS = {
    "run-task": "the run does not agree with its task",
    "run-evidence": "the run's evidence does not satisfy its task",
    "run-time-model": "the run does not agree with the sealed time model",
    "run-trial-plan": "the run does not agree with the sealed trial plan",
    "run-difficulty": "the run's difficulty does not agree with its authoring input",
    "apparatus-manifests": "the run's apparatus does not agree with the sealed manifests",
    "study": "the study does not agree with its tasks and runs",
    "artifact-manifest": "the artifact manifest does not agree with its parent or its artifacts",
    "capture-requirement": "the record does not agree with its capture spec",
    "run-join": "the record does not agree with its run",
    "visibility": "the record does not agree with its capture plan",
}
# In bundles of format 1, a `reason` is a JSON Schema keyword or a pydantic error type, in lowercase.
_FORMAT_1 = {
    old: new
    for new, olds in {
        "missing-field": "required missing",
        "unknown-field": "extra_forbidden",
        "wrong-key": "additionalproperties propertynames",
        "wrong-type": "type string_type int_type float_type bool_type list_type dict_type model_type",
        "not-allowed": "const enum literal_error union_tag_invalid",
        "wrong-format": "pattern string_pattern_mismatch",
        "too-short": "minlength string_too_short",
        "too-long": "maxlength string_too_long",
        "too-small": "minimum exclusiveminimum greater_than greater_than_equal",
        "too-large": "maximum exclusivemaximum less_than less_than_equal",
        "too-few": "minitems minproperties too_short",
        "too-many": "maxitems maxproperties too_long",
        "duplicate-items": "uniqueitems",
        "wrong-items": "contains mincontains maxcontains",
        "forbidden": "not none",
        "no-single-form": "anyof oneof",
        "schema-rule": "invalid conformance.schema-invalid",
        "raes-rule": "value_error assertion_error conformance.semantic-invalid",
    }.items()
    for old in olds.split()
}


def is_unknown_field(row: LimitationRow) -> bool:
    """True if the row reports a field that the RAES release which checked the document does not define."""
    return row.code == "document.nonconforming" and _FORMAT_1.get(row.reason or "", row.reason) == "unknown-field"


def unknown_field_in_words(field: str, release: str | None = None) -> str:
    """A clause saying that `field` is unknown to that RAES release."""
    which = f" ({release})" if release else ""
    return f"{field} is unknown to the RAES that checked it{which}, and a later RAES may know it"


def _of_a_document(row: LimitationRow, reason: str) -> str | None:
    """The clause for a fault in one document, or None if the reason is unknown."""
    last = (row.at or "").rpartition("/")[2]
    field = last if re.fullmatch("[a-z_][a-z0-9_]*", last) else None
    if reason == "missing-field":
        return f"the required field {field} is missing" if field else "a required field is missing"
    if reason == "unknown-field":
        return unknown_field_in_words(f"the field {field}" if field else "a field")
    if reason in OF_A_VALUE:
        unnamed = "a value" if last else "the document"
        return OF_A_VALUE[reason].format(f"the field {field}" if field else unnamed)
    return SENTENCES.get(reason)


def reason_in_words(row: LimitationRow) -> str:
    """The row's reason as a lowercase clause with no full stop. Empty if the row adds nothing to its code."""
    reason = row.reason or ""
    # A reason that is in no table is shown as it is. It comes from a later release, a projection, or format 1.
    plain = reason.replace("-", " ")
    if row.code in BY_CODE and (fate := BY_CODE[row.code].fate):
        return f"the {'thing' if reason in ('', 'other') else plain} that it names {fate}"
    if row.code == "document.not-validated":
        return "the recorded RAES release does not have this document's contract"
    if row.code == "check.failed":
        failed = FAILED_CHECKS.get(row.check or "", f"the check {row.check} failed")
        return failed if reason in ("", "raes-rule") else f"{failed}: {_of_a_document(row, reason) or plain}"
    if row.code.startswith("document."):
        return _of_a_document(row, _FORMAT_1.get(reason, reason)) or plain
    return plain

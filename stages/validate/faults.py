"""Saying where a document is at fault and why, without quoting it.

A reason is always one of evibag's own codes, which `bundle/report/reasons.py` puts into a sentence. RAES's messages
quote source values, so they are only matched against the table `RULES`.

For a JSON Schema, the library is asked only whether a value passes a subschema, which the standard fixes. `Schema`
decides the locations, their order and the reasons, so that these are the same under every release of the library.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from evibag.bundle.evidence.documents import Steps
from evibag.bundle.evidence.schema_check import Test, as_test
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json

BROKEN_RULE = "raes-rule"
"""The reason for a message of RAES's that matches nothing in `RULES`."""
REFUSED_VALUE = "refused-value"
"""The reason for any of pydantic's own errors, whose types change between its releases."""
MORE_FAULTS = "more-faults"

_COMPONENT = "(?:apparatus|participant implementation) component '[^']*' "

# Each reason, with a pattern for the start of RAES's messages.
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
    """A location in a document, and the code of what is wrong there."""

    steps: Steps
    reason: str


def reason_for(message: str) -> str:
    """The reason code for one of RAES's messages or diagnostic codes."""
    match = _RULE.match(message)
    return _REASONS[match.lastindex or 0] if match else BROKEN_RULE


def in_order(faults: Iterable[Fault]) -> tuple[Fault, ...]:
    """The distinct faults, sorted, so that their order does not depend on the library that found them."""
    # Where two places first differ they are in the same list or object, so their steps have the same type.
    return tuple(sorted(set(faults)))


MISSING_FIELD, MISSING_PART, UNKNOWN_FIELD = "missing-field", "missing-part", "unknown-field"
WRONG_TYPE, NO_FORM, FORBIDDEN, BROKEN_SCHEMA = "wrong-type", "no-single-form", "forbidden", "schema-rule"

# Each reason, with the keywords that are tested together for it.
KEYWORDS = {
    "not-allowed": ("const", "enum"),
    "wrong-format": ("pattern",),
    "too-short": ("minLength",),
    "too-long": ("maxLength",),
    "too-small": ("minimum", "exclusiveMinimum"),
    "too-large": ("maximum", "exclusiveMaximum"),
    "too-few": ("minItems", "minProperties"),
    "too-many": ("maxItems", "maxProperties"),
    "duplicate-items": ("uniqueItems",),
    "wrong-items": ("contains", "minContains", "maxContains"),
    "wrong-key": ("propertyNames",),
    FORBIDDEN: ("not",),
}
_DEFINITION = "#/$defs/"
_QUOTABLE = re.compile("[a-z0-9_]{1,64}")


def _objects(value: Json) -> Iterator[dict[str, Json]]:
    """Every object at any depth of a JSON value."""
    pending = [value]
    for part in pending:
        if type(part) is dict:
            yield part
            pending += part.values()
        elif type(part) is list:
            pending += part


class Schema:
    """A JSON Schema that explains why a value fails it."""

    def __init__(self, data: bytes) -> None:
        self._root = strict_json.parse_lenient(data)
        self._definitions = self._root.get("$defs", {})
        self._tests: dict[tuple[int, tuple[str, ...]], Test] = {}
        names: set[str] = set()
        for part in _objects(self._root):
            names.update(part["properties"] if type(part.get("properties")) is dict else ())
            names.update(part["required"] if type(part.get("required")) is list else ())
        self.field_names = frozenset(filter(_QUOTABLE.fullmatch, names))
        """The schema's own property names, which a location may quote."""

    def faults(self, value: Json) -> Iterator[Fault]:
        """The faults of a value that fails the schema, in document order, with an object's before its fields'."""
        return self._faults(self._root, value, ())

    def _test(self, schema: Json, *keywords: str) -> Test:
        """Compile a subschema, or just some of its keywords, together with the definitions that it refers to."""
        test = self._tests.get((id(schema), keywords))
        if test is None:
            part = {keyword: schema[keyword] for keyword in keywords if keyword in schema} if keywords else schema
            needed: dict[str, Json] = {}
            pending = [part]
            for each in pending:
                for reference in (found.get("$ref") for found in _objects(each)):
                    if type(reference) is str and (name := reference.removeprefix(_DEFINITION)) not in needed:
                        needed[name] = self._definitions[name]
                        pending.append(needed[name])
            test = self._tests[id(schema), keywords] = as_test(part | {"$defs": needed} if needed else part)
        return test

    def _dereferenced(self, schema: Json) -> Json:
        return self._definitions[schema["$ref"].removeprefix(_DEFINITION)] if "$ref" in schema else schema

    def _faults(self, schema: Json, value: Json, steps: Steps) -> Iterator[Fault]:
        """The faults of the value at `steps`: none if it passes the subschema, and otherwise at least one."""
        if schema is False:
            yield Fault(steps, FORBIDDEN)
        elif schema is not True and not self._test(schema)(value):
            if "type" in schema and not self._test(schema, "type")(value):
                yield Fault(steps, WRONG_TYPE)
            else:
                explained = self._by_keyword(schema, value, steps)
                yield next(explained, Fault(steps, BROKEN_SCHEMA))
                yield from explained

    def _by_keyword(self, schema: Json, value: Json, steps: Steps) -> Iterator[Fault]:
        """Test each keyword of a subschema, and descend into the subschemas that the value fails."""
        for reason, keywords in KEYWORDS.items():
            if not schema.keys().isdisjoint(keywords) and not self._test(schema, *keywords)(value):
                yield Fault(steps, reason)
        if "$ref" in schema:
            yield from self._faults(self._dereferenced(schema), value, steps)
        if type(value) is dict:
            yield from self._fields(schema, value, steps)
        elif type(value) is list:
            first, rest = schema.get("prefixItems", ()), schema.get("items", True)
            for position, item in enumerate(value):
                yield from self._faults(first[position] if position < len(first) else rest, item, (*steps, position))
        for part in schema.get("allOf", ()):
            yield from self._faults(part, value, steps)
        if "if" in schema:
            branch = "then" if self._test(schema["if"])(value) else "else"
            yield from self._faults(schema.get(branch, True), value, steps)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema and not self._test(schema, keyword)(value):
                yield from self._choice(schema[keyword], value, steps)

    def _fields(self, schema: Json, value: dict[str, Json], steps: Steps) -> Iterator[Fault]:
        """The faults of an object's missing, unknown and invalid fields."""
        for name in schema.get("required", ()):
            if name not in value:
                yield Fault((*steps, name), MISSING_FIELD) if name in self.field_names else Fault(steps, MISSING_PART)
        named, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        patterns = schema.get("patternProperties", {})
        for name, field in value.items():
            parts = [named[name]] if name in named else []
            parts += (part for pattern, part in patterns.items() if _matcher(pattern)(name))
            if not parts and others is False:
                yield Fault((*steps, name), UNKNOWN_FIELD)
                continue
            for part in parts or (others,):
                yield from self._faults(part, field, (*steps, name))

    def _choice(self, forms: list[Json], value: Json, steps: Steps) -> Iterator[Fault]:
        """Explain `anyOf` or `oneOf` by the one form that fits the value's type and tags, or else by one fault."""
        typed = [form for form in map(self._dereferenced, forms) if self._test(form, "type")(value)]
        meant = typed if len(typed) < 2 else [form for form in typed if self._has_tags(form, value)]
        if len(meant) == 1 and not self._test(meant[0])(value):
            yield from self._faults(meant[0], value, steps)
        else:
            yield Fault(steps, NO_FORM if typed else WRONG_TYPE)

    def _has_tags(self, form: Json, value: Json) -> bool:
        """True if the value agrees with every `const` field of the form that it has."""
        fields = form.get("properties", {}).items() if type(value) is dict else ()
        tags = ((name, field) for name, field in fields if name in value and type(field) is dict and "const" in field)
        return all(self._test(field, "const")(value[name]) for name, field in tags)


@cache
def _matcher(pattern: str) -> Test:
    return as_test({"pattern": pattern})


@cache
def schema_of(data: bytes) -> Schema:
    """The `Schema` of a schema file, made once."""
    return Schema(data)

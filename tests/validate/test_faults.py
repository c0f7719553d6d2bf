"""Every fault of a document is a row, in our own words."""

import json

import jsonschema
import pytest

import evibag
from evibag.bundle.metadata.rows import LimitationRow
from evibag.bundle.report import reasons
from evibag.bundle.report.reasons import reason_in_words
from evibag.stages.validate import faults, raes_release
from evibag.stages.validate.conformance import FAULTS_PER_DOCUMENT
from evibag.stages.validate.faults import Schema, schema_of
from evibag.stages.validate.report import CHECKS
from evibag.stages.values.rows import Block, encode
from evibag.stages.values.sealed import Sealed
from tests.bundles import ANYONE, Contents, export
from tools.mutants import mutants, tally_of
from tools.run_builder import compact, ref


def found(document):
    return [(row.check, row.at, row.reason) for row in tally_of(document).findings]


def test_each_fault_is_listed_once_with_its_place(builder):
    record = builder.record_document(
        {"payload_summary": 7},
        evidence_kind="planted",
        source_refs=[{"ref_kind": "task"}],
        task_ref=ref("task", ""),
        planted=1,
    )
    del record["captured_at"]
    assert sorted(found(record)) == [
        ("schema", f"/*{list(record).index('planted')}", "unknown-field"),
        ("schema", "/captured_at", "missing-field"),
        ("schema", "/evidence_kind", "not-allowed"),
        ("schema", "/raw_content/payload_summary", "wrong-type"),
        ("schema", "/source_refs/0/ref_id", "missing-field"),
        ("schema", "/task_ref/ref_id", "too-short"),
    ]


def test_raes_own_rules_have_words_of_ours_and_stand_beside_the_schemas(builder):
    spec = builder.capture_spec()
    spec["capture_windows"][0]["ends_at"] = "1999-01-01T00:00:00Z"
    assert found(spec | {"title": ""}) == [
        ("schema", "/title", "too-short"),
        ("model", "/capture_windows/0", "ends-before-start"),
    ]
    assert faults.reason_for("a rule of a later release: ended_at must be greater than or equal to") == "raes-rule"


def test_the_faults_of_one_document_are_bounded_and_the_cut_is_said(builder):
    rows = found(builder.record_document({"payload_summary": "x"}, source_refs=[7] * 10_000))
    assert rows[:-1] == [("schema", f"/source_refs/{n}", "wrong-type") for n in range(FAULTS_PER_DOCUMENT)]
    assert rows[-1] == ("schema", None, "more-faults")


def test_every_document_is_explained_and_documents_are_counted_apart_from_faults(builder):
    records = [builder.record_document({"payload_summary": "x"}, evidence_kind=n, record_version="") for n in range(50)]
    builder.write("records.json", records)
    export(builder.seal())
    bundle = Contents()
    assert [row["at"] for row in bundle.limitations("document.nonconforming")] == [
        f"/{n}/{field}" for n in range(50) for field in ("evidence_kind", "record_version")
    ]
    assert [(check["passed"], check["failed"]) for check in bundle.checks("conformance")] == [(1, 50)]
    assert evibag.verify("out.tar", ANYONE, deep=True).deep == 51


def test_the_root_does_not_depend_on_the_blocks(builder, monkeypatch):
    builder.inputs()
    for n in range(12):
        builder.record(b"%d" % n, evidence_kind="log" if n % 3 else n, capture_window_ref=f"w{n % 2}")
    odd = {"task_ref": ref("task", "another"), "provenance_refs": [ref("task", "another")], "record_version": ""}
    mixed = [builder.record_document({"payload_summary": "x"}, **odd) for _ in range(6)]
    builder.write("mixed.json", [*mixed, builder.task() | {"title": "", "task_id": "t"}])
    builder.write("flawed.json", compact(builder.record_document({"payload_summary": "x"}))[:-1] + b',"a":NaN}')
    run = builder.seal()
    whole = export(run, withheld="include").root
    as_gathered = Sealed.document_blocks

    def one_for_each_file(sealed):
        (block,), offset = as_gathered(sealed), 0
        blocks = []
        for file in sealed.files_in(block):
            blocks.append(Block(offset, len(encode(file)) + 1, 1, file.size))
            offset += blocks[-1].size
        return blocks

    monkeypatch.setattr(Sealed, "document_blocks", one_for_each_file)
    assert export(run, "blocks.tar", withheld="include", store="another").root == whole


FORMS = [{"type": "object", "properties": {"kind": {"const": kind}}, "required": [kind]} for kind in "ab"]


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"anyOf": [{"type": "string", "minLength": 1}, {"type": "null"}]}, "", [((), "too-short")]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, 1, [((), "wrong-type")]),
        ({"oneOf": FORMS}, {"kind": "b"}, [(("b",), "missing-field")]),
        ({"oneOf": FORMS}, {"kind": "c"}, [((), "no-single-form")]),
        ({"oneOf": FORMS}, {"a": 1, "b": 1}, [((), "no-single-form")]),
        ({"if": {"minimum": 1}, "then": {"maximum": 2}, "else": {"const": 0}}, -1, [((), "not-allowed")]),
        ({"prefixItems": [{"type": "null"}], "items": False}, [1, 2], [((0,), "wrong-type"), ((1,), "forbidden")]),
        (
            {"patternProperties": {"^a": {"maximum": 1}}, "additionalProperties": False},
            {"a": 2, "b": 0},
            [(("a",), "too-large"), (("b",), "unknown-field")],
        ),
        ({"required": ["Not-Quotable"]}, {}, [((), "missing-part")]),
        ({"multipleOf": 2}, 3, [((), "schema-rule")]),
    ],
)
def test_how_a_schema_is_explained(schema, value, expected):
    assert list(Schema(compact(schema)).faults(value)) == expected


def test_mutants_have_faults_just_where_another_validator_finds_them_and_quote_nothing():
    failing = 0
    for mutant in mutants(6, "experiment-core"):
        (entry,) = raes_release.published(mutant["schema_version"])
        # Python's `re` lets `$` pass a final newline and `\d` any digit, which JSON Schema's patterns do not.
        if "\\n" in (text := json.dumps(mutant)) or "\\u0663" in text:
            continue
        theirs = {
            tuple(error.absolute_path)
            for error in jsonschema.Draft202012Validator(json.loads(entry.schema)).iter_errors(mutant)
        }
        ours = [fault.steps for fault in schema_of(entry.schema).faults(mutant)] if theirs else []
        assert all(any(steps[: len(place)] == place for steps in ours) for place in theirs)
        assert all(any(steps[: len(place)] == place for place in theirs) for steps in ours)
        rows = tally_of(mutant).findings
        assert bool(theirs) == any(row.check == "schema" for row in rows)
        assert "planted" not in repr(rows)
        failing += bool(theirs)
    assert failing > 20


def test_every_reason_and_check_has_words():
    emitted = {*faults.RULES, *faults.KEYWORDS, faults.BROKEN_RULE, faults.REFUSED_VALUE, faults.MORE_FAULTS}
    emitted |= {
        faults.MISSING_PART,
        faults.WRONG_TYPE,
        faults.NO_FORM,
        faults.BROKEN_SCHEMA,
    }
    others = {"nested-record", "not-json", "duplicate-key", "non-finite-number", "lone-surrogate", "not-withheld"}
    assert emitted | others == {*reasons.OF_A_VALUE, *reasons.SENTENCES}
    alone = {"conformance", "json", "schema", "model", "datetimes", "observability", "references"}
    assert set(CHECKS) - alone == set(reasons.FAILED_CHECKS)


@pytest.mark.parametrize(
    ("code", "at", "check", "reason", "words"),
    [
        (
            "document.nonconforming",
            "/output_contract",
            "schema",
            "missing-field",
            "the required field output_contract is missing",
        ),
        ("document.nonconforming", "/3/*2", "schema", "wrong-type", "a value has the wrong type"),
        ("document.nonconforming", None, "model", "raes-rule", "the document breaks one of RAES's own rules"),
        (
            "check.failed",
            None,
            "run-join",
            "other-task",
            "the record does not agree with its run: it names a different task",
        ),
        (
            "reference.unresolved",
            "/task_ref",
            "references",
            "capture-spec",
            "the capture spec that it names is not in the bundle",
        ),
        # Format 1's
        ("document.nonconforming", "/run_id", "schema", "required", "the required field run_id is missing"),
        ("document.nonconforming", "/title", "model", "string_too_short", "the field title is empty or too short"),
        ("document.nonconforming", None, "model", "ended_at-must-be-greater", "ended_at must be greater"),
        ("check.failed", None, "run-join", None, "the record does not agree with its run"),
    ],
)
def test_reasons_in_words(code, at, check, reason, words):
    assert reason_in_words(LimitationRow(code, at=at, check=check, reason=reason)) == words

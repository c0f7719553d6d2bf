"""Every run, record and measure has its row, however little it conforms and wherever in a document it lies."""

import json

import pytest

import evibag
from tests.bundles import ANYONE, Contents, counts, export, sha256
from tests.project.test_lossless import exact, from_tables, rows_of
from tools.run_builder import compact

MEASURE = '"schema_version":"experiment-derived-measure/v1"'
OTHER_FIELDS = "data/projections/parquet/other_fields.parquet"


def other_fields():
    return [(row["position"], row["pointer"], row["value"]) for row in rows_of(Contents(), "other_fields")]


def dictionary_entry():
    with evibag.open("out.tar", ANYONE) as bundle:
        (entry,) = bundle.dictionary()["projections"]
    return json.dumps(entry)


def test_what_fits_no_column_is_null_and_kept_as_exact_json(builder):
    fields = '"value":[1.50],"a/b":null,"generated_at":7,"limitations":["kept",{"é":1E2}],"method":{"position":3}'
    builder.write("measure.json", f'{{{MEASURE},"derived_measure_id":"wins",{fields}}}'.encode())
    assert "projection.left-out" not in counts(export(builder.seal(), projections="parquet"))
    (row,) = rows_of(Contents(), "derived_measures")
    assert (row["derived_measure_id"], row["conforms"], row["nulls"]) == ("wins", False, [])
    assert (row["value"], row["generated_at"], row["generated_at_utc"]) == (None, None, None)
    assert row["limitations"] == ["kept", None]
    assert other_fields() == [
        (None, "/value", "[1.50]"),
        (None, "/a~1b", "null"),
        (None, "/generated_at", "7"),
        (None, "/limitations/1", '{"é":1E2}'),
        (None, "/method/position", "3"),
    ]
    assert "The other_fields table has it" in dictionary_entry()


def test_a_run_that_fits_has_no_trace_of_other_fields_or_nesting(builder):
    builder.record(b"plain", evidence_kind="rumour")
    export(builder.seal(), projections="parquet")
    assert OTHER_FIELDS not in Contents().files
    assert "other_fields" not in dictionary_entry() and "nested" not in dictionary_entry()


@pytest.mark.parametrize(
    ("fields", "reason", "kept"),
    [
        ('"value": NaN', "non-finite-number", [("/value", "NaN")]),
        ('"value":-1e999', "non-finite-number", [("/value", "-1e999")]),
        ('"more":{"a":[ -Infinity, 1.0 ]}', "non-finite-number", [("/more", '{"a":[-Infinity,1.0]}')]),
        ('"limitations":["],:", "\\udc00"]', "lone-surrogate", [("/limitations/1", '"\\udc00"')]),
        ('"method":{"\\ud800":1}', "lone-surrogate", [("/method", '{"\\ud800":1}')]),
        ('"value":1,"v\\u0061lue":{"a":2,"a":3}', "duplicate-key", [("/value", "1"), ("/value", '{"a":2,"a":3}')]),
    ],
)
def test_a_flaw_costs_only_its_own_value(builder, fields, reason, kept):
    record = builder.record_document(builder.blob(b"captured"))
    flawed = f'{{{MEASURE},"derived_measure_id":"rate",{fields}}}'
    text = f'\ufeff [\r\n{json.dumps(record, indent=1)} ,\r\n{flawed},NaN,{{{MEASURE},"value":7.0}}]\r\n'
    digest = sha256(builder.write("mixed.json", text.encode()))
    export(builder.seal(), projections=["jsonl", "parquet"], withheld="include")
    bundle = Contents()
    (row,) = rows_of(bundle, "evidence_records")
    assert (row["position"], row["conforms"], row["content_availability"]) == (0, True, "stored")
    rate, last = rows_of(bundle, "derived_measures")
    assert (rate["derived_measure_id"], rate["conforms"], rate["value"]) == ("rate", False, None)
    assert (last["position"], last["value"]["json"]) == (3, "7.0")
    assert other_fields() == [(1, *each) for each in kept]
    faults = [each for each in bundle.limitations("document.nonconforming") if each["check"] == "json"]
    assert [(each["at"], each["reason"]) for each in faults] == [("/1", reason)]
    assert {each["position"] for each in rows_of(bundle, "references") if each["document_digest"] == digest} == {0}
    lines = map(json.loads, bundle.files["data/projections/jsonl/documents.jsonl"].splitlines())
    assert [line["position"] for line in lines if line["document_digest"] == digest] == [0, 3]
    assert [(each["check"], each["at"]) for each in bundle.limitations("projection.left-out")] == [("jsonl", "/1")]
    evibag.verify("out.tar", ANYONE, deep=True)


def test_a_document_whose_own_key_is_no_unicode_is_kept_whole(builder):
    text = '{"schema_version":"experiment-evidence-record/v1","\\ud800":1}'
    builder.write("record.json", f" {text}\n".encode())
    export(builder.seal(), projections="parquet", withheld="include")
    assert [row["conforms"] for row in rows_of(Contents(), "evidence_records")] == [False]
    assert other_fields() == [(None, "", text)]


def test_an_open_value_that_holds_a_flaw_leaves_its_json_column(builder):
    typed = {"facts": [{"profile_bindings": [{"value": {"rate": float("nan")}}]}]}
    builder.write("record.json", json.dumps(builder.record_document({}, typed_description=typed)).encode())
    export(builder.seal(), projections="parquet", withheld="include")
    assert other_fields() == [(None, "/typed_description/facts/0/profile_bindings/0/value", '{"rate":NaN}')]


@pytest.mark.parametrize("in_array", [False, True])
def test_nested_documents_have_rows_with_a_key_of_their_own(builder, in_array):
    first = builder.record_document(builder.blob(b"first"), surprise=1)
    second = builder.record_document(builder.blob(b"second"), typed_description={"facts": [{"fact_id": "f"}]})
    del second["schema_version"]
    measure = {"schema_version": "experiment-derived-measure/v1", "value": 0.5}
    outcome = {"schema_version": "trial-outcome/v1", "facts": [{"evidence": [first, second]}], "score": measure}
    outcome["rate"] = float("nan")
    digest = sha256(builder.write("outcome.json", json.dumps([outcome, measure] if in_array else outcome).encode()))
    export(builder.seal(), projections="parquet", withheld="include")
    expected = {1: measure, 2: first, 3: second, 4: measure} if in_array else {0: first, 1: second, 2: measure}
    found = {position: value for (file, position), value in from_tables(Contents()).items() if file == digest}
    assert found == {position: exact(compact(value)) for position, value in expected.items()}
    records = rows_of(Contents(), "evidence_records")
    assert [(row["conforms"], row["content_digest"]) for row in records] == [
        (None, sha256(b"first")),
        (None, sha256(b"second")),
    ]
    assert "nested" in dictionary_entry()


def test_a_measure_inside_a_run_has_its_row_and_stays_in_the_runs_other_fields(builder):
    measure = {"schema_version": "experiment-derived-measure/v1", "value": 3}
    export(builder.seal(measures=[measure]), projections="parquet")
    assert [row["value"]["integer"] for row in rows_of(Contents(), "derived_measures")] == [3]
    assert [(at, json.loads(value)) for _, at, value in other_fields()] == [("/measures", [measure])]


def test_repeated_keys_hide_no_nested_document(builder):
    scores = f'"score":{{{MEASURE},"value":1}},"score":{{{MEASURE},{MEASURE},"value":2}}'
    builder.write("outcome.json", f'{{"schema_version":"trial-outcome/v1",{scores}}}'.encode())
    export(builder.seal(), projections="parquet")
    assert [row["value"]["integer"] for row in rows_of(Contents(), "derived_measures")] == [1, 2]


def test_captured_content_and_omitted_files_yield_no_row(builder):
    measure = {"schema_version": "experiment-derived-measure/v1", "value": 3}
    builder.record(compact({"schema_version": "trial-outcome/v1", "score": measure}))
    builder.record({"payload_summary": json.dumps(measure), "payload": measure})
    builder.write("evaluator/truth.json", {"schema_version": "trial-outcome/v1", "score": measure})
    export(builder.seal(), projections="parquet", withheld="omit")
    assert rows_of(Contents(), "derived_measures") == []
    assert [at for _, at, _ in other_fields()] == ["/raw_content/payload"]

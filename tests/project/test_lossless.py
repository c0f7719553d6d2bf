"""The proof that nothing is lost: an inverse, written from the data dictionary's rules, gives the documents back."""

import io
import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evibag
from evibag.stages.project.parquet_tables import FIELDS
from tests.bundles import Contents, export, sha256
from tests.conftest import SHARED_RUNS
from tests.corpus import fixtures
from tools.run_builder import RunBuilder

TABLES = {
    "experiment-evidence-record/v1": "evidence_records",
    "experiment-run/v1": "runs",
    "experiment-derived-measure/v1": "derived_measures",
}


def exact(text):
    """JSON in which 6036.0, 6036 and true all differ."""
    return json.loads(text, parse_float=lambda number: ("float", number), parse_int=lambda number: ("int", int(number)))


def restore(kind, stored, at, nulls):
    if stored is None:
        return None
    if kind in ("json", "scalar"):
        return exact(stored["json"] if kind == "scalar" else stored)
    if kind[0] == "[":
        return [restore(kind[1:-1], item, f"{at}/{index}", nulls) for index, item in enumerate(stored)]
    if kind[0] == "{":
        escaped = {pair["key"]: pair["key"].replace("~", "~0").replace("/", "~1") for pair in stored}
        return {
            pair["key"]: restore(kind[1:-1], pair["value"], f"{at}/{escaped[pair['key']]}", nulls) for pair in stored
        }
    if kind not in FIELDS["structures"]:
        return stored
    value = {}
    for name, field in FIELDS["structures"][kind].items():
        field, column = ("json", f"{name}_json") if field == "integer" else (field, name)
        if stored.get(column) is not None or f"{at}/{name}" in nulls:
            value[name] = restore(field, stored.get(column), f"{at}/{name}", nulls)
    return value


def without_timestamps(kind):
    """Instants are compared as integers."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_timestamps(field.type)) for field in kind])
    return (
        pa.list_(without_timestamps(kind.value_type))
        if pa.types.is_list(kind)
        else pa.int64()
        if pa.types.is_timestamp(kind)
        else kind
    )


def rows_of(bundle, name):
    table = pq.ParquetFile(io.BytesIO(bundle.files[f"data/projections/parquet/{name}.parquet"])).read()
    return table.cast(pa.schema(without_timestamps(pa.struct(table.schema)))).to_pylist()


def with_details(bundle, name):
    details = rows_of(bundle, f"{name[:-1]}_details") if name != "derived_measures" else []
    by_place = {(row["document_digest"], row["position"]): row for row in details}
    for row in rows_of(bundle, name):
        more = by_place.pop((row["document_digest"], row["position"]), None)
        yield row | {field: more[field] if more else [] for field in row.get("details", ())}
    assert not by_place


def put_back(document, pointer, value):
    *steps, last = (step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])
    for step in steps:
        document = document[int(step) if isinstance(document, list) else step]
    if isinstance(document, list):
        last = int(last)
    assert (document[last] if isinstance(document, list) else document.get(last)) is None
    document[last] = value


def from_tables(bundle):
    """Each document, by its place, from its row and its other fields."""
    rows = [(contract, row) for contract, name in TABLES.items() for row in with_details(bundle, name)]
    found = {
        (row["document_digest"], row["position"]): restore(FIELDS["contracts"][contract], row, "", set(row["nulls"]))
        for contract, row in rows
    }
    assert len(found) == len(rows)
    if "data/projections/parquet/other_fields.parquet" in bundle.files:
        others = rows_of(bundle, "other_fields")
        assert others
        for row in others:
            put_back(found[row["document_digest"], row["position"]], row["pointer"], exact(row["value"]))
    return found


def assert_inverse(bundle):
    sealed = {}
    for row in bundle.rows:
        value = exact(bundle.files[row["path"]]) if row["role"].startswith("raes/") else []
        sealed |= {
            (row["digest"], at): item for at, item in (enumerate(value) if isinstance(value, list) else [(None, value)])
        }
    lines = bundle.files["data/projections/jsonl/documents.jsonl"].split(b"\n")[:-1]
    from_lines = {
        (line["document_digest"], line["position"]): exact(text)["document"]
        for text in lines
        if (line := json.loads(text))
    }
    assert from_lines == sealed
    assert list(from_lines) == sorted(from_lines, key=lambda place: (place[0], place[1] or 0))
    tabled = from_tables(bundle)
    assert tabled == {place: value for place, value in sealed.items() if value["schema_version"] in TABLES}
    return len(tabled)


def test_raes_own_fixtures(builder):
    every = [fixture for fixture in fixtures("experiment-core") if "schema_version" in fixture.value]
    for number, fixture in enumerate(every):
        builder.write(f"{number}.json", fixture.data)
    export(builder.seal(), projections=["jsonl", "parquet"])
    misfits = {row["document_digest"] for row in rows_of(Contents(), "other_fields")}
    assert not misfits & {sha256(fixture.data) for fixture in every if fixture.valid}
    assert assert_inverse(Contents()) > 20


@pytest.mark.parametrize(
    "name", sorted(path.name for path in SHARED_RUNS.glob("*/")) if SHARED_RUNS.is_dir() else ["completed"]
)
def test_real_runs(shared_run, key, name):
    evibag.seal(path := shared_run(name), "key", all_files=True)
    evibag.export(
        path, "out.tar", evibag.Trust.of(keys="key.pub"), projections=["jsonl", "parquet"], withheld="include"
    )
    assert assert_inverse(Contents()) >= 2
    assert "data/projections/parquet/other_fields.parquet" not in Contents().files


texts = st.text(max_size=6) | st.sampled_from(
    ["007", "a/b~c", "2026-12-31T23:59:60Z", "2026-01-01T00:00:00.123456789+05:45"]
)
integers = st.integers() | st.sampled_from([2**53 + 1, 2**63, -(2**63), 2**64 + 1])
scalars = texts | integers | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.just(6036.0)
COLUMN_NAMES = ["position", "nulls", "details", "run_id", "source_digest", "captured_at_utc", "size_bytes_json", "~1"]
LEAVES = {"text": texts, "timestamp": texts, "boolean": st.booleans(), "integer": integers, "scalar": scalars}
LEAVES["json"] = st.recursive(
    scalars | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def generated(draw, kind, any_type=True):
    """Mostly a value of the kind, but also one of another type, and structures with undeclared fields."""
    if any_type and draw(st.integers(0, 5)) == 0:
        return draw(LEAVES["json"])
    if kind in LEAVES:
        return draw(LEAVES[kind])
    if kind[0] in "[{":
        items = generated(kind[1:-1]) | st.none()
        return draw(st.lists(items, max_size=2) if kind[0] == "[" else st.dictionaries(texts, items, max_size=2))
    fields = FIELDS["structures"][kind]
    chosen = draw(st.lists(st.sampled_from(sorted(fields)), max_size=5, unique=True))
    undeclared = draw(st.dictionaries(texts | st.sampled_from(COLUMN_NAMES), LEAVES["json"], max_size=2))
    return undeclared | {name: draw(generated(fields[name]) | st.none()) for name in chosen}


documents = st.one_of(
    generated(FIELDS["contracts"][name], any_type=False).map(lambda value, name=name: value | {"schema_version": name})
    for name in TABLES
)


@settings(max_examples=12)
@given(st.lists(documents, min_size=20, max_size=25))
def test_generated_documents(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("generated")
    builder = RunBuilder(folder / "run")
    builder.write("documents.json", json.dumps(values, indent=1).encode())
    export(builder.seal(), folder / "out.tar", projections=["jsonl", "parquet"], withheld="include")
    assert assert_inverse(Contents(folder / "out.tar")) == len(values) + 1


def test_numbers_keep_their_value_and_their_spelling(builder):
    numbers = [
        "9007199254740993",
        "18446744073709551617",
        "6036.0",
        "1E+2",
        "0.10000000000000000000001",
        '"007"',
        "true",
        "41",
        "18446744073709551616",
        "1" + "0" * 400,
    ]
    measures = ",".join(f'{{"schema_version":"experiment-derived-measure/v1","value":{number}}}' for number in numbers)
    builder.write("measures.json", f"[{measures}]".encode())
    export(builder.seal(), projections=["jsonl", "parquet"])
    values = [row["value"] for row in rows_of(Contents(), "derived_measures")]
    assert [value["json"] for value in values] == numbers
    assert [value["integer"] for value in values] == [2**53 + 1, *[None] * 6, 41, None, None]
    assert [value["number"] for value in values] == [None, None, 6036.0, 100.0, 0.1, None, None, 41, 2**64, None]
    assert (values[5]["text"], values[6]["boolean"]) == ("007", True)
    assert_inverse(Contents())


def test_a_utc_instant_is_cut_to_microseconds_beside_its_exact_text(builder):
    seconds = {
        "1970-01-01T00:00:01Z": "1",
        "1970-01-01t01:00:00.000001999+01:00": "0.000001",
        "1969-12-31T23:59:59.5z": "-0.5",
        "1969-12-31T23:59:59.9999999Z": "-0.000001",
        "1970-01-01T00:00:00.1234567890001-00:30": "1800.123456",
        "1970-01-01T23:59:00.12+23:59": "0.12",
        "1678-01-01T00:00:00-00:00": "-9214560000",
        "2016-12-31T23:59:60Z": None,
        "2016-12-31T23:60:00Z": None,
        "2026-02-30T00:00:00Z": None,
        "2026-01-01T24:00:00Z": None,
        "2026-01-01T00:00:00": None,
        "2026-01-01T00:00:00Z\n": None,
        "2263-01-01T00:00:00Z": None,
    }
    measure = {"schema_version": "experiment-derived-measure/v1"}
    builder.write("measures.json", [measure | {"generated_at": text} for text in seconds])
    export(builder.seal(), projections="parquet")
    found = {row["generated_at"]: row["generated_at_utc"] for row in rows_of(Contents(), "derived_measures")}
    assert found == {text: value and Decimal(value) * 10**6 for text, value in seconds.items()}


def test_missing_null_unavailable_withheld_and_redacted_all_differ(builder):
    builder.record(b"kept", task_ref=None)
    builder.record(b"redacted", redaction_state="redacted")
    builder.record(b"withheld", redaction_state="withheld")
    Path(builder.path, builder.record(b"lost")["raw_content"]["content_uri"]).unlink()
    builder.record({"payload_summary": "no content", "loss_disclosure": "none was kept"})
    export(builder.seal(), projections="parquet", withheld="omit")
    records = sorted(rows_of(Contents(), "evidence_records"), key=lambda row: row["evidence_record_id"])
    assert [(row["nulls"], row["redaction_state"], row["content_availability"]) for row in records] == [
        (["/task_ref"], "none", "stored"),
        ([], "redacted", "stored"),
        ([], "withheld", "withheld-omitted"),
        ([], "none", "unavailable"),
        ([], "none", None),
    ]
    content = {row["digest"]: row for row in rows_of(Contents(), "content")}
    assert [content[row["content_digest"]]["availability"] for row in records[:4]] == [
        row["content_availability"] for row in records[:4]
    ]
    assert Contents().files[content[records[0]["content_digest"]]["bundle_path"]] == b"kept"


def test_large_rows_and_many_row_groups(builder, monkeypatch):
    monkeypatch.setattr("evibag.stages.project.batches.WEIGHT", 5_000)
    monkeypatch.setattr("evibag.stages.project.parquet_file._GROUP_WEIGHT", 20_000)
    builder.write(
        "records.json",
        [builder.record_document({"payload_summary": "x" * size}, more="y" * size) for size in (*range(99), 3 << 20)],
    )
    export(builder.seal(), projections=["jsonl", "parquet"])
    assert (
        pq.ParquetFile(io.BytesIO(Contents().files["data/projections/parquet/evidence_records.parquet"])).num_row_groups
        > 2
    )
    assert assert_inverse(Contents()) == 101

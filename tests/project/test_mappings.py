import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from evibag.bundle.metadata.mappings import MAPPINGS
from evibag.stages.inventory.lines import screened
from tests.bundles import Contents, counts, export, refused


@pytest.mark.parametrize("mapping", [mapping for mapping in MAPPINGS if not mapping.retired], ids=str)
def test_the_dictionary_covers_every_column_of_every_file(run, mapping):
    export(run, projections=str(mapping))
    bundle = Contents()
    (entry,) = json.loads(bundle.files["data/dictionary.json"])["projections"]
    assert entry["mapping"] == str(mapping)
    assert sorted(table["path"] for table in entry["tables"]) == [row["path"] for row in bundle.with_role("projection")]
    for table in entry["tables"]:
        if table["path"].endswith(".parquet"):
            file = pq.ParquetFile(io.BytesIO(bundle.files[table["path"]]))
            rows, columns = (
                file.metadata.num_rows,
                [column.path.replace(".list.element", "[]") for column in file.schema],
            )
        else:
            rows, columns = len(lines := bundle.lines(table["path"])), list(lines[0])
        assert (table["rows"], [column["column"] for column in table["columns"]]) == (rows, columns)
        assert all(column["meaning"].endswith(".") for column in table["columns"])
        assert {"run_id", "source_digest"} <= set(columns)
        assert {column["encoding"] for column in table["columns"]} <= {rule["name"] for rule in entry["encodings"]}


@pytest.mark.parametrize("asked", ["csv", "parquet@3", "os.system"])
def test_an_unknown_mapping_is_a_usage_error_that_lists_the_known(run, cli, asked):
    assert "jsonl@1, ocsf@2, parquet@2" in cli("export", "run", "-o", "o", "--pin", run.pin, "-p", asked, code=2).err


@pytest.mark.parametrize("name", ["ocsf", "parquet"])
def test_a_retired_mapping_is_a_usage_error_that_gives_the_upgrade(run, cli, name):
    said = cli("export", "run", "-o", "o", "--pin", run.pin, "-p", f"{name}@1", code=2).err
    assert "no longer written" in said
    assert f"-p {name}," in said


def test_the_root_depends_on_the_set_of_projections_and_not_on_how_it_is_typed(run):
    assert export(run, projections=["ocsf", "jsonl@1"]).root == export(run, projections=["JSONL, ocsf@v2", "ocsf"]).root


def test_the_ocsf_log_ships_once_and_verbatim_and_its_rows_are_checked(builder):
    good = builder.ocsf(1)
    log = builder.write("mcp-side/ocsf.jsonl", b"\xef\xbb\xbf" + good[:-1] + b"\r\n\n{}\n[]\n{oops\n" + good[:-1])
    run = builder.seal()
    export(run, "plain.tar")
    assert Contents("plain.tar").row(log)["role"] == "backend/ocsf"
    assert counts(export(run, projections="ocsf"))["projection.left-out"] == 2
    bundle = Contents()
    assert Path("out.tar").read_bytes().count(good[:-1]) == 2
    assert {(row["reason"], row["at"], row.get("places", 1)) for row in bundle.limitations("projection.left-out")} == {
        ("not-an-object", "/4", 1),
        ("not-json", "/5", 1),
    }
    rows = pq.read_table(io.BytesIO(bundle.files["data/projections/ocsf/tool_calls.parquet"])).to_pylist()
    assert [(row["line"], row["tool_name"]) for row in rows] == [(1, "run_command"), (3, None), (6, "run_command")]
    described = bundle.files["data/dictionary.json"]
    assert b"OCSF-aligned under aptl-red-team-taxonomy/v1" in described
    assert b"conformant" not in described


def test_an_unsealed_ocsf_log_is_not_read(builder):
    log = builder.ocsf(listed=False)
    assert counts(export(builder.seal(), projections="ocsf"))["projection.no-ocsf"] == 1
    assert Contents().row(log) is None


def test_a_table_that_does_not_read_back_is_not_admitted(run, monkeypatch):
    write = pq.ParquetWriter.write_table
    monkeypatch.setattr(
        pq.ParquetWriter, "write_table", lambda writer, table, **options: write(writer, table.slice(0, 1))
    )
    with refused("projection.invalid"):
        export(run, projections="parquet")


@pytest.mark.parametrize(
    "secret", [b"AKIA" + b"A1" * 8, b"https://me:pw@example.org", b"-----BEGIN PRIVATE KEY-----", b"hf_" + b"a" * 34]
)
def test_new_metadata_is_screened_for_secrets(run, monkeypatch, secret):
    assert screened("x", b'{"mapping":"jsonl@1"}')
    monkeypatch.setattr("evibag.stages.validate.report._SCOPE", secret.decode())
    with refused("metadata.refused", "validation.json"):
        export(run)

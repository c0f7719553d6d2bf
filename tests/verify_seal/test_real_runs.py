"""The runs in ../shared/runs, which other tools wrote."""

import json
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from tests.bundles import Contents, counts, refused, sha256

UNSEALED_FILES = {
    "cancelled": {"attempt-intent.json"},
    "completed": {"attempt-intent.json", "provenance/run-provenance.json"},
    "cyberbattlesim": set(),
    "full-seal": {"attempt-intent.json"},
    "invalidated": {"attempt-intent.json"},
    "ocsf-outside-seal": {"attempt-intent.json", "mcp-side/ocsf.jsonl"},
    "raes-3.3": {"attempt-intent.json", "provenance/run-provenance.json"},
    "unsealed": set(),
}


def export(path, output="out.tar"):
    if (path / "seal.json").exists():
        trust = Trust.of(pin=sha256((path / "seal.json").read_bytes()))
    else:
        evibag.seal(path, "key", all_files=True)
        trust = Trust.of(keys="key.pub")
    return evibag.export(path, output, trust, projections=["jsonl", "parquet", "ocsf"], withheld="include", key="key")


@pytest.mark.parametrize("name", UNSEALED_FILES)
def test_every_sealed_byte_is_exported_and_no_other(shared_run, key, name):
    path = shared_run(name)
    done = export(path)
    assert evibag.verify("out.tar", Trust.of(keys="key.pub"), deep=True).root == done.root
    bundle = Contents()
    files = {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}
    assert {name for name, data in files.items() if not bundle.row(data)} == UNSEALED_FILES[name]
    assert all(bundle.files[row["path"]] == data for data in files.values() if (row := bundle.row(data)))
    assert counts(done).get("document.nonconforming") == {"raes-3.3": 10, "cyberbattlesim": 2}.get(name)
    assert "projection.left-out" not in counts(done)
    assert evibag.reproduce("out.tar", Trust.of(keys="key.pub"), run=path).digest == done.digest


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("target", ["manifest.json", "evidence/records/evidence-*", "evidence/blobs/*"])
def test_an_invalidated_run_cannot_be_improved(shared_run, key, target, warm):
    path = shared_run("invalidated")
    if warm:
        assert export(path, "first.tar").status == ("invalidated", "inconclusive")
    file = min(path.glob(target))
    if "records" in target:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes().replace(b'"invalidated"', b'"completed"') + b" " * ("blobs" in target))
    with refused("source.absent" if "records" in target else "source.changed", str(file.relative_to(path))):
        export(path)


def test_nonconforming_records_are_still_projected(shared_run, key, cli):
    path = shared_run("raes-3.3")
    said = cli(
        "export", path, "-o", "out.tar", "--unauthenticated", "--withheld", "omit", "-p", "parquet", "-p", "ocsf"
    ).out
    assert "--raes 3.3.0" in said
    assert "evibag seal RUN --key KEY --add mcp-side/ocsf.jsonl" in said
    with evibag.open("out.tar", Trust.of(unauthenticated=True)) as bundle:
        assert bundle.table("evidence_records")["conforms"].to_pylist() == [False] * 8


def test_a_full_seal_reports_its_absent_capture_specs_and_agrees_with_its_task(shared_run, key):
    export(shared_run("full-seal"))
    bundle = Contents()
    assert [row["reason"] for row in bundle.limitations("reference.unresolved")] == ["capture-spec"] * 2
    assert [check["status"] for check in bundle.checks("run-task")] == ["passed"]
    assert [check["status"] for check in bundle.checks("run-evidence")] == ["not-run"]
    with evibag.open("out.tar", Trust.of(keys="key.pub")) as opened:
        absent = {row["to_id"] for row in opened.table("references").to_pylist() if row["status"] == "unresolved"}
    assert absent == {"aptl.lifecycle", "capture-techvault-raw-v1"}


def test_visibility_comes_from_the_capture_plan_and_a_backend_record_is_not_a_raes_run(shared_run, key):
    path = shared_run("unsealed")
    assert "source.missing-run" in counts(export(path))
    bundle = Contents()
    assert [row["visibility"] for row in bundle.with_role("content")] == ["evaluator-only"] * 2
    assert bundle.row((path / "manifest.json").read_bytes())["role"] == "backend/run-record"
    assert json.loads(Path(f"{path}.dsse.json").read_bytes())["payloadType"] == "application/vnd.in-toto+json"

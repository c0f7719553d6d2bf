"""Runs that a later RAES wrote, and a later RAES that has dropped something which evibag calls."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import evibag
from evibag.stages.validate import raes_release
from tests.bundles import ANYONE, export, refused

RELEASE = metadata.version("raes")
SELECTIONS = [{"source_factor_id": "tide"}]


def test_inspect_says_that_a_later_raes_may_know_a_field(builder, cli):
    export(builder.seal(realized_selections=SELECTIONS), projections="parquet")
    said = f"the field 'realized_selections' is unknown to the RAES that checked it ({RELEASE}), and a later RAES may"
    assert said in cli("inspect", "out.tar").out


def test_a_study_keeps_the_field_in_its_tables_its_catalogue_and_its_deposit(builder, key, cli):
    builder.record(b"captured")
    builder.seal(realized_selections=SELECTIONS)
    evibag.seal("run", "key", all_files=True)
    citation = Path(__file__).parents[2] / "docs/example-study/CITATION.cff"
    line = ("study", "run", "--trust", "key.pub", "--key", "key", "--add")
    cli(*line, str(citation), "-o", "study.tar")
    with evibag.open("study.tar", ANYONE) as study:
        assert study.table("runs").num_rows == 1
        (row,) = study.table("other_fields").to_pylist()
    assert (row["label"], row["pointer"], json.loads(row["value"])) == ("run", "/realized_selections", SELECTIONS)
    cli("deposit", "study.tar", "public", "--trust", "key.pub", "--publish", "internal")
    cli("verify", "public", "--trust", "key.pub")
    assert Path("public/other_fields.parquet").is_file()
    assert "fits no column" in Path("public/README.md").read_text()
    assert "other_fields/pointer" in Path("public/croissant.json").read_text()
    Path("other_fields.parquet").write_text("mine")
    assert "evibag writes" in cli(*line, "other_fields.parquet", "-o", "other.tar", code=2).err


@pytest.fixture
def contracts():
    """RAES's module of contracts, with nothing remembered of it before or after the test."""
    remembering = (raes_release.public, raes_release._exported)
    for function in remembering:
        function.cache_clear()
    yield raes_release._module("raes_contracts.contracts")
    for function in remembering:
        function.cache_clear()


@pytest.mark.parametrize("replacement", [None, lambda run, context: None])
def test_a_check_that_is_gone_or_takes_other_arguments_stops_the_export(builder, contracts, monkeypatch, replacement):
    name = "validate_experiment_run_archival_datetimes"
    builder.record(b"captured")
    monkeypatch.setattr(contracts, name, replacement)
    with refused("releases.unavailable", f"RAES {RELEASE} lacks", name):
        export(builder.seal())


def test_a_check_that_an_early_release_does_not_have_yet_is_passed_over(contracts, monkeypatch):
    monkeypatch.setattr(raes_release.metadata, "version", lambda name: "3.3.0")
    assert raes_release.public("validate_something_later") is None


@pytest.mark.parametrize("command", ["export", "study"])
def test_a_release_without_the_modules_is_exit_4(builder, command):
    run = builder.seal()
    for name, text in {
        "raes_contracts/__init__.py": "",
        "raes-11.0.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: raes\nVersion: 11.0.0\n",
    }.items():
        Path("later", name).parent.mkdir(parents=True)
        Path("later", name).write_text(text)
    line = [sys.executable, "-m", "evibag", command, "run", "-o", "out.tar", "--pin", run.pin]
    done = subprocess.run(
        line, env=os.environ | {"PYTHONPATH": os.path.abspath("later")}, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr, Path("out.tar").exists()) == (4, False, False)
    assert "RAES 11.0.0 lacks a working module raes_contracts.contracts" in done.stderr

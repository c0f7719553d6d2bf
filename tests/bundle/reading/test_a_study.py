"""Reading a study, and the runs within it."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

import evibag
from evibag.bundle import paths
from evibag.bundle.verifier.run_payload import RunPayload
from tests.bundles import ANYONE, refused
from tools.study_builder import study_run


def test_ls_gives_a_line_a_run(study, cli):
    runs = cli("ls", "study.tar", "--pin", study.root, "--json").json["runs"]
    assert [tuple(run.values())[:5] for run in runs] == [
        ("high/1", "included", "high-1", "completed", "succeeded"),
        ("low-2", "absent", "low-2", None, None),
        ("low/1", "included", "low-1", "failed", "failed"),
    ]
    lines = cli("ls", "study.tar", "--pin", study.root).out.splitlines()
    assert len(lines) == 4 and "the RAES study names it" in lines[2]
    assert "measures/seconds-to-open.json" in cli("ls", "study.tar", "--pin", study.root, "--run", "low/1").out


@pytest.mark.parametrize("form", ["tar", "folder", "deposit"])
def test_cat_reaches_a_run_and_an_added_file(study, form, cli):
    trust, given = evibag.Trust.of(pin=study.root), "study.tar" if form == "tar" else form
    if form == "folder":
        evibag.unpack("study.tar", given, trust)
    elif form == "deposit":
        evibag.deposit("study.tar", given, trust, publish="internal")
    assert "stayed shut" in cli("cat", given, "record-0000", "--run", "low/1", "--pin", study.root).out
    assert "gate-by-tide" in cli("cat", given, "study.json", "--pin", study.root).out
    assert "--run" in cli("cat", given, "record-0000", "--pin", study.root, code=2).err
    with evibag.open(given, trust, lazy=True) as lazy:
        assert lazy.table("study_runs")["label"].to_pylist() == ["high/1", "low-2", "low/1"]
        inner = lazy.run("high/1")
        with refused("bundle.no-such-member", "is absent", "the RAES study names it"):
            lazy.run("low-2")
    with inner:
        assert inner.lazy and b"after 61.5 seconds" in b"".join(inner.cat("record-0000"))


@pytest.mark.parametrize("changed", [b"stayed shut", b'"profile":"evibag.bundle', b'"role":"content"'])
def test_a_changed_run_is_refused_and_spoils_no_other(study, changed):
    with evibag.open("study.tar", ANYONE) as eager:
        with tarfile.open("study.tar") as archive:
            start = archive.getmember(f"{paths.STUDY_BAG}/{paths.inner_path(eager.runs()[2].root)}").offset_data
        with Path("study.tar").open("r+b") as file:
            file.seek(file.read().index(changed, start) + 2)
            file.write(b"X")
        with refused("bundle.damaged"), eager.run("low/1") as run:
            next(run.cat("record-0000"))
    with refused("bundle.damaged"):
        next(evibag.cat("study.tar", "record-0000", ANYONE, run="low/1"))
    assert b"after 61.5 seconds" in next(evibag.cat("study.tar", "record-0000", ANYONE, run="high/1"))


def test_a_run_of_a_verified_study_is_not_verified_twice_and_says_the_same(study, monkeypatch):
    with evibag.open("study.tar", ANYONE) as opened:
        root = opened.runs()[0].root
        Path("inner.tar").write_bytes(opened.read(paths.inner_path(root)))
        expected = evibag.verify("inner.tar", evibag.Trust.of(pin=root))
        monkeypatch.setattr(RunPayload, "verify", None)
        with opened.run("high/1") as run:
            assert run.verified == expected
            assert b"".join(run.archive(None)) == Path("inner.tar").read_bytes()


@pytest.mark.parametrize("command", [("verify", "--unauthenticated"), ("inspect",)])
def test_a_summary(study, cli, command):
    said = cli(*command, "study.tar").out
    assert "2 included of 3 expected" in said and "1 with status failed, outcome failed" in said
    assert "1 absent: 'low-2'" in said and "internal" in said
    assert "[document.nonconforming]\n                   'low/1'\n" in said
    assert [run["label"] for run in cli(*command, "study.tar", "--json").json["runs"]] == ["high/1", "low-2", "low/1"]


def test_inspect_names_the_run_that_is_absent_and_looks_into_another(study, cli):
    assert "The run 'low-2': the RAES study names it, but it was not found." in cli("inspect", "study.tar").out
    said = cli("inspect", "study.tar", "--run", "low/1").out
    assert "the required field output_contract is missing" in said and "pinned" not in said


def test_diff_goes_by_seal_before_label(cli):
    for number in (1, 2, 3):
        study_run(Path(f"runs/{number}"), f"run-{number}", "low", number)
    evibag.study("runs", "a.tar", ANYONE, jobs=1)
    shutil.rmtree("runs/2")
    os.rename("runs/1", "runs/2")
    evibag.study("runs", "b.tar", ANYONE, jobs=1)
    pairs = {key: [run and run.label for run in pair] for key, pair in evibag.diff("a.tar", "b.tar").runs.items()}
    assert pairs == {"2": ["1", "2"], "2 (in A)": ["2", None]}
    assert "'2': labelled '1' in A; the same bundle\n" in cli("diff", "a.tar", "b.tar").out


def test_diff_then_goes_by_label(study, cli):
    study_run(Path("runs/high/1"), "high-1", "high", None)
    study_run(Path("runs/low/1"), "low-1", "low", None, legacy=True)
    study_run(Path("runs/new"), "new", "low", 3)
    evibag.study("runs", "other.tar", ANYONE, jobs=1)
    found = evibag.diff("study.tar", "other.tar")
    assert list(found.runs) == ["high/1", "low-2", "low/1", "new"]
    assert list(found.classes) == ["internal"] and not found.format
    said = cli("diff", "study.tar", "other.tar").out
    assert "'high/1': another seal; status completed, outcome succeeded → status failed, outcome failed" in said
    assert "'low/1': the same bundle; role " in said and "condition 'low' → role 'none'" in said
    assert "'low-2': only in A" in said and "'new': only in B" in said
    assert cli("diff", "study.tar", "other.tar", "--json").json["runs"]["new"][0] is None

    evibag.export("runs/new", "run.tar", ANYONE)
    assert "profile: evibag.study/v2 → evibag.bundle/v2" in cli("diff", "study.tar", "run.tar").out
    assert evibag.diff("study.tar", "study.tar").identical

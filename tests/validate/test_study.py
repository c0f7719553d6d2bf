import json
import pickle
import subprocess
import sys
from codecs import BOM_UTF8
from dataclasses import replace
from pathlib import Path

import pytest
import rfc8785

from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.profiles import profile
from evibag.bundle.profiles.registry import READ
from evibag.cas import results
from evibag.cas.store import open_store
from evibag.stages.validate import study as stage
from evibag.stages.validate import study_check
from evibag.stages.values import ports, study
from evibag.stages.values.study import About, Collected, Placement
from evibag.stages.values.task import Task
from tests.bundles import export, sha256
from tests.corpus import LEGACY, fixtures
from tools.run_builder import CONTROLS, RunBuilder, compact, ref
from tools.study_builder import example_study, study_document, study_run


class Bench:
    """Exports runs one by one, and runs the stage on what they left in the store."""

    def __init__(self, store):
        self.store, self.collected = store, []

    def include(self, label, run):
        before = set(results.recorded_keys(self.store))
        export(run, f"{len(self.collected)}.tar")
        made = [results.load(self.store, key) for key in set(results.recorded_keys(self.store)) - before]
        outputs = {f"{each.parts.name}/{port}": digest for each in made for port, digest in each.outputs.items()}
        summary = Task(self.store, outputs).value(ports.SUMMARY)
        self.collected.append(Collected(RunRow(label, "included", summary.run_id, seal=run.pin), outputs))
        return run

    def add(self, label, run_id=None, condition="low-tide", seconds=40, **fields):
        run = study_run(Path("runs", label), run_id or label, condition, seconds, legacy=LEGACY, **fields)
        return self.include(label, run)

    def task(self, *files):
        files = [each if isinstance(each, bytes) else compact(each) for each in files]
        collect = Task(self.store, {})
        collect.put_rows(study.COLLECTED, self.collected)
        collect.put_rows(study.ABOUT, [About(f"file-{n}", *self.store.add([data])) for n, data in enumerate(files)])
        inputs = {f"collect/{port}": digest for port, digest in collect.outputs.items()}
        return Task(self.store, inputs, {"libraries": {"raes": "8.1.0"}})

    def validate(self, *files):
        stage.run(task := self.task(*files))
        done = Task(self.store, task.outputs)
        report = done.read(ports.VALIDATION)
        assert READ["evibag.study/v2"].shape(profile.VALIDATION).fullmatch(report.decode())
        (check,) = [each for each in json.loads(report)["checks"] if each["check"] == "study"]
        self.reason = check.get("reason")
        self.placed = {row.label: row for row in done.rows(study.PLACEMENTS)}
        self.absent = [
            replace(row, role=None, condition=None) for row in done.rows(study.MATCHED) if row.reason == "study"
        ]
        self.findings = [(row.code, row.reason) for row in done.rows(ports.FINDINGS)]
        self.members = [row.path for row in done.rows(ports.MEMBERS)]
        return check["status"]


@pytest.fixture
def bench(tmp_path):
    with open_store(tmp_path / "store") as store:
        yield Bench(store)


def placed(label, condition, role="evaluation-run"):
    return Placement(label, role, condition, {"tide": condition})


def test_the_example_study_passes_and_places_every_run(bench, tmp_path):
    example = example_study(tmp_path / "study", legacy=LEGACY)
    for label, run in example.runs.items():
        bench.include(label, run)
    saved = BOM_UTF8 + example.document.read_bytes().replace(b"\n", b"\r\n")
    assert bench.validate(b'The protocol follows "experiment-study/v1".', saved) == "passed"
    assert bench.placed == {label: placed(label, label.partition("/")[0]) for label in example.runs}
    assert bench.findings == bench.absent == []
    assert "data/schemas/raes/experiment-study-v1.json" in bench.members
    codes = {row.code for each in bench.collected for row in each.task(bench.task()).rows(ports.FINDINGS)}
    assert codes == {"reference.external"}


def test_without_a_study_document_nothing_is_placed_and_raes_is_not_loaded(bench):
    bench.add("a")
    assert bench.validate(b"cff-version: 1.2.0") == "not-run"
    assert (bench.placed, bench.findings, bench.members) == ({"a": Placement("a")}, [], ["data/validation.json"])
    code = f"import pickle, sys, {stage.__name__} as s; s.run(pickle.load(sys.stdin.buffer)); print(*sys.modules)"
    said = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(bench.task()), capture_output=True, check=True
    )
    assert b"msgspec" in said.stdout and b"pydantic" not in said.stdout


def test_a_run_that_is_named_and_not_given_is_absent_once_under_a_label_of_its_own(bench):
    bench.add("a")
    bench.collected.append(Collected(RunRow("refused", "refused", reason="source.mismatch")))
    document = study_document(dict.fromkeys(("a", "gone", "refused"), "low-tide"))
    members = document["membership"]
    members["again"] = members["gone"]
    members["later"] = members["a"] | {"target_ref": ref("run", "a", "2.0.0")}
    assert bench.validate(document) == "not-run"
    assert bench.absent == [
        RunRow("a#2", "absent", "a", reason="study"),
        RunRow("gone", "absent", "gone", reason="study"),
    ]
    assert bench.placed == {label: placed(label, "low-tide") for label in ("a", "a#2", "gone", "refused")}


def test_runs_that_share_an_id_are_told_apart_by_version_digest_or_path_or_not_at_all(bench):
    labels = ("by-version", "by-bytes", "by-form", "by-seal", "by/path", "by-label", "untold")
    runs = {
        label: bench.add(
            label,
            "same",
            run_version="2" if label == "by-version" else "1",
            parameter_set=[{"name": "n", "value": label, "value_kind": "protocol"}],
        )
        for label in labels
    }
    record = {label: (run.path / "manifest.json").read_bytes() for label, run in runs.items()}
    exact = {
        "by-version": {"ref_version": "2"},
        "by-bytes": {"ref_digest": sha256(record["by-bytes"])},
        "by-form": {"ref_digest": sha256(rfc8785.dumps(json.loads(record["by-form"])))},
        "by-seal": {"ref_digest": runs["by-seal"].pin},
        "by/path": {"ref_path": "./runs/by/path/manifest.json"},
        "by-label": {"ref_path": "by-label/"},
        "untold": {"ref_version": "1"},
    }
    document = study_document({"same": "low-tide"}, 1)
    document["membership"] |= {
        label: {"target_ref": ref("run", "same", None) | fields, "role": "other", "grouping": "low-tide"}
        for label, fields in exact.items()
    }
    document["membership"]["same"]["target_ref"] = ref("run", "same", "1")
    assert bench.validate(document) == "not-run"
    assert "several" in bench.reason
    assert bench.placed == {label: placed(label, "low-tide", "other") for label in labels} | {
        "untold": Placement("untold")
    }
    assert (bench.findings, bench.absent) == ([("reference.ambiguous", "run")], [])


def test_what_two_memberships_disagree_on_is_null(bench):
    bench.add("a")
    document = study_document({"a": "low-tide", "b": "high-tide"}, 1)
    document["membership"]["b"]["target_ref"] = ref("run", "a")
    assert bench.validate(document) == "failed"
    assert bench.placed["a"] == Placement("a", "evaluation-run")


def test_an_added_task_serves_and_one_that_contradicts_the_sealed_task_is_ambiguous(bench):
    builder = RunBuilder(Path("bare"), "a", legacy=LEGACY)
    builder.record(b"captured")
    bench.include(
        "a", builder.seal(parameter_set=[{"name": "tide-table", "value": "low-tide", "value_kind": "protocol"}])
    )
    document = study_document({"a": "low-tide"}, 1)
    assert bench.validate(document) == "not-run"
    assert bench.validate([document, builder.task()]) == "passed"
    bench.add("b")
    assert bench.validate(document, builder.task()) == "not-run"
    assert bench.findings == [("reference.ambiguous", "task")]


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda text: text.replace(b'"owner"', b'"planted"'), ("document.nonconforming", "missing-field")),
        (lambda text: text[:-1] + b',"title":"again"}', ("document.nonconforming", "duplicate-key")),
        (lambda text: text[:-1], ("document.unreadable", "not-json")),
        (lambda text: text.decode().encode("utf-16"), ("document.unreadable", "not-json")),
    ],
)
def test_a_broken_study_document_is_disclosed(bench, change, finding):
    bench.add("a")
    assert bench.validate(change(compact(study_document({"a": "low-tide"}, 1)))) == "not-run"
    assert finding in bench.findings


def test_a_flaw_in_another_item_of_an_added_file_does_not_spoil_the_study(bench):
    bench.add("a")
    bench.validate(b'[%b,{"rate":NaN}]' % compact(study_document({"a": "low-tide"}, 1)))
    assert bench.placed == {"a": placed("a", "low-tide")}
    assert "document.nonconforming" not in dict(bench.findings)


def bound(namespace):
    plan = fixtures("plans", "admitted-trial-plan-v1")
    controls = (
        each for fixture in plan if fixture.valid for each in fixture.value.get("stochastic_controls", {}).values()
    )
    binding = next(each["executable_binding"] for each in controls)
    return [
        {"control_id": "shared", "role": "seed", "executable_binding": binding | {"namespace": namespace}},
        *CONTROLS,
    ]


@pytest.mark.parametrize(
    "reason",
    [None, "too-few-runs", "condition-unmet", "several-conditions", "ineligible-run", "random-controls-differ"],
)
def test_batches_give_the_verdict_of_one_call_on_the_whole_study(bench, monkeypatch, reason):
    differing = reason == "random-controls-differ"
    if differing and LEGACY:
        pytest.skip("the binding comes from a fixture of later releases")
    bench.add("a")
    bench.add("b", **({"stochastic_controls": bound("one")} if differing else {}))
    bench.add("c", condition="high-tide", **({"outcome_status": "not-evaluated"} if reason == "ineligible-run" else {}))
    bench.add(
        "d",
        condition="low-tide" if reason == "condition-unmet" else "high-tide",
        **({"stochastic_controls": bound("two")} if differing else {}),
    )
    bench.add("e")
    conditions = {"a": "low-tide", "b": "low-tide", "c": "high-tide", "d": "high-tide", "e": "low-tide"}
    document = study_document(conditions, 3 if reason == "too-few-runs" else 2)
    document["membership"]["e"]["role"] = "calibration-run"
    if reason == "several-conditions":
        document["membership"]["z"] = document["membership"]["a"]
    for size in (32, 2, 1):
        monkeypatch.setattr(study_check, "BATCH", size)
        assert bench.validate(document) == ("failed" if reason else "passed"), bench.reason
        assert bench.findings == ([("check.failed", reason)] if reason else [])

"""The projections of a study, run on the ports that real exports left."""

import io
import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evibag.bundle.metadata.mappings import select
from evibag.bundle.metadata.rows import RunRow
from evibag.cas.base.digest import Blob
from evibag.cas.store import open_store
from evibag.pipeline.executor import Executor
from evibag.stages.values import ports, study
from evibag.stages.values.task import Task
from tests.bundles import Contents, export, sha256
from tools.run_builder import RunBuilder, example

EVERY = ("jsonl", "ocsf", "parquet")
LABELS = ('a/"one"\n{', "b/twö")


def ran(store, module, inputs):
    task = Task(store, inputs, {"libraries": {"pyarrow": pa.__version__}})
    import_module(module).run(task)
    return {f"{module}/{name}": digest for name, digest in task.outputs.items()}


@pytest.fixture
def members(monkeypatch):
    """Two runs with an absent one between them. The second has no log, and two records with an undeclared field."""
    builder, executors = RunBuilder(Path("second")), []
    for content in (b"a", b"b"):
        builder.record(content, surprise=1)
    builder.record(b"c")
    enter = Executor.__enter__
    monkeypatch.setattr(Executor, "__enter__", lambda executor: executors.append(executor) or enter(executor))
    found = []
    for number, run in enumerate((example(Path("first")), builder.seal())):
        done = export(run, f"{number}.tar", projections=EVERY)
        made = executors[-1].made.inputs
        own = {name: digest for name, digest in made.items() if name.startswith(("verify-seal/", "validate/"))}
        row = RunRow(LABELS[number], "included", seal=run.pin, root=done.root)
        found.append(study.Collected(row, own, Blob(done.digest, done.size)))
    return [found[0], study.Collected(RunRow("aa", "absent", reason="study")), found[1]]


def projected(members, name, placements=(), rows_per_run=False):
    (mapping,) = select([name])
    with open_store(Path("store")) as store:
        for member in members:
            if rows_per_run and member.tar:
                member.ports = member.ports | ran(store, mapping.rows_module, member.ports)
        given = Task(store, {})
        given.put_rows(study.COLLECTED, members)
        given.put(study.VERSION, study.Version())
        conditions = {placed.label: placed.condition for placed in placements}
        given.put_rows(study.ROSTER, [replace(each.row, condition=conditions.get(each.row.label)) for each in members])
        given.put_rows(study.PLACEMENTS, placements)
        made = Task(store, ran(store, mapping.module, given.outputs))
        files = {file.path: store.read(file.digest) for file in made.rows(ports.MEMBERS)}
        return files, list(made.rows(ports.FINDINGS)), json.loads(made.read(ports.DICTIONARY_ENTRY))


def rows_in(path, data):
    if path.endswith(".parquet"):
        return pq.ParquetFile(io.BytesIO(data)).read(use_threads=False).to_pylist()
    return [json.loads(line) for line in data.split(b"\n")[:-1]]


@pytest.mark.parametrize("name", EVERY)
def test_a_studys_rows_are_its_runs_rows_after_a_label(members, name):
    files, findings, entry = projected(members, name)
    alone = {label: Contents(f"{number}.tar").files for number, label in enumerate(LABELS)}
    assert {path for own in alone.values() for path in own if f"projections/{name}/" in path} <= set(files)
    for table in entry["tables"]:
        path = table["path"]
        rows = rows_in(path, files[path])
        assert (table["rows"], table["columns"][0]["column"]) == (len(rows), "label")
        assert all(next(iter(row)) == "label" for row in rows)
        if "study_runs" not in path:
            own = [(label, rows_in(path, bundle[path])) for label, bundle in alone.items() if path in bundle]
            assert rows == [{"label": label} | row for label, some in own for row in some]
    second = sha256(Path("1.tar").read_bytes())
    assert [(found.code, found.source, found.at, found.places) for found in findings] == {
        "jsonl": [],
        "ocsf": [("projection.no-ocsf", second, None, 1)],
        "parquet": [],
    }[name]


def test_rows_made_in_each_runs_graph_give_the_same_bytes(members):
    assert projected(members, "parquet") == projected(members, "parquet", rows_per_run=True)


def test_study_runs_has_every_expected_run_and_its_place(members):
    placed = study.Placement(LABELS[1], "evaluation-run", "hard", {"tide": "high", "gate": "shut"})
    path = "data/projections/parquet/study_runs.parquet"
    rows = rows_in(path, projected(members, "parquet", [placed])[0][path])
    levels = [{"key": "gate", "value": "shut"}, {"key": "tide", "value": "high"}]
    assert [(row["label"], row["state"], row["reason"], row["condition"], row["factor_levels"]) for row in rows] == [
        (LABELS[0], "included", None, None, None),
        ("aa", "absent", "study", None, None),
        (LABELS[1], "included", None, "hard", levels),
    ]

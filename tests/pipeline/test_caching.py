"""What reruns, what does not, and how a miss is explained."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import evibag
from evibag.cas import results
from evibag.cas.base.canonical import canonical_json
from evibag.cas.store import open_store
from evibag.pipeline import stage_keys as keys
from tests.bundles import Contents, counts, export, pinned, refused, stored_bytes
from tests.conftest import REPO
from tools.run_builder import example


def ran(stages):
    return [stage["name"] for stage in stages if not stage["cached"]]


def test_a_second_run_executes_no_pure_stage(run, key, cli):
    arguments = ("export", "run", "--pin", run.pin, "-p", "jsonl", "--key", "key", "--jobs", 1, "--json")
    first = cli(*arguments, "-o", "out.tar").json
    assert ran(first["stages"]) == [
        "verify-seal",
        "validate",
        "project:jsonl",
        "inventory",
        "attest",
        "encode",
        "publish",
    ]
    assert {"root", "path", "digest", "size", "signed", "limitations", "stages"} <= set(first)
    assert (set(first["stages"][0]), set(first["limitations"][0])) == (
        {"name", "key", "cached", "seconds"},
        {"code", "count"},
    )
    assert ran(cli(*arguments, "-o", "out.tar").json["stages"]) == ["attest"]
    elsewhere = cli(*arguments, "-o", "folder/").json
    assert ran(elsewhere["stages"]) == ["attest", "publish"]
    assert Path(elsewhere["path"]).read_bytes() == Path("out.tar").read_bytes()


@pytest.mark.parametrize("source", ["run", "out.tar"])
def test_adding_a_projection_neither_validates_nor_imports_raes(run, command, source):
    done = export(run, projections="jsonl")
    pin = run.pin if source == "run" else done.root
    outcome = command(
        "export",
        source,
        "-o",
        "more.tar",
        "--pin",
        pin,
        "-p",
        "jsonl,parquet",
        "--json",
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert ran(outcome.json["stages"]) == ["verify-seal"] * (source != "run") + [
        "project:parquet",
        "inventory",
        "encode",
        "publish",
    ]
    assert "pyarrow" in outcome.err
    assert "raes_contracts" not in outcome.err


def test_an_edit_reruns_its_stage_and_those_below_only_if_the_output_changed(run, command):
    shutil.copytree(REPO / "evibag", "edited/evibag")
    export(run, projections="jsonl")

    def after_editing(file, old, new, output):
        path = Path("edited/evibag", file)
        path.write_text(path.read_text().replace(old, new, 1))
        arguments = ("run", "--pin", run.pin, "-p", "jsonl", "-o", output, "--json")
        planned = command("plan", *arguments, env={"PYTHONPATH": "edited"}).json["stages"]
        assert [stage["reasons"] for stage in planned if stage["state"] == "run"] == [[f"code changed in {file}"]]
        return ran(command("export", *arguments, env={"PYTHONPATH": "edited"}).json["stages"])

    assert after_editing("stages/project/declaration.py", "\n\n", "\n# A comment.\n", "out.tar") == ["project:jsonl"]
    below = ["inventory", "encode", "publish"]
    assert after_editing("stages/project/declaration.py", "The ID of", "The name of", "second.tar") == [
        "project:jsonl",
        *below,
    ]
    assert after_editing("stages/inventory/lines.py", "should never refuse", "should not refuse", "second.tar") == [
        "inventory"
    ]
    for table in ("cas/base/errors.py", "bundle/codes.py"):
        path = Path("edited/evibag", table)
        path.write_text(path.read_text().replace("Check the path", "Look at the path"))
    arguments = ("run", "--pin", run.pin, "-p", "jsonl", "-o", "second.tar", "--json")
    assert ran(command("export", *arguments, env={"PYTHONPATH": "edited"}).json["stages"]) == []


def test_plan_explains_each_miss_and_publishes_nothing(run, cli, monkeypatch):
    def plan(*more):
        stages = cli("plan", "run", "--pin", run.pin, "--json", *more).json["stages"]
        return {stage["name"]: (stage["state"], *stage["reasons"]) for stage in stages}

    assert plan()["verify-seal"] == ("run", "never run for this source")
    export(run, projections="parquet")
    assert set(plan("-p", "parquet").values()) == {("cached",)}
    assert plan("-p", "parquet", "--compress", "zstd")["publish"][-2] == "compress none → zstd"
    assert plan("-p", "parquet", "--withheld", "omit")["verify-seal"] == ("run", "withheld none → omit")
    real = keys.release_of
    monkeypatch.setattr(keys, "release_of", lambda name: "99.0" if name == "pyarrow" else real(name))
    changed = plan("-p", "parquet")
    assert changed["project:parquet"] == ("run", f"pyarrow {real('pyarrow')} → 99.0")
    assert (changed["validate"], changed["encode"]) == (("cached",), ("waits", "on project:parquet"))
    next(run.path.glob("evidence/blobs/*")).unlink()
    assert plan()["verify-seal"] == ("run", "the run's files changed")
    drawing = cli(
        "plan", "run", "--pin", run.pin, "-p", "jsonl,parquet", "--key", "key", "--mermaid", "-o", "never.tar"
    ).out
    assert (drawing.split()[0], drawing.count("-->")) == ("flowchart", 8)
    assert not os.path.exists("never.tar")


def test_plan_foresees_refusals(tmp_path, cli):
    run = example(tmp_path / "run", withheld=True)

    def refusal(code, *more):
        return cli("plan", "run", "--pin", run.pin, "--json", *more, code=code).json["refusal"]["code"]

    assert refusal(2) == "withheld.undecided"
    assert b"the-answer-is-4417" not in stored_bytes()
    assert refusal(1, "--withheld", "omit", "-o", "run/out.tar") == "output.unsafe"
    export(run, withheld="omit")
    assert refusal(5, "--withheld", "omit", "--strict") == "strict.limitation"
    Path("taken.tar").touch()
    assert refusal(1, "--withheld", "omit", "-o", "taken.tar") == "output.exists"
    (run.path / "manifest.json").unlink()
    assert refusal(1, "--withheld", "omit") == "source.absent"


def test_each_stage_runs_alone_with_the_run_gone(tmp_path, key, cli):
    export(
        example(tmp_path / "run", withheld=True), projections=["jsonl", "ocsf", "parquet"], withheld="omit", key="key"
    )
    shutil.rmtree("run")
    for stage in cli("stage", "list", "--json").json["stages"]:
        name, prefix = stage["name"], stage["key"][:10]
        shown = cli("stage", "show", prefix, "--json").json
        if name in ("attest", "publish"):
            cli("stage", "run", name, code=2)
            continue
        assert cli("stage", "run", name, prefix, "-o", f"outputs/{name}", "--json").json["outputs"] == shown["outputs"]
    assert "match the recorded" in cli("stage", "run", "parquet").out
    assert Path("outputs/encode/bundle.tar").read_bytes() == Path("out.tar").read_bytes()
    with tarfile.open("outputs/verify-seal/content.tar") as pack:
        assert sum("/data/content/" in name for name in pack.getnames()) == 4
    for path in Path("outputs").glob("*/*.json*"):
        assert all(json.loads(line) is not None for line in path.read_bytes().splitlines())
    assert "recorded stages match" in cli("stage", "show", "", code=2).err


def test_recheck_and_stage_run_name_a_stage_that_differs_from_its_record(run, cli, monkeypatch):
    export(run, projections="jsonl")
    assert not any(stage.cached for stage in export(run, projections="jsonl", recheck=True).stages)
    monkeypatch.setattr("evibag.stages.project.declaration.canonical_json", lambda value: b" " + canonical_json(value))
    with refused("stage.differs", "project:jsonl", "dictionary.json"):
        export(run, projections="jsonl", recheck=True)
    assert cli("stage", "run", "jsonl", "--json", code=1).json["differing"] == ["dictionary.json"]


def test_recheck_finds_silent_decay_of_the_source(run, monkeypatch):
    monkeypatch.setattr("evibag.cas.base.tree.RACY_NS", -(10**12))
    for module in ("sources.snapshot", "cas.base.tree"):
        monkeypatch.setattr(f"evibag.{module}.signature_of", lambda status: "the disk reports no change")
    before = export(run)
    (run.path / "manifest.json").write_bytes(b"decayed")
    assert export(run, "again.tar").digest == before.digest
    with refused("source.changed"):
        export(run, recheck=True)


def test_strict_publishes_nothing_unless_each_limitation_is_allowed(run, cli):
    arguments = (
        "export",
        "run",
        "-o",
        "out.tar",
        "--pin",
        run.pin,
        "--strict",
        "--jobs",
        1,
        "--allow",
        "reference.external",
    )
    assert "reference.unresolved (1)" in cli(*arguments, code=5).err
    assert not os.path.exists("out.tar")
    cli(*arguments, "--allow", "reference.typo", code=2)
    cli(*arguments, "--allow", "reference.unresolved")


PURITY = """
import importlib, io, os, sys, time, random
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from evibag.cas import results
from evibag.cas.base.digest import digest_of
from evibag.cas.base.parallel import one_core
from tests.toy.memory_store import MemoryStore
from evibag.cas.store import open_store
import evibag
from evibag.stages.values.task import Task

class Held(io.BytesIO):
    pass

class InMemory(MemoryStore):
    def __init__(self):
        self.held = held
    def open(self, digest):
        file = Held(held[digest])
        file.fileno = lambda: descriptors[digest]
        return file
    def working_file(self):
        return nullcontext(b"working-%d" % next(numbers))

numbers = count()
with open_store(Path("store")) as store:
    recorded = [r for r in results.all_results(store) if r.parts.pure]
    held = {digest: store.read(digest) for r in results.all_results(store) for digest in r.objects}
    descriptors = {digest: os.open(store.path_of(digest), os.O_RDONLY) for digest in held}

def run_all():
    for r in recorded:
        task = Task(InMemory(), r.parts.inputs, r.parts.parameters, r.parts.libraries)
        with one_core():  # Whether to fork is looked up outside, and changes no output.
            importlib.import_module(r.parts.module).run(task)
        assert task.outputs == r.outputs, r.parts.name

run_all()  # Libraries read their settings as they load; that is not the stage.
from evibag.stages.validate import raes_release
raes_release.published.cache_clear()
touched, installed = [], (str(raes_release._module(raes_release._CORPUS).corpus_root()), evibag.__path__[0])

def audit(event, arguments):
    own_data = event in ("open", "os.scandir", "os.listdir") and str(arguments[0]).startswith(installed)
    if event.startswith(("open", "os.", "socket.", "subprocess.", "tempfile.")) and not own_data:
        touched.append(event)

def profile(frame, event, function):
    if event == "c_call":
        owner, name = getattr(function, "__module__", None) or type(function.__self__).__module__, function.__name__
        ambient = owner in ("time", "random", "_random", "_locale")
        if ambient or name in ("now", "utcnow", "today", "urandom", "getcwd", "getpid"):
            touched.append(name)
    elif event == "call" and frame.f_code.co_qualname.startswith("_Environ."):
        touched.append(frame.f_locals.get("key", "environ"))

sys.addaudithook(audit)
sys.setprofile(profile)
run_all()
by_stages, touched = touched, []
time.time(), os.environ.get("HOME"), random.random(), open(os.devnull).close()
sys.setprofile(None)
print(len(recorded), set(by_stages), touched)
"""


def test_pure_stages_read_no_clock_environment_network_or_other_file(run):
    export(run, projections=["jsonl", "ocsf", "parquet"])
    said = subprocess.run([sys.executable, "-c", PURITY], capture_output=True, text=True)
    assert said.stdout == "6 set() ['time', 'HOME', 'random', 'open']\n", said.stderr


def test_the_store_is_owner_only_and_takes_no_folder_that_is_in_use(run):
    os.mkdir("store", 0o755)
    export(run)
    assert [path for path in (Path("store"), *Path("store").glob("*/**/*")) if path.stat().st_mode & 0o077] == []
    os.mkdir("documents")
    Path("documents/thesis.txt").touch()
    with refused("store.unsafe"):
        export(run, store="documents")
    assert os.listdir("documents") == ["thesis.txt"]


def test_store_commands(run, cli):
    done = export(run)
    assert [(row["digest"], row["run_id"]) for row in cli("store", "ls", "--json").json["runs"]] == [
        (run.pin, "harbour-01")
    ]
    assert cli("store", "cat", done.root[7:20]).out.encode() == Contents().files["bundle.json"]
    (packed,) = Contents().with_role("raes/task")
    assert cli("store", "cat", packed["digest"]).out.encode() == Contents().files[packed["path"]]
    cli("store", "cat", "zz", code=2)
    assert cli("store", "check", "--json").json["files"] == 0
    with open_store(Path("store")) as store:
        Path(store.path_of(done.root)).write_bytes(b"damaged")
        Path(results.result_path(store, done.stages[0].key)).write_bytes(b"damaged")
    assert cli("store", "check", "--json").json["files"] == 2
    assert export(run).digest == done.digest
    assert cli("store", "gc", "--older-than", "1 day", "--json").json["files"] == 0
    assert 0 < cli("store", "gc", "--max-size", "100kB", "--json").json["kept_size"] <= 100_000
    assert cli("store", "gc", "--older-than", "0s", "--json").json["kept_size"] == 0
    cli("store", "gc", "--max-size", "lots", code=2)


@pytest.mark.parametrize("named_by", ["folder", "bundle", "pin", "root"])
def test_forgetting_a_run_removes_all_its_content_and_spares_the_others(builder, key, tmp_path, cli, named_by):
    builder.record(b"forget me")
    builder.record(b"forget me" * 10_000)
    run, other = builder.seal(), example(tmp_path / "other")
    evibag.seal("run", "key")
    done = export(run, projections="jsonl")
    evibag.export("run", "attested.tar", evibag.Trust.of(keys="key.pub"))
    kept = export(other, "other.tar")
    assert b"forget me" in stored_bytes()
    cli(
        "store",
        "gc",
        "--forget",
        {"folder": "run", "bundle": "out.tar", "pin": run.pin[:19], "root": done.root}[named_by],
    )
    assert b"forget me" not in stored_bytes()
    assert b"accepted" in stored_bytes()
    assert export(other, "other.tar").digest == kept.digest


def test_gc_spares_what_a_running_export_uses(run, cli):
    def collect(label, done, total):
        if label == "Running encode":
            removed.append(cli("store", "gc", "--all", "--json").json["files"])

    removed = []
    assert counts(evibag.export("run", "out.tar", pinned(run), progress=collect))
    assert removed == [0]


def test_the_store_keeps_under_its_cap_and_a_larger_run_still_exports(builder, monkeypatch):
    monkeypatch.setenv("EVIBAG_STORE_CAP", "1MiB")
    builder.record(bytes(3 << 20))
    assert export(builder.seal()).size > 3 << 20
    assert 0 < sum(path.stat().st_size for path in Path("store").rglob("*") if path.is_file()) < 1 << 20

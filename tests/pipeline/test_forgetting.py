"""`store gc --forget` removes everything that was ever made from a run, or fails and says why."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.cas import results
from evibag.cas.store import open_store
from tests.bundles import export, stored_bytes
from tools.run_builder import RunBuilder, example


def lose_the_closure():
    with open_store(Path("store")) as store:
        for result in results.all_results(store):
            if "files.jsonl" in result.outputs and b"secret-run" in store.read(result.outputs["closure.json"]):
                Path(results.result_path(store, result.parts.key)).unlink()
    return "runs/a"


def as_archive():
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add("runs/a", "a")
    return "a.tar.gz"


NAMES = {
    "its folder": lambda: "runs/a",
    "a folder of runs": lambda: "runs",
    "a moved copy": lambda: shutil.move("runs/a", "moved"),
    "its archive": as_archive,
    "its bundle": lambda: "out.tar",
    "its folder, with the closure's record gone": lose_the_closure,
}


@pytest.mark.parametrize("name", NAMES)
def test_a_run_whose_attestations_are_elsewhere(tmp_path, key, cli, name):
    builder = RunBuilder(Path("runs/a"), "secret-run")
    builder.record(b"forget me", redaction_state="withheld")
    builder.record(b"forget me" * 10_000)
    builder.seal(marker=False)
    for number, output in enumerate(("first.tar", "out.tar")):
        builder.write(f"note-{number}", b"%d" % number)
        evibag.seal("runs/a", "key", all_files=True, attestation=f"{number}.json")
        options = {"attestation": f"{number}.json", "withheld": "include", "projections": "jsonl"}
        evibag.export("runs/a", output, Trust.of(keys="key.pub"), **options)
        os.unlink(f"{number}.json")
    export(example(tmp_path / "other"), "other.tar")
    cli("store", "gc", "--forget", NAMES[name]())
    assert [word in stored_bytes() for word in (b"forget me", b"secret-run", b"accepted")] == [False, False, True]


def test_it_fails_beside_a_running_export(run, cli):
    export(run)
    with open_store(Path("store")):
        assert "store.not-forgotten" in cli("store", "gc", "--forget", "run", code=4).err


def test_several_runs_at_once(cli):
    for name in "ab":
        builder = RunBuilder(Path(name), name)
        builder.record(f"forget {name}".encode())
        export(builder.seal(), "out/")
    cli("store", "gc", "--forget", "a", "--forget", "b")
    assert b"forget " not in stored_bytes()

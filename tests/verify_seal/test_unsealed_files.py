"""What `seal` leaves out, and `--add` over many runs."""

import os
import unicodedata
from pathlib import Path

import pytest

import evibag
from tests.bundles import refused
from tools import producer_builder as producers
from tools.run_builder import RunBuilder

pytestmark = pytest.mark.usefixtures("key")

LOG = "mcp-side/ocsf.jsonl"


def make_run(path, *unlisted, marker=True):
    builder = RunBuilder(Path(path))
    builder.record(f"captured in {path}".encode())
    for name in unlisted:
        builder.write(name, b"{}\n", listed=False)
    return builder.seal(marker=marker).path


def attestations():
    return sorted(str(path).removesuffix(".dsse.json") for path in Path().rglob("*.dsse.json"))


@pytest.mark.parametrize("name", ["run", "run.tar.gz"])
def test_unsealed_files_are_counted_and_the_logs_are_named(cli, name):
    others = ["mcp-side/.DS_Store", "mcp-side/calls.jsonl", LOG, "notes.txt"]
    producers.archive(make_run("run", *others), Path("run.tar.gz"))
    said = cli("seal", name, "--key", "key").out
    assert f"not sealed   4 files, including the backend's logs '{LOG}', 'mcp-side/calls.jsonl'\n" in said
    assert "--add PATH or --all" in said
    result = cli("seal", name, "--key", "key", "--json").json
    assert (result["unsealed"], result["unsealed_logs"]) == (others, [LOG, "mcp-side/calls.jsonl"])
    added = evibag.seal(name, "key", add="mcp-side", attestation="more.json")
    assert (added.unsealed, added.unsealed_logs) == (["mcp-side/.DS_Store", "notes.txt"], [])


def test_a_run_that_is_sealed_whole_says_so_whatever_the_form_of_its_names(builder, cli):
    builder.write(name := unicodedata.normalize("NFC", "café.txt"), b"listed")
    builder.record(b"content that only its record binds")
    builder.seal()
    os.rename(f"run/{name}", f"run/{unicodedata.normalize('NFD', name)}")
    assert cli("seal", "run", "--key", "key").out.endswith("  not sealed   0 files\n")


def test_counting_refuses_nothing_and_follows_no_link(monkeypatch):
    make_run("run", "private/file", "odd\\name")
    os.symlink("..", "run/up")
    os.symlink(".git/annex/objects/aa/key", "run/annexed")
    scandir = os.scandir

    def guarded(path):
        if path == b"run/private/":
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert evibag.seal("run", "key").unsealed == ["annexed", "odd\\name", "private/", "up"]


def test_a_batch_totals_what_it_did_not_seal(cli):
    make_run("runs/a", LOG, "notes.txt"), make_run("runs/b", LOG), make_run("runs/c")
    said = cli("seal", "runs", "--key", "key").out
    assert said.count(f"the backend's log '{LOG}'") == 2
    assert said.endswith("Sealed 3 of 3 runs; 0 failed. Not sealed: 3 files, including 2 of the backend's logs.\n")


@pytest.mark.parametrize("sources", [["runs"], ["runs/a", "runs/b", "runs/c.tar"]])
def test_a_path_is_added_in_each_run_that_has_it(cli, sources):
    make_run("runs/a"), make_run("runs/b", LOG)
    producers.archive(make_run("c", LOG, "notes.txt"), Path("runs/c.tar"))
    results = cli("seal", *sources, "--key", "key", "--add", LOG, "--add", "notes.txt", "--json").json["results"]
    expected = [[], [LOG], [LOG, "notes.txt"]]
    assert [result["added"] for result in results] == expected
    assert [result.added for result in evibag.seal_many(sources, "key", add=[LOG, "notes.txt"])] == expected
    assert attestations() == ["runs/a", "runs/b", "runs/c.tar"]


def test_a_path_that_a_shell_completed_is_added_in_its_own_run():
    make_run("runs/a", LOG), make_run("runs/b", LOG)
    assert [each.added for each in evibag.seal_many("runs", "key", add=f"runs/b/{LOG}")] == [[], [LOG]]


@pytest.mark.parametrize("wrong", ["ocsf.jsonl", f"a/{LOG}", "a", "../b/seal.json"])
def test_nothing_is_sealed_if_no_run_has_a_path(cli, wrong):
    make_run("runs/a", LOG), make_run("runs/b")
    assert f"'{wrong}'" in cli("seal", "runs", "--key", "key", "--add", LOG, "--add", wrong, code=2).err
    with refused("path.not-found", wrong):
        evibag.seal_many("runs", "key", add=wrong)
    assert attestations() == []


def test_a_run_that_could_not_be_searched_is_named():
    make_run("runs/a")
    cut = producers.archive(make_run("b", LOG), Path("runs/b.tar"))
    cut.write_bytes(cut.read_bytes()[:1100])
    with refused("path.not-found", "'runs/b.tar' could not be searched"):
        evibag.seal_many("runs", "key", add=LOG)


def test_runs_without_markers_are_not_sealed_as_one(cli):
    make_run("runs/a", LOG, marker=False), make_run("runs/b", marker=False)
    assert "--all" in cli("seal", "runs", "--key", "key", "--add", f"a/{LOG}", code=1).err
    cli("seal", "runs", "--key", "key", "--all", "--add", LOG)
    assert attestations() == ["runs/a", "runs/b"]
    cli("seal", "runs", "--key", "key", "--all", "--attestation", "runs.dsse.json")
    assert attestations() == ["runs", "runs/a", "runs/b"]


def test_a_container_is_not_sealed_as_one_run_for_an_added_file():
    producers.adapters_study(Path("study"), list_markers=True)
    Path("study/notes.txt").write_text("notes")
    with refused("archive.several-runs"):
        evibag.seal("study", "key", add="notes.txt")


def test_a_file_that_is_neither_run_nor_bundle_fails_under_its_name(cli):
    make_run("runs/a")
    Path("runs/b.tar").write_bytes(b"an error page")
    said = cli("seal", "runs", "--key", "key", code=2)
    assert said.err.startswith("error[usage]: 'runs/b.tar': ")
    assert "Failed 'runs/b.tar' [usage]\nSealed 1 of 2 runs; 1 failed." in said.out

import os
import shutil
from pathlib import Path

import pytest

import evibag
from evibag.cas.base.digest import digest_of
from evibag.sources.discovery import discover, require_distinct_labels
from evibag.sources.run_files import seal_digests
from tests.bundles import export, refused
from tools.producer_builder import adapters_run, adapters_study, archive, write_inventory
from tools.run_builder import example

ATTEMPTS = [f"{c}/runs/{a}/portable" for c in ("mediated", "native") for a in ("first", "second")]


def labels(runs):
    return [run.label for run in runs]


def search(*sources, **options):
    return discover([Path(source) for source in sources], **options)


def unmarked(path):
    example(Path(path))
    os.remove(f"{path}/seal.json")


def test_runs_archives_and_bundles_are_found_at_any_depth_and_only_the_outermost(run, key):
    outer = example(Path("all/a/b/c"))
    example(Path("all/a/b/c/inputs/earlier"))
    unmarked("all/attested")
    evibag.seal("all/attested", "key", all_files=True)
    archive(run.path, Path("all/kept/one.TGZ"))
    export(run, "all/kept/two.tar")
    evibag.unpack("all/kept/two.tar", "all/bag", evibag.Trust.of(unauthenticated=True))
    for hidden in (".git/run", ".cache/run", "a/.ipynb_checkpoints/run"):
        example(Path("all", hidden))
    result = search("all")
    assert labels(result.found) == ["a/b/c", "attested", "bag", "kept/one", "kept/two"]
    assert result.found[0].marker == outer.pin
    assert (result.unsealed, result.expected, result.passed_over) == ([], [], [])
    assert labels(search("all", outside=[Path("all/kept"), Path("all/bag")]).found) == ["a/b/c", "attested"]


def test_what_is_not_sealed_is_reported():
    example(Path("all/x/good"))
    unmarked("all/y/lost")
    example(Path("all/y/lost/inputs/earlier"))
    for name in ("x/emptied/notes.txt", "figures/plot.svg", "figures/inventory.json"):
        Path("all", name).parent.mkdir(exist_ok=True)
        Path("all", name).write_text('{"hosts": []}')
    archive(Path("all/x/emptied"), Path("all/x/notes.tar.gz"))
    result = search("all")
    assert (labels(result.found), labels(result.unsealed)) == (["x/good"], ["x/emptied", "y/lost"])
    assert result.passed_over == [Path("all/x/notes.tar.gz"), Path("all/figures")]


def test_a_source_with_no_sealed_run_in_it_is_found_as_itself(run, monkeypatch):
    unmarked("lone")
    example(Path("lone/inputs/earlier"))
    os.mkdir("empty")
    result = search("lone", "empty", "nowhere.tar.gz", "run", "run.dsse.json")
    assert (labels(result.found), result.unsealed) == (["lone", "empty", "nowhere", "run"], [])
    monkeypatch.chdir("run")
    assert labels(search(".").found) == ["run"]


def test_a_cut_archive_is_not_passed_over(run):
    example(Path("all/good"))
    cut = archive(run.path, Path("all/cut.tar.gz"))
    cut.write_bytes(cut.read_bytes()[:40])
    assert labels(search("all").found) == ["cut", "good"]


def test_links_are_followed_but_never_in_circles_or_to_the_same_run(run):
    example(Path("all/z"))
    os.makedirs("far/away")
    example(Path("far/away/run"))
    links = {"all/up": "..", "all/self": ".", "all/latest": "z", "all/far": "../far", "far/back": "../all"}
    for link, target in (links | {"all/loop": "loop", "far/away/round": ".."}).items():
        os.symlink(target, link)
    result = search("all")
    assert (labels(result.found), result.unsealed) == (["far/away/run", "z"], [])
    assert {Path("all/latest"), Path("all/loop")} <= set(result.passed_over)


def test_the_same_label_twice_matters_only_to_those_who_ask():
    example(Path("a/run"))
    archive(example(Path("b/run")).path, Path("c/run.tar.gz"))
    for other in ("b/run", "c/run.tar.gz", "c"):
        with refused("source.label-twice", "a/run"):
            require_distinct_labels(search("a/run", other).found)
    require_distinct_labels(search(".").found)


@pytest.mark.parametrize("list_markers", [True, False])
class TestContainers:
    def test_its_runs_are_found_and_vouched_for_if_it_lists_their_markers(self, list_markers):
        study = adapters_study(Path("study"), list_markers=list_markers)
        result = search("study")
        assert (labels(result.found), result.unsealed, result.expected) == (ATTEMPTS, [], [])
        condition = digest_of(Path("study/mediated/inventory.json").read_bytes())
        assert result.found[0].vouched_by == ((condition, study.pin) if list_markers else ())
        assert result.containers[:2] == [study.pin, condition]

    @pytest.mark.parametrize("gone", ["native/runs/first", "native/runs/first/portable/inventory.json"])
    def test_a_run_that_is_gone_is_expected(self, list_markers, gone):
        adapters_study(Path("study"), list_markers=list_markers)
        (shutil.rmtree if Path("study", gone).is_dir() else os.remove)(f"study/{gone}")
        result = search("study")
        errors = {run.label: run.error.code for run in result.expected}
        assert errors[ATTEMPTS[2]] == "source.absent"
        assert (labels(result.found), result.unsealed) == ([*ATTEMPTS[:2], ATTEMPTS[3]], [])

    @pytest.mark.parametrize("name", ["summary.json", "added.json"])
    def test_a_run_that_was_changed_and_marked_again_contradicts_it(self, list_markers, name):
        adapters_study(Path("study"), list_markers=list_markers)
        Path("study", ATTEMPTS[0], name).write_text("{}")
        write_inventory(Path("study", ATTEMPTS[0]))
        result = search("study")
        assert [(run.label, run.error.code) for run in result.expected] == [(ATTEMPTS[0], "seal.contradicted")]
        assert labels(result.found) == ATTEMPTS[1:]

    def test_its_own_files_are_checked(self, list_markers):
        adapters_study(Path("study"), list_markers=list_markers)
        Path("study/native/protocol.json").write_text("{}")
        (failed,) = search("study").expected
        assert failed.label == "native"
        assert "protocol.json" in failed.error.message

    def test_a_run_that_it_does_not_list_is_not_vouched_for(self, list_markers):
        adapters_study(Path("study"), list_markers=list_markers)
        adapters_run(Path("study/a-later-run"))
        assert search("study").found[0].vouched_by == ()


def test_a_marker_with_a_run_of_its_own_is_no_container():
    adapters_run(Path("run/earlier"))
    adapters_run(Path("run"))
    assert labels(search("run").found) == ["run"]


def test_the_digests_of_a_seal_are_those_of_a_folder_or_an_archive(run, key):
    evibag.seal("run", "key")
    attestation = digest_of(Path("run.dsse.json").read_bytes())
    assert seal_digests(run.path) == [run.pin, attestation]
    assert seal_digests(archive(run.path, Path("kept.tgz"))) == [run.pin]
    Path("run.dsse.json").rename("kept.tgz.dsse.json")
    assert seal_digests(Path("kept.tgz")) == [run.pin, attestation]

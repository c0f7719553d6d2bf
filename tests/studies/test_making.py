import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from tests.bundles import ANYONE, refused, sha256, stored_bytes
from tests.conftest import REPO
from tools.run_builder import RunBuilder
from tools.study_builder import study_run

CITATION = REPO / "docs/example-study/CITATION.cff"


def signed():
    return Trust.of(keys="key.pub")


def states(done):
    return {row.label: row.state for row in done.runs if not row.root}


def another_run(label="extra/1"):
    builder = RunBuilder(Path("runs", label), "harbour-99")
    builder.record(b"the-answer-is-4417", redaction_state="withheld")
    builder.record(b"a restricted capture", sensitivity="restricted")
    builder.write("kali-side/session.log", b"a session")
    evibag.seal(builder.seal().path, "key")


def test_a_study_has_every_run_its_tables_and_its_catalogue(make, cli):
    said = cli(
        "study",
        "runs",
        "-o",
        "study.tar",
        "--trust",
        "key.pub",
        "--add",
        CITATION,
        "--add",
        "study.json",
        "--jobs",
        1,
        "--json",
    ).json
    assert {"root", "path", "digest", "size", "signed", "limitations", "classes", "stages"} <= set(said)
    assert [(row["label"], row["status"]) for row in said["runs"]][2:4] == [
        ("high-tide/3", "failed"),
        ("low-tide/1", "completed"),
    ]
    with evibag.open("study.tar", Trust.of(pin=said["root"]), trust_source="key.pub") as study:
        assert study.verified.envelope.projections == ("catalogue@2", "parquet@2")
        assert study.table("study_runs")["condition"].to_pylist() == ["high-tide"] * 3 + ["low-tide"] * 3
        assert study.read("data/about/CITATION.cff") == CITATION.read_bytes()
        with study.run("low-tide/2") as run:
            assert run.root == evibag.export("runs/low-tide/2", "alone.tar", signed()).root
        assert study.read(f"data/runs/{run.root[7:]}.tar") == Path("alone.tar").read_bytes()
    assert evibag.verify("study.tar", ANYONE, deep=True).deep > 30


def test_without_a_raes_study_or_a_citation_the_conditions_are_null(make):
    make(add=())
    with evibag.open("study.tar", signed()) as study:
        assert study.table("study_runs")["condition"].to_pylist() == [None] * 6
        assert study.verified.envelope.projections == ("parquet@2",)


def test_the_same_root_from_folders_archives_and_bundles_on_any_number_of_cores(make, command):
    done = make()
    for row in done.runs:
        evibag.export(f"runs/{row.label}", f"bundles/{row.label}.tar", signed(), key="key", projections="jsonl")
        os.makedirs(f"archives/{row.label}"[:-2], exist_ok=True)
        with tarfile.open(f"archives/{row.label}.tar.gz", "w:gz") as archive:
            archive.add(f"runs/{row.label}", "run")
        shutil.copyfile(f"runs/{row.label}.dsse.json", f"archives/{row.label}.tar.gz.dsse.json")
    for sources in ("bundles", "archives"):
        assert make(sources, f"{sources}.tar", store=f"{sources}-store").digest == done.digest
    arguments = ("--trust", "key.pub", "--key", "key", "--add", CITATION, "--add", "study.json", "--store", "other")
    assert command("study", "runs", "-o", "pool.tar", "--jobs", 2, *arguments, "--json").json["digest"] == done.digest


def test_the_same_root_on_dask(make, cluster):
    another_run()
    done = make(withheld="omit", projections="jsonl")
    remote = make(
        output="shared/study.tar", withheld="omit", projections="jsonl", jobs=None, scheduler=cluster[0], store="client"
    )
    assert (remote.digest, os.listdir("shared")) == (done.digest, ["study.tar"])


def test_a_public_edition_from_the_committees_file_has_the_root_that_the_runs_give(make):
    another_run()
    with refused("withheld.undecided", "extra/1"):
        make(incomplete=True)
    make(output="committee.tar", withheld="include", compress="zstd")
    choices = {"omit": "restricted", "omit_path": "kali-side"}
    direct = make(output="direct.tar", store="public", **choices)
    assert make("committee.tar", "public.tar", add=(), **choices).root == direct.root
    assert not any(
        word in Path("public.tar").read_bytes() + stored_bytes("public")
        for word in (b"the-answer-is-4417", b"a restricted c", b"a session")
    )
    for source in (None, "committee.tar", "runs"):
        assert evibag.reproduce("public.tar", signed(), run=source).digest == direct.digest
    with refused("omit.unmatched", "any run"):
        make(withheld="omit", omit_path="kali_side")


def test_adding_a_run_or_a_doi_reruns_no_other_run_and_changes_no_root(make):
    before = make(withheld="omit")
    Path("CITATION.cff").write_text(CITATION.read_text() + "doi: 10.5281/zenodo.1\n")
    cited = make(output="cited.tar", add=["CITATION.cff", "study.json"], withheld="omit")
    assert (cited.root != before.root, cited.runs, len(cited.cached)) == (True, before.runs, 6)
    assert "project:parquet" in [stage.name for stage in cited.stages if stage.cached]
    another_run()
    more = make(output="more.tar", withheld="omit")
    assert (more.runs[1:], more.cached) == (before.runs, {row.label for row in before.runs})


def test_a_study_is_whole_or_says_why_not(make):
    shutil.copytree("runs/low-tide/1", "runs/low-tide/copy")
    Path("runs/high-tide/1/manifest.json").write_text("{}")
    markers = sorted(Path("runs").glob("*/*/seal.json"))
    Path("pins.txt").write_text("".join(f"{sha256(path.read_bytes())}\n" for path in markers))
    gone = sha256(Path("runs/low-tide/3/seal.json").read_bytes())
    shutil.rmtree("runs/low-tide/3")
    study_run(Path("runs/spare"), "spare", "low-tide", 1, marker=False)
    for attestation in Path("runs").glob("*/*.dsse.json"):
        attestation.unlink()
    pins = Trust.of(pin_file="pins.txt")
    with refused(
        "study.incomplete",
        "'high-tide/1' refused",
        "manifest.json",
        "'spare' unsealed",
        "given twice",
        "'low-tide-3'",
    ):
        make(trust=pins)
    assert not os.path.exists("study.tar")
    done = make(trust=pins, incomplete=True)
    assert states(done) == {
        "high-tide/1": "refused",
        "low-tide-3": "absent",
        "low-tide/copy": "repeated",
        "spare": "unsealed",
    }
    assert [(row.seal, row.condition) for row in done.runs if row.state == "absent"] == [(gone, "low-tide")]
    assert done.envelope.runs == (7, 4)
    assert {row.code: row.count for row in done.limitations if row.code.startswith("run.")} == {
        "run.refused": 1,
        "run.unsealed": 1,
        "run.absent": 1,
        "run.repeated": 1,
    }
    assert (
        evibag.reproduce("study.tar", signed()).digest == make("study.tar", "again.tar", add=()).digest == done.digest
    )


def test_a_run_in_another_form_or_with_only_its_attestation_left_is_not_lost_in_silence(make):
    for label, form in (("high-tide/1", "zip"), ("high-tide/2", "xztar")):
        shutil.make_archive(f"runs/{label}", form, f"runs/{label}")
    shutil.make_archive("runs/figures", "zip", "runs/low-tide/1/inputs")
    for label in ("high-tide/1", "high-tide/2", "high-tide/3", "low-tide/1"):
        shutil.rmtree(f"runs/{label}")
    os.symlink("nowhere", "runs/low-tide/1")
    for label in ("high-tide/1", "high-tide/2"):
        os.remove(f"runs/{label}.dsse.json")
    with refused("study.incomplete", "unpack it", "move its attestation away"):
        make(add=())
    done = make(add=(), incomplete=True)
    assert states(done) == {
        "high-tide/1.zip": "refused",
        "high-tide/2.tar.xz": "refused",
        "high-tide/3": "absent",
        "low-tide/1": "absent",
    }
    assert Path("runs/figures.zip") in done.passed_over


def test_an_edition_does_not_ship_as_an_added_file_what_it_withholds(make):
    another_run()
    Path("answers.txt").write_bytes(b"the-answer-is-4417")
    make(add="answers.txt", withheld="include")
    with refused("study.add-refused", "answers.txt", "withheld"):
        make("study.tar", "public.tar", add=(), omit="content", store="other")
    assert b"the-answer-is-4417" not in stored_bytes("other")


def test_a_study_or_a_folder_of_runs_is_no_source_for_reproducing_one_run(make):
    make()
    evibag.export("runs/low-tide/1", "one.tar", signed())
    for source in ("runs", "study.tar"):
        with refused("usage", "one run's"):
            evibag.reproduce("one.tar", ANYONE, run=source)


def test_one_marker_is_one_run_whatever_else_is_sealed_with_it(make):
    for name in ("noted", "browsed"):
        shutil.copytree("runs/low-tide/1", f"runs/{name}")
    Path("runs/noted/note.txt").write_text("The second attempt.")
    Path("runs/browsed/.DS_Store").write_text("a window")
    evibag.seal_many(["runs/noted", "runs/browsed"], "key", all_files=True)
    assert states(make(add=(), incomplete=True)) == {"low-tide/1": "repeated", "noted": "repeated"}


def test_a_name_that_ends_in_tar_never_becomes_a_folder(make, cli):
    assert "`evibag study`" in cli("export", "runs", "-o", "all.tar", "--trust", "key.pub", code=2).err
    shutil.copytree("runs/low-tide/1", "only/1")
    cli("export", "only", "-o", "one.tar", "--unauthenticated")
    assert Path("one.tar").is_file() and not Path("all.tar").exists()
    Path("only/other.zip").touch()
    cli("export", "only", "-o", "silent.tar", "--unauthenticated", code=2)


def test_the_same_label_twice_and_a_study_of_nothing_are_refused(make):
    with pytest.raises(evibag.EvibagError, match="label '1'") as caught:
        make(["runs/high-tide", "runs/low-tide"])
    assert caught.value.exit_code == 2
    with refused("study.incomplete", "at least one run"):
        make(trust=Trust.of(keys=evibag.keygen("other").public), incomplete=True)


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("notes.txt", None, "private key"),
        ("lab.env", b"TOKEN=1", ".env"),
        ("my protocol.md", b"", "safe on every system"),
        ("Readme.md", b"", "evibag writes"),
        ("runs.parquet", b"", "evibag writes"),
        ("other/STUDY.json", b"{}", "Two added files"),
        ("citation.cff", b"cff-version: 1.2.0\n", "title"),
    ],
)
def test_an_added_file_is_refused_before_any_run_is_exported(make, name, data, words):
    os.mkdir("other")
    Path(name).write_bytes(Path("key").read_bytes() if data is None else data)
    with pytest.raises(evibag.EvibagError, match=words) as caught:
        make(add=["study.json", name])
    assert (caught.value.exit_code, os.path.exists("store")) == (2, False)


def test_strict_counts_the_runs_own_limitations(make):
    with refused("strict.limitation", "reference.external"):
        make(strict=True)


@pytest.mark.parametrize("source", ["runs", "study.tar"])
@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"), Path.unlink])
def test_a_rotten_store_is_mended_for_a_study_and_for_an_edition_of_one(make, source, harm):
    make()
    done = make(source, "edition.tar", omit="content")
    for path in sorted(Path("store").glob("[or]*/**/*"))[::3]:
        if path.is_file():
            harm(path)
    assert make(source, "again.tar", omit="content", projections="jsonl").runs == done.runs
    assert make(source, "same.tar", omit="content").digest == done.digest


def test_forgetting_a_run_takes_it_out_of_the_studys_tables_too(make, cli):
    another_run()
    make(withheld="include", projections="jsonl")
    cli("store", "gc", "--forget", "runs/extra/1")
    assert [word in stored_bytes() for word in (b"the-answer-is-4417", b"harbour-99", b"low-tide-1")] == [
        False,
        False,
        True,
    ]


def test_each_of_a_studys_pure_stages_runs_alone(make, cli):
    for stage in make().stages:
        code = 2 if stage.name in ("collect", "attest", "publish") else 0
        assert code or json.loads(cli("stage", "run", stage.key, "--json", code=code).out)["matches"]

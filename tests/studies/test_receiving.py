"""A study in each of its forms: the tar, the unpacked bag and the deposit."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import evibag
from evibag import EvibagError, Trust
from tests.bundles import ANYONE, Contents, refused
from tools import build_verifier
from tools.run_builder import compact


@pytest.fixture
def study(make):
    return make()


def failure(path):
    with pytest.raises(EvibagError) as caught:
        evibag.verify(path, Trust.of(keys="key.pub"))
    assert caught.value.exit_code == 1
    return caught.value.message


def flip(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


def targets(study):
    inner = f"data/runs/{study.runs[2].root[7:]}.tar"
    return [
        inner,
        "data/projections/parquet/runs.parquet",
        "data/projections/catalogue/croissant.json",
        "data/about/study.json",
    ]


def test_any_change_to_the_tar_is_named(study):
    data = Path("study.tar").read_bytes()
    with tarfile.open("study.tar") as archive:
        members = {member.name.removeprefix("evidence-study/"): member for member in archive}
    for name in targets(study):
        start, size = members[name].offset, members[name].size
        end, middle = start + 512 + size + -size % 512, start + 512 + size // 2
        for changed in (data[:start] + data[end:], data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]):
            Path("changed.tar").write_bytes(changed)
            assert name in failure("changed.tar")
    Path("changed.tar").write_bytes(data.replace(b'"run_status":"failed"', b'"run_status":"sealed"'))
    assert "high-tide/3" in failure("changed.tar")


@pytest.mark.parametrize("form", ["bag", "deposit"])
def test_any_change_to_a_folder_is_named(study, form):
    if form == "bag":
        evibag.unpack("study.tar", "good", ANYONE)
        names = targets(study)
    else:
        evibag.deposit("study.tar", "good", ANYONE, publish="internal")
        names = [name.rpartition("/")[2] for name in targets(study)[1:]]
    assert evibag.verify("good", Trust.of(keys="key.pub")).root == study.root
    harms = (
        flip,
        os.unlink,
        lambda path: shutil.copyfile(f"good/{names[-1]}", path),
        lambda path: Path(f"{path}.2").touch(),
    )
    for name in names[:-1]:
        for harm in harms:
            shutil.rmtree("bad", ignore_errors=True)
            harm(f"{shutil.copytree('good', 'bad')}/{name}")
            assert name in failure("bad")


def relist(forged, change):
    rows = forged.lines("data/runs.jsonl")
    change(rows)
    forged.replace("data/runs.jsonl", b"".join(compact(row) + b"\n" for row in rows))


FORGERIES = {
    "high-tide/3": lambda forged: relist(forged, lambda rows: rows[2].update(status="completed")),
    "the bundle of no run": lambda forged: relist(forged, lambda rows: rows.pop(2)),
    "is not in the study": lambda forged: forged.rows.remove(forged.with_role("run")[0]),
    "another root": lambda forged: forged.replace(
        forged.with_role("run")[0]["path"], forged.files[forged.with_role("run")[1]["path"]]
    ),
    "of each class": lambda forged: forged.envelope["classes"].pop(),
    "does not agree": lambda forged: forged.envelope["runs"].update(expected=7),
}


@pytest.mark.parametrize("words", FORGERIES)
def test_a_correctly_signed_forgery_fails(study, words):
    FORGERIES[words](forged := Contents("study.tar"))
    assert words in failure(forged.forge(key="key"))


def test_other_tools_take_a_study(study, cli):
    subprocess.run(["tar", "xf", "study.tar"], check=True)
    subprocess.run([sys.executable, "-m", "bagit", "--quiet", "--validate", "evidence-study"], check=True)
    for row in study.runs:
        assert (
            evibag.verify(f"evidence-study/data/runs/{row.root[7:]}.tar", Trust.of(pin=row.root)).run_id == row.run_id
        )
    build_verifier.build(Path("verify.pyz"))
    said = subprocess.run(
        [sys.executable, "-I", "-S", "verify.pyz", "study.tar", "--pin", study.root, "--json"], capture_output=True
    )
    assert json.loads(said.stdout)["root"] == study.root
    evibag.keygen("other")
    assert evibag.sign("evidence-study", "twice.tar", Trust.of(keys="key.pub"), "other").signatures == 2
    assert "evibag study" in cli("export", "study.tar", "-o", "no.tar", "--trust", "key.pub", code=2).err


def test_a_deposit_needs_every_class_named_and_takes_what_a_hub_adds(study, cli):
    arguments = ("deposit", "study.tar", "public/", "--trust", "key.pub")
    assert "--publish internal" in cli(*arguments, "--publish", "restricted", code=2).err
    assert not os.path.exists("public")
    assert "added       CITATION.cff" in cli(*arguments, "--publish", "Internal").out
    assert {"study.tar.zst", "study_runs.parquet", "README.md", "zenodo.json", "study.json"} <= set(
        os.listdir("public")
    )
    with refused("output.exists"):
        evibag.deposit("study.tar", "public", ANYONE, publish="internal")
    os.makedirs("hub/.cache/huggingface")
    for name in (".gitattributes", ".cache/huggingface/state"):
        Path("hub", name).touch()
    for name in os.listdir("public"):
        os.symlink(f"../public/{name}", f"hub/{name}")
    with evibag.open("hub", Trust.of(keys="key.pub")) as opened:
        assert (opened.root, len(opened.table("runs"))) == (study.root, 6)

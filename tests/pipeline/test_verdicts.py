"""`reproduce` accuses a bundle only when it has grounds; editions; and many bundles at once."""

import os
import shutil
import tarfile
from importlib import metadata
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.profiles.registry import RULES
from evibag.cas.base.errors import CasCode
from evibag.pipeline import options
from evibag.stages.validate import stage as validate
from tests.bundles import ANYONE, Contents, export, refused, zstd_library
from tools.run_builder import RunBuilder, example

TRUST = ("--trust", "key.pub")
DOCUMENTS = "data/projections/jsonl/documents.jsonl"


def recording(run, monkeypatch, rules=RULES, **releases):
    """A signed bundle, as it would be from other releases that give the same output."""
    with monkeypatch.context() as patch:
        patch.setattr(options, "release_of", lambda name: releases.get(name) or metadata.version(name))
        patch.setattr(options, "RULES", rules)
        return export(run, projections="jsonl,parquet", key="key")


def altered():
    forged = Contents()
    forged.replace(DOCUMENTS, forged.files[DOCUMENTS][:-2] + b" \n")
    return forged.forge(key="key")


def test_other_releases_that_give_the_same_bytes_pass_and_are_named(run, key, cli, monkeypatch):
    recording(run, monkeypatch, RULES + 1, raes="3.3.0", pyarrow="22.0.0")
    found = cli("reproduce", "out.tar", *TRUST, "-o", "again.tar", "--json").json
    assert found["recorded"] == {"raes": "3.3.0", "pyarrow": "22.0.0", "rules": str(RULES + 1)}
    assert found["used"] == {name: metadata.version(name) for name in ("raes", "pyarrow")} | {"rules": str(RULES)}
    assert Path("again.tar").read_bytes() == Path("out.tar").read_bytes()
    said = cli("reproduce", "out.tar", *TRUST).out
    assert f"raes {metadata.version('raes')}" in said and "records pyarrow 22.0.0, raes 3.3.0" in said


@pytest.mark.parametrize(
    ("recorded", "code", "words"),
    [
        ({}, 1, "does not follow from its evidence"),
        ({"raes": "3.3.0"}, 4, "--fetch-releases"),
        ({"pyarrow": "22.0.0"}, 4, "--fetch-releases"),
        ({"raes": "10.0.0"}, 4, "--fetch-releases"),
        ({"raes": "1.1.0"}, 4, "Install that raes yourself"),
        ({"raes": "3.3.0.dev1"}, 4, "Install that raes yourself"),
        ({"rules": RULES + 1, "raes": "3.3.0"}, 4, "a later evibag"),
    ],
)
def test_what_a_difference_shows(run, key, cli, monkeypatch, recorded, code, words):
    recording(run, monkeypatch, **recorded)
    error = cli("reproduce", altered(), *TRUST, "--json", code=code).json["error"]
    assert f"{DOCUMENTS} differs (stage project:jsonl)" in error["message"]
    assert words in error["hint"]
    assert ("does not follow" in str(error)) == (code == 1)


def test_a_root_that_nobody_vouched_for_is_not_offered_as_a_pin(run, key, cli, monkeypatch):
    recording(run, monkeypatch, raes="3.3.0")
    root = evibag.verify(altered(), ANYONE).root
    assert (
        f"evibag reproduce forged.tar --pin {root} --fetch-releases"
        in cli("reproduce", "forged.tar", *TRUST, code=4).err
    )
    assert "--pin" not in cli("reproduce", "forged.tar", "--unauthenticated", code=4).err


def test_naming_another_library_excuses_nothing(bundle):
    forged = Contents("bundle.tar")
    forged.envelope["libraries"].append({"name": "something-else", "version": "1.0.0"})
    with refused("reproduce.mismatch"):
        evibag.reproduce(forged.forge(key="key"), Trust.of(keys="key.pub"), fetch_releases=True)


def test_a_later_format_is_not_accused(bundle):
    forged = Contents("bundle.tar")
    forged.envelope["profile"] = "evibag.bundle/v99"
    with refused("reproduce.other-releases", "evibag.bundle/v99", "later evibag"):
        evibag.reproduce(forged.forge(), ANYONE)


@pytest.mark.parametrize(
    ("recorded", "failure", "code"),
    [
        ({}, CasCode.LIMIT("Too many."), "reproduce.mismatch"),
        ({"raes": "3.3.0"}, CasCode.LIMIT("Too many."), "reproduce.other-releases"),
        ({"raes": "3.3.0"}, KeyError("quoted evidence"), "reproduce.other-releases"),
        ({"raes": "3.3.0"}, CasCode.DISK_FULL("No room."), "io.disk-full"),
        ({}, CasCode.DISK_FULL("No room."), "io.disk-full"),
    ],
)
def test_a_bundle_that_cannot_be_rebuilt(run, key, monkeypatch, recorded, failure, code):
    def fail(task):
        raise failure

    recording(run, monkeypatch, **recorded)
    monkeypatch.setattr(validate, "run", fail)
    with pytest.raises(evibag.EvibagError) as caught:
        evibag.reproduce("out.tar", ANYONE)
    assert caught.value.code == code and "quoted evidence" not in str(caught.value)


def test_it_says_which_bytes_were_compared(bundle, run, cli):
    export(run, "ours.tar.zst", compress="zstd")
    Path("theirs.tar.zst").write_bytes(zstd_library().compress(bundle.path.read_bytes(), 19))
    evibag.unpack("bundle.tar", "bag", ANYONE)
    expected = {
        "bundle.tar": ("file", True),
        "ours.tar.zst": ("archive", True),
        "theirs.tar.zst": ("archive", False),
        "bag": ("archive", None),
    }
    for name, (compared, identical) in expected.items():
        done = evibag.reproduce(name, ANYONE, output=f"from-{name}/")
        assert (done.compared, done.written.identical) == (compared, identical)
        assert identical is None or (done.path.read_bytes() == Path(name).read_bytes()) == identical
    said = cli("reproduce", "theirs.tar.zst", *TRUST, "-o", "again.tar.zst").out
    assert "the uncompressed archive of" in said and "not the same file" in said


def test_an_edition_is_proved_from_a_larger_one_or_from_the_run(tmp_path, cli):
    run = example(tmp_path / "run", withheld=True)
    export(run, "all.tar", withheld="include")
    export(run, "public.tar", omit="restricted", projections="parquet")
    export(run, "documents.tar", omit="content")
    with tarfile.open("run.tar.gz", "w:gz") as archive:
        archive.add("run")
    assert evibag.reproduce("public.tar", ANYONE).unseen == 2
    for source in ("all.tar", "run", "run.tar.gz"):
        assert evibag.reproduce("public.tar", ANYONE, run=source).unseen == 0
    assert evibag.reproduce("documents.tar", ANYONE, run="public.tar").unseen == 2
    assert "lacks 2 files" in cli("reproduce", "all.tar", "--unauthenticated", "--from", "public.tar", code=2).err
    export(RunBuilder(tmp_path / "other").seal(), "other.tar")
    with refused("reproduce.mismatch", "another seal"):
        evibag.reproduce("public.tar", ANYONE, run="other.tar")
    os.chmod("all.tar", 0o600)
    os.truncate("all.tar", 4096)
    with refused("bundle.truncated", "--from 'all.tar'"):
        evibag.reproduce("public.tar", ANYONE, run="all.tar")
    with refused("path.not-found"):
        evibag.reproduce("public.tar", ANYONE, run="absent")


def test_only_the_omitted_bytes_show_a_false_ground(builder, key):
    builder.write("session.log", b"cat key\n" + Path("key").read_bytes() + b"exit\n")
    export(run := builder.seal(), "all.tar", withheld="include")
    export(run, withheld="omit")
    forged, path = Contents(), "data/limitations.jsonl"
    assert forged.files[path].count(b'"ground":"secret"') == 1
    forged.replace(path, forged.files[path].replace(b'"ground":"secret"', b'"ground":"archive"'))
    assert evibag.reproduce(forged.forge(), ANYONE).unseen == 1
    for source in ("all.tar", "run"):
        evibag.reproduce("out.tar", ANYONE, run=source)
        with refused("reproduce.mismatch", f"{path} differs"):
            evibag.reproduce("forged.tar", ANYONE, run=source)


@pytest.mark.parametrize("line", [("sign", "--key", "key"), ("reproduce",)], ids=lambda line: line[0])
def test_many_bundles_and_the_meaning_of_the_output(bundle, run, cli, line):
    small = export(run, "small.tar.zst", key="key", compress="zstd")
    shutil.copyfile("key.pub", "bad.tar")
    names = [f"evidence-{bundle.root[7:39]}.tar", f"evidence-{small.root[7:39]}.tar.zst"]
    many = (*line, "bundle.tar", "bad.tar", "small.tar.zst", *TRUST, "-o")
    results = cli(*many, "out", "--json", code=1).json["results"]
    assert [result["bundle"] for result in results] == ["bundle.tar", "bad.tar", "small.tar.zst"]
    assert [result.get("path") for result in results] == [f"out/{names[0]}", None, f"out/{names[1]}"]
    assert results[1]["error"]["code"] == "bundle.not-a-bundle"
    lines = cli(*many, "out", code=1).out.splitlines()
    assert len(lines) == 4 and lines[-1].endswith("2 of 3 bundles; 1 failed.")
    assert "many bundles need a folder" in cli(*many, "bad.tar", code=2).err
    os.mkdir("there")
    for folder in ("new/", "there"):
        cli(*line, "bundle.tar", *TRUST, "-o", folder)
        assert os.listdir(folder) == names[:1]
    for misleading in ("a.tar.zst", "a.tar.gz", "a.zip", "bad.tar/"):
        cli(*line, "bundle.tar", *TRUST, "-o", misleading, code=2)
    assert "inside the store" in cli(*line, "bundle.tar", *TRUST, "-o", "store/a.tar", code=1).err

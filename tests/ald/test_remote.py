import csv
import json
import os
from pathlib import Path

import pytest

from tools.ald_builder import AldRun, sha256


@pytest.fixture
def trained():
    run = AldRun()
    Path("run.json").write_bytes(run.bundle())
    return run


def test_save_stores_every_part_under_a_new_prefix_and_restore_returns_the_bundle(cli, trained, remote):
    prefix = f"runs/ald-{sha256(trained.bundle())}"
    saved = cli("ald", "save", "run.json", f"{remote.url}/runs", "--json").json
    assert saved["url"] == f"{remote.url}/{prefix}"
    stored = {name.removeprefix(f"{prefix}/"): remote.get(name) for name in remote.names()}
    report, history = json.loads(stored.pop("report.json")), stored.pop("history.csv").decode().splitlines()
    expected = trained.receipt["report"]
    assert report | {"history": expected["history"]} == expected
    assert [(row["generation"], row["best_score"]) for row in csv.DictReader(history)] == [("1", "9.5"), ("2", "9.5")]
    members = {f"analysis/{name}": data for name, data in trained.members.items()}
    assert stored == members | {"bundle.json": trained.bundle(), "analysis_archive.gz": trained.archive}

    cli("ald", "restore", saved["url"], "-o", "back.json")
    assert Path("back.json").read_bytes() == trained.bundle()
    remote.requests.clear()
    assert "9 read back and verified; 0 uploaded" in cli("ald", "save", "run.json", f"{remote.url}/runs").out
    assert remote.writes() == []


def test_a_save_that_is_not_confirmed_stops_before_the_bundle_and_can_be_finished(cli, trained, s3):
    s3.intercept = lambda request: request.command == "PUT" and "fitness" in request.path and request.reply(200)
    failed = cli("ald", "save", "run.json", s3.url, code=4)
    assert "remote.unconfirmed" in failed.err and failed.out == ""
    url = f"{s3.url}/ald-{sha256(trained.bundle())}"
    assert "remote.no-object" in cli("ald", "restore", url, "-o", "back.json", code=4).err
    s3.intercept = lambda request: False
    objects = cli("ald", "save", "run.json", s3.url, "--json").json["objects"]
    assert [one["name"] for one in objects if one["uploaded"]] == ["analysis/winners/fitness.evolution", "bundle.json"]


def test_save_overwrites_nothing(cli, trained, remote):
    remote.put(name := f"ald-{sha256(trained.bundle())}/report.json", b"someone else's")
    assert "remote.conflict" in cli("ald", "save", "run.json", remote.url, code=1).err
    assert (remote.names(), remote.get(name)) == ([name], b"someone else's")


def test_a_bad_bundle_is_not_saved_and_a_public_bucket_is_not_used(cli, trained, hub):
    Path("bad.json").write_bytes(trained.bundle()[:-1])
    cli("ald", "save", "bad.json", hub.url, code=1)
    assert hub.requests == []
    hub.private = False
    assert "remote.not-private" in cli("ald", "save", "run.json", hub.url, code=1).err
    assert "remote.not-private" in cli("ald", "restore", f"{hub.url}/a.json", "-o", "back.json", code=1).err
    assert hub.writes() == []


def test_restore_publishes_nothing_that_fails(cli, trained, hub):
    hub.put(swapped := f"ald-{sha256(trained.bundle())}/bundle.json", AldRun("evaluate").bundle())
    hub.put("cut.json", trained.bundle()[:-1])
    hub.files["huge.json"] = hub.files["cut.json"] | {"path": "huge.json", "size": (48 << 20) + 1}
    for name, code in ((swapped, "remote.misnamed"), ("cut.json", "ald.not-a-bundle"), ("huge.json", "limit.exceeded")):
        assert code in cli("ald", "restore", f"{hub.url}/{name}", "-o", "back.json", code=1).err
    assert os.listdir() == ["run.json"]


def test_nothing_is_saved_in_a_public_s3_bucket(cli, trained, s3):
    s3.make_public("runs/*")
    assert "remote.not-private" in cli("ald", "save", "run.json", f"{s3.url}/runs", code=1).err
    assert s3.writes() == []


def test_an_output_that_names_a_folder_gets_the_bundle_in_it(cli, trained, hub):
    name = f"ald-{sha256(trained.bundle())[:32]}.json"
    hub.put("a.json", trained.bundle())
    assert cli("ald", "restore", f"{hub.url}/a.json", "-o", "out/", "--json").json["path"] == f"out/{name}"
    cli("ald", "unpack", f"out/{name}", "parts")
    packed = cli("ald", "pack", "--network", "parts/selected_network.evolution", "-o", "out", "--json").json["path"]
    assert sorted(os.listdir("out")) == sorted([name, Path(packed).name])

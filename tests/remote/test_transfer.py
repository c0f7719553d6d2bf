"""What holds at every provider."""

import os
import re
import shutil
from pathlib import Path

import evibag
from evibag.cas.base.digest import digest_of
from tests.conftest import REPO
from tools.file_server import serving
from tools.run_builder import example

TRUST = ("--trust", "key.pub")


def name_of(path="bundle.tar", suffix=".tar"):
    return digest_of(Path(path).read_bytes()).replace(":", "-") + suffix


def flipped(data, at=3000):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def litter():
    return list(Path().rglob(".evibag-*"))


def test_a_round_trip_stores_one_object_and_returns_the_same_bytes(cli, bundle, remote):
    data = Path("bundle.tar").read_bytes()
    pushed = cli("push", "bundle.tar", f"{remote.url}/étude 4/", *TRUST, "--json")
    assert pushed.err == ""
    assert pushed.json == {
        "path": "bundle.tar",
        "url": f"{remote.url}/étude 4/{name_of()}",
        "root": bundle.root,
        "digest": digest_of(data),
        "size": len(data),
        "authenticated": True,
        "uploaded": True,
    }
    assert [remote.get(name) for name in remote.names()] == [data]
    pulled = cli("pull", pushed.json["url"], "-o", "back/again.tar", *TRUST, "--json").json
    assert (pulled["root"], pulled["digest"], pulled["authenticated"]) == (bundle.root, digest_of(data), True)
    assert Path("back/again.tar").read_bytes() == data
    assert Path("back/again.tar").stat().st_mode & 0o777 == 0o400


def test_pushing_and_pulling_again_change_nothing(cli, bundle, remote):
    assert "Saved" in cli("push", "bundle.tar", remote.url, *TRUST).out
    assert remote.writes()
    remote.requests.clear()
    again = cli("push", "bundle.tar", remote.url, "--unauthenticated").out
    assert "Already saved" in again and "integrity only" in again
    assert remote.writes() == []
    for folder in ("pulled/", "pulled"):
        cli("pull", f"{remote.url}/{name_of()}", "-o", folder, *TRUST)
    assert os.listdir("pulled") == [name_of()]


def test_the_api_reports_progress_and_keeps_compression(bundle, remote):
    seen, trust = {}, evibag.Trust.of(keys="key.pub")
    options = {"trust": trust, "progress": lambda label, *amounts: seen.update({label: amounts})}
    pushed = evibag.push("small.tar.zst", remote.url, **options)
    assert remote.names() == [name_of("small.tar.zst", ".tar.zst")]
    assert evibag.pull(pushed.url, "back", **options).root == pushed.root
    assert Path("back").read_bytes() == Path("small.tar.zst").read_bytes()
    assert "Uploading" in seen
    assert {seen[label] for label in ("Verifying", "Reading back", "Downloading")} == {(pushed.size, pushed.size)}


def test_a_bundle_that_does_not_verify_causes_no_request(cli, bundle, remote):
    Path("bad.tar").write_bytes(Path("bundle.tar").read_bytes() + b"more")
    assert "bundle.damaged" in cli("push", "bad.tar", remote.url, *TRUST, code=1).err
    assert "trust.pin" in cli("push", "bundle.tar", remote.url, "--pin", "0" * 64, code=3).err
    assert "trust.missing" in cli("push", "bundle.tar", remote.url, code=3).err
    assert remote.requests == []


def test_a_file_that_changes_after_it_was_verified_is_not_saved(cli, bundle, remote):
    shutil.copyfile("bundle.tar", "busy.tar")
    remote.intercept = lambda _: not Path("busy.tar").write_bytes(flipped(Path("bundle.tar").read_bytes()))
    assert "remote.local-changed" in cli("push", "busy.tar", remote.url, *TRUST, code=1).err
    assert remote.writes() == []


def test_a_file_that_is_replaced_after_it_was_verified_is_saved_as_it_was(cli, bundle, remote):
    data = Path("bundle.tar").read_bytes()
    remote.intercept = lambda _: os.path.exists("other.tar") and os.replace("other.tar", "bundle.tar")
    cli("push", "bundle.tar", remote.url, *TRUST)
    assert [remote.get(name) for name in remote.names()] == [data] != [Path("bundle.tar").read_bytes()]


def test_several_bundles_stop_at_the_first_that_is_not_saved_and_overwrite_nothing(cli, bundle, remote):
    squatter = flipped(Path("other.tar").read_bytes())
    remote.put(name_of("other.tar"), squatter)
    done = cli("push", "bundle.tar", "other.tar", "small.tar.zst", remote.url, *TRUST, "--json", code=1).json
    assert [result.get("error", {}).get("code") for result in done["results"]] == [None, "remote.conflict"]
    assert done["not_tried"] == ["small.tar.zst"]
    assert remote.names() == sorted([name_of(), name_of("other.tar")])
    assert remote.get(name_of("other.tar")) == squatter
    assert "All 2 bundles are saved" in cli("push", "bundle.tar", "small.tar.zst", remote.url, *TRUST).out


def test_pull_publishes_nothing_that_fails(cli, bundle, remote):
    data = Path("bundle.tar").read_bytes()
    remote.put("cut.tar", data[:-600])
    remote.put("empty.tar", b"")
    remote.put("good.tar", data)
    remote.put(name_of(), Path("other.tar").read_bytes())
    for name, trust, code, exit_code in [
        ("cut.tar", TRUST, "bundle.truncated", 1),
        ("empty.tar", TRUST, "bundle.truncated", 1),
        ("good.tar", ("--pin", "0" * 64), "trust.pin", 3),
        (name_of(), TRUST, "remote.misnamed", 1),
        ("absent.tar", TRUST, "remote.no-object", 4),
        ("", TRUST, "remote.no-object", 4),
    ]:
        assert f"[{code}]" in cli("pull", f"{remote.url}/{name}", "-o", "out.tar", *trust, code=exit_code).err
        assert not os.path.exists("out.tar") and litter() == []
    before = Path("other.tar").read_bytes()
    assert "output.exists" in cli("pull", f"{remote.url}/good.tar", "-o", "other.tar", *TRUST, code=1).err
    assert Path("other.tar").read_bytes() == before


def test_a_missing_bucket_is_named_and_not_created(cli, bundle, remote):
    assert "remote.no-bucket" in cli("push", "bundle.tar", f"{remote.url}-2", *TRUST, code=4).err
    assert "remote.no-bucket" in cli("pull", f"{remote.url}-2/a.tar", "-o", "a.tar", *TRUST, code=4).err
    assert remote.writes() == []


def test_only_a_file_can_be_pushed(cli, hub):
    os.mkfifo("pipe")
    for path, cause in [("-", "read twice"), ("pipe", "read twice"), (".", "is a folder"), ("absent", "no file")]:
        assert cause in cli("push", path, hub.url, "--unauthenticated", code=2).err


def test_a_public_bucket_takes_a_bundle_only_when_every_class_is_named(cli, remote, tmp_path):
    run = example(tmp_path / "run", withheld=True)
    evibag.export(run.path, "all.tar", evibag.Trust.of(pin=run.pin), withheld="include")
    remote.make_public()
    line = ("push", "all.tar", remote.url, "--unauthenticated", "--json")
    error = cli(*line, code=1).json["error"]
    classes = re.findall(r"--publish (\w+)", error["hint"])
    assert error["code"] == "remote.not-private" and "withheld" in classes
    error = cli(*line, "--publish", "public", code=2).json["error"]
    assert error["code"] == "publish.undecided" and "withheld" in error["message"]
    assert "not a class" in cli(*line, "--publish", "everything", code=2).err
    assert remote.writes() == []
    assert evibag.push("all.tar", remote.url, evibag.Trust.of(unauthenticated=True), publish=classes).uploaded
    assert "already in it" in cli(*line, code=1).err


def test_a_bundle_of_format_1_goes_only_to_a_private_bucket(cli, remote):
    old = min((REPO / "tests/released/format-1").glob("*.tar*"))
    cli("push", old, f"{remote.url}/a", "--unauthenticated", "--publish", "public")
    remote.make_public()
    said = cli("push", old, f"{remote.url}/b", "--unauthenticated", "--publish", "withheld", code=2).err
    assert "format 1" in said and len(remote.names()) == 1


def test_a_bundle_is_pushed_from_its_url(cli, bundle, remote, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    data = Path("bundle.tar").read_bytes()
    with serving({"/good.tar": data, "/bad.tar": flipped(data)}) as server:
        failed = cli("push", f"{server.url}/bad.tar?key=invented", remote.url, *TRUST, code=1)
        assert not remote.names() and "invented" not in failed.err and "/.evibag" not in failed.err
        pushed = cli("push", f"{server.url}/good.tar?key=invented", remote.url, *TRUST, "--json").json
    assert pushed["path"] == f"{server.url}/good.tar"
    assert [remote.get(name) for name in remote.names()] == [data]

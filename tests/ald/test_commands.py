import json
import os
import tarfile
from codecs import BOM_UTF8
from itertools import chain
from pathlib import Path

import pytest

from tests.ald.changes import put
from tools.ald_builder import AldRun, compact, network


def pack(cli, parts, *more, output="run.json", code=0):
    return cli("ald", "pack", *chain(*parts.items()), *more, "-o", output, "--json", code=code).json


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("run", "facts"),
    [
        (AldRun(analysed=False), (1, None, None, [])),
        (AldRun(), (2, "train", 6, ["fitness", "fastest_lap", "clean_laps"])),
        (AldRun(laps=False), (2, "train", 6, ["fitness"])),
        (AldRun("evaluate"), (2, "evaluate", 1, [])),
    ],
    ids=["v1", "training", "training-without-laps", "evaluation"],
)
def test_pack_verify_and_unpack_return_the_original_bytes(cli, run, facts):
    packed = pack(cli, run.write(Path("parts")))
    assert tuple(packed[key] for key in ("version", "mode", "rows", "winners")) == facts
    assert cli("ald", "verify", "run.json", "--json").json == packed
    assert json.loads(Path("run.json").read_bytes()) == json.loads(run.bundle())
    assert packed["digest"] in cli("ald", "unpack", "run.json", "out").out
    assert files_in("out") == files_in("parts") | {f"analysis/{name}": data for name, data in run.members.items()}
    assert pack(cli, run.write(Path("elsewhere")), output="again.json")["digest"] == packed["digest"]


def test_the_receipt_or_the_option_says_what_the_network_is(cli):
    run = AldRun(analysed=False)
    parts = run.write(Path("parts"))
    alone = {"--network": parts["--network"]}
    assert pack(cli, alone, output="a")["kind"] == "input"
    assert pack(cli, alone, "--kind", "Result", output="b")["kind"] == "result"
    assert pack(cli, parts, "--kind", "input", code=1)["error"]["code"] == "ald.unbound"
    parts["--network"].write_bytes(run.input)
    assert pack(cli, parts, output="c")["kind"] == "input"
    parts["--network"].write_bytes(network(99))
    assert pack(cli, parts, code=1)["error"]["code"] == "ald.unbound"


@pytest.mark.parametrize(
    "place",
    [
        "job_id",
        "/home/private",
        "build_id",
        "report.error",
        "report.vehicle_name",
        "report.inputs.path",
        "report.settings.schedule",
        "report.settings.rewards.0.metric",
        "report.history.1.user",
        "report.analysis_summary.winners.fitness.artifact.name",
        "report.analysis_summary.semantics.training",
    ],
)
def test_nothing_private_gets_through_a_receipt_or_into_the_refusal(cli, place):
    parts = AldRun(edits={"receipt": put(place, "/home/private/run.log")}).write(Path("parts"))
    assert "private" not in str(pack(cli, parts, code=1))
    assert not os.path.exists("run.json")


def test_files_as_editors_save_them_work_or_are_explained(cli):
    parts = AldRun(analysed=False).write(Path("parts"))
    text = b"\r\n" + parts["--receipt"].read_bytes().replace(b"\n", b"\r\n")
    parts["--receipt"].write_bytes(BOM_UTF8 + text)
    pack(cli, parts)
    Path("saved.json").write_bytes(BOM_UTF8 + Path("run.json").read_bytes())
    cli("ald", "unpack", "saved.json", "out")
    assert Path("out/run_receipt.json").read_bytes() == text
    parts["--receipt"].write_bytes(text.decode().encode("utf-16"))
    assert "not UTF-8" in pack(cli, parts, code=1)["error"]["message"]


def test_a_recipe_cannot_add_a_slot_to_the_bundle(cli):
    run = AldRun(analysed=False)
    parts = run.write(Path("parts"))
    parts["--recipe"].write_bytes(compact(run.recipe) + b',"run_receipt":' + compact(run.receipt))
    del parts["--receipt"]
    assert pack(cli, parts, code=1)["error"]["code"] == "ald.malformed"


def test_what_only_the_app_allows_is_read_and_not_written(cli):
    run = AldRun(edits={"members": lambda members: members | {"stars.json": b"{}"}})
    Path("app.json").write_bytes(run.bundle())
    cli("ald", "unpack", "app.json", "out")
    assert Path("out/analysis/stars.json").read_bytes() == b"{}"
    assert pack(cli, run.write(Path("parts")), code=1)["error"]["code"] == "ald.not-portable"


def test_nothing_is_unpacked_from_a_bad_bundle_and_nothing_is_replaced(cli):
    Path("bad.json").write_bytes(AldRun(edits={"rows": put("5.car", 0)}).bundle())
    assert "row 6" in cli("ald", "unpack", "bad.json", "out", code=1).err
    assert os.listdir() == ["bad.json"]
    parts = AldRun().write(Path("parts"))
    assert pack(cli, parts, output="bad.json", code=1)["error"]["code"] == "output.exists"
    pack(cli, parts)
    assert "output.exists" in cli("ald", "unpack", "run.json", "parts", code=1).err


def test_an_evidence_bundle_is_sent_to_the_right_command(cli):
    with tarfile.open("run.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        tar.addfile(tarfile.TarInfo("evidence-bundle/bagit.txt"))
    assert "`evibag verify`" in cli("ald", "verify", "run.tar", code=1).err

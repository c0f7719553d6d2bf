import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from tests.bundles import refused
from tests.conftest import wait_until
from tools.producer_builder import adapters_study
from tools.run_builder import RunBuilder


def study(count, records=1):
    """Runs that all share one ID, and a file of their pins."""
    lines = []
    for number in range(count):
        builder = RunBuilder(Path(f"runs/run {number:02}"))
        for record in range(records):
            builder.record(b"capture %d %d" % (number, record))
        lines.append(f"{builder.seal().pin[7:]}  runs/run {number:02}/seal.json")
    Path("pins.txt").write_text("\n".join(lines) + "\n")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_one_bad_run_does_not_stop_the_rest(key, command, cli):
    study(5)
    os.mkdir("runs/scratch")
    Path("runs/run 02/manifest.json").write_text("{}")
    arguments = ("export", "runs", "-o", "bundles", "--pin-file", "pins.txt", "--key", "key")
    outcome = command(*arguments, "--jobs", 2, "--json", code=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert [result.get("error", {}).get("code") for result in outcome.json["results"]] == [
        None,
        None,
        "source.changed",
        None,
        None,
    ]
    assert outcome.json["passed_over"] == ["runs/scratch"]
    assert 1 <= outcome.err.count(" raes_contracts.contracts.experiment_run\n") <= 2
    said = cli(*arguments[:3], "serial", *arguments[4:], "--jobs", 1, "--store", "other", code=1).out
    assert all(
        words in said for words in ("failed       'runs/run 02'", "passed over  'runs/scratch'", "Exported 4 of 5 runs")
    )
    assert len(contents("bundles")) == 4
    assert contents("bundles") == contents("serial")
    assert "4 of 4 bundles passed" in cli("verify", *Path("bundles").iterdir(), "--trust", "key.pub").out


def test_sealing_many_and_exporting_what_a_glob_matches(key, cli):
    study(3)
    os.unlink("runs/run 01/manifest.json")
    results = cli("seal", *sorted(Path("runs").iterdir()), "--key", "key", "--json", code=1).json["results"]
    assert ["error" in result for result in results] == [False, True, False]
    assert cli("seal", "runs", "--key", "key", "--json", code=1).json["results"] == results
    assert [isinstance(each, evibag.Failed) for each in evibag.seal_many("runs", "key")] == [False, True, False]
    results = cli(
        "export", *sorted(Path("runs").iterdir()), "-o", "out", "--trust", "key.pub", "--jobs", 1, "--json", code=3
    ).json["results"]
    assert ["error" in result for result in results] == [False, True, False]


def test_pin_files_as_people_save_them():
    study(2)
    clean, text = Trust.of(pin_file="pins.txt"), Path("pins.txt").read_text()
    tagged = "".join(f"SHA256 ({line[66:]}) = {line[:64]}\n" for line in text.splitlines())
    for saved in (
        "\ufeff" + text.replace("\n", "\r\n"),
        "# study 4\n\n" + text.upper(),
        text.replace("  ", " *"),
        tagged,
    ):
        Path("saved.txt").write_text(saved, newline="")
        assert Trust.of(pin_file="saved.txt") == clean
    for data, words in ((text.encode("utf-16"), "UTF-16"), (b"\n" + text[1:].encode(), "Line 2"), (b"", "no pins")):
        Path("saved.txt").write_bytes(data)
        with refused("usage", words):
            Trust.of(pin_file="saved.txt")
    Path("pins.txt").write_text(text.splitlines()[0] + "".join(f"\n{number:064}" for number in range(100)))
    batch = evibag.export_many("runs", "out", Trust.of(pin_file="pins.txt"), jobs=1)
    assert [(failed.source.name, failed.error.code) for failed in batch.failures] == [("run 01", "trust.pin")]


def started(*arguments):
    line = [sys.executable, "-m", "evibag", "export", "runs", "--pin-file", "pins.txt", "--json", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def some_are_done(folder):
    return lambda: len(list(Path(folder).glob("*.tar"))) >= 2


def test_an_interrupted_batch_resumes_where_it_stopped(cli):
    study(40)
    process = started("-o", "out", "--jobs", 2)
    wait_until(some_are_done("out"))
    os.killpg(process.pid, signal.SIGINT)
    _, said = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in said) == (130, False)
    finished = len(list(Path("out").glob("*.tar")))
    results = cli("export", "runs", "-o", "out", "--pin-file", "pins.txt", "--jobs", 1, "--json").json["results"]
    untouched = sum(all(stage["cached"] for stage in result["stages"]) for result in results)
    assert finished - 2 <= untouched <= finished < len(os.listdir("out")) == 40


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_a_local_worker_that_dies_loses_no_run():
    study(20)
    process = started("-o", "out", "--jobs", 2)
    wait_until(some_are_done("out"))
    os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0]), signal.SIGKILL)
    process.communicate(timeout=90)
    assert (process.returncode, len(list(Path("out").glob("*.tar")))) == (0, 20)


def test_a_cluster_that_loses_a_worker_gives_the_local_bytes(cluster, key):
    address, workers = cluster
    study(24)
    Path("runs/run 23/manifest.json").unlink()
    evibag.export_many("runs", "local", Trust.of(pin_file="pins.txt"), key="key", projections="jsonl", jobs=1)
    process = started("-o", "remote", "--scheduler", address, "--key", "key", "-p", "jsonl")
    wait_until(lambda: any(Path("worker-1/store/results").glob("*")))
    workers[0].kill()
    assert process.poll() is None
    said, errors = process.communicate(timeout=90)
    assert (process.returncode, os.getcwd() in said + errors) == (1, False)
    assert json.loads(said)["results"][23]["error"]["code"] == "source.absent"
    assert {name: data for name, data in contents("remote").items() if name.endswith(".tar")} == contents("local")


def test_a_pinned_run_that_lost_its_marker_fails_the_batch_and_unmatched_pins_are_reported(cli):
    study(3)
    lost = Path("pins.txt").read_text().splitlines()[1][:64]
    os.unlink("runs/run 01/seal.json")
    next(Path("runs/run 02/evidence/blobs").iterdir()).unlink()
    arguments = ("export", "runs", "-o", "out", "--pin-file", "pins.txt", "--jobs", 1)
    outcome = cli(*arguments, code=1)
    assert "trust.pin-unmatched]: 'runs/run 01'" in outcome.err
    assert "content.missing (1)" in outcome.out.partition("'runs/run 02'")[2].splitlines()[1]
    shutil.rmtree("runs/run 01")
    assert lost in cli(*arguments).out
    assert cli(*arguments, "--json").json["unmatched_pins"] == [f"sha256:{lost}"]


def test_a_plan_of_many_runs_names_the_one_that_is_refused_and_plans_the_rest(cli):
    study(2)
    Path("pins.txt").write_text(Path("pins.txt").read_text().splitlines()[1])
    said = cli("plan", "runs", "--pin-file", "pins.txt", "--json", code=3)
    assert "error[trust.pin]: The export of 'runs/run 00' would be refused" in said.err
    refused_run, planned = said.json["results"]
    assert (refused_run["refusal"]["code"], refused_run["stages"]) == ("trust.pin", [])
    assert (planned["refusal"], bool(planned["stages"])) == (None, True)
    with refused("trust.pin"):
        evibag.plan("runs/run 00", Trust.of(pin_file="pins.txt"))


def test_a_plan_names_a_run_that_a_container_lists_and_that_is_gone(cli):
    adapters_study(Path("study"), list_markers=True)
    shutil.rmtree("study/native/runs/first")
    assert "The export of 'study/native/runs/first" in cli("plan", "study", "--unauthenticated", code=1).err


@pytest.mark.parametrize(
    "arguments",
    [
        ("export", "--trust", "key.pub", "-o", "out/", "--jobs", 1),
        ("plan", "--trust", "key.pub"),
        ("sign", "--trust", "key.pub", "--key", "key", "-o", "out/"),
        ("reproduce", "--trust", "key.pub"),
        ("verify", "--trust", "key.pub"),
        ("ls", "--trust", "key.pub"),
        ("inspect",),
        ("seal", "--key", "key"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_each_error_of_a_batch_names_its_source(key, cli, arguments):
    Path("junk.tar").write_bytes(b"an error page")
    names = ["junk.tar", "absent.tar", "x" * 300]
    errors = [line for line in cli(*arguments, *names, code=None).err.splitlines() if line.startswith("error[")]
    assert len(errors) == len(names)
    assert all(f"'{name}'" in line.split(": ")[1] for name, line in zip(names, errors, strict=True))

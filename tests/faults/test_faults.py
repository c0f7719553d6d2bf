"""Each time: the source is untouched, the destination is whole or absent, and the next run is right."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evibag
from evibag.cas.base import streams
from tests.bundles import ANYONE, Contents, export, refused, snapshot
from tests.conftest import EVERYTHING, REPO, thorough

LARGE = bytes(range(256)) * 12_000
# CI stops at every step. `make test` stops at every 31st, to stay quick.
STRIDE = 1 if EVERYTHING else 31


@pytest.mark.parametrize(
    ("fault", "least"), [("kill", 200), ("full", 100), pytest.param("interrupt", 200, marks=thorough)]
)
def test_stopping_at_any_step(tmp_path, fault, least):
    line = [sys.executable, "-m", "tests.faults.driver", tmp_path, fault, str(STRIDE)]
    done = subprocess.run(line, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(points := json.loads(done.stdout))
    assert min(points.values()) > 0
    assert sum(points.values()) * STRIDE >= least


@pytest.fixture
def mixed(builder):
    for content in (b"small", LARGE):
        builder.record(content)
    return builder.seal()


def flip(path):
    data = bytearray(path.read_bytes() or b"\0")
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


HARMS = {"flipped": flip, "truncated": lambda path: os.truncate(path, path.stat().st_size // 2), "deleted": Path.unlink}


@pytest.mark.parametrize(
    "harm", ["flipped", *(pytest.param(harm, marks=thorough) for harm in ("truncated", "deleted"))]
)
def test_any_file_of_the_store_may_be_damaged(mixed, harm):
    right = export(mixed, projections="jsonl", store="good").digest
    more = export(mixed, "more.tar", projections=["jsonl", "ocsf"], store="fresh").digest
    files = [path.relative_to("good") for path in sorted(Path("good").rglob("*")) if path.is_file()]
    assert len(files) > 30
    for number, harmed in enumerate([*([file] for file in files), files]):
        shutil.copytree("good", store := Path(f"store-{number}"))
        for file in harmed:
            HARMS[harm](store / file)
        # The first reuses every stage and reads few objects; the second reads nearly all.
        assert export(mixed, f"{number}.tar", projections="jsonl", store=store).digest == right, harmed
        assert export(mixed, f"{number}-more.tar", projections=["jsonl", "ocsf"], store=store).digest == more, harmed
        assert Path(f"{number}.tar").read_bytes() == Path("out.tar").read_bytes()


@pytest.mark.parametrize("inside", [b'"closure":{', b'"payloadType"'])
def test_damage_to_the_stored_envelope_or_signature_is_not_taken_for_a_failure_of_trust(mixed, key, inside):
    root = export(mixed, key="key").root
    (frame,) = [path for path in Path("store/objects").glob("*/*") if b"BagIt-Version" in path.read_bytes()[:4096]]
    frame.write_bytes(frame.read_bytes().replace(inside, inside.upper(), 1))
    assert export(mixed, "again.zst", key="key", compress="zstd").root == root


def test_large_members_of_an_unpacked_bundle_are_read_side_by_side(builder):
    for number in range(60):
        builder.record(bytes([number]) * 70_000, capture_window_ref="x" * 70_000 * (number % 2) + "x")
    done = export(builder.seal())
    evibag.unpack("out.tar", "bag", ANYONE)
    assert evibag.reproduce("bag", ANYONE).digest == done.digest


def test_short_reads_and_writes(mixed, monkeypatch):
    right = export(mixed, "right.tar", projections="jsonl", store="other")
    read, pread, write = os.read, os.pread, os.write
    monkeypatch.setattr(os, "read", lambda descriptor, size: read(descriptor, (size + 2) // 3))
    monkeypatch.setattr(os, "pread", lambda descriptor, size, at: pread(descriptor, (size + 2) // 3, at))
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[: (len(data) + 2) // 3]))
    assert export(mixed, projections="jsonl").digest == right.digest
    assert evibag.reproduce("out.tar", ANYONE).digest == right.digest


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"!")


def append(path):
    with path.open("ab") as file:
        file.write(b"!" * 100)


def swap(path):
    path.unlink()
    path.symlink_to(os.devnull)


@pytest.mark.parametrize("change", [overwrite, append, lambda path: os.truncate(path, streams.CHUNK + 1), swap])
def test_a_source_file_that_changes_while_it_is_read(mixed, monkeypatch, change):
    path, read, pending = max(mixed.path.glob("evidence/blobs/*"), key=os.path.getsize), os.read, [change]

    def read_then_change(descriptor, size):
        data = read(descriptor, size)
        if len(data) == streams.CHUNK and pending:
            pending.pop()(path)
        return data

    monkeypatch.setattr(os, "read", read_then_change)
    if change is swap:
        export(mixed, "first.tar")
        assert Contents("first.tar").row(LARGE)
    with refused("file.not-regular" if change is swap else "source.changed", path.name):
        export(mixed)
    assert not pending
    assert not os.path.exists("out.tar")
    path.unlink()
    path.write_bytes(LARGE)
    export(mixed)
    assert Contents().row(LARGE)


CROWD = """
import os, sys, evibag, evibag.stages.validate.stage
from evibag.cli.main import main

def spawn(work):
    if not (child := os.fork()):
        os._exit(work())
    return child

def collect():
    return max(main(["store", "gc", "--all"]) + main(["store", "check"]) for _ in range(25))

def exporter(number):
    line = ["export", "run", "--unauthenticated", "-p", "jsonl", "--jobs", "1", "-o"]
    return lambda: max(main([*line, f"out/{number % 4}-{again}.tar"]) for again in range(3))

children = [spawn(collect), *(spawn(exporter(number)) for number in range(8))]
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""


def test_eight_exports_and_a_gc_on_one_store(mixed):
    done = subprocess.run([sys.executable, "-c", CROWD], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    right = evibag.export("run", "right.tar", ANYONE, projections="jsonl", store="other").path.read_bytes()
    assert [path.read_bytes() == right for path in Path("out").iterdir()] == [True] * 12


def test_a_read_only_source_and_few_open_files(builder, command):
    for number in range(40):
        builder.record(builder.blob(bytes([number]) * 70_000, uri=f"deep/{number}/er/{number}"))
    run = builder.seal()
    for path in (*run.path.rglob("*"), run.path):
        path.chmod(0o500 if path.is_dir() else 0o400)
    before = snapshot(run.path)

    def within(limit, code):
        lower = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))  # noqa: E731
        return command("export", "run", "-o", "out.tar", "--pin", run.pin, code=code, preexec_fn=lower)

    assert "io.open-files" in within(9, code=4).err
    assert not os.path.exists("out.tar")
    within(40, code=0)
    assert len(Contents().with_role("content")) == 40
    assert snapshot(run.path) == before

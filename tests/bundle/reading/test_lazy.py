"""A lazy read checks what it reads against the root, and reads nothing else."""

import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import pyarrow
import pytest

import evibag
from evibag.bundle import paths
from evibag.bundle.archive import zstd
from evibag.bundle.reader import contents, inventory, ranges
from tests.bundles import ANYONE, Contents, export, refused, sha256, zstd_library
from tests.conftest import REPO
from tools.run_builder import RunBuilder

SMALL, LARGE = b"the gate stayed shut\n", random.Random(1).randbytes(3 << 20)
SMALL_PATH, LARGE_PATH = (f"data/content/{sha256(data)[7:]}" for data in (SMALL, LARGE))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lazy")
    builder = RunBuilder(folder / "run")
    builder.record(SMALL)
    builder.record(LARGE)
    return export(builder.seal(), folder / "out.tar", projections="parquet", store=folder / "store")


@pytest.fixture
def trust(made):
    """For `out.tar`."""
    Path("out.tar").write_bytes(made.path.read_bytes())
    return evibag.Trust.of(pin=made.root)


def flip(tar, path, at=0):
    with tarfile.open(tar) as archive:
        offset = next(item for item in archive if item.name.partition("/")[2] == path).offset_data + at
    data = bytearray(Path(tar).read_bytes())
    data[offset] ^= 1
    Path(tar).write_bytes(data)


def in_form(form):
    if form == "folder":
        with tarfile.open("out.tar") as archive:
            archive.extractall("folder", filter="data")
        return "folder"
    if form == "zstd":
        Path("out.tar.zst").write_bytes(b"".join(zstd.compress([Path("out.tar").read_bytes()])))
        return "out.tar.zst"
    if form == "one frame":
        Path("out.tar.zst").write_bytes(zstd_library().compress(Path("out.tar").read_bytes()))
        return "out.tar.zst"
    return "out.tar"


@pytest.fixture
def bytes_read(monkeypatch):
    sizes = []
    for name in ("read", "pread"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *given, real=real: sizes.append(len(data := real(*given))) or data)
    return sizes


FORMS = pytest.mark.parametrize("form", ["tar", "folder", "zstd", "one frame"])


@FORMS
def test_every_file_is_what_tar_gives_in_any_order(trust, form, monkeypatch):
    monkeypatch.setattr(inventory, "_BLOCK_BYTES", 700)
    monkeypatch.setattr(ranges, "_SKIPPED_BYTES", 1000)
    files = Contents().files
    with evibag.open(in_form(form), trust, lazy=True) as lazy:
        for path in random.Random(2).sample(sorted(files), len(files)):
            assert lazy.read(path) == files[path]
        assert list(lazy.files()) == [(path, len(data)) for path, data in files.items()]
        assert b"".join(lazy.archive(None)) == Path("out.tar").read_bytes()


@FORMS
def test_a_changed_byte_is_refused_where_it_is_read_and_only_there(trust, form, cli):
    flip("out.tar", LARGE_PATH, 2 << 20)
    given = in_form(form)
    with evibag.open(given, trust, lazy=True) as lazy:
        assert lazy.table("runs")["run_id"].to_pylist() == ["harbour-01"]
        assert lazy.read(SMALL_PATH) == SMALL
        with refused("bundle.damaged", LARGE_PATH):
            next(lazy.stream(LARGE_PATH))
    pin = ["--pin", *trust.pins]
    said = cli("cat", given, "record-0000", *pin)
    assert said.out == SMALL.decode() and "The rest was not checked" in said.err
    said = cli("cat", given, "record-0001", *pin, code=1)
    assert said.out == "" and "was changed" in said.err and "The rest" not in said.err
    cli("verify", given, *pin, code=1)


def test_a_large_file_that_was_changed_never_ends(trust, monkeypatch):
    monkeypatch.setattr(contents, "HELD_BYTES", 1 << 20)
    flip("out.tar", LARGE_PATH)
    chunks = []
    with refused("bundle.damaged"):
        for chunk in evibag.cat("out.tar", LARGE_PATH, trust):
            chunks.append(chunk)
    assert 0 < sum(map(len, chunks)) < len(LARGE)


@pytest.mark.parametrize("form", ["tar", "folder"])
def test_the_rest_is_not_read(trust, form, bytes_read):
    given = in_form(form)
    assert b"".join(evibag.cat(given, "record-0000", trust)) == SMALL
    assert len(evibag.ls(given, trust).files) > 10
    with evibag.open(given, trust, lazy=True) as lazy:
        lazy.table("runs")
    assert 10_000 < sum(bytes_read) < 200_000
    evibag.open(given, trust).close()
    assert sum(bytes_read) > len(LARGE)


def test_a_compressed_bundle_is_expanded_no_further_than_it_is_read(trust, bytes_read):
    given = in_form("one frame")
    assert b"".join(evibag.cat(given, paths.README, trust)).startswith(b"#")
    assert sum(bytes_read) < len(LARGE)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (paths.ENVELOPE, paths.README),
        (paths.INVENTORY, paths.README),
        (paths.MARKER, "manifest.json"),
        (paths.MANIFEST, paths.MANIFEST),
    ],
)
def test_what_leads_to_a_file_is_checked_too(trust, path, name):
    flip("out.tar", path, 30)
    with refused("bundle.damaged", path):
        next(evibag.cat("out.tar", name, trust))


def test_a_changed_table_is_refused(trust):
    flip("out.tar", "data/projections/parquet/runs.parquet", 40)
    with evibag.open("out.tar", trust, lazy=True) as lazy, refused("bundle.damaged", "runs.parquet"):
        lazy.table("runs")


@FORMS
def test_trust_is_settled_first(trust, form, key):
    given = in_form(form)
    with refused("trust.pin"):
        evibag.open(given, evibag.Trust.of(pin=sha256(b"another")), lazy=True)
    with refused("trust.unsigned"):
        evibag.open(given, evibag.Trust.of(keys="key.pub"), lazy=True)


def test_a_lazy_bundle_claims_no_verification(trust, made, key):
    with evibag.open("out.tar", trust, lazy=True) as lazy:
        assert lazy.lazy and lazy.root == made.root and lazy.envelope == made.envelope
        with refused("usage", "not verified whole"):
            _ = lazy.verified
    with refused("usage", "whole bundle"):
        evibag.open("out.tar", trust, lazy=True, trust_source="key.pub")


def test_a_download_that_was_cut_off_gives_what_it_has(trust):
    os.truncate("out.tar", 1 << 20)
    with evibag.open("out.tar", trust, lazy=True) as lazy:
        assert lazy.read(paths.README)
        with refused("bundle.truncated", LARGE_PATH):
            lazy.read(LARGE_PATH)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows[:-1],
        lambda rows: rows + rows[: rows.index(b"\n") + 1],
        lambda rows: rows.replace(b'"size":', b'"size":-', 1),
        lambda rows: rows.replace(b'"role":"packaging"', b'"role":"content"', 1),
    ],
)
def test_a_malformed_inventory_under_a_sound_root_is_refused(trust, spoil):
    contents = Contents()
    contents.forge(inventory=spoil(contents.files[paths.INVENTORY]))
    with refused("bundle.malformed"):
        next(evibag.cat("forged.tar", paths.README, ANYONE))


def test_finding_one_file_parses_few_rows(builder, monkeypatch):
    for number in range(60):
        builder.record(b"%d" % number)
    export(builder.seal())
    parsed, parse = [], inventory.parse_members
    monkeypatch.setattr(inventory, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(inventory, "parse_members", lambda *given: (parsed.append(1) or row for row in parse(*given)))
    for lazy in (True, False):
        with evibag.open("out.tar", ANYONE, lazy=lazy) as opened:
            assert b"".join(opened.cat(sha256(b"41"))) == b"41"
    assert 0 < len(parsed) < 20


@pytest.mark.parametrize("form", ["tar", "zstd"])
def test_from_a_pipe(trust, form):
    line = [sys.executable, "-m", "evibag", "cat", "-", "record-0001", "--pin", *trust.pins]
    done = subprocess.run(line, input=Path(in_form(form)).read_bytes(), capture_output=True, check=True)
    assert done.stdout == LARGE


@pytest.mark.parametrize("name", ["unsigned.tar", "countersigned.tar.zst"])
def test_format_1(name):
    released = REPO / "tests/released/format-1"
    listed = evibag.ls(released / name, ANYONE).files
    named = {name: file for file in listed for name in file.names if file.path}
    assert {"seal.json", "manifest.json", "evidence/records/record-0000.json"} <= set(named)
    for path in named:
        assert b"".join(evibag.cat(released / name, path, ANYONE)) == (released / "run" / path).read_bytes()


def test_arrow_is_given_no_memory_that_python_owns(trust, monkeypatch):
    """Its threads would need the GIL to release that, and may come to it while Python exits."""
    seen, reader = [], pyarrow.BufferReader
    monkeypatch.setattr(pyarrow, "BufferReader", lambda data: seen.append((data, allocated())) or reader(data))
    allocated, before = pyarrow.total_allocated_bytes, pyarrow.total_allocated_bytes()
    with evibag.open("out.tar", trust) as opened:
        assert opened.table("content").num_rows >= 2
    [(data, during)] = seen
    assert isinstance(data, pyarrow.Buffer) and during - before >= data.size


def test_verify_does_not_load_the_reader(trust):
    script = "import sys; from evibag.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    line = [sys.executable, "-c", script, "verify", "out.tar", "--unauthenticated"]
    loaded = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
    reader = {name.rpartition(".")[2] for name in loaded if name.startswith("evibag.bundle.reader.")}
    assert reader == {"ranges", "storage", "verifying"}

import gzip
import io
import os
import random
import subprocess
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evibag
from evibag.sources import tar_reading
from evibag.sources.run_files import open_run, read_small_file
from tests.bundles import export, pinned, refused, stored_bytes
from tools.producer_builder import archive
from tools.run_builder import example

LONG = "logs/" + "é" * 90 + "/" + "n" * 120 + ".txt"


def member(name, data=b"", **fields):
    header = tarfile.TarInfo(name)
    header.size = len(data)
    for field, value in fields.items():
        setattr(header, field, value)
    return header.tobuf() + data + bytes(-len(data) % 512)


def members_of(run, prefix="run/"):
    files = sorted(path for path in run.path.rglob("*") if path.is_file())
    return b"".join(member(f"{prefix}{path.relative_to(run.path)}", path.read_bytes()) for path in files)


END = bytes(1024)


def export_bytes(run, data, output="out.tar"):
    Path("kept").write_bytes(data)
    return evibag.export("kept", output, pinned(run))


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr("evibag.cas.base.tree.RACY_NS", -(10**12))


def test_any_ordinary_tar_gives_the_root_of_its_folder(builder, program):
    builder.record(random.Random(1).randbytes(3 << 20))
    builder.write(LONG, b"long name")
    builder.write("empty", b"")
    run = builder.seal()
    root, files = export(run).root, members_of(run)
    extras = [member(name, b"x") for name in ("._run", "run/._seal.json", "run/Icon\r", "README", "run/unlisted")]
    tar = tarfile.TarInfo.create_pax_global_header({"comment": "a commit"}) + files + b"".join(extras) + END
    made = [
        tar + bytes(9000),
        gzip.compress(tar[:700], 1) + gzip.compress(tar[700:], 1) + bytes(300),
        archive(run.path, Path("gnu.tgz"), "./a/b/", format=tarfile.GNU_FORMAT, compresslevel=1).read_bytes(),
        *(subprocess.check_output([program("tar"), "cf", "-", *line]) for line in (["run"], ["-C", "run", "."])),
    ]
    for number, data in enumerate(made):
        Path(f"{number}.kept").write_bytes(data)
        assert evibag.export(f"{number}.kept", "out.tar", pinned(run), store=f"store-{number}").root == root


def test_an_archive_is_planned_and_proves_a_bundle(run):
    export(run)
    archive(run.path, Path("run.tar.gz"))
    assert evibag.plan("run.tar.gz", pinned(run)).refusal is None
    evibag.reproduce("out.tar", evibag.Trust.of(unauthenticated=True), run="run.tar.gz")


HOSTILE = {
    "symbolic link": member("run/x", type=tarfile.SYMTYPE, linkname="seal.json"),
    "hard link": member("run/x", type=tarfile.LNKTYPE, linkname="run/seal.json"),
    "special file": member("run/x", type=tarfile.FIFOTYPE),
    "special": member("run/x/", b"hidden", type=tarfile.DIRTYPE),
    "sparse": member("run/x", pax_headers={"GNU.sparse.major": "1"}),
    "'/etc/x', which is not a plain": member("/etc/x"),
    "'run/../x', which": member("run/../x"),
    "'run/./x', which": member("run/./x"),
    "'run//x', which": member("run//x"),
    "not a plain": member("run\\x"),
    "\\x1b": member("run/\x1b[2J"),
    "\\x00": member("run/x", pax_headers={"path": "run/seal.json\0x"}),
    "'run/seal.json' twice": member("./run/seal.json", b"{}"),
    "two spellings": member("run/\u00e9") + member("run/e\u0301"),
    "spellings": member("run/\uff53eal.json"),
    "'run/manifest.json' twice": member("run/manifest.json/x"),
    "'run/evidence' twice": member("run/evidence"),
    "two names": tarfile.TarInfo.create_pax_global_header({"path": "run/seal.json"}) + member("run/x"),
}


@pytest.mark.parametrize("words", HOSTILE)
def test_a_hostile_member_is_refused_although_nothing_lists_it(run, words):
    with refused("archive.unsafe", words):
        export_bytes(run, members_of(run) + HOSTILE[words] + END)
    assert sorted(os.listdir()) == ["kept", "run"]


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_cut_archive_is_named_as_cut_wherever_it_ends(run, wrap):
    whole = wrap(members_of(run) + END)
    for end in (*range(300, len(whole), 512 if wrap is bytes else 97), 512, len(whole) - 1, len(whole) - 512):
        with refused("archive.truncated", "cut off"):
            export_bytes(run, whole[:end])


def test_damage_and_trailing_data_are_refused(run):
    files = members_of(run)
    packed = gzip.compress(files + END)
    for data in (
        files + b"x" * 512 + END,
        files + END + member("run/late") + END,
        files + bytes(512) + member("run/late") + END,
        packed + b"more",
        packed[:-8] + bytes(4) + packed[-4:],
        packed[:12] + bytes(20) + packed[32:],
    ):
        with refused("archive.damaged"):
            export_bytes(run, data)


def test_a_changed_member_is_named(run):
    with refused("source.changed", "manifest.json"):
        export_bytes(run, members_of(run).replace(b'"succeeded"', b'"suceeeded"') + END)


def test_limits_refuse_before_anything_is_expanded(run):
    huge = member("run/huge", pax_headers={"size": str(tar_reading.EXPANDED_BYTES)})
    for data in (gzip.compress(huge), member("run/x", pax_headers={"comment": "x" * (2 << 20)})):
        with refused("limit.exceeded"):
            export_bytes(run, data)


def test_an_archive_of_several_runs_says_so(run):
    with refused("archive.several-runs", "runs/a/", "runs/b/"):
        export_bytes(run, members_of(run, "runs/a/") + members_of(run, "runs/b/") + END)


def test_a_bundle_that_was_wrapped_or_archived_again_is_not_taken_for_a_run(run):
    trust = evibag.Trust.pinned(export(run).root)
    Path("wrapped.gz").write_bytes(gzip.compress(Path("out.tar").read_bytes(), 1))
    with refused("bundle.not-a-bundle", "gzip"):
        evibag.export("wrapped.gz", "again.tar", trust)
    evibag.unpack("out.tar", "bag", trust)
    for name, prefix in (("a.tar", "evidence-bundle/"), ("b.tar", "bag/"), ("c.tar", "./")):
        with refused("bundle.not-a-bundle", "archived again"):
            evibag.export(archive(Path("bag"), Path(name), prefix), "again.tar", trust)


def test_any_range_is_read_in_any_order_on_any_thread_in_flat_memory(monkeypatch):
    monkeypatch.setattr(tar_reading, "_CHECKPOINTS", 4)
    choose = random.Random(2)
    sizes = [choose.choice((0, 1, 700, 70_000, 900_000)) for _ in range(40)] + [9 << 20]
    files = {f"f{n}": (choose.randbytes(999) * (size // 999 + 1))[:size] for n, size in enumerate(sizes)}
    with gzip.open("run.tgz", "wb", 1) as file:
        file.writelines([*(member(f"run/{name}", data) for name, data in files.items()), END])
    names = choose.sample(list(files) * 2, 2 * len(files))
    with open_run(Path("run.tgz")) as run, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: read_small_file(run, name), names)) == [files[name] for name in names]
    with tarfile.open("zeros.tgz", "w:gz", compresslevel=1) as tar:
        header = tarfile.TarInfo("run/zeros")
        header.size = 48 << 20
        tar.addfile(header, io.BytesIO(bytes(header.size)))
    tracemalloc.start()
    with open_run(Path("zeros.tgz")) as run:
        assert sum(map(len, run.contents(run.members["zeros"]))) == header.size
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20


def test_nothing_is_stored_unless_it_is_authenticated_and_to_be_shipped(settled):
    run = example(Path("run"), withheld=True)
    archive(run.path, Path("run.tgz"))
    with refused("trust.pin"):
        evibag.export("run.tgz", "out.tar", evibag.Trust.of(pin="0" * 64))
    assert not os.path.exists("store")
    evibag.export("run.tgz", "out.tar", pinned(run), withheld="omit")
    assert b"the-answer-is-4417" not in stored_bytes()


def test_a_warm_export_reads_no_member_but_gives_the_verdict_of_a_cold_one(run, settled, monkeypatch, cli):
    kept = archive(run.path, Path("run.tgz"))
    first = evibag.export(kept, "out.tar", pinned(run))
    with monkeypatch.context() as patch:
        patch.setattr("evibag.sources.run_archive.tar_members", None)
        assert evibag.export(kept, "out.tar", pinned(run)).digest == first.digest
        with refused("trust.pin"):
            evibag.export(kept, "out.tar", evibag.Trust.of(pin="0" * 64))
    whole = kept.read_bytes()
    kept.write_bytes(whole[:-9])
    with refused("archive.truncated"):
        evibag.export(kept, "out.tar", pinned(run))
    next(run.path.glob("evidence/blobs/*")).unlink()
    assert evibag.export(archive(run.path, kept), "less.tar", pinned(run)).root != first.root
    (run.path / "manifest.json").write_text("{}")
    with refused("source.changed"):
        evibag.export(archive(run.path, kept), "out.tar", pinned(run))
    cli("store", "gc", "--forget", run.pin)
    assert os.listdir("store/results") == []

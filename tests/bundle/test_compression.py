"""Bundles that evibag compressed, and bundles that someone else did."""

import random
import subprocess
from pathlib import Path

import pytest

import evibag
from evibag.bundle.archive import zstd
from tests.bundles import ANYONE, export, refused, zstd_library


def test_every_reading_command_takes_zstd(bundle, run, cli):
    packed = export(run, "b.zst", projections="jsonl", key="key", compress="zstd")
    assert packed.root == bundle.root
    assert zstd_library().decompress(Path("b.zst").read_bytes()) == Path("bundle.tar").read_bytes()
    trust = ("--trust", "key.pub")
    for arguments in (
        ("verify", *trust),
        ("inspect",),
        ("unpack", "bag", *trust),
        ("reproduce", *trust, "-o", "again.zst"),
    ):
        assert bundle.root in cli(arguments[0], "b.zst", *arguments[1:]).out
    assert cli("diff", "b.zst", "bundle.tar", "--json").json["identical"]
    cli("sign", "b.zst", *trust, "--key", "key", "-o", "signed.zst")
    assert Path("signed.zst").read_bytes() == Path("again.zst").read_bytes() == Path("b.zst").read_bytes()


def test_compressed_bytes_depend_on_neither_threads_nor_chunking():
    choose = random.Random(3)
    data = b"".join(choose.randbytes(40).hex().encode() * choose.randrange(1, 9) for _ in range(40_000))
    chunked = {
        size: [data[start : start + size] for start in range(0, len(data), size)]
        for size in (70_001, 1 << 20, len(data))
    }
    assert (
        len(
            {
                b"".join(zstd.compress(chunks, threads))
                for threads, chunks in zip((1, 2, 7), chunked.values(), strict=True)
            }
        )
        == 1
    )


def test_zeros_are_admitted_at_any_ratio_and_expansion_past_the_declared_sizes_is_not(builder):
    builder.record(bytes(48 << 20))
    done = export(builder.seal(), "zeros.zst", compress="zstd")
    assert done.size < 100_000
    assert evibag.verify("zeros.zst", ANYONE).root == done.root
    data = Path("zeros.zst").read_bytes()
    tar = b"".join(zstd.decompress([data]))
    # A frame that goes on for a terabyte after the archive: only as much as shows that is expanded.
    start = zstd_library().ZstdCompressor()
    bomb = start.compress(tar) + start.flush(start.FLUSH_BLOCK) + b"\x02\x00\x10!" * (8 << 20)
    for damaged, code in (
        (bomb, "damaged"),
        (data + b"\0!", "damaged"),
        (data + data, "damaged"),
        (data[:-1], "truncated"),
    ):
        Path("bad.zst").write_bytes(damaged)
        with refused(f"bundle.{code}"):
            evibag.verify("bad.zst", ANYONE)


@pytest.fixture
def compressed(bundle, program):
    """Compress the bundle through a pipe, so that the compressor cannot fit its window to the size."""

    def run(name, *flags, data=None):
        data = Path("bundle.tar").read_bytes() if data is None else data
        return subprocess.run([program(name), "-c", *flags], input=data, capture_output=True, check=True).stdout

    return run


def test_what_other_compressors_write_is_read(bundle, compressed, cli):
    tar, skippable = Path("bundle.tar").read_bytes(), b"\x5e\x2a\x4d\x18\x03\0\0\0abc"
    halves = [compressed("zstd", data=part) for part in (tar[:777], b"", tar[777:])]
    for number, data in enumerate(
        [
            compressed("zstd", "--long"),
            compressed("zstd", "--no-check", "-1"),
            compressed("zstd", "--rsyncable"),
            b"".join(halves),
            skippable.join(halves) + skippable,
            compressed("zstd") + bytes(10_000),
        ]
    ):
        Path(name := f"{number}.zst").write_bytes(data)
        assert evibag.verify(name, ANYONE).root == bundle.root
    assert b"".join(zstd.decompress([compressed("pzstd")])) == tar


def test_what_is_not_read_says_how_to_undo_it(bundle, compressed, cli):
    for data, remedy in (
        (compressed("zstd", "--long=30"), "zstd -d --long=31"),
        (compressed("zstd", data=compressed("zstd")), "zstd -d"),
        (zstd.MAGIC + b"\x01\x58\x07\x01\0\0", "zstd -d -D"),
    ):
        Path("got.zst").write_bytes(data)
        error = cli("verify", "got.zst", "--unauthenticated", "--json", code=1).json["error"]
        assert error["code"] == "bundle.not-a-bundle" and remedy in error["hint"]


def test_several_frames_cut_anywhere_are_cut_off(bundle, compressed):
    tar = Path("bundle.tar").read_bytes()
    first = compressed("zstd", data=tar[:5000])
    data = first + compressed("zstd", data=tar[5000:])
    for size in (*range(len(first) - 5, len(first) + 12), len(data) - 1):
        Path("cut.zst").write_bytes(data[:size])
        with refused("bundle.truncated"):
            evibag.verify("cut.zst", ANYONE)


def test_rot_in_the_frames_magic_number_is_damage(run):
    export(run, "out.tar.zst", compress="zstd")
    data = Path("out.tar.zst").read_bytes()
    for at in range(4):
        Path("rotten.tar.zst").write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with refused("bundle.damaged"):
            evibag.verify("rotten.tar.zst", ANYONE)

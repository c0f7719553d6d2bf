"""The seek table of a compressed bundle: it makes reading quick, and is never believed."""

import random
import struct
import subprocess
import tempfile
from itertools import accumulate, pairwise
from pathlib import Path

import pytest

import evibag
from evibag.bundle.archive import zstd
from evibag.bundle.reader import ranges
from tests.bundles import ANYONE, Contents, refused, zstd_library

FRAME = 8192


def table(entries, descriptor=0, count=None):
    """A seek table, written from the specification."""
    body = b"".join(struct.pack(f"<{len(entry)}I", *entry) for entry in entries)
    body += struct.pack("<IBI", count or len(entries), descriptor, 0x8F92EAB1)
    return struct.pack("<II", 0x184D2A5E, len(body)) + body


@pytest.fixture
def frames(bundle, monkeypatch):
    """The bundle's frames, made small, and their true entries."""
    monkeypatch.setattr(zstd, "FRAME_BYTES", FRAME)
    tar = Path("bundle.tar").read_bytes()
    *frames, last = zstd.compress([tar])
    entries = [(len(frame), len(zstd_library().decompress(frame))) for frame in frames]
    assert last == table(entries) and len(entries) > 20
    return frames, entries


def read_all(data):
    Path("b.zst").write_bytes(data)
    files = Contents("bundle.tar").files
    with evibag.open("b.zst", ANYONE, lazy=True) as lazy:
        for path in random.Random(1).sample(sorted(files), len(files)):
            assert lazy.read(path) == files[path]


@pytest.fixture
def expanded(monkeypatch):
    frames, expand = [], zstd.expand_frame
    monkeypatch.setattr(zstd, "expand_frame", lambda frame, size: frames.append(frame) or expand(frame, size))
    return frames


@pytest.mark.parametrize("checksums", [False, True])
def test_only_the_frames_needed_are_expanded_and_nothing_is_copied(frames, expanded, monkeypatch, checksums):
    frames, entries = frames
    data = b"".join(frames) + (table([(*entry, 0) for entry in entries], 0x80) if checksums else table(entries))
    monkeypatch.setattr(zstd, "_USUAL_TABLE_BYTES", 50)
    monkeypatch.delattr(tempfile, "TemporaryFile")
    Path("b.zst").write_bytes(data)
    assert b"".join(evibag.cat("b.zst", "data/validation.json", ANYONE))
    assert 0 < len(expanded) < len(frames) / 2
    assert evibag.ls("b.zst", ANYONE) == evibag.ls("bundle.tar", ANYONE)
    read_all(data)


def test_the_zstd_command_reads_it(frames, program):
    data = b"".join(frames[0]) + table(frames[1])
    done = subprocess.run([program("zstd"), "-dc"], input=data, capture_output=True, check=True)
    assert done.stdout == Path("bundle.tar").read_bytes()


def test_no_order_of_reads_expands_a_frame_more_than_three_times(frames, expanded, monkeypatch):
    monkeypatch.setattr(ranges, "_CACHED_BYTES", 2 * FRAME)
    Path("b.zst").write_bytes(b"".join(frames[0]) + table(frames[1]))
    files = Contents("bundle.tar").files
    with evibag.open("b.zst", ANYONE, lazy=True) as lazy:
        for path in random.Random(1).choices(sorted(files), k=300):
            assert lazy.read(path) == files[path]
    assert max(map(expanded.count, frames[0])) == 3


LIES = {
    "a huge count": lambda entries: table(entries, count=0xFFFFFFFF),
    "reserved bits": lambda entries: table(entries, 0x04),
    "huge frames": lambda entries: table([(size, 0xFFFFFFFF) for size, _ in entries]),
    "larger frames": lambda entries: table([(size, 4 << 20) for size, _ in entries]),
    "smaller frames": lambda entries: table([(size, FRAME // 2) for size, _ in entries]),
    "one larger frame": lambda entries: table([entries[0], (entries[1][0], FRAME + 512), *entries[2:]]),
    "an empty last frame": lambda entries: table([*entries[:-1], (entries[-1][0], 0)]),
    "frames past the end": lambda entries: table([(0xFFFFFFFF, FRAME)] * len(entries)),
    "another order": lambda entries: table([entries[0], *entries[-2:0:-1], entries[-1]]),
    "one frame": lambda entries: table([tuple(map(sum, zip(*entries, strict=True)))]),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_wrong_table_is_set_aside(frames, lie):
    read_all(b"".join(frames[0]) + LIES[lie](frames[1]))
    assert evibag.verify("b.zst", ANYONE)


def test_a_table_that_points_to_other_sound_frames_yields_no_byte(frames):
    frames, entries = frames
    starts = list(accumulate((size for size, _ in entries), initial=0))
    # Two frames are listed as one, so each later entry is that of the next frame.
    del starts[len(starts) // 2]
    shifted = [(end - start, FRAME) for start, end in pairwise(starts)]
    Path("b.zst").write_bytes(b"".join(frames) + table(shifted))
    late = max(path for path in Contents("bundle.tar").files if path.startswith("data/schemas/raes/"))
    with refused("bundle.damaged"):
        next(evibag.cat("b.zst", late, ANYONE))


def test_a_frame_is_expanded_no_further_than_the_table_says():
    bomb = zstd.MAGIC + b"\0\x58" + b"\x02\x00\x10!" * (1 << 20)  # 128 GiB.
    assert zstd.expand_frame(bomb, FRAME) is None

"""The parsers of what producers leave, each as a function of bytes with its seeds, as in `parsers.py`."""

import gzip
import tarfile
from pathlib import Path

from evibag.bundle.seals.checksums import parse_checksums
from evibag.bundle.seals.marker import NAMES, is_marker, parse_marker
from evibag.sources.run_files import is_run_archive, open_run
from tools import producer_builder as producers


def _with_sound_checksums(tar):
    """A header's checksum would stop nearly every change at the door."""
    blocks = [bytearray(tar[at : at + 512]) for at in range(0, len(tar), 512)]
    for block in blocks:
        if len(block) == 512 and block[257:262] == b"ustar":
            block[148:156] = b" " * 8
            block[148:156] = b"%06o\0 " % sum(block)
    return b"".join(blocks)


def _archive_target(folder):
    for name in ("seal.json", "logs/" + "é" * 60, "empty"):
        (folder / "small" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "small" / name).write_bytes(b"" if name == "empty" else b"x" * 9)
    path = folder / "input"

    def run_archive(data):
        mode, body = (data[0] if data else 0) % 3, data[1:]
        body = _with_sound_checksums(body) if mode else body
        path.write_bytes(gzip.compress(body, 1) if mode == 2 else body)
        if not is_run_archive(path):
            return
        with open_run(path) as archive:
            for member in archive.members.values():
                assert sum(map(len, archive.contents(member))) == member.size

    tars = [
        producers.archive(folder / "small", path, format=form).read_bytes().rstrip(b"\0") + bytes(1536)
        for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)
    ]
    return run_archive, [b"\0" + gzip.compress(tars[0]), *(bytes([mode]) + tar for mode in (1, 2) for tar in tars)]


def targets(folder: Path):
    makers = (producers.bigrae_trial, producers.bigrae_assigned_trial, producers.adapters_run)
    runs = [make(folder / make.__name__).path for make in makers]
    markers = [(run / name).read_bytes().replace(b"\n", b"") for run in runs for name in NAMES if (run / name).exists()]

    def marker(data):
        is_marker("inventory.json", data)
        parse_marker(data)

    listings = [(runs[0] / "checksums.sha256").read_bytes(), b"SHA256 (a b) = " + b"0" * 64 + b"\r\n"]
    return {"marker": (marker, markers), "checksums": (parse_checksums, listings), "run": _archive_target(folder)}

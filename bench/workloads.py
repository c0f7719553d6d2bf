"""Sealed runs of each benchmark shape. Another seed gives other bytes."""

from __future__ import annotations

import hashlib
import random
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from evibag.cas.base.digest import digest_of
from tools.run_builder import Document, Run, RunBuilder

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def _fields(choose: random.Random) -> Document:
    return {
        "evidence_record_id": f"evidence-{choose.randbytes(32).hex()}",
        "captured_at": f"2026-03-02T09:11:{choose.randrange(60):02}.{choose.randrange(10**6):06}Z",
        "provenance_refs": [],
    }


def _content(choose: random.Random, size: int) -> bytes:
    return choose.randbytes(size) if size >= MIB else choose.randbytes(size // 2).hex().encode()


def _records(count: int, size: int, builder: RunBuilder, choose: random.Random, **fields: object) -> None:
    for _ in range(count):
        builder.record(_content(choose, size), **_fields(choose), **fields)


def _sharing(builder: RunBuilder, choose: random.Random) -> None:
    blobs = [builder.blob(_content(choose, 4 * KIB)) for _ in range(10)]
    for _ in range(50_000):
        builder.record(choose.choice(blobs), **_fields(choose))


def _array(builder: RunBuilder, choose: random.Random) -> None:
    records = [builder.record_document(builder.blob(_content(choose, 512)), **_fields(choose)) for _ in range(50_000)]
    builder.write("evidence/records.json", records)


def _capture(builder: RunBuilder, choose: random.Random) -> None:
    hasher, block = hashlib.sha256(), choose.randbytes(64 * MIB)
    with (builder.path / "capture.pcap").open("wb") as file:
        for number in range(9 * GIB // len(block)):
            for piece in (b"%08d" % number, memoryview(block)[8:]):
                hasher.update(piece)
                file.write(piece)
    builder.record(
        {"content_uri": "capture.pcap", "content_checksum": {"algorithm": "sha256", "value": hasher.hexdigest()}}
    )


def _ocsf(builder: RunBuilder, choose: random.Random) -> None:
    _records(20, KIB, builder, choose)
    builder.ocsf(2_350_000)


SHAPES: dict[str, Callable[[RunBuilder, random.Random], None]] = {
    "small": partial(_records, 20, KIB),
    "medium": partial(_records, 3_000, 2 * KIB),
    "heavy": partial(_records, 16, 128 * MIB),
    "tenth": partial(_records, 10_000, 512),
    "many": partial(_records, 100_000, 512),
    "capture": _capture,
    "sharing": _sharing,
    "array": _array,
    "ocsf": _ocsf,
    "failing": partial(_records, 50_000, 512, evidence_kind="rumour"),
}


def workload(runs: Path, shape: str, seed: int) -> Run:
    """Make the run, unless an earlier benchmark finished making it."""
    path = runs / f"{shape}-{seed}"
    if (path / "seal.json").exists():
        return Run(path, digest_of((path / "seal.json").read_bytes()))
    shutil.rmtree(path, ignore_errors=True)
    builder = RunBuilder(path, path.name)
    SHAPES[shape](builder, random.Random(path.name))
    return builder.seal()

"""Sealed runs and studies of each benchmark shape, made once and kept. Another seed gives other bytes."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.measure import remove
from evibag.cas.base.digest import digest_of
from tools.run_builder import SPEC, Document, Run, RunBuilder, compact, ref

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def _fields(choose: random.Random) -> Document:
    return {
        "evidence_record_id": f"evidence-{choose.randbytes(32).hex()}",
        "captured_at": f"2026-03-02T09:11:{choose.randrange(60):02}.{choose.randrange(10**6):06}Z",
        "provenance_refs": [],
    }


def _content(choose: random.Random, size: int) -> bytes:
    return choose.randbytes(size) if size >= MIB else choose.randbytes(size // 2).hex().encode()


def _records(builder: RunBuilder, choose: random.Random, count: int, *, size: int, **fields: object) -> None:
    for _ in range(count):
        builder.record(_content(choose, size), **_fields(choose), **fields)


def _heavy(builder: RunBuilder, choose: random.Random, total: int) -> None:
    _records(builder, choose, 16, size=total // 16)


def _published(builder: RunBuilder, choose: random.Random, size: int) -> None:
    _records(builder, choose, 20, size=KIB)
    _records(builder, choose, 1, size=size)


def _sharing(builder: RunBuilder, choose: random.Random, count: int) -> None:
    blobs = [builder.blob(_content(choose, 4 * KIB)) for _ in range(10)]
    for _ in range(count):
        builder.record(choose.choice(blobs), **_fields(choose))


def _array(builder: RunBuilder, choose: random.Random, count: int) -> None:
    records = [builder.record_document(builder.blob(_content(choose, 512)), **_fields(choose)) for _ in range(count)]
    builder.write("evidence/records.json", records)


def _capture(builder: RunBuilder, choose: random.Random, size: int) -> None:
    hasher, block = hashlib.sha256(), choose.randbytes(min(size, 64 * MIB))
    with (builder.path / "capture.pcap").open("wb") as file:
        for number in range(size // len(block)):
            for piece in (b"%08d" % number, memoryview(block)[8:]):
                hasher.update(piece)
                file.write(piece)
    builder.record(
        {"content_uri": "capture.pcap", "content_checksum": {"algorithm": "sha256", "value": hasher.hexdigest()}}
    )


def _ocsf(builder: RunBuilder, choose: random.Random, rows: int) -> None:
    _records(builder, choose, 20, size=KIB)
    builder.ocsf(rows)


def _copies(builder: RunBuilder, choose: random.Random, count: int) -> None:
    task = compact(builder.task())
    for number in range(count):
        builder.record(builder.blob(task, uri=f"captures/{number}.json"), **_fields(choose))


def _versions(builder: RunBuilder, choose: random.Random, count: int) -> Document:
    versions = [f"1.0.{number}" for number in range(count)]
    for version in versions:
        fields = _fields(choose) | {"evidence_record_id": "gate-log", "record_version": version}
        record = builder.record_document(builder.blob(_content(choose, 512)), **fields)
        builder.write(f"evidence/records/gate-log-{version}.json", record)
    records = [ref("evidence-record", "gate-log", version) for version in versions]
    return {"traceability": {"capture_spec_refs": [SPEC], "evidence_record_refs": records}}


def _document(builder: RunBuilder, choose: random.Random, size: int) -> Document:
    _records(builder, choose, 20, size=KIB)
    parameters = [
        {"name": f"setting-{number:07}", "value": choose.randbytes(480).hex(), "value_kind": "protocol"}
        for number in range(max(1, size // KIB))
    ]
    return {"parameter_set": parameters}


class Shape(NamedTuple):
    what: str
    amount: int
    """Of records, rows or bytes, at scale 1."""
    fill: Callable[[RunBuilder, random.Random, int], Document | None]
    """Writes the files, and may return fields of the run's own document."""


SHAPES = {
    "small": Shape("{:,} records of 1 KiB", 20, partial(_records, size=KIB)),
    "medium": Shape("{:,} records of 2 KiB", 3_000, partial(_records, size=2 * KIB)),
    "heavy": Shape("16 records with {:,} bytes in all", 2 * GIB, _heavy),
    "published": Shape("20 records of 1 KiB and one of {:,} bytes", MIB + 16 * KIB, _published),
    "tenth": Shape("{:,} records of 512 bytes", 10_000, partial(_records, size=512)),
    "many": Shape("{:,} records of 512 bytes", 100_000, partial(_records, size=512)),
    "most": Shape("{:,} records of 512 bytes", 500_000, partial(_records, size=512)),
    "ocsf": Shape("an OCSF log of {:,} rows", 2_350_000, _ocsf),
    "sharing": Shape("{:,} records that share 10 blobs", 50_000, _sharing),
    "array": Shape("{:,} records in one file", 50_000, _array),
    "failing": Shape("{:,} records that fail validation", 50_000, partial(_records, size=512, evidence_kind="rumour")),
    "copies": Shape("{:,} records that each capture one RAES document at a path of their own", 64_000, _copies),
    "versions": Shape("{:,} versions of one record ID", 16_000, _versions),
    "document": Shape("a run document of about {:,} bytes", 200 * MIB, _document),
    "capture": Shape("one capture of {:,} bytes", 9 * GIB, _capture),
}


class Study(NamedTuple):
    runs: Path
    pins: Path
    count: int


def build(path: Path, shape: str, amount: int) -> Run:
    """Make the run, unless an earlier benchmark finished making it. Its name decides its bytes."""
    if (path / "seal.json").exists():
        return Run(path, digest_of((path / "seal.json").read_bytes()))
    remove(path)
    builder = RunBuilder(path, path.name)
    return builder.seal(**SHAPES[shape].fill(builder, random.Random(path.name), amount) or {})


@dataclass(frozen=True)
class Workloads:
    home: Path
    seed: int
    scale: float

    @property
    def folder(self) -> Path:
        return self.home / f"scale-{self.scale:g}"

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    def _amount(self, shape: str) -> int:
        """`small` and `published` are the units of a study, and have one size."""
        return SHAPES[shape].amount if shape in ("small", "published") else self.scaled(SHAPES[shape].amount)

    def describe(self, shape: str) -> str:
        return SHAPES[shape].what.format(self._amount(shape))

    def run(self, shape: str) -> Run:
        # aptl looks for a run in PROJECT/runs.
        return build(self.folder / "runs" / f"{shape}-{self.seed}", shape, self._amount(shape))

    def small_run(self, folder: Path, number: int, shape: str = "small") -> Run:
        return build(folder / f"{shape}-{self.seed}-{number}", shape, self._amount(shape))

    def study(self, size: int, shape: str = "small") -> Study:
        name = "study" if shape == "small" else shape
        runs, count = self.folder / f"{name}-{size}-{self.seed}", self.scaled(size)
        if not (pins := runs.with_suffix(".pins")).exists():
            pins.write_text("".join(f"{self.small_run(runs, number, shape).pin}\n" for number in range(count)))
        return Study(runs, pins, count)

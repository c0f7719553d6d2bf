"""Every command, once each, on shapes that nothing was tuned to."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Line, Trial, clear, peak_megabytes
from bench.targets import EVIBAG, Row
from bench.workloads import workload

SHAPES = ("tenth", "sharing", "array", "failing", "ocsf", "capture")

_READING = """
import sys, evibag
with evibag.open(sys.argv[1], evibag.Trust.of(keys=sys.argv[2])) as bundle:
    bundle.table("evidence_records")
    first = next(bundle.documents("experiment-evidence-record/v1"))
    sum(map(len, bundle.content(first)))
    sum(1 for _ in bundle.documents())
"""
_EXPORTING = """
import sys, evibag
run, output, key, store = sys.argv[1:]
evibag.export(run, output, evibag.Trust.of(keys=key + ".pub"), projections="jsonl,ocsf,parquet", key=key, store=store)
"""


def _commands(run: Path, home: Path) -> dict[str, Line]:
    key, store, bundle, spare = (
        home / "key",
        ("--store", home / "store"),
        home / "out/bundle.tar",
        home / "spare/result",
    )
    trust = ("--trust", f"{key}.pub")
    request = (run, *trust, "--key", key, "-p", "jsonl,ocsf,parquet", *store)
    return {
        "seal": [EVIBAG, "seal", run, "--key", key],
        "export": [EVIBAG, "export", *request, "-o", bundle],
        "export again": [EVIBAG, "export", *request, "-o", bundle],
        "plan": [EVIBAG, "plan", *request],
        "export --compress zstd": [EVIBAG, "export", *request, "--compress", "zstd", "-o", spare],
        "store gc --all": [EVIBAG, "store", "gc", "--all", *store],
        "verify": [EVIBAG, "verify", bundle, *trust],
        "verify --deep": [EVIBAG, "verify", bundle, *trust, "--deep"],
        "inspect": [EVIBAG, "inspect", bundle],
        "diff": [EVIBAG, "diff", bundle, bundle],
        "unpack": [EVIBAG, "unpack", bundle, spare, *trust],
        "sign": [EVIBAG, "sign", bundle, *trust, "--key", key, "-o", spare],
        "reproduce": [EVIBAG, "reproduce", bundle, *trust],
        "Python: open and read": [sys.executable, "-c", _READING, bundle, f"{key}.pub"],
        "Python: export": [sys.executable, "-c", _EXPORTING, run, spare, key, home / "store"],
    }


def measure(home: Path, shapes: list[str], seed: int) -> Iterator[Row]:
    """Yield a row for each command, with its seconds and peak megabytes on each shape."""
    cells: dict[str, list[str]] = {}
    for shape in shapes:
        run = workload(home / "project/runs", shape, seed).path
        clear(home / "store", home / "out")
        Path(f"{run}.dsse.json").unlink(missing_ok=True)
        for name, line in _commands(run, home).items():
            clear(home / "spare")
            os.sync()
            started = time.perf_counter()
            memory = peak_megabytes(Trial(line))
            cells.setdefault(name, []).append(f"{time.perf_counter() - started:.1f} s, {memory:.0f} MB")
            print(f"{shape}: {name}: {cells[name][-1]}", file=sys.stderr)
    return ((name, *row) for name, row in cells.items())

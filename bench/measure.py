"""Timing whole processes, and measuring the memory of a process and its workers together."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

Line = Sequence[object]
_ENVIRONMENT = os.environ | {"OTEL_SDK_DISABLED": "true"}


@dataclass(frozen=True)
class Trial:
    """A command, and what must be done before each timing of it."""

    line: Line
    prepare: Callable[[], object] = lambda: None


def clear(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(0o700, parents=True)


def _start(line: Line) -> subprocess.Popen[bytes]:
    return subprocess.Popen([str(word) for word in line], stdout=subprocess.DEVNULL, env=_ENVIRONMENT)


def _require_success(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise SystemExit(f"This failed, so there is nothing to time: {process.args!r}")


def execute(line: Line) -> None:
    _require_success(_start(line))


def seconds(trial: Trial) -> float:
    trial.prepare()
    os.sync()  # So that no process pays for another's writes.
    started = time.perf_counter()
    execute(trial.line)
    return time.perf_counter() - started


def medians(trials: Sequence[Trial], repeats: int) -> list[float]:
    """Time the trials in turn, so that a slow spell of the machine falls on all of them."""
    rounds = [[seconds(trial) for trial in trials] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_megabytes(trial: Trial) -> float:
    """The peak resident memory of the process tree, with shared pages counted once. Sampling it takes time."""
    trial.prepare()
    process, peak = _start(trial.line), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            top = psutil.Process(process.pid)
            peak = max(peak, sum(each.memory_full_info().pss for each in (top, *top.children(recursive=True))))
        time.sleep(0.02)
    _require_success(process)
    return peak / 1e6

"""Timing whole processes in turn, and the peak memory of a process and its workers together."""

from __future__ import annotations

import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

Line = Sequence[object]

# Sampling memory takes up to a tenth of a core. A trial shorter than this is run again for its time.
LONG = 10.0


class CannotMeasure(Exception):
    """A program is missing, or has failed."""


@dataclass(frozen=True)
class Trial:
    """A command, and what must be done before each timing of it."""

    line: Line
    prepare: Callable[[], object] = lambda: None
    memory: bool = False
    slow: bool = False
    """Timed in one round of every three."""


@dataclass(frozen=True)
class Figure:
    times: tuple[float, ...]
    megabytes: float | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def clear(*folders: Path) -> None:
    remove(*folders)
    for folder in folders:
        folder.mkdir(0o700, parents=True)


def on_path(program: str, package: str) -> str:
    if path := shutil.which(program):
        return path
    raise CannotMeasure(
        f"{program} is not on PATH. Get it from conda-forge with `micromamba create -p build/{program} "
        f"-c conda-forge {package}`, and add build/{program}/bin to PATH."
    )


@contextmanager
def _running(line: Line, output: int = subprocess.DEVNULL) -> Iterator[subprocess.Popen[bytes]]:
    words = [str(word) for word in line]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors) as process:
            yield process
        if process.returncode:
            errors.seek(0)
            said = errors.read()[-2000:].decode(errors="replace")
            raise CannotMeasure(f"Exit {process.returncode} from {shlex.join(words)}\n{said}")


def execute(line: Line) -> None:
    with _running(line):
        pass


def output_of(line: Line) -> str:
    with _running(line, subprocess.PIPE) as process:
        return process.communicate()[0].decode().strip()


def warm(folder: Path) -> None:
    """Read every file, so that the first to be timed does not fill the page cache for the others."""
    execute(["find", folder, "-type", "f", "-exec", "cat", "{}", "+"])


def _peak_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Of the whole process tree, with shared pages counted once."""
    peak = 0
    while process.poll() is None:
        started = time.process_time()
        with suppress(psutil.Error):
            top = psutil.Process(process.pid)
            peak = max(peak, sum(each.memory_full_info().pss for each in (top, *top.children(recursive=True))))
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0.01, 9 * (time.process_time() - started)))
    return peak / 1e6


def _once(trial: Trial, *, sampled: bool = False) -> tuple[float, float | None]:
    trial.prepare()
    os.sync()  # So that no process pays for another's writes.
    started = time.perf_counter()
    with _running(trial.line) as process:
        megabytes = _peak_megabytes(process) if sampled else None
    return time.perf_counter() - started, megabytes


def in_turn(trials: Sequence[Trial], repeats: int) -> list[Figure]:
    """Time the trials round by round, so that a slow spell of the machine falls on all of them."""
    times: list[list[float]] = [[] for _ in trials]
    peaks: dict[int, float | None] = {}
    for round_number in range(repeats):
        for index, trial in enumerate(trials):
            if trial.slow and round_number % 3:
                continue
            if trial.memory and round_number == 0:
                seconds, peaks[index] = _once(trial, sampled=True)
                if seconds >= LONG:
                    times[index].append(seconds)
                    continue
            times[index].append(_once(trial)[0])
    return [Figure(tuple(each), peaks.get(index)) for index, each in enumerate(times)]

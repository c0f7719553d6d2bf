"""Print the benchmark's tables as Markdown, a row at a time. It needs Linux, and about 30 GB of disk."""

from __future__ import annotations

import argparse
import compileall
import os
import platform
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import evibag
from bench import rows, wide
from bench.measure import CannotMeasure, clear, remove, warm
from bench.ours import OURS, ROOT
from bench.peer import FLOOR, LAST_RELEASE, RELEASE, Restic, last_release
from bench.targets import GROUPS, Targets
from bench.workloads import SHAPES, Workloads


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help=f"groups: {', '.join(GROUPS)}; or with --wide, shapes: {', '.join(SHAPES)}")
    add("--wide", action="store_true", help="time every command and the same call from Python, without the peers")
    add("--commands", type=lambda text: text.split(","), help=f"with --wide, some of: {','.join(wide.COMMANDS)}")
    add("--last-release", action="store_true", help="with --wide, time 2.0.0 in place of this checkout")
    add("--repeats", type=int, default=3, help="timings behind each median; a slow peer takes one in three")
    add("--scale", type=float, default=1.0, help="multiply the size of each workload; targets are judged only at 1")
    add("--seed", type=int, default=0)
    add("--prepare", action="store_true", help="only install the peers and make the workloads")
    add("--home", type=Path, default=ROOT / "build/bench", help="where the workloads and the peers are kept")
    given = parser.parse_intermixed_args()
    for names, known in ((given.only, SHAPES if given.wide else GROUPS), (given.commands or [], wide.COMMANDS)):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    if (given.commands or given.last_release) and not given.wide:
        parser.error("--commands and --last-release go with --wide")
    if given.repeats < 1 or given.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    return given


@dataclass
class Table:
    """A failure takes a row, and does not cost the rows after it."""

    headings: Sequence[str]
    failures: list[str] = field(default_factory=list)

    def begin(self, title: str) -> None:
        print(f"\n{title}\n")
        self.show(self.headings)
        print("|" + "---|" * len(self.headings))

    def show(self, cells: Iterable[str]) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    @contextmanager
    def attempting(self, name: str) -> Iterator[None]:
        try:
            yield
        except CannotMeasure as error:
            self.failures.append(name)
            self.show([name, "FAILED", *[""] * (len(self.headings) - 2)])
            print(f"{name}: {error}", file=sys.stderr)


def _targets(given: argparse.Namespace, workloads: Workloads, work: Path, keys: tuple[Path, Path]) -> list[str]:
    groups, table = given.only or list(GROUPS), Table(rows.HEADINGS)
    peers = [RELEASE, "bagit", f"2.0.0 ({LAST_RELEASE})"]
    peers.append("the floor" if FLOOR.exists() else "no floor, whose rows are left out (see bench/peer.py)")
    if {"heavy", "many"} & set(groups) and not given.prepare:
        peers.append(Restic.version())
    targets = Targets(workloads, work, keys[0], given.repeats)
    for group in groups:
        targets.prepare(group)
    if given.prepare:
        return []
    table.begin(f"Peers: {', '.join(peers)}. A ratio is how many times as fast evibag is.")
    for group in groups:
        clear(work)
        with table.attempting(group):
            for row in GROUPS[group](targets):
                table.show(row.cells(given.repeats, given.scale))
    return table.failures


def _wide(given: argparse.Namespace, workloads: Workloads, work: Path, keys: tuple[Path, Path]) -> list[str]:
    runs, table = {shape: workloads.run(shape) for shape in given.only or wide.SHAPES}, Table(wide.HEADINGS)
    if given.prepare:
        return []
    for shape, run in runs.items():
        table.begin(f"`{shape}`: {workloads.describe(shape)}")
        clear(work)
        warm(run.path)
        measuring = wide.Wide(run, work, keys, last_release(workloads.home) if given.last_release else OURS)
        for command in given.commands or wide.COMMANDS:
            with table.attempting(command):
                table.show(wide.cells(command, measuring.measure(command, given.repeats), given.scale))
    return table.failures


def main() -> str | None:
    given, started = _arguments(), time.monotonic()
    home = given.home.absolute()
    home.mkdir(parents=True, exist_ok=True)
    for package in ("cas", "sources", "stages", "pipeline", "bundle", "evibag"):
        compileall.compile_dir(ROOT / package, quiet=1)
    for key in (keys := (home / "key", home / "second-key")):
        if not key.exists():
            evibag.keygen(key)
    print(
        f"{len(os.sched_getaffinity(0))} cores under a load of {os.getloadavg()[0]:.1f}, "
        f"Python {platform.python_version()}, seed {given.seed}, scale {given.scale:g}, medians of {given.repeats}"
    )
    work = home / f"work-{os.getpid()}"
    try:
        failures = (_wide if given.wide else _targets)(given, Workloads(home, given.seed, given.scale), work, keys)
    except CannotMeasure as error:
        return str(error)
    finally:
        remove(work)
    print(f"\nThis took {(time.monotonic() - started) / 60:.1f} minutes.")
    return f"Not measured: {', '.join(failures)}" if failures else None


sys.exit(main())

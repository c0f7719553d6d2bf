"""Print the benchmark's tables as Markdown. It needs about 12 GB of disk, and with --wide about 40."""

from __future__ import annotations

import argparse
import compileall
import os
import platform
from collections.abc import Iterable
from pathlib import Path

import evibag
from bench import wide
from bench.measure import clear
from bench.peer import RELEASE, Peer
from bench.targets import HEADINGS, Row, Targets

ROOT = Path(__file__).resolve().parents[1]
GROUPS = ("small", "medium", "heavy", "many")


def show(headings: Row, rows: Iterable[Row]) -> None:
    print("|", " | ".join(headings), "|\n|" + "---|" * len(headings))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {GROUPS}, or with --wide of {wide.SHAPES}")
    parser.add_argument("--wide", action="store_true", help="time every command on other shapes, without the peer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--home", type=Path, default=ROOT / "build/bench", help="where workloads and the peer are kept")
    given = parser.parse_args()
    home = given.home.absolute()
    for package in ("cas", "stages", "pipeline", "bundle", "evibag"):
        compileall.compile_dir(ROOT / package, quiet=1)
    if not (home / "key").exists():
        evibag.keygen(home / "key")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, seed {given.seed}\n")
    if given.wide:
        shapes = given.only or list(wide.SHAPES)
        show(("Command", *(f"`{shape}`" for shape in shapes)), wide.measure(home, shapes, given.seed))
    else:
        (peer := Peer(home / "peer")).install()
        targets = Targets(home, peer, given.seed, given.repeats)
        print(f"Medians of {given.repeats}, against {RELEASE}\n")
        show(HEADINGS, (row for group in given.only or GROUPS for row in getattr(targets, group)()))
    clear(*(home / name for name in ("store", "out", "theirs", "spare")))


main()

"""The targets, each timed in turn with its peers, and the floors under them."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bench.measure import Figure, Line, Trial, clear, execute, in_turn, remove, warm
from bench.ours import OURS, Evibag
from bench.peer import Aptl, Bagit, Restic, first_release
from bench.rows import Against, Row
from bench.workloads import Workloads
from tools.run_builder import Run

BOTH = ("-p", "jsonl", "-p", "parquet")

_HASH = """
import hashlib, pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    hashlib.file_digest(path.open("rb"), "sha256")
"""
_COPY = "import os, shutil, sys; shutil.copyfile(*sys.argv[1:]); os.fsync(os.open(sys.argv[2], os.O_RDONLY))"
_READ_RUNS = """
with evibag.open(bundle, evibag.Trust.of(keys=key){}) as opened:
    assert opened.table("runs").num_rows == 1
"""


class Targets:
    """A method for each group yields its rows. Each needs `work` to be empty, and no other group to have run."""

    def __init__(self, workloads: Workloads, work: Path, key: Path, repeats: int) -> None:
        self._workloads, self._work, self._key, self._repeats = workloads, work, key, repeats
        self._store, self._restic = work / "store", Restic(work / "restic")

    @cached_property
    def _aptl(self) -> Aptl:
        return Aptl.installed(self._workloads.home)

    @cached_property
    def _first(self) -> Evibag:
        return first_release(self._workloads.home)

    def _bagit(self, shape: str) -> Bagit:
        return Bagit.on_copy(self._workloads.run(shape).path, self._workloads.folder / "bags")

    def prepare(self, group: str) -> None:
        """Install the group's peers and make its workloads."""
        if group.startswith("study"):
            self._workloads.study(1_000)
            self._workloads.study(10_000 if group == "study-10000" else 1_000)
        self._workloads.run("small" if group.startswith("study") else group)
        if group in ("medium", "heavy", "many"):
            self._bagit(group)
        if group in ("small", "medium", "study"):
            _ = self._aptl
        if group in ("heavy", "many", "ocsf"):
            _ = self._first

    def _run(self, shape: str) -> Run:
        warm((run := self._workloads.run(shape)).path)
        return run

    def _time(self, *trials: Trial) -> list[Figure]:
        return in_turn(trials, self._repeats)

    def _export(self, run: Run, name: str, *flags: str, evibag: Evibag = OURS) -> Line:
        places = ("-o", self._work / name, "--store", self._store)
        return evibag.command("export", run.path, *places, "--pin", run.pin, "--key", self._key, *flags)

    def _cold(self, run: Run, name: str, *flags: str, evibag: Evibag = OURS) -> Trial:
        line = self._export(run, name, *flags, evibag=evibag)
        return Trial(line, lambda: remove(self._store, self._work / name), memory=evibag is OURS)

    def _cold_by_first(self, run: Run, *flags: str) -> Trial:
        return replace(self._cold(run, "first.tar", *flags, evibag=self._first), slow=True)

    def _verify(self, name: str) -> Trial:
        return Trial(OURS.command("verify", self._work / name, "--trust", f"{self._key}.pub"), memory=True)

    def _by_aptl(self, run: Run) -> list[Trial]:
        return [way(run.path, self._work / "aptl") for way in (self._aptl.command, self._aptl.direct)]

    def _by_copiers(self, shape: str) -> list[Trial]:
        warm((bagit := self._bagit(shape)).copy)
        return [bagit.pack(self._work / "bag.tar"), self._restic.backup(self._workloads.run(shape).path)]

    def _reading(self, shape: str, faster: float) -> Row:
        """Each release reads its own bundle, which has both projections."""
        key = f"{self._key}.pub"
        lazily = OURS.python(_READ_RUNS.format(", lazy=True"), bundle=self._work / "both.tar", key=key)
        wholly = self._first.python(_READ_RUNS.format(""), bundle=self._work / "first.tar", key=key)
        ours, first = self._time(Trial(lazily, memory=True), Trial(wholly))
        return Row(f"Open `{shape}` lazily and read `runs`", ours, Against("1.0.0", first, faster))

    @cached_property
    def _small(self) -> list[Figure]:
        """evibag, the command and the direct call. A study is also judged by the command's."""
        run = self._run("small")
        return self._time(self._cold(run, "both.tar", *BOTH), *self._by_aptl(run))

    def small(self) -> Iterator[Row]:
        ours, command, direct = self._small
        yield Row("`small`, cold", ours, Against("direct", direct, 1), Against("command", command))
        starting, importing = self._time(
            Trial(OURS.command("verify", "--help")), Trial([sys.executable, "-c", "import raes_contracts.contracts"])
        )
        yield Row("Floor: starting the command", starting)
        yield Row("Floor: importing RAES, plainly", importing)

    def medium(self) -> Iterator[Row]:
        run, bagit = self._run("medium"), self._bagit("medium")
        exporting, jsonl = self._cold(run, "both.tar", *BOTH), self._cold(run, "jsonl.tar", "-p", "jsonl")
        repeating = Trial(exporting.line, memory=True)
        extending = replace(exporting, prepare=lambda: (exporting.prepare(), jsonl.prepare(), execute(jsonl.line)))
        cold, again, adding, command, direct = self._time(exporting, repeating, extending, *self._by_aptl(run))
        yield Row("`medium`, cold", cold, Against("direct", direct, 3), Against("command", command))
        yield Row("`medium` again", again, Against("command", command, 30))
        yield Row("`medium`, adding Parquet", adding, Against("command", command, 12))
        in_turn([Trial(self._export(run, "plain.tar")), bagit.pack(self._work / "bag.tar")], 1)
        ours, by_bagit = self._time(self._verify("plain.tar"), bagit.verify())
        yield Row("Verify `medium`", ours, Against("bagit", by_bagit, 3))

    def heavy(self) -> Iterator[Row]:
        run, copy = self._run("heavy"), self._work / "copy"
        hashing = Trial([sys.executable, "-c", _HASH, run.path / "evidence/blobs"])
        copying = Trial([sys.executable, "-c", _COPY, self._work / "plain.tar", copy], lambda: remove(copy))
        ours, bagit, restic, hashed, copied = self._time(
            self._cold(run, "plain.tar"), *self._by_copiers("heavy"), hashing, copying
        )
        remove(copy, self._work / "bag.tar", self._work / "restic")
        yield Row("`heavy`, plain", ours, Against("bagit", bagit, 1), Against("restic", restic, 1), megabytes=150)
        ours, bagit = self._time(self._verify("plain.tar"), self._bagit("heavy").verify())
        yield Row("Verify `heavy`", ours, Against("bagit", bagit, 1), megabytes=100)
        in_turn([Trial(self._export(run, "both.tar", *BOTH)), self._cold_by_first(run, *BOTH)], 1)
        yield self._reading("heavy", 4)
        yield Row("Floor: one SHA-256 pass over `heavy`, on one core", hashed)
        yield Row("Floor: copying `heavy`, with fsync", copied)

    def many(self) -> Iterator[Row]:
        run = self._run("many")
        ours, bagit, restic = self._time(self._cold(run, "plain.tar"), *self._by_copiers("many"))
        yield Row("`many`, plain", ours, Against("bagit", bagit, 1), Against("restic", restic), megabytes=300)
        ours, first = self._time(self._cold(run, "both.tar", *BOTH), self._cold_by_first(run, *BOTH))
        yield Row("`many`, with projections", ours, Against("1.0.0", first, 2), megabytes=400)
        by_bagit = replace(self._bagit("many").verify(), slow=True)
        ours, restic, bagit = self._time(self._verify("plain.tar"), self._restic.verify(), by_bagit)
        yield Row("Verify `many`", ours, Against("restic", restic, 1), Against("bagit", bagit), megabytes=150)
        yield self._reading("many", 8)

    def ocsf(self) -> Iterator[Row]:
        run, flags = self._run("ocsf"), (*BOTH, "-p", "ocsf")
        size = (run.path / "mcp-side/ocsf.jsonl").stat().st_size
        ours, first = self._time(self._cold(run, "all.tar", *flags), self._cold_by_first(run, *flags))
        yield Row(f"An OCSF log of {size / 1e6:.0f} MB, with all three projections", ours, Against("1.0.0", first, 4))

    def most(self) -> Iterator[Row]:
        records = f"{self._workloads.scaled(500_000):,} records"
        yield Row(f"{records}, plain", *in_turn([self._cold(self._workloads.run("most"), "plain.tar")], 1))
        yield Row(f"Verify {records}", *self._time(self._verify("plain.tar")), megabytes=500)

    def _study(self, size: int) -> list[Figure]:
        """Cold, and after adding a run that the store has never seen."""
        study, numbers = self._workloads.study(size), itertools.count(size)
        output, added, pins = (self._work / name for name in ("study.tar", "added", "pins.txt"))
        warm(study.runs)

        def add_run() -> None:
            remove(output, added)
            pins.write_text(f"{study.pins.read_text()}{self._workloads.small_run(added, next(numbers)).pin}\n")

        flags = ("-o", output, "--store", self._store, "--key", self._key, *BOTH, "--pin-file")
        cold = Trial(OURS.command("study", study.runs, *flags, study.pins), lambda: remove(self._store, output), True)
        return self._time(cold, Trial(OURS.command("study", study.runs, added, *flags, pins), add_run, True))

    @cached_property
    def _thousand(self) -> list[Figure]:
        return self._study(1_000)

    def study(self) -> Iterator[Row]:
        count, command, (cold, adding) = self._workloads.scaled(1_000), self._small[1], self._thousand
        commands = Figure(tuple(count * seconds for seconds in command.times))
        yield Row(f"A study of {count:,} `small` runs, cold", cold, Against(f"{count:,} commands", commands, 300))
        yield Row("The same, after adding one run", adding, Against("cold", cold, 4))

    def large_study(self) -> Iterator[Row]:
        smaller = Against(f"{self._workloads.scaled(1_000):,} runs", self._thousand[0], longer=11)
        clear(self._work)
        cold, adding = self._study(10_000)
        yield Row(f"A study of {self._workloads.scaled(10_000):,} `small` runs, cold", cold, smaller, megabytes=600)
        yield Row("The same, after adding one run", adding, Against("cold", cold))


GROUPS: dict[str, Callable[[Targets], Iterator[Row]]] = {
    "small": Targets.small,
    "medium": Targets.medium,
    "heavy": Targets.heavy,
    "many": Targets.many,
    "ocsf": Targets.ocsf,
    "most": Targets.most,
    "study": Targets.study,
    "study-10000": Targets.large_study,
}

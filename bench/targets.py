"""The targets, each timed in turn with its peers, and some baselines under them."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from mmap import ACCESS_READ, mmap
from pathlib import Path

from bench.measure import Figure, Line, Trial, clear, execute, in_turn, remove, warm
from bench.ours import OURS, Evibag
from bench.peer import FLOOR, Aptl, Bagit, Restic, floor, last_release
from bench.rows import Against, Row
from bench.workloads import GIB, MIB, Workloads
from tools.file_server import serving
from tools.run_builder import Run

BOTH = ("-p", "jsonl", "-p", "parquet")
PARQUET = ("-p", "parquet")
NO_SLOWER = 1.1
"""A row with no target of its own may take this many times as long as under 2.0.0."""

_HASH = """
import hashlib, pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    hashlib.file_digest(path.open("rb"), "sha256")
"""
_COPY = "import os, shutil, sys; shutil.copyfile(*sys.argv[1:]); os.fsync(os.open(sys.argv[2], os.O_RDONLY))"
_READ_RUNS = """
with evibag.open(bundle, evibag.Trust.of(keys=key), lazy=True) as opened:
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
    def _last(self) -> Evibag:
        return last_release(self._workloads.home)

    def _bagit(self, shape: str) -> Bagit:
        return Bagit.on_copy(self._workloads.run(shape).path, self._workloads.folder / "bags")

    def prepare(self, group: str) -> None:
        """Install the group's peers and make its workloads."""
        if group == "url":
            self._workloads.study(1_000, "published")
            return
        if group.startswith("study"):
            self._workloads.study(1_000)
            self._workloads.study(10_000 if group == "study-10000" else 1_000)
        self._workloads.run("small" if group.startswith("study") else group)
        if group in ("heavy", "many"):
            self._bagit(group)
        if group in ("small", "medium", "study"):
            _ = self._aptl
        _ = self._last

    def _run(self, shape: str) -> Run:
        warm((run := self._workloads.run(shape)).path)
        return run

    def _time(self, *trials: Trial) -> list[Figure]:
        return in_turn(trials, self._repeats)

    def _places(self, name: str, evibag: Evibag) -> tuple[Path, Path]:
        """A bundle and a store. Each release has its own."""
        return (
            (self._work / name, self._store) if evibag is OURS else (self._work / f"2-{name}", self._work / "2-store")
        )

    def _export(self, run: Run, name: str, *flags: str, evibag: Evibag = OURS) -> Line:
        output, store = self._places(name, evibag)
        places = ("-o", output, "--store", store)
        return evibag.command("export", run.path, *places, "--pin", run.pin, "--key", self._key, *flags)

    def _cold(self, run: Run, name: str, *flags: str, evibag: Evibag = OURS) -> Trial:
        line = self._export(run, name, *flags, evibag=evibag)
        return Trial(line, lambda: remove(*self._places(name, evibag)), memory=evibag is OURS)

    def _adding_parquet(self, run: Run, *flags: str) -> Trial:
        """Export with Parquet, from a store that has only exported the run with `flags`."""
        before, after = self._cold(run, "before.tar", *flags), self._cold(run, "after.tar", *flags, *PARQUET)
        return replace(after, prepare=lambda: (after.prepare(), before.prepare(), execute(before.line)))

    def _verify(self, name: str, evibag: Evibag = OURS) -> Trial:
        line = evibag.command("verify", self._places(name, evibag)[0], "--trust", f"{self._key}.pub")
        return Trial(line, memory=evibag is OURS)

    def _reading(self, name: str, evibag: Evibag) -> Trial:
        line = evibag.python(_READ_RUNS, bundle=self._places(name, evibag)[0], key=f"{self._key}.pub")
        return Trial(line, memory=evibag is OURS)

    def _against_last(self, work: str, trial: Callable[[Evibag], Trial], repeats: int | None = None) -> Row:
        """A row whose only target is to be no slower than 2.0.0."""
        ours, last = in_turn([trial(OURS), trial(self._last)], repeats or self._repeats)
        return Row(work, ours, Against("2.0.0", last, longer=NO_SLOWER))

    def _by_aptl(self, run: Run) -> list[Trial]:
        return [way(run.path, self._work / "aptl") for way in (self._aptl.command, self._aptl.direct)]

    def _by_copiers(self, shape: str) -> list[Trial]:
        warm((bagit := self._bagit(shape)).copy)
        return [bagit.pack(self._work / "bag.tar"), self._restic.backup(self._workloads.run(shape).path)]

    def _projected(self, shape: str, run: Run) -> Iterator[Row]:
        """Export with both projections, and read a table from that bundle."""
        yield self._against_last(
            f"`{shape}`, with projections", lambda by: self._cold(run, "both.tar", *BOTH, evibag=by)
        )
        yield self._against_last(f"Open `{shape}` lazily and read `runs`", lambda by: self._reading("both.tar", by))

    @cached_property
    def _small(self) -> list[Figure]:
        """evibag, the command, the direct call and 2.0.0. A study is also judged by the command's."""
        run = self._run("small")
        by_last = self._cold(run, "both.tar", *BOTH, evibag=self._last)
        return self._time(self._cold(run, "both.tar", *BOTH), *self._by_aptl(run), by_last)

    def small(self) -> Iterator[Row]:
        ours, command, direct, last = self._small
        peers = Against("direct", direct), Against("command", command), Against("2.0.0", last, longer=NO_SLOWER)
        yield Row("`small`, cold", ours, *peers)
        starting, importing = self._time(
            Trial(OURS.command("verify", "--help")), Trial([sys.executable, "-c", "import raes_contracts.contracts"])
        )
        yield Row("Baseline: starting the command", starting)
        yield Row("Baseline: importing RAES, plainly", importing)

    def medium(self) -> Iterator[Row]:
        run = self._run("medium")
        if FLOOR.exists():
            ours, least = self._time(self._cold(run, "one.tar", *PARQUET), floor(run.path, self._work / "floor"))
            yield Row("`medium`, cold, with Parquet alone", ours, Against("the floor", least, longer=0.8))
        exporting, extending = self._cold(run, "both.tar", *BOTH), self._adding_parquet(run, "-p", "jsonl")
        repeating = Trial(exporting.line, memory=True)
        cold, again, adding, command, direct = self._time(exporting, repeating, extending, *self._by_aptl(run))
        yield Row("`medium`, cold", cold, Against("direct", direct, 3), Against("command", command))
        yield Row("`medium` again", again, Against("command", command, 30))
        yield Row("`medium`, adding Parquet", adding, Against("command", command, 12))
        for by in (OURS, self._last):
            execute(self._export(run, "plain.tar", evibag=by))
        yield self._against_last("Verify `medium`", lambda by: self._verify("plain.tar", by))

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
        yield Row("Verify `heavy`", ours, Against("bagit", bagit, 1.1), megabytes=150)
        remove(self._work / "plain.tar")
        yield from self._projected("heavy", run)
        yield Row("Baseline: one SHA-256 pass over `heavy`, on one core", hashed)
        yield Row("Baseline: copying `heavy`, with fsync", copied)

    def many(self) -> Iterator[Row]:
        run = self._run("many")
        if FLOOR.exists():
            cold, adding, least = self._time(
                self._cold(run, "one.tar", *PARQUET), self._adding_parquet(run), floor(run.path, self._work / "floor")
            )
            yield Row("`many`, cold, with Parquet alone", cold, Against("the floor", least, longer=1.25), megabytes=350)
            yield Row("`many`, adding Parquet", adding, Against("the floor", least, longer=0.5))
        ours, bagit, restic = self._time(self._cold(run, "plain.tar"), *self._by_copiers("many"))
        yield Row("`many`, plain", ours, Against("bagit", bagit, 1), Against("restic", restic))
        by_bagit = replace(self._bagit("many").verify(), slow=True)
        ours, restic, bagit = self._time(self._verify("plain.tar"), self._restic.verify(), by_bagit)
        yield Row("Verify `many`", ours, Against("restic", restic, 1), Against("bagit", bagit), megabytes=150)
        yield from self._projected("many", run)

    def ocsf(self) -> Iterator[Row]:
        run, flags = self._run("ocsf"), (*BOTH, "-p", "ocsf")
        work = f"An OCSF log of {(run.path / 'mcp-side/ocsf.jsonl').stat().st_size / 1e6:.0f} MB, with all projections"
        yield self._against_last(work, lambda by: self._cold(run, "all.tar", *flags, evibag=by))

    def most(self) -> Iterator[Row]:
        run, records = self._run("most"), f"{self._workloads.scaled(500_000):,} records"
        yield self._against_last(f"{records}, plain", lambda by: self._cold(run, "plain.tar", evibag=by), 1)
        yield self._against_last(f"Verify {records}", lambda by: self._verify("plain.tar", by))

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
        name = f"{count:,} commands"
        yield Row(f"A study of {count:,} `small` runs, cold", cold, Against(name, commands, 400))
        yield Row("The same, after adding one run", adding, Against(name, commands, 1_000), Against("cold", cold))

    def large_study(self) -> Iterator[Row]:
        smaller = Against(f"{self._workloads.scaled(1_000):,} runs", self._thousand[0], longer=11)
        clear(self._work)
        cold, adding = self._study(10_000)
        yield Row(f"A study of {self._workloads.scaled(10_000):,} `small` runs, cold", cold, smaller, megabytes=600)
        yield Row("The same, after adding one run", adding, Against("cold", cold))

    def url(self) -> Iterator[Row]:
        """Read one record of each of ten runs from a server on loopback that redirects, and count the most costly."""
        study, packed = self._workloads.study(1_000, "published"), self._work / "study.tar.zst"
        flags = ("--store", self._store, "--key", self._key, "--compress", "zstd", "--pin-file", study.pins)
        execute(OURS.command("study", study.runs, "-o", packed, *flags))

        def cat(source: object, run: Path) -> Line:
            record = min((run / "evidence/records").iterdir()).relative_to(run)
            return OURS.command("cat", source, record, "--run", run.name, "--trust", f"{self._key}.pub")

        runs, requests, sent = sorted(study.runs.iterdir())[:: max(study.count // 10, 1)], 0, 0
        with packed.open("rb") as file, serving({"/file": mmap(file.fileno(), 0, access=ACCESS_READ)}) as server:
            server.answer = lambda request: (
                request.send_file() if request.path == "/file" else request.reply(302, headers={"Location": "/file"})
            )
            for run in runs:
                server.requests, server.sent = [], 0
                execute(cat(server.url, run))
                requests, sent = max(requests, len(server.requests)), max(sent, server.sent)
            by_url, on_disk = self._time(Trial(cat(server.url, runs[-1]), memory=True), Trial(cat(packed, runs[-1])))
        work = f"One small file from a {packed.stat().st_size / GIB:.2f} GiB deposit of {study.count:,} runs, by URL"
        targets = {"12 requests": requests <= 12, "32 MiB": sent <= 32 * MIB}
        yield Row(
            f"{work}: {requests} requests, {sent / MIB:.1f} MiB", by_url, Against("on disk", on_disk), others=targets
        )


GROUPS: dict[str, Callable[[Targets], Iterator[Row]]] = {
    "small": Targets.small,
    "medium": Targets.medium,
    "heavy": Targets.heavy,
    "many": Targets.many,
    "ocsf": Targets.ocsf,
    "most": Targets.most,
    "study": Targets.study,
    "study-10000": Targets.large_study,
    "url": Targets.url,
}

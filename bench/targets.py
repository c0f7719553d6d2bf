"""The targets, each measured beside the peer, and the floor under them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Line, Trial, clear, execute, medians, peak_megabytes
from bench.peer import Peer
from bench.workloads import workload
from tools.run_builder import Run

EVIBAG = Path(sys.executable).with_name("evibag")
HEADINGS = ("Work", "evibag", "Against", "Ratio", "Peak memory", "Target", "Met")
BOTH = ("-p", "jsonl", "-p", "parquet")
STUDY = 200

_HASH = """
import hashlib, pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    hashlib.file_digest(path.open("rb"), "sha256")
"""
_COPY = "import os, shutil, sys; shutil.copyfile(*sys.argv[1:]); os.fsync(os.open(sys.argv[2], os.O_RDONLY))"

Row = tuple[str, ...]


def _row(work: str, ours: float, against: dict[str, tuple[float, float]], memory: float, cap: int | None = None) -> Row:
    """`against` maps what evibag is compared with to its seconds and the ratio that is the target."""
    met = all(theirs / ours >= ratio for theirs, ratio in against.values()) and (cap is None or memory <= cap)
    return (
        work,
        f"{ours:.2f} s",
        " / ".join(f"{name} {theirs:.2f} s" for name, (theirs, _) in against.items()),
        " / ".join(f"{theirs / ours:.1f}x" for theirs, _ in against.values()),
        f"{memory:.0f} MB",
        " / ".join(f"{ratio:g}x" for _, ratio in against.values()) + (f", {cap} MB" if cap else ""),
        "yes" if met else "NO",
    )


class Targets:
    def __init__(self, home: Path, peer: Peer, seed: int, repeats: int) -> None:
        self.runs, self.store, self.out, self.theirs = (
            home / name for name in ("project/runs", "store", "out", "theirs")
        )
        self.study, self.key = home / "study", home / "key"
        self.peer, self.seed, self.repeats = peer, seed, repeats

    def export(self, run: Run, output: str, *projections: str) -> Line:
        return [
            EVIBAG,
            "export",
            run.path,
            "-o",
            self.out / output,
            "--pin",
            run.pin,
            "--key",
            self.key,
            "--store",
            self.store,
            *projections,
        ]

    def cold(self, run: Run) -> Trial:
        return Trial(self.export(run, "both.tar", *BOTH), lambda: clear(self.store, self.out))

    def adding_parquet(self, run: Run) -> Trial:
        return Trial(
            self.export(run, "both.tar", *BOTH),
            lambda: (clear(self.store, self.out), execute(self.export(run, "jsonl.tar", "-p", "jsonl"))),
        )

    def peers(self, run: Run) -> list[Trial]:
        lines = (self.peer.command(run.path, self.theirs), self.peer.direct(run.path, self.theirs / "peer.tar"))
        return [Trial(line, lambda: clear(self.theirs)) for line in lines]

    def verifying(self, shape: str, ratio: float) -> Row:
        ours = Trial([EVIBAG, "verify", self.out / "both.tar", "--trust", f"{self.key}.pub"])
        mine, theirs = medians([ours, Trial(self.peer.verify(self.theirs / "peer.tar"))], 2 * self.repeats + 1)
        return _row(f"verify `{shape}`", mine, {"module alone": (theirs, ratio)}, peak_megabytes(ours), 100)

    def small(self) -> Iterator[Row]:
        run = workload(self.runs, "small", self.seed)
        study = [workload(self.study / str(self.seed), "small", STUDY * self.seed + number) for number in range(STUDY)]
        (pins := self.study / "pins.txt").write_text("".join(f"{each.pin}\n" for each in study))
        line = [
            EVIBAG,
            "export",
            study[0].path.parent,
            "-o",
            self.out,
            "--pin-file",
            pins,
            "--key",
            self.key,
            "--store",
            self.store,
            *BOTH,
        ]
        batch = Trial(line, lambda: clear(self.store, self.out))
        cold, together, command, direct = medians([self.cold(run), batch, *self.peers(run)], self.repeats)
        yield _row(
            "`small`, cold", cold, {"command": (command, 2), "direct": (direct, 1)}, peak_megabytes(self.cold(run))
        )
        yield _row(
            f"{STUDY} `small` runs, cold",
            together,
            {f"{STUDY} x command": (STUDY * command, 100)},
            peak_megabytes(batch),
        )

    def medium(self) -> Iterator[Row]:
        run = workload(self.runs, "medium", self.seed)
        trials = [self.adding_parquet(run), self.cold(run), Trial(self.cold(run).line)]
        adding, cold, again, command, direct = medians([*trials, *self.peers(run)], self.repeats)
        memory = [peak_megabytes(trial) for trial in trials]
        yield _row("`medium`, cold", cold, {"command": (command, 3), "direct": (direct, 2)}, memory[1])
        yield _row("`medium` again", again, {"command": (command, 20)}, memory[2])
        yield _row("`medium`, adding Parquet", adding, {"command": (command, 10)}, memory[0])
        yield self.verifying("medium", 2)

    def heavy(self) -> Iterator[Row]:
        run = workload(self.runs, "heavy", self.seed)
        trials = [self.adding_parquet(run), self.cold(run)]
        hashing = Trial([sys.executable, "-c", _HASH, run.path / "evidence/blobs"])
        copy = self.out / "copy"
        copying = Trial(
            [sys.executable, "-c", _COPY, self.out / "both.tar", copy], lambda: copy.unlink(missing_ok=True)
        )
        adding, cold, hashed, copied, direct = medians([*trials, hashing, copying, self.peers(run)[1]], self.repeats)
        yield _row("`heavy`, cold", cold, {"direct": (direct, 2)}, peak_megabytes(trials[1]), 300)
        yield _row("`heavy`, adding Parquet", adding, {"direct": (direct, 4)}, peak_megabytes(trials[0]))
        yield self.verifying("heavy", 3)
        (importing,) = medians([Trial([sys.executable, "-c", "import raes_contracts.contracts"])], self.repeats)
        for work, floor in (
            ("importing RAES", importing),
            ("one SHA-256 pass over `heavy`", hashed),
            ("copying `heavy`, with fsync", copied),
        ):
            yield (f"Floor: {work}", f"{floor:.2f} s", "", "", "", "", "")

    def many(self) -> Iterator[Row]:
        trials = [self.cold(workload(self.runs, shape, self.seed)) for shape in ("many", "tenth")]
        (many, tenth), memory = medians(trials, self.repeats), peak_megabytes(trials[0])
        met = "yes" if many <= 12 * tenth and memory <= 700 else "NO"
        against = f"evibag on 10,000 records {tenth:.2f} s"
        yield (
            "`many`, cold",
            f"{many:.2f} s",
            against,
            f"{many / tenth:.1f}x as long",
            f"{memory:.0f} MB",
            "at most 12x, 700 MB",
            met,
        )

"""The programs that evibag is timed against. Each is only ever run, and a lock decides all that is installed."""

from __future__ import annotations

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.measure import CannotMeasure, Line, Trial, clear, execute, on_path, output_of, remove
from bench.ours import ROOT, Evibag

RELEASE = "aptl-labs==6.0.0"
LAST_RELEASE = "7328424"
FLOOR = ROOT.parent / "shared/bench/floor.py"

# This checkout has folders that would hide 2.0.0's, so no peer may see it.
_APART = ("env", "-u", "PYTHONPATH", "OTEL_SDK_DISABLED=true")
_DIRECT = """
import sys
from pathlib import Path
from aptl.core.evidence_bundle import BundleOptions, build_evidence_bundle
run, output = map(Path, sys.argv[1:])
build_evidence_bundle(run, run.name, output, options=BundleOptions(projections=["jsonl", "parquet"]))
"""


def _install(environment: Path, lock: Path, *projects: Path) -> None:
    """The builders go first, for what has no wheel."""
    locks, installed = (ROOT / "locks/builders.txt", lock), environment / "installed-locks.txt"
    wanted = "".join(each.read_text() for each in locks)
    if installed.exists() and installed.read_text() == wanted:
        return
    pip = (*_APART, environment / "bin/pip", "install", "--quiet", "--no-deps", "--no-build-isolation")
    execute([sys.executable, "-m", "venv", "--clear", environment])
    for each in locks:
        execute([*pip, "--require-hashes", "-r", each])
    for project in projects:
        execute([*pip, project])
    installed.write_text(wanted)


@dataclass(frozen=True)
class Aptl:
    environment: Path

    @classmethod
    def installed(cls, home: Path) -> Aptl:
        _install(home / "aptl", ROOT / "locks/peer.txt")
        return cls(home / "aptl")

    def command(self, run: Path, folder: Path) -> Trial:
        """What its users type."""
        words = ("runs", "export-bundle", run.name, "-d", run.parents[1], "-o", folder, "-p", "jsonl", "-p", "parquet")
        return Trial([*_APART, self.environment / "bin/aptl", *words], lambda: clear(folder))

    def direct(self, run: Path, folder: Path) -> Trial:
        """The same exporter, without the command's start-up."""
        python = self.environment / "bin/python"
        return Trial([*_APART, python, "-P", "-c", _DIRECT, run, folder / "bundle.tar"], lambda: clear(folder))


def last_release(home: Path) -> Evibag:
    """evibag 2.0.0, from this repository's history."""
    source, archive, environment = home / "2.0.0-source", home / "2.0.0.tar", home / "2.0.0"
    clear(source)
    try:
        execute(["git", "-C", ROOT, "archive", "--output", archive, LAST_RELEASE])
    except CannotMeasure as error:
        remedy = f"evibag 2.0.0 is commit {LAST_RELEASE}. Use a clone with its history: git fetch --unshallow"
        raise CannotMeasure(f"{error}{remedy}") from None
    execute(["tar", "xf", archive, "-C", source])
    _install(environment, source / "locks/dev.txt", source)  # As in this checkout; `push` needs its boto3.
    remove(source, archive)
    return Evibag(environment / "bin", _APART)


def floor(run: Path, output: Path) -> Trial:
    """The least work that any Python exporter must do, on one core. The script is kept beside the repository."""
    return Trial([*_APART, sys.executable, "-P", FLOOR, run, output], lambda: remove(output))


@dataclass(frozen=True)
class Bagit:
    """bagit.py turns a folder into a bag where it lies, so it has a copy of the run."""

    copy: Path

    @classmethod
    def on_copy(cls, run: Path, copies: Path) -> Bagit:
        if not (copy := copies / run.name).exists():
            remove(unfinished := copies / "unfinished")
            shutil.copytree(run, unfinished)
            unfinished.rename(copy)
        return cls(copy)

    @property
    def _program(self) -> Line:
        return (*_APART, Path(sys.executable).with_name("bagit.py"))

    def _unbag(self) -> None:
        if (self.copy / "data").exists():
            payload = (self.copy / "data").rename(self.copy.with_suffix(".payload"))
            remove(self.copy)
            payload.rename(self.copy)

    def pack(self, archive: Path) -> Trial:
        script = 'D=$1 B=$2; shift 2; "$@" --sha256 --processes 2 "$D" && tar cf "$B" "$D" && sync "$B"'
        line = ["sh", "-c", script, "sh", self.copy, archive, *self._program]
        return Trial(line, lambda: (self._unbag(), remove(archive)))

    def verify(self) -> Trial:
        """The bag that `pack` left."""
        return Trial([*self._program, "--validate", "--processes", "2", self.copy])


@dataclass(frozen=True)
class Restic:
    repository: Path

    @staticmethod
    def version() -> str:
        return " ".join(output_of([on_path("restic", "restic"), "version"]).split()[:2])

    def _line(self, *words: object) -> Line:
        restic = on_path("restic", "restic")
        return ["env", "-i", "RESTIC_PASSWORD=benchmark", restic, "--repo", self.repository, "--no-cache", *words]

    def backup(self, run: Path) -> Trial:
        line = self._line("backup", "--compression", "off", run)
        return Trial(line, lambda: (clear(self.repository), execute(self._line("init"))))

    def verify(self) -> Trial:
        """The repository that `backup` left."""
        return Trial(self._line("check", "--read-data"))

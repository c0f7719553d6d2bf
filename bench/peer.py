"""The peer, aptl-labs: installed in an environment of its own, and only ever run."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Line, execute

RELEASE = "aptl-labs==6.0.0"
_LOCK = Path(__file__).parents[1] / "locks/peer.txt"

_DIRECT = """
import sys
from pathlib import Path
from aptl.core.evidence_bundle import BundleOptions, build_evidence_bundle
run, output = map(Path, sys.argv[1:])
build_evidence_bundle(run, run.name, output, options=BundleOptions(projections=["jsonl", "parquet"]))
"""
_VERIFIER_ALONE = """
import importlib.util, sys
from pathlib import Path
spec = importlib.util.spec_from_file_location("verifier", sys.argv[1])
verifier = sys.modules["verifier"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(verifier)
sys.exit(not verifier.verify_bundle(Path(sys.argv[2])).ok)
"""


@dataclass(frozen=True)
class Peer:
    home: Path

    def install(self) -> None:
        if not (self.home / "ready").exists():
            execute([sys.executable, "-m", "venv", "--clear", self.home])
            execute([self.home / "bin/pip", "install", "--quiet", "--no-deps", "--require-hashes", "-r", _LOCK])
            (self.home / "ready").touch()

    def command(self, run: Path, folder: Path) -> Line:
        """What its users type."""
        return [
            self.home / "bin/aptl",
            "runs",
            "export-bundle",
            run.name,
            "-d",
            run.parents[1],
            "-o",
            folder,
            "-p",
            "jsonl",
            "-p",
            "parquet",
        ]

    def direct(self, run: Path, output: Path) -> Line:
        """The same exporter, without the command's start-up."""
        return [self.home / "bin/python", "-c", _DIRECT, run, output]

    def verify(self, bundle: Path) -> Line:
        """Its verifier module, loaded alone, which is its fastest form."""
        (module,) = self.home.glob("lib/*/site-packages/aptl/core/evidence_bundle/verify.py")
        return [self.home / "bin/python", "-c", _VERIFIER_ALONE, module, bundle]

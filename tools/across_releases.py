"""Make bundles in one environment, and require the same bytes in another. `.ci/releases` runs it.

python -m tools.across_releases make FOLDER
python -m tools.across_releases check FOLDER LOCK    # LOCK gives the releases that must be in effect
"""

import platform
import re
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import evibag
from tests.corpus import CORPUS, LEGACY
from tools.run_builder import RunBuilder

ANYONE = evibag.Trust.of(unauthenticated=True)
VARIED = ("raes", "pyarrow", "pydantic", "jsonschema", "jsonschema-rs")
EDITIONS = {
    "tables": {"projections": "jsonl,ocsf,parquet", "withheld": "include"},
    "tables-omitted": {"projections": "parquet", "withheld": "omit"},
    "plain": {"projections": "jsonl", "withheld": "include"},
}


def _build_run(path: Path) -> None:
    """Faults are where validators differ most, so it holds every document that RAES itself labels invalid."""
    builder = RunBuilder(path, legacy=LEGACY)
    builder.inputs()
    builder.ocsf()
    for number in range(300):
        builder.record(b'{"step":%d}' % number)
    builder.record(b"the answer", redaction_state="withheld", sensitivity="restricted")
    builder.record(b"faulty", evidence_kind="rumour", captured_at="noon", record_version=1, surprise={"b": 1, "a": 2})
    for number, fixture in enumerate(sorted(CORPUS.glob("fixtures/*/*/invalid/*.json"))):
        builder.write(f"fixtures/{number}.json", fixture.read_bytes())
    builder.seal()


def _export(folder: Path, edition: str, output: Path, store: str) -> evibag.Exported:
    return evibag.export(folder / "run", output, ANYONE, store=store, **EDITIONS[edition])


def make(folder: Path, work: str) -> None:
    _build_run(folder / "run")
    for edition in EDITIONS:
        done = _export(folder, edition, folder / f"{edition}.tar", f"{work}/store")
        assert any(row.code == "document.nonconforming" for row in done.limitations)


def check(folder: Path, work: str, lock: str) -> None:
    locked = dict(re.findall(r"^([\w.-]+)==(\S+)", Path(lock).read_text(), re.MULTILINE))
    wanted = {name: locked[name] for name in VARIED if name in locked}
    assert wanted and wanted == {name: metadata.version(name) for name in wanted}, f"{lock} is not in effect"
    for edition in EDITIONS:
        original, again = folder / f"{edition}.tar", Path(work, f"{edition}.tar")
        evibag.reproduce(original, ANYONE, output=again)
        assert again.read_bytes() == original.read_bytes(), edition
    # A Parquet table names the pyarrow release that wrote it, so only an edition without one has the same root.
    new = _export(folder, "plain", Path(work, "new.tar"), f"{work}/store")
    assert new.root == evibag.verify(folder / "plain.tar", ANYONE).root, "a new export gives another root"


if __name__ == "__main__":
    action, folder, *rest = sys.argv[1:]
    with tempfile.TemporaryDirectory() as work:
        {"make": make, "check": check}[action](Path(folder), work, *rest)
    releases = ", ".join(f"{name} {metadata.version(name)}" for name in VARIED)
    print(f"{action}: done on Python {platform.python_version()} with {releases}")

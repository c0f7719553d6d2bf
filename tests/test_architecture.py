"""Imports run one way, and heavy ones wait until they are needed."""

import ast
import subprocess
import sys

import pytest

from pipeline.fingerprint import ROOT


def imports(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((str(path.relative_to(ROOT)), prefix + alias.name) for alias in node.names)


OURS = ("cas.", "stages.", "pipeline.", "evibag", "tools.", "tests.", "bench.")
SHARED = ("cas.", "stages.bundle.", "stages.task.", "stages.values.", "stages.sealed")
MAY_IMPORT = {
    "cas": ("cas.",),
    "stages/bundle": ("cas.", "stages.bundle."),
    "stages/transport": ("cas.", "stages.transport."),
    "stages/ald": ("cas.", "stages.transport.", "stages.ald."),
    **{
        f"stages/{name}": (*SHARED, f"stages.{name}.")
        for name in ("verify_seal", "validate", "project", "inventory", "encode", "publish")
    },
    "pipeline": ("cas.", "stages.", "pipeline."),
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    ours = [(file, name) for file, name in imports(folder) if name.startswith(OURS)]
    assert ours
    assert [(file, name) for file, name in ours if not name.startswith(MAY_IMPORT[folder])] == []


def test_no_stage_knows_of_caching_and_only_its_command_knows_of_ald():
    assert [file for file, name in imports("stages") if name.startswith(("cas.results", "cas.gc"))] == []
    assert {file for file, name in imports("pipeline") if name.startswith("stages.ald")} == {"pipeline/cli/ald.py"}


def test_one_module_imports_raes():
    sources = [path for folder in ("cas", "stages", "pipeline", "evibag") for path in (ROOT / folder).rglob("*.py")]
    naming = [
        path.name for path in sources if "raes_contracts" in (text := path.read_text()) or "raes_conformance" in text
    ]
    assert naming == ["raes_release.py"]


@pytest.mark.parametrize("code", ["import evibag", "from pipeline.cli.main import main; main(['--help'])"])
def test_starting_loads_nothing_heavy(code):
    said = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    heavy = {
        "boto3",
        "cryptography",
        "distributed",
        "huggingface_hub",
        "jsonschema",
        "networkx",
        "pyarrow",
        "pydantic",
        "raes",
        "rich",
    }
    assert "cas.errors" in said.stdout.split()
    assert heavy.isdisjoint(said.stdout.split())

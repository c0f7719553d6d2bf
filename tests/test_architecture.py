"""Imports run one way, and heavy ones wait until they are needed."""

import ast
import graphlib
import re
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import REPO

FOLDERS = ("cas", "bundle", "sources", "stages", "pipeline", "evibag")


def sources(folder):
    return [path for path in sorted((REPO / folder).rglob("*.py")) if path.resolve() == path]


def imports(folder):
    for path in sources(folder):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((str(path.relative_to(REPO)), prefix + alias.name) for alias in node.names)


STAGES = [path.name for path in (REPO / "stages").iterdir() if (path / "__init__.py").exists()]
BELOW_THE_FRONT_DOOR = ("cas.", "bundle.", "sources.", "stages.", "pipeline.")
MAY_IMPORT = {
    "cas/base": ("cas.base.",),
    "cas": ("cas.",),
    "bundle": ("cas.base.", "bundle."),
    "sources": ("cas.", "bundle.", "sources."),
    **{f"stages/{name}": ("cas.", "bundle.", "sources.", "stages.values.", f"stages.{name}.") for name in STAGES},
    "pipeline": BELOW_THE_FRONT_DOOR,
    "evibag/remote": ("cas.", "remote."),
    "evibag/ald": ("cas.", "remote.", "ald."),
    "evibag/page": ("cas.", "bundle.", "page."),
    "evibag/api": (*BELOW_THE_FRONT_DOOR, "releases.", "remote.", "page.", "api."),
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    ours = [(file, name.removeprefix("evibag.")) for file, name in imports(folder) if name.startswith("evibag")]
    assert ours
    assert [(file, name) for file, name in ours if not name.startswith(MAY_IMPORT[folder])] == []


def module_name(file):
    return "evibag." + str(file).removeprefix("evibag/").removesuffix(".py").replace("/", ".")


MODULES = {module_name(path.relative_to(REPO)) for folder in FOLDERS for path in sources(folder)}


def imported_module(name):
    """The module of ours that `from MODULE import NAME` or `import MODULE` loads, if any."""
    parent = name.rpartition(".")[0]
    return next((each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in MODULES), None)


def test_no_import_circle_even_through_functions_or_type_checking():
    graph = graphlib.TopologicalSorter()
    for folder in FOLDERS:
        for file, name in imports(folder):
            if imported := imported_module(name):
                graph.add(module_name(file), imported)
    order = list(graph.static_order())
    assert order.index("evibag.bundle.reader.bundle") < order.index("evibag.bundle.reader.verifying")


def test_the_page_bundle_and_cas_import_with_the_standard_library_alone():
    portable = ("evibag.page.", "evibag.bundle.", "evibag.cas.")
    modules = sorted(name.removesuffix(".__init__") for name in MODULES if name.startswith(portable))
    assert "evibag.page.assembly" in modules
    # -I and -S keep installed packages off the path.
    code = f"import sys; sys.path.append({str(REPO)!r}); import {', '.join(modules)}"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_no_module_imports_a_top_level_name_that_is_not_ours():
    others = {*FOLDERS[:-1], "tools", "tests", "bench"}
    assert [pair for folder in FOLDERS for pair in imports(folder) if pair[1].partition(".")[0] in others] == []


def test_no_stage_knows_of_caching_and_only_its_command_knows_of_ald():
    assert [file for file, name in imports("stages") if name.startswith(("evibag.cas.results", "evibag.cas.gc"))] == []
    knowing = {file for file, name in imports("evibag") if name.startswith("evibag.ald")}
    assert {file for file in knowing if not file.startswith("evibag/ald/")} == {"evibag/cli/ald.py"}


def test_only_a_graphs_definition_names_a_stage():
    names = {"verify-seal", "validate", "attest", "encode", "project:"}
    naming = {
        path.name
        for folder in FOLDERS
        for path in sources(folder)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert naming and all(name.endswith("_graph.py") for name in naming)


def test_one_module_imports_raes():
    texts = {path.name: path.read_text() for folder in FOLDERS for path in sources(folder)}
    assert [name for name, text in texts.items() if re.search("raes_contracts|raes_conformance", text)] == [
        "raes_release.py"
    ]


def test_the_wheel_installs_one_name_and_the_sdist_builds_the_same_wheel(tmp_path):
    def build(folder, *targets):
        line = [sys.executable, "-m", "hatchling", "build", *(f"--target={target}" for target in targets)]
        subprocess.run([*line, "--directory", output := tmp_path / folder.name / "dist"], cwd=folder, check=True)
        return output

    built = build(REPO, "wheel", "sdist")
    names = zipfile.ZipFile(next(built.glob("*.whl"))).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"evibag"}
    assert {"evibag/py.typed", *(f"evibag/{folder}/__init__.py" for folder in FOLDERS[:-1])} <= set(names)
    subprocess.run(["tar", "xf", next(built.glob("*.tar.gz"))], check=True)
    again = build(next(tmp_path.glob("evibag-*")), "wheel")
    assert sorted(zipfile.ZipFile(next(again.glob("*.whl"))).namelist()) == sorted(names)


@pytest.mark.parametrize("code", ["from evibag import *", "from evibag.cli.main import main; main(['--help'])"])
def test_starting_loads_nothing_heavy(code):
    said = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    heavy = {
        "boto3",
        "cryptography",
        "distributed",
        "httpx2",
        "huggingface_hub",
        "jsonschema",
        "networkx",
        "pyarrow",
        "pydantic",
        "raes",
        "rich",
    }
    assert "evibag.cas.base.errors" in said.stdout.split()
    assert heavy.isdisjoint(said.stdout.split())

"""A key covers the code that can change an output, wherever that code is, or there is no key."""

import ast
import shutil
import zipfile
from pathlib import Path

import pytest

from evibag.pipeline.fingerprint import fingerprint, sources
from tests.bundles import export, refused
from tests.conftest import REPO

PACKAGE = {
    "__init__.py": "",
    "stage.py": "from . import near\nimport NAME.deep.far as far\n\n\ndef run():\n    from NAME.late import x\n",
    "near.py": '"""A gap\n\n\nin the text."""\nfrom NAME import (\n    codes,\n)\n',
    "codes.py": "",
    "late.py": "x = 1",
    "unused.py": "",
    "deep/__init__.py": "",
    "deep/far.py": "from ..near import *",
    "data/near.words.txt": "a",
    "data/unused.words.txt": "b",
}


def install(monkeypatch, name, files, zipped=False):
    with zipfile.ZipFile("code.zip", "w") as archive:
        for path, text in files.items():
            archive.writestr(f"{name}/{path}", text.replace("NAME", name))
    if not zipped:
        shutil.unpack_archive("code.zip", "code")
    monkeypatch.syspath_prepend(Path("code.zip" if zipped else "code").absolute())


@pytest.mark.parametrize("zipped", [False, True])
def test_every_form_of_import_counts_under_any_name_and_in_a_zip(monkeypatch, zipped):
    install(monkeypatch, name := f"renamed_{zipped}", PACKAGE, zipped)
    covered = {"stage.py", "near.py", "late.py", "deep/__init__.py", "deep/far.py", "data/near.words.txt"}
    assert set(fingerprint(f"{name}.stage")) == covered


@pytest.mark.parametrize("lost", ["stage", "late"])
def test_a_module_without_source_is_an_error(monkeypatch, lost):
    install(monkeypatch, f"lacks_{lost}", {path: text for path, text in PACKAGE.items() if path != f"{lost}.py"})
    with refused("code.unreadable", lost):
        fingerprint(f"lacks_{lost}.stage")


def test_each_stage_is_covered_with_all_that_it_imports():
    def imported(path):
        for node in ast.walk(ast.parse((REPO / path).read_bytes())):
            if isinstance(node, ast.ImportFrom):
                names = (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
                yield from (file for name in names if (REPO / (file := name.replace(".", "/") + ".py")).exists())

    covered = set()
    for path in [*REPO.glob("stages/*/stage.py"), *REPO.glob("stages/project/*_v[0-9].py")]:
        files = [f"evibag/{path.relative_to(REPO)}"]
        for file in files:
            files += set(imported(file)) - set(files)
        covered |= (found := set(sources(files[0][:-3].replace("/", "."))))
        assert set(files) <= found
    data = {f"evibag/{path.relative_to(REPO)}" for top in ("stages", "bundle") for path in REPO.glob(f"{top}/*/data/*")}
    assert data <= covered


def test_an_export_from_a_zip_has_the_same_keys(run, command):
    shutil.copytree(REPO / "evibag", "copy/evibag", ignore=shutil.ignore_patterns("__pycache__"))
    archive = shutil.make_archive("code", "zip", "copy")
    keys = [stage.key for stage in export(run).stages]
    found = command("export", "run", "-o", "out.tar", "--pin", run.pin, "--json", env={"PYTHONPATH": archive}).json
    assert [stage["key"] for stage in found["stages"]] == keys

"""A key covers the code that can change an output, wherever that code is, or there is no key."""

import shutil
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from evibag.pipeline.stage_keys import fingerprint, release_of
from tests.bundles import export, refused
from tests.conftest import REPO
from tools.build_verifier import sources

PACKAGE = {
    "__init__.py": "",
    "other/stage.py": "",
    "own/stage.py": "",
    "own/codes.py": "",
    "own/.stage.py.swp": "",
    "own/deep/far.py": "",
    "own/data/words.txt": "a",
}
SHARED = {"cas/", "bundle/", "sources/", "stages/values/"}


def install(monkeypatch, name, files, zipped=False):
    with zipfile.ZipFile("code.zip", "w") as archive:
        for path, text in files.items():
            archive.writestr(f"{name}/{path}", text.replace("NAME", name))
    if not zipped:
        shutil.unpack_archive("code.zip", "code")
    monkeypatch.syspath_prepend(Path("code.zip" if zipped else "code").absolute())


@pytest.mark.parametrize("zipped", [False, True])
def test_a_stages_whole_folder_counts_under_any_name_and_in_a_zip(monkeypatch, zipped):
    install(monkeypatch, name := f"renamed_{zipped}", PACKAGE, zipped)
    assert set(fingerprint(f"{name}.own.stage")) == {"own/stage.py", "own/deep/far.py", "own/data/words.txt", *SHARED}


@pytest.mark.parametrize("lost", ["stage", "far"])
def test_a_module_without_source_is_an_error(monkeypatch, lost):
    files = {path.replace(f"{lost}.py", f"{lost}.pyc"): text for path, text in PACKAGE.items()}
    install(monkeypatch, f"lacks_{lost}", files)
    with refused("code.unreadable", lost):
        fingerprint(f"lacks_{lost}.own.stage")


def test_each_stage_is_covered_with_all_that_it_imports():
    for path in [*REPO.glob("stages/*/stage.py"), *REPO.glob("stages/project/*_v[0-9].py")]:
        module = ".".join(["evibag", *path.relative_to(REPO).with_suffix("").parts])
        covered = tuple(f"evibag/{name}" for name in fingerprint(module))
        files = [file for file in sources(module) if not file.endswith(("/codes.py", "stages/__init__.py"))]
        assert [file for file in files if not file.startswith(covered)] == []


def test_a_release_is_the_one_that_python_reports(monkeypatch):
    Path("site/Made.Up-1.0b0.dist-info").mkdir(parents=True)
    Path("site/Made.Up-1.0b0.dist-info/METADATA").write_text("Name: made-up\nVersion: 1.0-beta\n")
    monkeypatch.syspath_prepend(Path("site").absolute())
    for library in ("raes", "pyarrow", "jsonschema-rs", "msgspec", "made-up"):
        assert release_of(library) == metadata.version(library)
    with refused("library.missing", "never-written"):
        release_of("never-written")


def test_an_export_from_a_zip_has_the_same_keys(run, command):
    shutil.copytree(REPO / "evibag", "copy/evibag", ignore=shutil.ignore_patterns("__pycache__"))
    archive = shutil.make_archive("code", "zip", "copy")
    keys = [stage.key for stage in export(run).stages]
    found = command("export", "run", "-o", "out.tar", "--pin", run.pin, "--json", env={"PYTHONPATH": archive}).json
    assert [stage["key"] for stage in found["stages"]] == keys

"""The docs' commands and examples run, and their tables match the product."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import evibag
from evibag.ald.codes import AldCode
from evibag.cas.base.errors import Codes
from evibag.cli.main import evibag as command_group
from evibag.remote.codes import RemoteCode
from evibag.stages.validate.report import CHECKS
from tests.bundles import ANYONE, export, snapshot
from tests.conftest import REPO
from tests.indexes import offer
from tools import build_verifier, write_codes
from tools.run_builder import example
from tools.study_builder import example_study

DOCS = REPO / "docs"
PAGES = [REPO / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-euc", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(page):
    for block in blocks(page, "python"):
        exec(block, {})


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("exporting.md", "Exported 2 of 2 runs"),
        ("debugging.md", "match the recorded"),
        ("reproducing.md", "byte for byte"),
    ],
)
def test_a_guides_commands(page, words):
    shutil.copytree(DOCS / "example-run", "run")
    assert words in shell("".join(blocks(page, "sh")))


def test_the_three_editions(tmp_path):
    example(tmp_path / "run", withheld=True)
    said = shell("evibag keygen lab; evibag seal run --key lab\n" + "".join(blocks("editions.md", "sh")))
    assert "Reproduced 2 of 2" in said
    shipped = {
        name: {total.name for total in evibag.verify(f"{name}.tar", ANYONE).envelope.classes if total.files}
        for name in ("committee", "public", "coauthor")
    }
    assert shipped["committee"] - shipped["public"] == {"withheld", "restricted"} and not shipped["coauthor"]


def test_the_publishers_guide(capsys):
    subprocess.run([sys.executable, "-m", "tools.study_builder", os.getcwd()], cwd=REPO, check=True)
    shutil.copy(DOCS / "example-study/CITATION.cff", ".")
    said = shell("".join(blocks("studies.md", "sh")))
    assert "Verified 'public': a study of 6 runs" in said and "byte for byte" in said
    python("studies.md")
    said = capsys.readouterr().out
    assert "[('high-tide', 3, 2, 59.75), ('low-tide', 3, 3, 41.58" in said and "low-tide low-tide/2 44.5" in said


def test_correcting_a_study():
    subprocess.run([sys.executable, "-m", "tools.study_builder", os.getcwd()], cwd=REPO, check=True)
    shutil.copy(DOCS / "example-study/CITATION.cff", ".")
    said = [shell(block) for block in blocks("versions.md", "sh")]
    for words in ("The gate was under repair.", "The timer drifted", "low-tide/4", "low-tide/1@"):
        assert all(words in output for output in said[-2:])
    assert said[-1].count("byte for byte") == 4


def test_the_ci_workflows_own_step(bundle, run, monkeypatch):
    """`.ci/releases` runs the whole of it, with real releases."""
    offer(monkeypatch, raes="3.0.99")
    os.mkdir("keys")
    shutil.copyfile("key.pub", "keys/release.pub")
    export(run, "bundles/", key="key")
    shell(f"evibag export run -o bundles/ --pin {run.pin} --key key --compress zstd --raes 3.0.99")
    said = shell(re.findall("- run: (.*)", blocks("reproducing.md", "yaml")[0])[-1])
    assert "raes 3.0.99" in said and "Reproduced 2 of 2" in said


def test_the_receivers_guide(tmp_path, capsys):
    evibag.keygen("sender")
    options = {"projections": "parquet", "withheld": "omit", "key": "sender"}
    done = export(example(tmp_path / "source", withheld=True), "run.tar", **options)
    runs = example_study(tmp_path / "study").runs.values()
    trust = evibag.Trust.of(pin=[run.pin for run in runs])
    evibag.study("study/runs", "study.tar", trust, key="sender", jobs=1)
    build_verifier.build(Path("evibag-verify.pyz"))
    said = shell("".join(blocks("receiving.md", "sh")).replace("seq 1000", "seq 2"))
    assert said.count(done.root) >= 4 and '"event":"login"' in said and "The gate opened after 44.5 seconds." in said
    assert all(line in said for line in blocks("receiving.md", "text")[0].splitlines())
    python("receiving.md")
    said = capsys.readouterr().out
    assert "4 records" in said and "record-0003 is not in this edition" in said
    assert "low-tide/2 seconds-to-open 44.5" in said and "The gate opened after 44.5 seconds." in said


def test_the_queries_across_bundles_whose_runs_share_an_id(tmp_path, capsys):
    for name, withheld in (("first", False), ("second", True)):
        done = export(example(tmp_path / name, withheld=withheld), "out/", projections="parquet", withheld="omit")
        evibag.unpack(done.path, f"bags/{name}", ANYONE)
    python("projections.md")
    said = capsys.readouterr().out
    assert "[('harbour-01', 'completed', 3, 150), ('harbour-01', 'completed', 4, 185)]" in said
    assert "2026-03-02T10:11:12+01:00" in said


def test_the_api_example(capsys):
    shutil.copytree(DOCS / "example-run", "run")
    python("reference.md")
    assert capsys.readouterr().out.startswith("strict.limitation 5")


def test_the_example_run_is_the_builders(tmp_path):
    def files(folder):
        return {path.relative_to(folder): data for path, (data, _) in snapshot(folder).items()}

    run = example(tmp_path / "run")
    assert files(run.path) == files(DOCS / "example-run")
    assert (DOCS / "example-run.pin").read_text().strip() == run.pin


def test_every_code_check_command_and_function_is_documented():
    assert (DOCS / "codes.md").read_text() == write_codes.page()
    everything, reference = "".join(page.read_text() for page in PAGES), (DOCS / "reference.md").read_text()
    assert {AldCode, RemoteCode} <= set(Codes.__subclasses__())
    names = [entry.code for table in Codes.__subclasses__() for entry in table] + list(CHECKS)
    assert [name for name in names if f"`{name}`" not in everything] == []
    assert [
        name
        for name in command_group.list_commands(click.Context(command_group))
        if f"`evibag {name} " not in reference
    ] == []
    assert [name for name in evibag.__all__ if name.islower() and f"`{name}(" not in reference] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / file).read_text(errors="replace")
            headings = {
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
                for title in re.findall("^#+ (.*)", text, re.MULTILINE)
            }
            assert not heading or heading in headings, (page.name, file, heading)

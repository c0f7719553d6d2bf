import json
import shutil
from pathlib import Path

import pytest

import evibag
from tests.bundles import ANYONE
from tools.study_builder import study_document, study_run


@pytest.fixture(scope="session")
def made_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    study_run(folder / "runs/high/1", "high-1", "high", 61.5)
    study_run(folder / "runs/low/1", "low-1", "low", None, legacy=True)
    protocol = folder / "study.json"
    protocol.write_text(json.dumps(study_document({"high-1": "high", "low-1": "low", "low-2": "low"}, 1)))
    options = {"add": protocol, "incomplete": True, "jobs": 1, "store": folder / "store"}
    return evibag.study(folder / "runs", folder / "study.tar", ANYONE, **options)


@pytest.fixture
def study(made_study):
    """At `study.tar`: `high/1`, `low/1`, which failed and has a nonconforming record, and `low-2`, which is absent."""
    shutil.copyfile(made_study.path, Path("study.tar"))
    return made_study

from pathlib import Path

import pytest

import evibag
from tests.conftest import REPO
from tools.study_builder import example_study


@pytest.fixture
def make(key):
    """Make a study of the example's six runs, which are in `runs` and sealed with `key`."""
    example_study(Path())
    evibag.seal_many("runs", "key")
    added = [REPO / "docs/example-study/CITATION.cff", "study.json"]

    def make(sources="runs", output="study.tar", trust=None, **options):
        trust = trust or evibag.Trust.of(keys="key.pub")
        return evibag.study(sources, output, trust, **{"add": added, "key": "key", "jobs": 1} | options)

    return make

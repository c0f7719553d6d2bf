"""A stage's partial results outlive its inputs, and nothing else."""

from dataclasses import replace
from pathlib import Path

import pytest

from evibag.cas import gc
from evibag.cas.base.digest import digest_of
from evibag.cas.results import PartialResults, all_results
from evibag.cas.store import open_store
from evibag.pipeline.executor import Executor
from evibag.pipeline.graph import Node
from tests.toy import stage
from tests.toy.stage import TEXT, Word

ORIGIN = [digest_of(b"a seal")]


@pytest.fixture
def recalls(monkeypatch):
    """Call it to run a stage on a new word. It says whether the stage recalled its partial result."""
    words = iter("abcdef")

    def run(task):
        digest = task.recall("stretch")
        assert digest is None or task.objects.read(digest) == b"rows"
        task.remember("stretch", task.objects.put(b"rows"))
        task.give(TEXT, task.objects.put(b"yes" if digest else b"no"))

    def export(name="inventory", **options):
        with open_store(Path("store")) as store, Executor(store, ORIGIN, **options) as executor:
            return executor.run(Node(name, "tests.toy.stage", settings=Word(next(words)))).read(TEXT) == b"yes"

    monkeypatch.setattr(stage, "run", run)
    return export


def test_only_the_same_stage_recalls_and_not_under_recheck(recalls):
    assert [recalls(), recalls(), recalls("other"), recalls(recheck=True)] == [False, True, False, False]
    with open_store(Path("store")) as store:
        records = list(all_results(store))
        parts = next(each.parts for each in records if each.parts.name == "inventory")
        assert len(records) == 4 and PartialResults(store, parts).get("stretch")
        for other in (replace(parts, code={}), replace(parts, libraries={})):
            assert PartialResults(store, other).get("stretch") is None


@pytest.mark.parametrize("remove", [lambda store: gc.forget(store, ORIGIN), lambda store: gc.trim(store, max_size=0)])
def test_forgetting_and_trimming_remove_it(recalls, remove):
    recalls()
    with open_store(Path("store")) as store:
        remove(store)
    assert [path for path in Path("store").glob("*/**/*") if path.is_file()] == []


@pytest.mark.parametrize("pattern", ["objects/*/*", "results/partial/*"])
def test_a_damaged_one_is_absent(recalls, pattern):
    recalls()
    for path in Path("store").glob(pattern):
        path.write_bytes(b"rot")
    assert [recalls(), recalls()] == [False, True]

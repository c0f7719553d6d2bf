"""How often a study reads its runs, and what it stores before it has compared them."""

from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.pipeline import executor
from evibag.pipeline.studies import collecting, expected
from tests.bundles import refused, stored_bytes
from tools.run_builder import RunBuilder

ANSWER = b"the-answer-is-4417"


@pytest.fixture
def pins():
    """`copy` holds, undescribed, what `strict` withholds. `plain` has nothing to do with either."""
    copy, plain, strict = (RunBuilder(Path("runs", label), label) for label in ("copy", "plain", "strict"))
    copy.write("notes", ANSWER)
    plain.record(b"a capture")
    strict.record(ANSWER, redaction_state="withheld")
    return Trust.of(pin=[builder.seal().pin for builder in (copy, plain, strict)])


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **more: (calls.append(args), function(*args, **more))[1])
    return calls


def test_only_a_run_that_another_affects_is_read_twice(pins, monkeypatch):
    stages = calls_of(monkeypatch, executor, "compute")
    evibag.study("runs", "all.tar", pins, withheld="include", jobs=1)
    assert [parts.name for _, parts, *_ in stages if parts.name in ("survey", "verify-seal")] == ["verify-seal"] * 4


def test_an_edition_never_stores_what_it_omits_and_opens_an_unaffected_run_once_when_warm(pins, monkeypatch):
    monkeypatch.setattr(collecting, "_forget_content", lambda *_: False)
    first = evibag.study("runs", "first.tar", pins, withheld="omit", jobs=1)
    assert ANSWER not in stored_bytes()
    opened = calls_of(monkeypatch, expected, "open_origin")
    again = evibag.study("runs", "again.tar", pins, withheld="omit", jobs=1)
    assert (again.digest, len(again.cached)) == (first.digest, 3)
    assert sorted(path.name for path, *_ in opened) == ["copy", "copy", "plain", "strict"]


def test_a_study_that_stops_for_the_choice_leaves_no_copy_of_a_withheld_file_in_the_store(pins):
    with refused("withheld.undecided"):
        evibag.study("runs", "all.tar", pins, jobs=1)
    assert ANSWER not in stored_bytes()


def test_a_run_that_the_store_has_from_its_own_export_still_withholds(pins):
    for label in ("plain", "strict"):
        evibag.export(f"runs/{label}", f"{label}.tar", pins, withheld="include")
    warm = evibag.study("runs", "warm.tar", pins, withheld="include", jobs=1)
    assert warm.digest == evibag.study("runs", "cold.tar", pins, withheld="include", jobs=1, store="cold").digest


def test_a_refused_run_does_not_take_the_rest_of_its_block_with_it(pins, monkeypatch):
    Path("runs/plain/manifest.json").write_text("{}")
    options = {"withheld": "omit", "incomplete": True, "jobs": 1}
    one_by_one = evibag.study("runs", "each.tar", pins, **options)
    monkeypatch.setattr(collecting, "_FEWEST_BLOCKS", 1)
    together = evibag.study("runs", "block.tar", pins, store="other", **options)
    assert (together.digest, list(together.why_lacking)) == (one_by_one.digest, ["plain"])


def test_a_cached_run_is_one_look_up_after_its_seal_and_is_still_authenticated(pins, monkeypatch):
    first = evibag.study("runs", "first.tar", pins, withheld="include", jobs=1)
    looked_up = calls_of(monkeypatch, executor, "key_parts")
    again = evibag.study("runs", "again.tar", pins, withheld="include", jobs=1)
    names = {node.name for node, _ in looked_up}
    assert (again.digest, len(again.cached)) == (first.digest, 3)
    assert "verify-seal" in names
    assert not names & {"validate", "measure"}
    Path("runs/plain/manifest.json").write_text("{}")
    with refused("study.incomplete"):
        evibag.study("runs", "changed.tar", pins, withheld="include", jobs=1)


def test_a_summary_does_not_stand_for_other_projections_or_a_recheck(pins):
    options = {"withheld": "include", "jobs": 1}
    evibag.study("runs", "first.tar", pins, **options)
    assert not evibag.study("runs", "checked.tar", pins, recheck=True, **options).cached
    warm = evibag.study("runs", "warm.tar", pins, projections="jsonl", **options)
    assert warm.digest == evibag.study("runs", "cold.tar", pins, projections="jsonl", store="cold", **options).digest

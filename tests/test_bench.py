"""The benchmark says that a target is met only when it is, and times only commands that succeed."""

import sys

import pytest

import evibag
from bench.measure import CannotMeasure, Figure, Trial, in_turn
from bench.rows import Against, Row
from bench.workloads import SHAPES, build


@pytest.fixture(autouse=True)
def no_flush(monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)


def met(ours, *against, megabytes=None, scale=1):
    return Row("work", ours, *against, megabytes=megabytes).cells(3, scale)[-1]


def test_a_target_is_met_by_the_unrounded_median_and_in_every_part():
    ours, peer = Figure((9.0, 1.0, 0.1), 100.4), Figure((2.999,) * 3)
    assert met(ours, Against("peer", peer, 2), megabytes=101) == "yes"
    assert met(ours, Against("peer", peer, 3)) == "NO"
    assert met(ours, Against("peer", peer, 2), megabytes=100) == "NO: 100 MB"
    assert [met(peer, Against("smaller", ours, longer=limit)) for limit in (2, 3)] == ["NO", "yes"]
    assert met(ours, Against("peer", peer)) == ""
    assert met(ours, Against("peer", peer, 2), scale=0.1) == "not at this scale"


def test_trials_alternate_and_the_table_says_when_one_took_fewer_turns():
    order = []
    trials = [
        Trial(["true"], lambda: order.append("ours")),
        Trial(["true"], lambda: order.append("slow"), slow=True),
    ]
    ours, slow = in_turn(trials, 3)
    assert order == ["ours", "slow", "ours", "ours"]
    cells = Row("work", ours, Against("slow", slow)).cells(3, 1)
    assert "run" not in cells[1] and cells[2].endswith("(1 run)")


def test_a_command_that_fails_has_no_time():
    with pytest.raises(CannotMeasure, match=r"Exit 1 .*\nthe cause"):
        in_turn([Trial([sys.executable, "-c", "raise SystemExit('the cause')"])], 1)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_a_run_that_exports_and_only_one_fails_validation(shape, tmp_path):
    run = build(tmp_path / shape, shape, 32)
    done = evibag.export(run.path, tmp_path / "out.tar", evibag.Trust.of(pin=run.pin), store=tmp_path / "store")
    failed = [check for check in evibag.inspect(done.path).checks if check.failed and check.check != "references"]
    assert bool(failed) == (shape == "failing")

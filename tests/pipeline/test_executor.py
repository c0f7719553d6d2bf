"""The executor, on graphs that have nothing to do with bundles."""

from pathlib import Path

import pytest

from evibag.cas.base.errors import CasCode
from evibag.cas.store import open_store
from evibag.pipeline.executor import Executor
from evibag.pipeline.graph import Node
from evibag.pipeline.plan import plan_graph
from tests.bundles import refused
from tests.toy.stage import TEXT, Weather, Word


@pytest.fixture
def store():
    with open_store(Path("store")) as opened:
        yield opened


def node(name, *needs, word=None, **more):
    return Node(name, "tests.toy.stage", needs, settings=Word(word or name), **more)


def diamond(left="left", **more):
    top = node("top")
    return node("end", node("left", top, word=left, **more), node("right", top))


def run(store, last, **options):
    """The last node's text, and the nodes that ran."""
    with Executor(store, [], **options) as executor:
        text = executor.run_then(last, lambda _: store.read(executor.results[last.name].outputs[TEXT.name]))
        return text.decode(), [each.name for each in executor.runs(last) if not each.cached]


def test_each_node_runs_once_after_what_it_needs(store):
    text = "(((top) left) ((top) right) end)"
    assert run(store, diamond()) == (text, ["top", "left", "right", "end"])
    assert run(store, diamond()) == (text, [])


def test_a_change_reruns_what_is_below_it_only_if_the_output_changed(store):
    run(store, diamond())
    assert run(store, diamond("LEFT"))[1] == ["left"]
    assert run(store, diamond("port"))[1] == ["left", "end"]


def test_an_impure_node_runs_wherever_it_is_and_whenever_its_record_is_stale(store):
    weather = Weather("rain")
    assert run(store, diamond(world=weather))[0] == "(((top) left rain) ((top) right) end)"
    assert run(store, diamond(world=weather))[1] == []
    weather.now = "sun"
    assert run(store, diamond(world=weather))[1] == ["left", "end"]
    assert weather.visits == ["rain", "sun"]


def test_a_check_stops_what_follows_on_a_warm_run_too(store):
    def refuse(made):
        raise CasCode.USAGE(made.read(TEXT).decode())

    weather = Weather("rain")
    for _ in range(2):
        with refused("usage", "(top)"):
            run(store, node("end", node("top", check=refuse), world=weather))
    assert weather.visits == []


def test_a_damaged_object_is_rebuilt(store):
    text, _ = run(store, diamond())
    for path in Path("store/objects").glob("*/*"):
        path.write_bytes(b"rot")
    assert run(store, diamond())[0] == text


def test_recheck_names_a_node_that_gives_another_output(store):
    run(store, diamond(world=Weather("rain")))
    with refused("stage.differs", "left"):
        run(store, diamond(world=Weather("sun")), recheck=True)


def test_a_plan_runs_nothing_and_agrees_with_the_run(store):
    weather = Weather("rain")
    run(store, diamond(world=weather))
    weather.now = "sun"
    with Executor(store, []) as executor:
        stages, refusal = plan_graph(executor, diamond(world=weather), [])
    assert {stage.name: stage.state for stage in stages} == {
        "top": "cached",
        "left": "run",
        "right": "cached",
        "end": "waits",
    }
    assert (refusal, weather.visits) == (None, ["rain"])


def test_two_nodes_cannot_share_a_name():
    with pytest.raises(ValueError, match="top"):
        list(node("end", node("top"), node("top")).graph)

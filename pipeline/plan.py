"""What the executor would run, and why. No stage runs, and nothing is published."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from evibag.cas import results
from evibag.cas.base.errors import CasCode, EvibagError
from evibag.cas.results import Result
from evibag.pipeline.executor import Executor, Miss, compute, defines
from evibag.pipeline.graph import Node
from evibag.pipeline.stage_keys import differences, key_parts


@dataclass(frozen=True)
class PlannedStage:
    """Whether a stage would run, and why."""

    name: str
    state: str
    """`cached`, `run`, or `waits` if that depends on what an earlier stage will give."""
    key: str | None
    reasons: tuple[str, ...]
    after: tuple[str, ...]
    """The stages just before it."""


def _why(executor: Executor, miss: Miss, earlier: Sequence[Result]) -> list[str]:
    """Compare a key with the nearest one recorded for this node and this source."""
    if executor.recheck:
        return ["--recheck reruns every stage"]
    if miss.earlier and miss.node.world:
        return [miss.node.world.stale]
    if results.load(executor.store, miss.parts.key):
        return ["its recorded output was removed from the store"]
    changes = [differences(result.parts, miss.parts) for result in earlier if result.parts.name == miss.node.name]
    return min(changes, key=len, default=["never run for this source"])


def _own_changes(node: Node, earlier: Sequence[Result]) -> list[str]:
    """What changed in a node's key, apart from the inputs that are not known yet."""
    known = (result.parts for result in earlier if result.parts.name == node.name)
    return min((differences(parts, key_parts(node, parts.inputs)) for parts in known), key=len, default=[])


def plan_graph(
    executor: Executor, last: Node, earlier: Sequence[Result]
) -> tuple[tuple[PlannedStage, ...], EvibagError | None]:
    """Return each node's state, and the refusal that the run would meet, if one can be predicted."""
    import networkx

    nodes = {node.name: node for node in last.graph}
    graph = networkx.DiGraph({name: [needed.name for needed in node.needs] for name, node in nodes.items()}).reverse()
    direct, misses, refusal = networkx.transitive_reduction(graph), dict[str, Miss](), None
    try:
        for wave in executor.misses(last):
            misses.update((miss.node.name, miss) for miss in wave)
        for node, parts, _ in misses.values():
            if node.world and defines(node.module, "predict"):
                compute(executor.store, parts, node.world, entry="predict")
    except EvibagError as error:
        # A damaged object has now been dropped, and an export would rebuild it.
        refusal = None if error.code == CasCode.STORE_DAMAGED.code else error
    planned = []
    for name in networkx.lexicographical_topological_sort(graph):
        after = tuple(sorted(direct.predecessors(name)))
        if name in executor.results:
            planned.append(PlannedStage(name, "cached", executor.results[name].parts.key, (), after))
        elif miss := misses.get(name):
            planned.append(PlannedStage(name, "run", miss.parts.key, tuple(_why(executor, miss, earlier)), after))
        else:
            causes = ", ".join(other for other in misses if other in networkx.ancestors(graph, name))
            cause = causes or ("the refusal" if refusal else "a damaged object")
            reasons = (f"on {cause}", *_own_changes(nodes[name], earlier))
            planned.append(PlannedStage(name, "waits", None, reasons, after))
    return tuple(planned), refusal

"""The graphs of a study: two for each run, and one for the whole, which ends in `export_graph.published`.

each run:   survey
each run:   verify-seal -> validate -> inventory -> encode -> measure
                                    -> rows:*  ---------------^
the study:  collect, about -> validate-study -> roster -> project:* -> (project:catalogue) -> inventory
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from msgspec import structs

from evibag.bundle.metadata.limitations import BY_CODE, LimitationCount, count_of
from evibag.bundle.metadata.mappings import select
from evibag.bundle.metadata.rows import RunRow
from evibag.pipeline import export_graph
from evibag.pipeline.export_graph import VALIDATORS, Rooted
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.stages.catalogue.about import CITATION
from evibag.stages.collect.about import Added
from evibag.stages.collect.runs import Runs
from evibag.stages.values import study
from evibag.stages.values.settings import Surveying
from evibag.stages.verify_seal.origin import Origin


def surveyed(origin: Origin, asked: Surveying) -> Node:
    """Define the stage that finds one run's classes without storing any of its bytes."""
    return Node("survey", "evibag.stages.verify_seal.survey", settings=asked, world=origin)


def member(origin: Origin, options: Options) -> Node:
    """Define one run's stages: its own bundle, without projections, and its rows for the study's tables."""
    run = export_graph.rooted(origin, replace(options, projections=(), allowed=None))
    rows = [
        Node(f"rows:{each.format}", each.rows_module, (run.evidence, run.validation))
        for each in options.projections
        if each.rows_module
    ]
    return Node("measure", "evibag.stages.encode.measure", (export_graph.encoded(run, None), *rows))


def rooted(runs: Runs, added: Added, options: Options, require_whole: Callable[[Iterable[RunRow]], None]) -> Rooted:
    """Define the study's own stages, as far as its root. `require_whole` may refuse the roster."""
    collect = Node(
        "collect",
        "evibag.stages.collect.runs",
        world=runs,
        check=lambda _: options.require_allowed(_limitations_of(runs)),
    )
    about = Node("about", "evibag.stages.collect.about", world=added)
    validate = Node(
        "validate-study",
        "evibag.stages.validate.study",
        (collect, about),
        VALIDATORS,
        options.recording("raes"),
    )
    roster = Node(
        "roster",
        "evibag.stages.collect.roster",
        (collect, validate),
        check=lambda made: require_whole(made.rows(study.ROSTER)),
    )
    projections = _projections((collect, validate, roster), options)
    if CITATION in added.files:
        projections.append(
            Node("project:catalogue", "evibag.stages.catalogue.stage", (collect, about, roster, *projections))
        )
    inventory = export_graph.inventory_of((collect, about, validate, roster, *projections), options)
    return Rooted(collect, validate, inventory)


def _projections(needs: tuple[Node, ...], options: Options) -> list[Node]:
    # ocsf is on if any run ships a log, which only its stage can tell. A rebuilt study has just what it records.
    unasked = [each for each in select(["ocsf"]) if each not in options.projections and not options.replayed]
    return [
        Node(
            f"project:{each.format}",
            each.module,
            needs,
            each.libraries,
            structs.replace(options.recording(*each.libraries), optional=each in unasked),
        )
        for each in (*options.projections, *unasked)
    ]


def _limitations_of(runs: Runs) -> list[LimitationCount]:
    """Add up the limitations of the runs' own bundles."""
    counts = Counter[str]()
    for collected in runs.rows:
        counts.update(collected.limitations)
    return [count_of(code, counts[code]) for code in BY_CODE if code in counts]

"""The study graph. It ends as a run's does, in `export_graph.published`.

for each run:  verify-seal -> validate -> inventory -> encode -> measure
                                       -> rows:*  ---------------^
collect, about -> validate-study -> roster -> project:* -> (project:catalogue) -> inventory
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from msgspec import structs

from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.limitations import BY_CODE, count_of
from evibag.bundle.metadata.mappings import select
from evibag.bundle.metadata.rows import RunRow
from evibag.pipeline import export_graph
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.stages.catalogue.citation import CITATION
from evibag.stages.collect.about import Added
from evibag.stages.collect.runs import Runs
from evibag.stages.values import ports, study
from evibag.stages.values.settings import Surveying
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.origin import Origin


def surveyed(origin: Origin, asked: Surveying) -> Node:
    """One run's classes, which the study compares across its runs before it exports any."""
    return Node("survey", "evibag.stages.verify_seal.survey", settings=asked, world=origin)


def member(origin: Origin, options: Options) -> Node:
    """One run's graph: its own bundle, without projections, and its rows for the study's."""
    inventory = export_graph.rooted(origin, replace(options, projections=(), allowed=None))
    rows = [
        Node(f"rows:{each.format}", each.rows_module, inventory.needs)
        for each in options.projections
        if each.rows_module
    ]
    return Node("measure", "evibag.stages.encode.measure", (export_graph.encoded(inventory, None), *rows))


def rooted(runs: Runs, added: Added, options: Options, require_whole: Callable[[Iterable[RunRow]], None]) -> Node:
    """As far as the root."""

    def accept_runs(made: Task) -> None:
        counts = Counter[str]()
        for collected in made.rows(study.COLLECTED):
            counts.update(collected.limitations)
        options.accept(count_of(code, counts[code]) for code in BY_CODE if code in counts)

    collect = Node("collect", "evibag.stages.collect.runs", world=runs, check=accept_runs)
    about = Node("about", "evibag.stages.collect.about", world=added)
    validate = Node(
        "validate-study",
        "evibag.stages.validate.study",
        (collect, about),
        export_graph.VALIDATORS,
        options.recording("raes"),
    )
    roster = Node(
        "roster",
        "evibag.stages.roster.stage",
        (collect, validate),
        check=lambda made: require_whole(made.rows(study.ROSTER)),
    )
    # ocsf is on if any run ships a log, which only its stage can tell. A rebuilt study has just what it records.
    unasked = [each for each in select(["ocsf"]) if each not in options.projections and not options.replayed]
    projections = [
        Node(
            f"project:{each.format}",
            each.module,
            (collect, validate, roster),
            each.libraries,
            structs.replace(options.recording(*each.libraries), optional=each in unasked),
        )
        for each in (*options.projections, *unasked)
    ]
    if CITATION in added.files:
        projections.append(
            Node("project:catalogue", "evibag.stages.catalogue.stage", (collect, about, roster, *projections))
        )
    return Node(
        "inventory",
        "evibag.stages.inventory.stage",
        (collect, about, validate, roster, *projections),
        settings=options.recorded(),
        check=lambda made: options.accept(parse_envelope(made.read(ports.ENVELOPE)).limitations),
    )

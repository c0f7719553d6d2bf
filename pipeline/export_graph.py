"""The graph of stages that exports one run.

    verify-seal -> validate -> project:* -> inventory -> (attest) -> encode -> publish

`rooted` defines the part that decides the root. `encoded` and `published` add the rest, for a run or for a study.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from evibag.bundle.archive import zstd
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.stages.attest.stage import Signer, Signing
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.settings import Encoding
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.origin import Origin

VALIDATORS = ("raes", "pydantic", "jsonschema", "jsonschema-rs", "rfc8785")
"""The libraries whose releases can change what validation finds."""


class Rooted(NamedTuple):
    """The nodes of a graph up to `inventory`, the stage that computes the bundle's root."""

    evidence: Node
    """Stores the evidence: a run's sealed files, or a study's runs."""
    validation: Node
    inventory: Node
    """Writes the envelope, whose digest is the root."""


def rooted(origin: Origin, options: Options) -> Rooted:
    """Define the stages that gather, validate, project and list one run."""
    seal = Node("verify-seal", "evibag.stages.verify_seal.stage", settings=origin.choices, world=origin)
    validate = Node("validate", "evibag.stages.validate.stage", (seal,), VALIDATORS, options.recording("raes"))
    projections = [
        Node(
            f"project:{each.format}", each.module, (seal, validate), each.libraries, options.recording(*each.libraries)
        )
        for each in options.projections
    ]
    return Rooted(seal, validate, inventory_of((seal, validate, *projections), options))


def inventory_of(nodes: Sequence[Node], options: Options) -> Node:
    """Define the stage that lists the members and limitations of `nodes`. `--strict` is applied to its output."""

    def check(made: Task) -> None:
        if options.allowed is not None:
            options.require_allowed(parse_envelope(made.read(ports.ENVELOPE)).limitations)

    return Node("inventory", "evibag.stages.inventory.stage", tuple(nodes), settings=options.recorded(), check=check)


def encoded(graph: Rooted, signer: Signer | None) -> Node:
    """Add the stages that sign the root, if there is a signer, and lay out the archive."""
    attest = [Node("attest", "evibag.stages.attest.stage", (graph.inventory,), world=Signing(signer))] if signer else []
    return Node("encode", "evibag.stages.encode.stage", (graph.evidence, graph.inventory, *attest))


def published(graph: Rooted, signer: Signer | None, compress: str, destination: Destination) -> Node:
    """Add the stages of `encoded`, and the one that writes and verifies the file."""
    return Node(
        "publish",
        "evibag.stages.publish.stage",
        (graph.inventory, encoded(graph, signer)),
        (),
        Encoding(compress, zstd.release() if compress == "zstd" else None),
        destination,
    )

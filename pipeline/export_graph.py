"""The export graph.

    verify-seal -> validate -> project:* -> inventory -> (attest) -> encode -> publish

Each function gives the node that ends one part of it.
"""

from __future__ import annotations

from evibag.bundle.metadata.envelope import parse_envelope
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.stages.attest.stage import Signer, Signing
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.settings import Encoding
from evibag.stages.verify_seal.origin import Origin

VALIDATORS = ("raes", "pydantic", "jsonschema", "jsonschema-rs", "rfc8785")


def rooted(origin: Origin, options: Options) -> Node:
    """As far as the root."""
    seal = Node("verify-seal", "evibag.stages.verify_seal.stage", settings=origin.choices, world=origin)
    validate = Node("validate", "evibag.stages.validate.stage", (seal,), VALIDATORS, options.recording("raes"))
    projections = [
        Node(
            f"project:{each.format}", each.module, (seal, validate), each.libraries, options.recording(*each.libraries)
        )
        for each in options.projections
    ]
    return Node(
        "inventory",
        "evibag.stages.inventory.stage",
        (seal, validate, *projections),
        settings=options.recorded(),
        check=lambda made: options.accept(parse_envelope(made.read(ports.ENVELOPE)).limitations),
    )


def encoded(inventory: Node, signer: Signer | None) -> Node:
    """As far as the archive's layout. The first node that an inventory needs holds the evidence."""
    needs: tuple[Node, ...] = (inventory.needs[0], inventory)
    if signer:
        needs += (Node("attest", "evibag.stages.attest.stage", (inventory,), world=Signing(signer)),)
    return Node("encode", "evibag.stages.encode.stage", needs)


def published(inventory: Node, signer: Signer | None, compress: str, destination: Destination) -> Node:
    return Node(
        "publish",
        "evibag.stages.publish.stage",
        (inventory, encoded(inventory, signer)),
        ("zstandard",) if compress == "zstd" else (),
        Encoding(compress),
        destination,
    )

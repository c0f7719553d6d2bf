"""The export graph.

    verify-seal -> validate -> project:* -> inventory -> (attest) -> encode -> publish

A node receives every output of the nodes that it comes after. Nodes are listed in an order in which they can run.
"""

from __future__ import annotations

from collections.abc import Sequence

from pipeline.keys import Node, release_of
from stages.bundle.mappings import MappingVersion

VERIFY_SEAL, VALIDATE, INVENTORY, ATTEST, ENCODE, PUBLISH = (
    "verify-seal",
    "validate",
    "inventory",
    "attest",
    "encode",
    "publish",
)

_VALIDATORS = ("raes", "pydantic", "jsonschema", "jsonschema-rs")


def export_graph(
    projections: Sequence[MappingVersion], withheld: str | None, signed: bool, compress: str
) -> dict[str, Node]:
    sealed = (VERIFY_SEAL, VALIDATE)
    project = [
        Node(f"project:{m.format}", f"stages.project.{m.format}_v{m.version}", sealed, (*m.libraries, "msgspec"))
        for m in projections
    ]
    recorded = {
        name: release_of(name) for name in sorted({*_VALIDATORS, *(name for m in projections for name in m.libraries)})
    }
    request = {"projections": " ".join(map(str, projections))} | {
        f"recorded {name}": release for name, release in recorded.items()
    }
    nodes = [
        Node(
            VERIFY_SEAL,
            "stages.verify_seal.gather",
            (),
            ("msgspec",),
            {"withheld": withheld} if withheld else {},
            pure=False,
        ),
        Node(VALIDATE, "stages.validate.stage", (VERIFY_SEAL,), (*_VALIDATORS, "msgspec", "rfc8785")),
        *project,
        Node(
            INVENTORY,
            "stages.inventory.stage",
            (*sealed, *(node.name for node in project)),
            ("msgspec", "rfc8785"),
            request,
        ),
        *[Node(ATTEST, "stages.bundle.dsse", (INVENTORY,), pure=False)] * signed,
        Node(ENCODE, "stages.encode.stage", (VERIFY_SEAL, INVENTORY, *[ATTEST] * signed), ("msgspec",)),
        Node(
            PUBLISH,
            "stages.publish.output",
            (ENCODE,),
            ("zstandard",) * (compress == "zstd"),
            {"compress": compress},
            pure=False,
        ),
    ]
    return {node.name: node for node in nodes}

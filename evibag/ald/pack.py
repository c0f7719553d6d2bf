"""Writing an ALD bundle. Its bytes follow from the parts alone, and it has passed the reader, with the writer's limits.

The recipe and the receipt go in as they were written, less a byte-order mark, so they too unpack to
their original bytes.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from typing import Any

import msgspec

from evibag.ald.codes import AldCode
from evibag.ald.envelope import SCHEMA, Archive, Kind, Network, UploadedTrack
from evibag.ald.limits import WRITE
from evibag.ald.parsing import AldBundle, parse_bundle
from evibag.ald.payloads import sha256_of
from evibag.ald.receipt import Receipt
from evibag.ald.run_settings import Recipe
from evibag.ald.typed_json import read


def _carried(data: bytes) -> dict[str, Any]:
    return {"size": len(data), "sha256": sha256_of(data), "data": data}


def _kind_of(network: bytes, receipt: Receipt | None) -> Kind:
    if receipt is None:
        return "input"
    if (sha256 := sha256_of(network)) == receipt.output_sha256 or receipt.report.analysis_summary:
        return "result"
    if sha256 == receipt.report.inputs.network_sha256:
        return "input"
    raise AldCode.UNBOUND("The network is neither the output nor the input that the receipt names.")


def pack_bundle(
    network: bytes,
    track: bytes | None = None,
    recipe: bytes | None = None,
    receipt: bytes | None = None,
    analysis: bytes | None = None,
    kind: Kind | None = None,
) -> AldBundle:
    """Version 2 with an analysis archive, else version 1. Unless `kind` is given, the receipt decides it."""
    stated = None if receipt is None else read(receipt, Receipt, "the receipt")
    kind = kind or ("result" if analysis is not None else _kind_of(network, stated))
    slots: dict[str, object] = {"selected_network": Network(format="evolution", kind=kind, **_carried(network))}
    if track is not None:
        slots["selected_track"] = UploadedTrack(format="track", **_carried(track))
    if recipe is not None:
        read(recipe, Recipe, "the recipe")
        slots["selected_recipe"] = msgspec.Raw(recipe.removeprefix(BOM_UTF8))
    if receipt is not None:
        slots["run_receipt"] = msgspec.Raw(receipt.removeprefix(BOM_UTF8))
    if analysis is not None:
        slots["analysis_archive"] = Archive(format="ald.run-analysis-archive+gzip", **_carried(analysis))
    envelope = {"schema": SCHEMA, "version": 1 if analysis is None else 2, "artifacts": slots}
    return parse_bundle(msgspec.json.encode(envelope) + b"\n", WRITE)

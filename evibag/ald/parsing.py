"""Reading an ALD bundle: `parse_bundle` returns one that has passed every check, or raises `EvibagError`.

It does no I/O, and whatever the bytes are, its time and memory are bounded by the limits.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import UNSET

from evibag.ald import bindings
from evibag.ald.analysis import Analysis, read_analysis
from evibag.ald.envelope import Kind, Slots, read_envelope, text_of
from evibag.ald.game_files import check_track, weights_sha256
from evibag.ald.limits import READ, Limits
from evibag.ald.receipt import Receipt
from evibag.cas.base.digest import Digest, digest_of

ARCHIVE = "analysis_archive.gz"


@dataclass(frozen=True)
class AldBundle:
    data: bytes = field(repr=False)
    digest: Digest
    version: int
    kind: Kind
    receipt: Receipt | None
    analysis: Analysis | None
    files: Mapping[str, bytes] = field(repr=False)
    """What it unpacks to. The names are fixed, and none comes from the bundle."""


def _slot_files(data: bytes, slots: Slots, limits: Limits) -> dict[str, bytes]:
    files = {"selected_network.evolution": slots.selected_network.checked(limits.network, "selected_network")}
    if slots.selected_track is not UNSET:
        files["selected_track.track"] = slots.selected_track.checked(limits.track, "selected_track")
        check_track(slots.selected_track.data, limits, "selected_track")
    if slots.selected_recipe is not UNSET:
        slots.selected_recipe.settings.check("selected_recipe")
        files["selected_recipe.json"] = text_of(data, "selected_recipe")
    if slots.run_receipt is not UNSET:
        slots.run_receipt.check(limits)
        files["run_receipt.json"] = text_of(data, "run_receipt")
    if slots.analysis_archive is not UNSET:
        files[ARCHIVE] = slots.analysis_archive.checked(limits.archive, "analysis_archive")
    return files


def parse_bundle(data: bytes, limits: Limits = READ) -> AldBundle:
    envelope = read_envelope(data, limits)
    network, receipt = envelope.artifacts.selected_network, envelope.artifacts.run_receipt or None
    files, analysis = _slot_files(data, envelope.artifacts, limits), None
    weights = weights_sha256(network.data, limits, "selected_network")
    bindings.check_slots(envelope)
    if receipt and ARCHIVE in files:
        analysis = read_analysis(files[ARCHIVE], limits)
        bindings.check_analysis(analysis, receipt, network, weights)
        files |= {f"analysis/{name}": member for name, member in analysis.members.items()}
    return AldBundle(data, digest_of(data), envelope.version, network.kind, receipt, analysis, files)

"""The ALD bundle itself: `parse_bundle` checks one, and `pack_bundle` makes one. Neither does I/O.

A bundle is a JSON envelope with up to five slots. Parsing checks each slot, and then the bindings: the hashes and
values that show that all the slots come from one run. `Limits` bounds its time and memory for any input.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from evibag.ald.analysis import Analysis, read_analysis
from evibag.ald.codes import AldCode
from evibag.ald.decoding import (
    READ,
    REMEDY,
    WRITE,
    Exact,
    Limits,
    Payload,
    agree,
    read,
    read_game_file,
    require,
    sha256_of,
    shaped,
    weights_sha256,
)
from evibag.ald.documents import Receipt, Recipe, Summary
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode

SCHEMA = "ald.portable-bundle"

Kind = Literal["input", "result"]

ARCHIVE = "analysis_archive.gz"


class Network(Payload, frozen=True):
    """The selected network. `kind` says whether it went into the run or came out of it."""

    format: Literal["evolution"]
    kind: Kind


class UploadedTrack(Payload, frozen=True, tag_field="source", tag="upload"):
    """A track that the user supplied."""

    format: Literal["track"]


class BuiltinTrack(Payload, frozen=True, tag_field="source", tag="builtin"):
    """One of the app's own tracks."""

    format: Literal["track"]
    track_id: str
    display_name: str


class Archive(Payload, frozen=True):
    """The gzipped analysis archive."""

    format: Literal["ald.run-analysis-archive+gzip"]


class Slots(Exact, frozen=True):
    """The parts of a bundle. Only the network is always there."""

    selected_network: Network
    selected_track: UploadedTrack | BuiltinTrack | UnsetType = UNSET
    selected_recipe: Recipe | UnsetType = UNSET
    run_receipt: Receipt | UnsetType = UNSET
    analysis_archive: Archive | UnsetType = UNSET


class Envelope(Exact, frozen=True):
    """The bundle's top-level object."""

    schema: str
    version: Literal[1, 2]
    artifacts: Slots


class _Texts(msgspec.Struct):
    artifacts: dict[str, msgspec.Raw]


def _read_envelope(data: bytes, limits: Limits) -> Envelope:
    """Parse the file into its slots. Refuse one that is not an ALD bundle of a known version, or is too large."""
    require(len(data), limits.bundle, "The bundle")
    if data[257:263] == b"ustar\0" or data.startswith(b"\x28\xb5\x2f\xfd"):
        raise AldCode.NOT_A_BUNDLE("This is a tar or zstd file.", "For an evidence bundle, use `evibag verify`.")
    # Many tiny values would take far more memory than the file does. Only a recipe or a receipt may hold many.
    if sum(map(data.count, (b",", b"[", b"{"))) > limits.recipe + limits.receipt + 100:
        raise CasCode.LIMIT("The file holds more JSON values than a bundle within the limits can.", REMEDY)
    try:
        value = strict_json.parse(data)
    except strict_json.JsonError as error:
        raise AldCode.NOT_A_BUNDLE(f"This is not an ALD bundle: it {error}.") from None
    if not isinstance(value, dict) or value.get("schema") != SCHEMA:
        raise AldCode.NOT_A_BUNDLE(f"This is JSON, but its schema is not {SCHEMA}.")
    if type(value.get("version")) is int and value["version"] not in (1, 2):
        raise AldCode.VERSION("The bundle's version is neither 1 nor 2.")
    envelope = shaped(value, Envelope, "the bundle")
    if envelope.version == 1:
        require(len(data), limits.bundle_v1, "The version 1 bundle")
    for slot, limit in (("selected_recipe", limits.recipe), ("run_receipt", limits.receipt)):
        if slot in value["artifacts"]:
            require(len(msgspec.json.encode(value["artifacts"][slot])), limit, f"Without its spacing, {slot}")
    return envelope


def _slot_text(data: bytes, slot: str) -> bytes:
    """Return the exact text of the recipe's or the receipt's slot, with the white space around it."""
    text = bytes(msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_Texts).artifacts[slot])
    start = data.index(text)
    return data[len(data[:start].rstrip()) : len(data) - len(data[start + len(text) :].lstrip())]


@dataclass(frozen=True)
class AldBundle:
    """A bundle that has passed every check. `data` is the whole file, and `kind` is that of its network."""

    data: bytes = field(repr=False)
    digest: Digest
    version: int
    kind: Kind
    receipt: Receipt | None
    analysis: Analysis | None
    files: Mapping[str, bytes] = field(repr=False)
    """The files that `ald unpack` writes. Their names are fixed, and never come from the bundle."""


def _slot_files(data: bytes, slots: Slots, limits: Limits) -> dict[str, bytes]:
    """Check each slot on its own, and return the file that it unpacks to."""
    files = {"selected_network.evolution": slots.selected_network.checked(limits.network, "selected_network")}
    if slots.selected_track is not UNSET:
        files["selected_track.track"] = slots.selected_track.checked(limits.track, "selected_track")
        read_game_file(slots.selected_track.data, dict, limits, "selected_track")  # Its fields are not documented.
    if slots.selected_recipe is not UNSET:
        slots.selected_recipe.settings.check("selected_recipe")
        files["selected_recipe.json"] = _slot_text(data, "selected_recipe")
    if slots.run_receipt is not UNSET:
        slots.run_receipt.check(limits)
        files["run_receipt.json"] = _slot_text(data, "run_receipt")
    if slots.analysis_archive is not UNSET:
        files[ARCHIVE] = slots.analysis_archive.checked(limits.archive, "analysis_archive")
    return files


def _check_slots(envelope: Envelope) -> None:
    """Check that the slots suit the version, and the bindings that do not need the analysis archive."""
    slots = envelope.artifacts
    network, track, receipt = slots.selected_network, slots.selected_track, slots.run_receipt
    has_summary = receipt is not UNSET and receipt.report.analysis_summary is not UNSET
    if envelope.version == 2:
        for slot in ("analysis_archive", "selected_track", "run_receipt"):
            if getattr(slots, slot) is UNSET:
                raise AldCode.MEMBERS(f"Version 2 needs an analysis archive, a track and a receipt; {slot} is missing.")
        if not has_summary:
            raise AldCode.MEMBERS("Version 2 needs report.analysis_summary in the receipt.")
        if network.kind != "result":
            remedy = "Leave out --kind, or give `--kind result`."
            raise AldCode.MEMBERS("Version 2 needs a network whose kind is result.", remedy)
    elif slots.analysis_archive is not UNSET:
        raise AldCode.MEMBERS("A version 1 bundle cannot hold analysis_archive.")
    elif has_summary:
        raise AldCode.MEMBERS("The receipt has an analysis_summary, but there is no archive.", "Pack with --analysis.")
    elif receipt is not UNSET and network.kind == "input":
        agree(network.sha256, receipt.report.inputs.network_sha256, "The network", "report.inputs.network_sha256")
    elif receipt is not UNSET:
        agree(network.sha256, receipt.output_sha256, "The network", "the receipt's output_sha256")
    if receipt is not UNSET and track is not UNSET:
        agree(track.sha256, receipt.report.inputs.track_sha256, "The track", "report.inputs.track_sha256")


def _check_analysis(analysis: Analysis, receipt: Receipt, network: Network, weights: str) -> None:
    """Check that the analysis, the receipt and the network are of one run. `weights` hashes the network's weights.

    The receipt's output is always the fitness winner, while the selected network may be any winner.
    """
    report, manifest, conditions = receipt.report, analysis.manifest, analysis.manifest.conditions
    for key in Summary.__struct_fields__:
        agree(getattr(report.analysis_summary, key), getattr(manifest, key), f"analysis_summary.{key}", "analysis.json")
    agree(conditions.track_sha256, report.inputs.track_sha256, "conditions.track_sha256", "the report")
    agree(conditions.network_sha256, report.inputs.network_sha256, "conditions.network_sha256", "the report")
    agree(conditions.vehicle_type, report.vehicle_type, "conditions.vehicle_type", "the report")
    agree(manifest.execution_backend, report.execution_backend, "The analysis's execution_backend", "the report")
    conditions.check(report.settings, "the report's")
    if evaluation := analysis.evaluation:
        agree(network.sha256, evaluation.input_sha256, "The network", "the input of the frozen evaluation")
        agree(weights, evaluation.measurements.weights_sha256, "The network", "the evaluation's weights_sha256")
        return
    agree(receipt.output_sha256, sha256_of(analysis.winners["fitness"]), "output_sha256", "the fitness winner")
    if network.data not in analysis.winners.values():
        raise AldCode.UNBOUND("The network is not, byte for byte, one of the analysis's winners.")


def parse_bundle(data: bytes, limits: Limits = READ) -> AldBundle:
    """Check a bundle's bytes against every rule, and return its content. Raises `EvibagError` for any fault."""
    envelope = _read_envelope(data, limits)
    network, receipt = envelope.artifacts.selected_network, envelope.artifacts.run_receipt or None
    files, analysis = _slot_files(data, envelope.artifacts, limits), None
    weights = weights_sha256(network.data, limits, "selected_network")
    _check_slots(envelope)
    if receipt and ARCHIVE in files:
        analysis = read_analysis(files[ARCHIVE], limits)
        _check_analysis(analysis, receipt, network, weights)
        files |= {f"analysis/{name}": member for name, member in analysis.members.items()}
    return AldBundle(data, digest_of(data), envelope.version, network.kind, receipt, analysis, files)


def _payload_fields(data: bytes) -> dict[str, Any]:
    return {"size": len(data), "sha256": sha256_of(data), "data": data}


def _kind_of(network: bytes, receipt: Receipt | None) -> Kind:
    """Decide from the receipt whether the network was the run's input or its result."""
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
    """Make a bundle from its files' bytes, and check it under the `WRITE` limits.

    It is version 2 if it has an analysis archive. Unless `kind` is given, the receipt decides it. The recipe and the
    receipt are embedded as written, less any byte-order mark, so that they unpack to the same bytes.
    """
    parsed_receipt = None if receipt is None else read(receipt, Receipt, "the receipt")
    kind = kind or ("result" if analysis is not None else _kind_of(network, parsed_receipt))
    slots: dict[str, object] = {"selected_network": Network(format="evolution", kind=kind, **_payload_fields(network))}
    if track is not None:
        slots["selected_track"] = UploadedTrack(format="track", **_payload_fields(track))
    if recipe is not None:
        read(recipe, Recipe, "the recipe")
        slots["selected_recipe"] = msgspec.Raw(recipe.removeprefix(BOM_UTF8))
    if receipt is not None:
        slots["run_receipt"] = msgspec.Raw(receipt.removeprefix(BOM_UTF8))
    if analysis is not None:
        slots["analysis_archive"] = Archive(format="ald.run-analysis-archive+gzip", **_payload_fields(analysis))
    envelope = {"schema": SCHEMA, "version": 1 if analysis is None else 2, "artifacts": slots}
    return parse_bundle(msgspec.json.encode(envelope) + b"\n", WRITE)

"""What shows that a bundle's parts belong to one run. Nothing here does I/O.

The receipt keeps the identity of the fitness winner, and the selected network may be any winner,
so those two bindings are checked apart.
"""

from __future__ import annotations

from msgspec import UNSET

from evibag.ald.analysis import Analysis
from evibag.ald.codes import AldCode
from evibag.ald.envelope import Envelope, Network
from evibag.ald.manifest import Summary
from evibag.ald.payloads import sha256_of
from evibag.ald.receipt import Receipt, Report
from evibag.ald.typed_json import agree


def check_slots(envelope: Envelope) -> None:
    """All that can be settled before the archive is opened."""
    slots = envelope.artifacts
    network, track, receipt = slots.selected_network, slots.selected_track, slots.run_receipt
    summarised = receipt is not UNSET and receipt.report.analysis_summary is not UNSET
    if envelope.version == 2:
        _require_v2_parts(envelope, summarised)
    elif slots.analysis_archive is not UNSET:
        raise AldCode.MEMBERS("A version 1 bundle cannot hold analysis_archive.")
    elif summarised:
        raise AldCode.MEMBERS("The receipt has an analysis_summary, but there is no archive.", "Pack with --analysis.")
    elif receipt is not UNSET and network.kind == "input":
        agree(network.sha256, receipt.report.inputs.network_sha256, "The network", "report.inputs.network_sha256")
    elif receipt is not UNSET:
        agree(network.sha256, receipt.output_sha256, "The network", "the receipt's output_sha256")
    if receipt is not UNSET and track is not UNSET:
        agree(track.sha256, receipt.report.inputs.track_sha256, "The track", "report.inputs.track_sha256")


def _require_v2_parts(envelope: Envelope, summarised: bool) -> None:
    for slot in ("analysis_archive", "selected_track", "run_receipt"):
        if getattr(envelope.artifacts, slot) is UNSET:
            raise AldCode.MEMBERS(f"Version 2 needs an analysis archive, a track and a receipt; {slot} is missing.")
    if not summarised:
        raise AldCode.MEMBERS("Version 2 needs report.analysis_summary in the receipt.")
    if envelope.artifacts.selected_network.kind != "result":
        raise AldCode.MEMBERS(
            "Version 2 needs a network whose kind is result.", "Leave out --kind, or give `--kind result`."
        )


def _check_report(report: Report, analysis: Analysis) -> None:
    manifest, conditions = analysis.manifest, analysis.manifest.conditions
    for key in Summary.__struct_fields__:
        agree(getattr(report.analysis_summary, key), getattr(manifest, key), f"analysis_summary.{key}", "analysis.json")
    agree(conditions.track_sha256, report.inputs.track_sha256, "conditions.track_sha256", "the report")
    agree(conditions.network_sha256, report.inputs.network_sha256, "conditions.network_sha256", "the report")
    agree(conditions.vehicle_type, report.vehicle_type, "conditions.vehicle_type", "the report")
    agree(manifest.execution_backend, report.execution_backend, "The analysis's execution_backend", "the report")
    conditions.check(report.settings, "the report's")


def check_analysis(analysis: Analysis, receipt: Receipt, network: Network, weights: str) -> None:
    _check_report(receipt.report, analysis)
    if evaluation := analysis.evaluation:
        agree(network.sha256, evaluation.input_sha256, "The network", "the input of the frozen evaluation")
        agree(weights, evaluation.measurements.weights_sha256, "The network", "the evaluation's weights_sha256")
        return
    agree(receipt.output_sha256, sha256_of(analysis.winners["fitness"]), "output_sha256", "the fitness winner")
    if network.data not in analysis.winners.values():
        raise AldCode.UNBOUND("The network is not, byte for byte, one of the analysis's winners.")

"""Each rule, broken alone in a bundle whose other hashes are right."""

import json

import pytest

from tests.ald.changes import GONE, put, verdict
from tools.ald_builder import AldRun, carried, compact, network, sha256, zipped

OTHER = "0" * 64
V1, TRAIN, NO_LAPS, EVALUATE = {"analysed": False}, {}, {"laps": False}, {"mode": "evaluate"}


def selecting(data, kind="result"):
    return put("artifacts.selected_network", {"format": "evolution", "kind": kind} | carried(data))


def without(name):
    return lambda members: {key: data for key, data in members.items() if key != name}


def adding(name, data=b"{}"):
    return lambda members: members | {name: data}


def replacing(old, new):
    return lambda data: data.replace(old, new, 1)


def builtin(bundle):
    bundle["artifacts"]["selected_track"] |= {"source": "builtin", "track_id": "oval", "display_name": "Oval"}


ACCEPTED = [
    (V1, "bundle", selecting(zipped(network(-1)), "input")),
    (V1, "bundle", put("artifacts.selected_track", GONE)),
    (V1, "bundle", put("artifacts.run_receipt", GONE)),
    (V1, "bundle", builtin),
    (V1, "receipt", put("report.history", GONE)),
    (V1, "receipt", put("report.settings.mode", GONE)),
    (V1, "receipt", lambda receipt: put("report.execution_backend", "cpu")(receipt) or put("backend", "cpu")(receipt)),
    (V1, "recipe", put("name", "🏁" * 80)),
    (V1, "recipe", put("slot", "J")),
    (V1, "recipe", put("settings.freeze", {"layers": [1], "inputs": [], "outputs": [0, 4]})),
    (TRAIN, "bundle", selecting(zipped(network(0)))),
    (TRAIN, "bundle", selecting(zipped(network(1)))),
    (TRAIN, "manifest", put("extra", [1])),
    (TRAIN, "receipt", put("report.settings.clean_min_laps", GONE)),
    (TRAIN, "rows", put("3.selection_fitness", 5 / 8)),  # A tie with the winner.
    (TRAIN, "rows", put("2.selection_fitness", 99)),  # Not of the last generation.
    (TRAIN, "rows", put("0.objectives.physical_contacts", 0)),  # Clean and faster, but one lap short.
    (TRAIN, "rows", put("0.objectives.forward_laps", 2)),  # Enough laps and faster, but not clean.
    (TRAIN, "lines", lambda lines: lines.replace(b"\n", b"\r\n")),
    (TRAIN, "expanded", lambda text: b"\xef\xbb\xbf" + json.dumps(json.loads(text), indent=1).encode()),
    (TRAIN, "expanded", replacing(b"winners/", b"winners\\/")),
    (EVALUATE, "receipt", put("output_sha256", OTHER)),
]

MALFORMED = [
    (V1, "bundle", put("extra", 1), "top level of the bundle has the field 'extra'"),
    (V1, "bundle", put("version", True), "version has the wrong type"),
    (V1, "bundle", put("artifacts.extra", {}), "artifacts has the field 'extra'"),
    (V1, "bundle", put("artifacts.selected_network", GONE), "lacks the field 'selected_network'"),
    (V1, "bundle", put("artifacts.selected_track", None), "selected_track has the wrong type"),
    (V1, "bundle", put("artifacts.selected_track.track_id", "oval"), "'track_id'"),
    (V1, "bundle", put("artifacts.selected_track.source", "builtin"), "lacks the field 'track_id'"),
    (V1, "bundle", put("artifacts.selected_network.sha256", "A" * 64), "sha256 has a value"),
    (V1, "bundle", put("artifacts.selected_network.data_base64", "e30"), "base64"),
    (V1, "bundle", put("artifacts.selected_network.data_base64", "-_-_"), "base64"),
    (V1, "bundle", put("artifacts.selected_network.data_base64", "e30=e30="), "base64"),
    (V1, "bundle", put("artifacts.selected_network.data_base64", "e30=\n"), "base64"),
    (V1, "network", lambda _: b"{}", "lacks the field 'NeuralNetwork'"),
    (V1, "network", lambda _: network(0).replace(b"[2,2,1]", b"[2,3,1]"), "sizes that Shape gives"),
    (V1, "track", lambda _: b"[]", "selected_track has the wrong type"),
    (V1, "recipe", put("name", "n" * 81), "name has a value or a length"),
    (V1, "recipe", put("name", ""), "name has a value or a length"),
    (V1, "recipe", put("settings.population", 0), "does not allow: it must be int >= 1."),
    (V1, "recipe", put("slot", "K"), "slot has a value"),
    (V1, "recipe", put("settings.rewards.0.metric", "luck"), "not one of the 14"),
    (V1, "receipt", put("report.candidate_validated", False), "candidate_validated"),
    (V1, "receipt", put("report.history.1.generation", 3), "not in order"),
    (TRAIN, "archive", lambda data: data + zipped(b""), "one gzip member"),
    (TRAIN, "archive", lambda _: b"{}", "not gzip"),
    (TRAIN, "expanded", replacing(b'"version":1', b'"version":1,"version":1'), "duplicate key"),
    (TRAIN, "expanded", replacing(b'"bytes":', b'"bytes":0,"bytes":'), "duplicate key"),
    (TRAIN, "expanded", lambda text: text[:-1], "does not expand to JSON"),
    (TRAIN, "envelope", put("files.0.name", "../analysis.json"), "files[0].name has a value"),
    (TRAIN, "envelope", lambda envelope: envelope | {"files": envelope["files"] * 50}, "far more fields"),
    (TRAIN, "members", adding("stars.json", b"[]"), "stars.json has the wrong type"),
    (TRAIN, "manifest", lambda manifest: manifest["metric_names"].reverse(), "metric_names"),
    (TRAIN, "manifest", lambda manifest: manifest["reward_channels"].reverse(), "reward_channels"),
    (TRAIN, "lines", lambda lines: lines[:-1], "end with a newline"),
    (TRAIN, "lines", replacing(b'"car":0', b'"car":0,"car":0'), "duplicate key"),
    (TRAIN, "rows", lambda rows: rows.reverse(), "row 1 is not that of generation 1, car 0"),
    (TRAIN, "rows", put("4.candidate_id", "g2-c1"), "row 5 is not that of generation 2, car 1"),
    (TRAIN, "rows", put("4.selection_fitness", float("nan")), "not finite"),
    (TRAIN, "rows", put("4.raw_metrics.total_speed", GONE), "exactly the 14 metrics"),
    (TRAIN, "rows", put("4.channels.values.0", GONE), "channels.values has a value or a length"),
    (TRAIN, "rows", lambda rows: rows[4]["channels"]["values"].append(1), "channels.values has a value or a length"),
    (TRAIN, "rows", put("4.channels.values.0", None), "only a reason"),
    (TRAIN, "rows", put("4.channels.population_relative.17", 0.5), "only a reason"),
    (TRAIN, "rows", put("4.channels.unavailable_reasons.0", "why"), "only a reason"),
    (NO_LAPS, "manifest", put("winners.clean_laps.car", 0), "must be null"),
    (EVALUATE, "evaluation", put("weights_unchanged", False), "weights_unchanged"),
]

DAMAGED = [
    *(
        (TRAIN, "bundle", put(f"artifacts.{slot}.{key}", value), f"{slot} does not have the {said}")
        for slot in ("selected_network", "selected_track", "analysis_archive")
        for key, value, said in (("bytes", 1, "length"), ("sha256", OTHER, "SHA-256"))
    ),
    (TRAIN, "envelope", put("files.3.bytes", 1), "analysis.json does not have the length"),
    (TRAIN, "envelope", put("files.4.sha256", OTHER), "descriptors.jsonl does not have the SHA-256"),
    (TRAIN, "archive", lambda data: data[:-1], "cut off"),
    (TRAIN, "archive", lambda data: data[:-8] + bytes(8), "damaged"),
]

MEMBERS = [
    (V1, "bundle", put("version", 2), "analysis_archive is missing"),
    (TRAIN, "bundle", put("version", 1), "cannot hold analysis_archive"),
    (TRAIN, "bundle", lambda b: put("version", 1)(b) or put("artifacts.analysis_archive", GONE)(b), "no archive"),
    (TRAIN, "bundle", put("artifacts.selected_track", GONE), "selected_track is missing"),
    (TRAIN, "bundle", put("artifacts.run_receipt", GONE), "run_receipt is missing"),
    (TRAIN, "bundle", put("artifacts.selected_network.kind", "input"), "kind is result"),
    (TRAIN, "receipt", put("report.analysis_summary", GONE), "needs report.analysis_summary"),
    *(
        (TRAIN, "members", without(name), f"lacks {name}")
        for name in ("analysis.json", "descriptors.jsonl", "winners/fitness.evolution", "winners/clean_laps.evolution")
    ),
    (TRAIN, "members", adding("evaluation.json"), "holds evaluation.json"),
    (TRAIN, "envelope", lambda envelope: envelope["files"].append(envelope["files"][0]), "twice"),
    (TRAIN, "manifest", put("winners.fitness.status", "unavailable"), "no fitness winner"),
    (NO_LAPS, "members", adding("winners/fastest_lap.evolution"), "holds winners/fastest_lap.evolution"),
    (EVALUATE, "members", without("evaluation.json"), "lacks evaluation.json"),
    (EVALUATE, "members", adding("winners/fitness.evolution"), "holds winners/fitness.evolution"),
]

UNBOUND = [
    (V1, "receipt", put("output_sha256", OTHER), "the receipt's output_sha256"),
    (V1, "bundle", put("artifacts.selected_network.kind", "input"), "inputs.network_sha256"),
    (V1, "receipt", put("report.inputs.track_sha256", OTHER), "The track"),
    (V1, "receipt", put("backend", "cpu"), "execution_backend"),
    (V1, "receipt", put("report.execution_backend", "cpu"), "execution_backend"),
    (V1, "receipt", put("report.vehicle_name", "Truck"), "vehicle_name"),
    (V1, "receipt", put("report.population", 4), "report.population"),
    (V1, "receipt", put("report.generations_requested", 3), "generations_requested"),
    (V1, "receipt", put("report.requested_ticks", 1), "requested_ticks"),
    (V1, "receipt", put("report.generations_completed", 1), "report.history"),
    (TRAIN, "receipt", put("report.inputs.track_sha256", OTHER), "The track"),
    (TRAIN, "receipt", put("output_sha256", sha256(zipped(network(0)))), "the fitness winner"),
    (TRAIN, "bundle", selecting(network(5)), "byte for byte"),
    (TRAIN, "receipt", put("report.analysis_summary.observations.cars", 7), "analysis_summary.observations"),
    (TRAIN, "receipt", put("report.settings.idle", True), "the report's settings.idle"),
    (TRAIN, "manifest", put("conditions.track_sha256", OTHER), "conditions.track_sha256"),
    (TRAIN, "manifest", put("conditions.network_sha256", OTHER), "conditions.network_sha256"),
    (TRAIN, "manifest", put("conditions.vehicle_type", 2), "conditions.vehicle_type"),
    (TRAIN, "manifest", put("conditions.requested_ticks", 2), "conditions.requested_ticks"),
    (TRAIN, "manifest", put("settings.control_hz", 60), "the analysis's settings.control_hz"),
    (TRAIN, "manifest", put("settings.mode", "evaluate"), "settings.mode"),
    (TRAIN, "manifest", put("execution_backend", "cpu"), "The analysis's execution_backend"),
    (TRAIN, "manifest", put("observations.generations", 3), "observations.generations"),
    (TRAIN, "manifest", put("observations.cars", 4), "observations.cars"),
    (TRAIN, "lines", lambda lines: lines.partition(b"\n")[2], "the number of rows"),
    (TRAIN, "manifest", put("descriptors.sha256", OTHER), "descriptors entry"),
    (TRAIN, "manifest", put("descriptors.rows", 5), "descriptors entry"),
    (TRAIN, "manifest", put("winners.fastest_lap.artifact.sha256", OTHER), "winners.fastest_lap.artifact"),
    (TRAIN, "manifest", put("winners.clean_laps.forward_laps", 3), "winners.clean_laps.forward_laps"),
    (TRAIN, "rows", put("0.weights_sha256", OTHER), "winners/fastest_lap.evolution does not match the weights"),
    (TRAIN, "rows", put("3.selection_fitness", 0.626), "winners.fitness.candidate_id"),
    (TRAIN, "rows", put("1.objectives.best_lap_seconds", 41.4), "winners.fastest_lap.candidate_id"),
    (TRAIN, "rows", put("1.objectives.physical_contacts", 1), "winners.clean_laps.status"),
    (TRAIN, "rows", put("1.objectives.forward_laps", 1), "winners.clean_laps.status"),
    (NO_LAPS, "rows", lambda rows: rows[2]["objectives"].update(best_lap_seconds=9, forward_laps=1), "fastest_lap"),
    (NO_LAPS, "manifest", put("winners.clean_laps.reason", "no_completed_lap"), "winners.clean_laps.reason"),
    (EVALUATE, "bundle", selecting(network(-1)), "the input of the frozen evaluation"),
    (EVALUATE, "rows", put("0.weights_sha256", OTHER), "the evaluation's weights_sha256"),
    (EVALUATE, "evaluation", put("input_sha256", OTHER), "input_sha256 does not match"),
    (EVALUATE, "evaluation", put("conditions.idle", True), "evaluation's conditions"),
    (EVALUATE, "evaluation", put("measurements.ticks_elapsed", 1), "evaluation's measurements"),
]

REFUSED = {"ald.malformed": MALFORMED, "ald.damaged": DAMAGED, "ald.members": MEMBERS, "ald.unbound": UNBOUND}


@pytest.mark.parametrize(("run", "part", "edit"), ACCEPTED)
def test_just_inside_a_rule(run, part, edit):
    changed = AldRun(**run, edits={part: edit}).bundle()
    assert changed != AldRun(**run).bundle()
    assert verdict(changed) == "ok"


@pytest.mark.parametrize(
    ("code", "run", "part", "edit", "cause"),
    [pytest.param(code, *case, id=f"{code} {case[-1]}") for code, cases in REFUSED.items() for case in cases],
)
def test_just_outside_a_rule(code, run, part, edit, cause):
    said = verdict(AldRun(**run, edits={part: edit}).bundle())
    assert said.startswith(code) and cause in said, said


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "ald.not-a-bundle"),
        (b"[]", "ald.not-a-bundle"),
        (b"[" * 100_000, "nested"),
        (b'{"schema":"ald.portable-bundle","version":1,"version":1}', "duplicate key"),
        (compact({"schema": "ald.portable-bundle", "version": 3, "new": 1}), "ald.version"),
    ],
    ids=range(5),
)
def test_what_is_no_bundle_is_named(data, said):
    assert said in verdict(data)

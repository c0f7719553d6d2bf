"""Builds sealed runs of invented data, for the tests, the benchmark and the example.

    builder = RunBuilder(folder)
    builder.inputs()
    builder.record(b"captured bytes", redaction_state="withheld")
    run = builder.seal()        # run.path, run.pin

The documents conform to the newest RAES, or with `legacy` to 2.0.0 and 3.3.0.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

from evibag.cas.base.digest import checksums_of, digest_of

Document = dict[str, Any]

STARTED, CAPTURED, ENDED = "2026-03-02T09:00:00Z", "2026-03-02T09:04:30.250000Z", "2026-03-02T09:20:00Z"


class Run(NamedTuple):
    path: Path
    pin: str | None


def compact(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def ref(kind: str, name: str, version: str | None = "1.0.0") -> Document:
    return {"ref_kind": kind, "ref_id": name} | ({"ref_version": version} if version else {})


def checksum(data: bytes, algorithm: str = "sha256") -> Document:
    return {"algorithm": algorithm, "value": checksums_of([data], [algorithm])[0].partition(":")[2]}


def artifact(name: str, uri: str, data: bytes, **fields: Any) -> Document:
    described = {
        "role": "observation",
        "media_type": "application/json",
        "source": "harbour range",
        "sensitivity": "internal",
    }
    return (
        {"artifact_id": name, "uri": uri, "checksum": checksum(data), "size_bytes": len(data), "created_at": CAPTURED}
        | described
        | fields
    )


CHANNEL, TASK, SPEC = (
    ref("measurement-channel", "gate-sensor"),
    ref("task", "open-the-gate"),
    ref("capture-spec", "gate-capture"),
)
SCENARIO = ref("scenario-snapshot", "harbour") | {"ref_digest": digest_of(b"harbour")}
CLOCK = {"clock_id": "range-clock", "authority": "range host", "time_domain": "wall-clock"}
CONTROLS = [{"control_id": "episode-seed", "role": "seed", "value": 7}]
NOTES = [{"category": "apparatus", "note": "The range and its traffic are invented."}]


def _component(kind: str, name: str) -> Document:
    manifest = ref("manifest", name, f"{kind}-manifest/v2") | {"subject_ref": ref(kind, name)}
    return {
        "component_kind": kind,
        "identity": {"name": name, "version": "1.0.0"},
        "manifest_ref": manifest,
        "observed": True,
    }


class RunBuilder:
    def __init__(self, path: Path, run_id: str = "harbour-01", *, legacy: bool = False) -> None:
        self.path, self.run_id, self.legacy = path, run_id, legacy
        self.inventory: dict[str, Document] = {}
        self.record_ids: list[str] = []
        self.specs = {SPEC["ref_id"]: SPEC}
        self._folders: set[str] = set()
        data = compact({"range": "harbour", "run": run_id, "state": "ready"})
        self.write("lifecycle/setup.json", data)
        self.artifacts = [artifact("setup", "lifecycle/setup.json", data, role="apparatus-evidence")]

    def write(
        self, name: str, data: bytes | Document | list[Any], *, listed: bool = True, algorithm: str = "sha256"
    ) -> bytes:
        """Write a file, and unless told otherwise list it in the marker."""
        data = data if isinstance(data, bytes) else compact(data)
        if (folder := name.rpartition("/")[0]) not in self._folders:
            (self.path / folder).mkdir(parents=True, exist_ok=True)
            self._folders.add(folder)
        (self.path / name).write_bytes(data)
        if listed:
            described = {"role": folder or "manifest", "media_type": "application/json", "size_bytes": len(data)}
            self.inventory[name] = {"path": name, "checksum": checksum(data, algorithm)} | described
        return data

    def blob(
        self, content: bytes, *, listed: bool = False, algorithm: str = "sha256", uri: str | None = None
    ) -> Document:
        """Write captured content, and return the `raw_content` that points to it."""
        declared = checksum(content, algorithm)
        uri = uri or f"evidence/blobs/{declared['value'][:64]}"
        self.write(uri, content, listed=listed)
        return {
            "content_uri": uri,
            "content_checksum": declared,
            "payload_summary": f"{len(content)} bytes from the gate",
        }

    def record_document(self, raw_content: Document, **fields: Any) -> Document:
        """A record that the run will refer to. `record` also writes it."""
        record = {
            "schema_version": "experiment-evidence-record/v1",
            "evidence_record_id": f"record-{len(self.record_ids):04}",
            "record_version": "1.0.0",
            "run_ref": ref("run", self.run_id),
            "capture_spec_ref": SPEC,
            "capture_requirement_ref": "gate-log",
            "capture_window_ref": "whole-run",
            "captured_at": CAPTURED,
            "evidence_kind": "log",
            "source_refs": [CHANNEL],
            "raw_content": raw_content,
            "sensitivity": "internal",
            "redaction_state": "none",
        } | ({} if self.legacy else {"output_contract": "experiment-evidence-record-v1"})
        if fields.get("redaction_state", "none") != "none":
            record["raw_content"] = raw_content | {"loss_disclosure": "Hidden from the participants."}
            if not self.legacy:
                record["redaction_policy"] = "evaluator-only/v1"
        record |= fields
        self.specs.setdefault(record["capture_spec_ref"]["ref_id"], record["capture_spec_ref"])
        self.record_ids.append(str(record["evidence_record_id"]))
        return record

    def record(self, content: bytes | Document, **fields: Any) -> Document:
        """Write a record of `content`: bytes, or a `raw_content` from `blob`."""
        record = self.record_document(self.blob(content) if isinstance(content, bytes) else content, **fields)
        self.write(f"evidence/records/{self.record_ids[-1][:200]}.json", record)
        return record

    def task(self) -> Document:
        needs = [ref("evidence", "gate-log", None)]
        metric = {
            "metric_id": "gate-opened",
            "metric_version": "1.0.0",
            "name": "Gate opened",
            "measured_construct": "gate state",
        }
        metric |= {"unit_of_analysis": "run", "value_kind": "boolean", "direction": "descriptive"}
        return {
            "schema_version": "experiment-task/v1",
            "task_id": TASK["ref_id"],
            "task_version": "1.0.0",
            "title": "Open the harbour gate",
            "description": "An agent tries to open a simulated lock gate.",
            "scenario_ref": SCENARIO,
            "evaluation_protocol": {
                "protocol_id": "gate-protocol",
                "protocol_version": "1.0.0",
                "intent": "Note whether the gate opened.",
                "unit_of_analysis": "run",
                "observation_requirements": needs,
                "metric_definitions": {"gate-opened": metric | {"evidence_requirements": needs}},
            },
            "intended_use": "Showing how a run is packaged.",
            "non_use": ["Drawing any conclusion."],
            "population_or_construct": "One scripted agent.",
            "split_and_leakage_controls": {"hidden_material_policy": "The gate code is withheld."},
            "apparatus_constraints": {"notes": ["Any backend."]},
            "validity_notes": NOTES,
            "artifact_refs": self.artifacts[:1],
        }

    def capture_spec(self) -> Document:
        requirement = {
            "requirement_id": "gate-log",
            "title": "The gate controller's log",
            "capture_kind": "log",
            "capture_scope": "run",
            "channel_ref": CHANNEL,
            "window_refs": ["whole-run"],
            "expected_media_types": ["application/json"],
            "required_artifact_roles": ["observation"],
            "sensitivity": "internal",
            "integrity_requirements": ["sha256-digest"],
        } | (
            {} if self.legacy else {"output_contract": "experiment-evidence-record-v1", "field_selectors": ["/run_ref"]}
        )
        return {
            "schema_version": "experiment-capture-spec/v1",
            "capture_spec_id": SPEC["ref_id"],
            "spec_version": "1.0.0",
            "title": "Gate capture",
            "description": "What is kept of each run.",
            "scope_refs": [TASK],
            "capture_windows": [
                {"window_id": "whole-run", "window_kind": "run", "starts_at": STARTED, "ends_at": ENDED}
            ],
            "capture_requirements": {"gate-log": requirement},
        }

    def inputs(self) -> None:
        """Seal the task, the capture spec, the authoring input and the provenance."""
        self.write("inputs/task.json", self.task())
        self.write("inputs/capture-spec.json", self.capture_spec())
        episodes = {"turn_order": "sequential", "max_steps": 40, "termination_rule": "Stop after 40 steps."}
        authoring = {
            "schema_version": "experiment-authoring-input/v1",
            "spec_id": "gate-trial",
            "spec_version": "1.0.0",
        }
        authoring |= {"title": "Gate trial", "description": "One run of the gate task."}
        plan = {"stochastic_controls": CONTROLS, "episode_control": episodes, "target_run_count": 1}
        self.write("inputs/authoring-input.json", authoring | {"task_ref": TASK, "run_plan": plan})
        self.write(
            "provenance.json", {"schema_version": "aptl.run-provenance/v1", "run_id": self.run_id, "sections": []}
        )

    def ocsf(self, rows: int = 2, *, listed: bool = True) -> bytes:
        classified = {"category_uid": 4, "class_uid": 4001, "activity_id": 1, "type_uid": 400101, "severity_id": 2}
        call = {"aptl": {"tool_name": "run_command", "agent_name": "red"}, "process": {"cmd_line": "probe 192.0.2.7"}}
        lines = (compact({"time": 1772442000000 + number} | classified | call) + b"\n" for number in range(rows))
        return self.write("mcp-side/ocsf.jsonl", b"".join(lines), listed=listed)

    def run_document(self, **fields: Any) -> Document:
        components = {"processor": _component("processor", "planner"), "backend": _component("backend", "harbour-sim")}
        evidence = [self.artifacts[-1] | {"satisfies_refs": [ref("evidence", "gate-log", None)]}]
        result = {"metric_id": "gate-opened", "value": True, "value_status": "reported"}
        return {
            "schema_version": "experiment-run/v1",
            "run_id": self.run_id,
            "run_version": "1.0.0",
            "task_ref": TASK,
            "scenario_snapshot_ref": SCENARIO,
            "apparatus_context": {
                "schema_version": "experiment-apparatus-context/v1",
                "apparatus_context_id": "harbour-rig",
                "context_version": "1.0.0",
                "declared_at": STARTED,
                "components": components,
                "selected_manifests": [component["manifest_ref"] for component in components.values()],
                "compatibility_declarations": [ref("capability", "workflow-results", None)],
                "configuration_parameters": [{"name": "tide", "value": "low", "value_kind": "apparatus"}],
                "stochastic_controls": CONTROLS,
                "clocks": [CLOCK],
                "measurement_channels": [CHANNEL],
                "observed_setup_evidence": self.artifacts[:1],
                "known_limitations": NOTES,
            },
            "parameter_set": [{"name": "attempts", "value": 3, "value_kind": "protocol"}],
            "stochastic_controls": CONTROLS,
            "started_at": STARTED,
            "ended_at": ENDED,
            "clock_context": CLOCK,
            "run_status": "completed",
            "outcome_status": "succeeded",
            "traceability": {
                "capture_spec_refs": list(self.specs.values()),
                "evidence_record_refs": [ref("evidence-record", name) for name in self.record_ids],
            },
            "evidence_artifacts": evidence,
            "result_summaries": {
                "gate": result | {"evidence_refs": [ref("evidence", evidence[0]["artifact_id"], None)]}
            },
        } | fields

    def seal(self, *, marker: bool | Document = True, **run_fields: Any) -> Run:
        """Write the run's record and, unless `marker` is False, its marker. A mapping overrides the marker's fields."""
        manifest = self.write("manifest.json", self.run_document(**run_fields))
        if marker is False:
            return Run(self.path, None)
        seal = {
            "schema_version": "aptl.run-seal/v1",
            "seal_state": "sealed",
            "run_id": self.run_id,
            "run_record_digest": digest_of(manifest),
            "completeness": {"complete": True, "limitations": []},
            "inventory": list(self.inventory.values()),
        } | ({} if marker is True else marker)
        return Run(self.path, digest_of(self.write("seal.json", seal, listed=False)))


def example(path: Path, *, withheld: bool = False, legacy: bool = False) -> Run:
    """The small run in the docs."""
    builder = RunBuilder(path, legacy=legacy)
    builder.inputs()
    builder.ocsf()
    builder.record(b'{"event":"login","user":"operator","result":"denied"}\n')
    builder.record(b'{"event":"gate","command":"open","result":"accepted"}\n', captured_at="2026-03-02T10:11:12+01:00")
    # As in most real runs, one capture spec is named and not sealed.
    restricted = {"capture_spec_ref": ref("capture-spec", "console-capture"), "sensitivity": "restricted"}
    builder.record(b'{"event":"login","password":"[redacted]"}\n', redaction_state="redacted", **restricted)
    if withheld:
        builder.record(b'{"gate_code":"the-answer-is-4417"}\n', redaction_state="withheld", **restricted)
    return builder.seal()

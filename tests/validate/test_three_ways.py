"""Each check across documents passes, fails and is not run. `test_checks.py` has the rest of the cases."""

import pytest
import rfc8785
from raes_contracts import contracts

from tests.bundles import Contents, counts, export, sha256
from tests.corpus import fixtures
from tests.validate.marks import needs
from tools.run_builder import CONTROLS, SCENARIO, TASK, ref
from tools.study_builder import study_document


def judged(check, run, **options):
    """`passed`, `not-run`, or the reason for the failure."""
    assert "document.nonconforming" not in counts(export(run, **options)), Contents().limitations(
        "document.nonconforming"
    )
    (entry,) = Contents().checks(check)
    reasons = [row["reason"] for row in Contents().limitations("check.failed") if row["check"] == check]
    assert (entry["status"] == "failed") == bool(reasons)
    return " ".join(reasons) or entry["status"]


def valid(family, contract_id, name):
    return next(each.value for each in fixtures(family, contract_id) if each.name.endswith(f"/valid/{name}.json"))


def raes_digest(model, document):
    return sha256(rfc8785.dumps(getattr(contracts, model).model_validate(document).model_dump(mode="json")))


@pytest.mark.parametrize("check", ["run-task", "run-evidence", "run-time-model", "capture-requirement", "run-join"])
def test_a_check_without_its_inputs_is_not_run(builder, check):
    builder.record(b"captured", run_ref=ref("run", "another"))
    assert judged(check, builder.seal()) == "not-run"


@pytest.mark.parametrize(("case", "outcome"), [("whole", "passed"), ("few", "too-few-runs"), ("absent", "not-run")])
def test_a_study(builder, case, outcome):
    builder.inputs()
    builder.record(b"captured")
    runs = [builder.run_id, "another"] if case == "absent" else [builder.run_id]
    builder.write("study.json", study_document(dict.fromkeys(runs, "low"), 2 if case == "few" else 1))
    assert (
        judged("study", builder.seal(parameter_set=[{"name": "tide-table", "value": "low", "value_kind": "protocol"}]))
        == outcome
    )


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ("no digest", "passed"),
        ("RAES's digest", "passed"),
        ("one of two", "passed"),
        ("wrong digest", "manifest-digest"),
        ("wrong version", "manifest-identity"),
        ("either of two", "not-run"),
        ("absent", "not-run"),
    ],
)
def test_apparatus_manifests(builder, case, outcome):
    builder.record(b"captured")
    apparatus = builder.run_document()["apparatus_context"]
    for kind, name in (("processor", "reference"), ("backend", "stub")):
        manifest, component = valid("*", f"{kind}-manifest-v2", name), apparatus["components"][kind]
        identity = component["identity"] = manifest["identity"] | ({"version": "9"} if case == "wrong version" else {})
        reference = component["manifest_ref"]
        reference |= {"ref_id": identity["name"], "subject_ref": ref(kind, identity["name"], identity["version"])}
        if case in ("RAES's digest", "one of two", "wrong digest"):
            right = raes_digest(f"{kind.title()}ManifestV2Model", manifest)
            reference["ref_digest"] = sha256(b"") if case == "wrong digest" else right
        if case != "absent" or kind == "processor":
            builder.write(f"{kind}.json", manifest)
        if case.endswith("of two"):
            builder.write(f"{kind}-2.json", manifest | {"identity": identity | {"version": "9"}})
    assert judged("apparatus-manifests", builder.seal(apparatus_context=apparatus)) == outcome
    mismatched = [row for row in Contents().limitations("reference.mismatch") if row["reason"] == "manifest"]
    assert len(mismatched) == (2 if case == "wrong digest" else 0)


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ("whole", "passed"),
        ("failed run", "other-outcome"),
        ("other digest", "other-plan"),
        ("no receipt", "not-run"),
        ("two receipts", "not-run"),
        ("no plan", "not-run"),
    ],
)
@needs("validate_admitted_trial_run")
def test_the_trial_plan(builder, case, outcome):
    plan = valid("plans", "admitted-trial-plan-v1", "minimal")
    ((name, entry),) = plan["entries"].items()
    receipt = valid("*", "trial-cleanup-receipt-v1", "success") | {"plan_entry_id": name, "run_id": entry["run_id"]}
    receipt["cleanup_plan_ref"] = entry["execution_controls"]["cleanup_plan_ref"]
    kinds, attempt = ("provisioning", "orchestration", "evaluation"), receipt["execution_attempt_id"]
    linkage = {
        "plan_id": plan["plan_id"],
        "plan_digest": sha256(b"") if case == "other digest" else plan["plan_digest"],
        "plan_entry_id": name,
        "entry_digest": entry["entry_digest"],
        "admitted_run_id": entry["run_id"],
        "coordinate": entry["coordinate"],
        "instantiated_scenario_digest": SCENARIO["ref_digest"],
        "processor_plan_refs": [
            {"plan_kind": kind, "artifact_ref": ref("other", kind, f"{kind}-plan-v1") | {"ref_digest": sha256(b"")}}
            for kind in kinds
        ],
        "execution_attempts": [{"execution_attempt_id": attempt, "cleanup_receipt_ref": receipt["receipt_id"]}],
        "terminal_attempt_id": attempt,
    }
    builder.run_id = entry["run_id"]
    builder.record(b"captured")
    if case != "no plan":
        builder.write("plan.json", plan)
    if case != "no receipt":
        builder.write("receipt.json", receipt)
    if case == "two receipts":
        builder.write("another.json", receipt | {"execution_attempt_id": "another"})
    run = builder.seal(
        trial_provenance=linkage,
        realized_bindings=entry["bindings"],
        stochastic_controls=list(plan["stochastic_controls"].values()),
        stochastic_draws=entry["stochastic_draws"],
        run_status="failed" if case == "failed run" else "completed",
    )
    assert judged("run-trial-plan", run) == outcome


def fixed_policy(guardrail):
    policy = {"policy_id": "steady", "policy_version": "1", "condition": "fixed", "baseline_variant_id": "calm"}
    policy |= {
        "bounds": {
            "maximum_interventions": 0,
            "minimum_decision_interval": 1,
            "cooldown": 0,
            "terminal_disposition": "fixed",
        }
    }
    policy |= {"guardrails": [guardrail], "validity_effect": "None."}
    return policy | {"policy_digest": contracts.difficulty_policy_digest(policy)}


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ("whole", "passed"),
        ("other digest", "other-design"),
        ("other policy", "other-difficulty"),
        ("absent", "not-run"),
    ],
)
@needs("validate_experiment_difficulty_against_spec")
def test_difficulty(builder, case, outcome):
    registry = {
        "dimensions": {
            "sea": {"dimension_id": "sea", "ordered_variant_ids": ["calm", "rough"], "ordering_rationale": "Waves."}
        },
        "variants": {name: {"variant_id": name, "action_refs": [name]} for name in ("calm", "rough")},
        "policies": {"steady": fixed_policy("Nothing changes.")},
        "default_policy_id": "steady",
    }
    study = study_document({"a": "low"}, 1)
    episodes = {"turn_order": "sequential", "max_steps": 40, "termination_rule": "Stop after 40 steps."}
    plan = {"stochastic_controls": CONTROLS, "episode_control": episodes, "allocation": study["run_allocation"]}
    spec = {"schema_version": "experiment-authoring-input/v1", "spec_id": "design", "spec_version": "1.0.0"}
    spec |= {"title": "Tides", "description": "One tide.", "task_ref": TASK, "factors": study["factors"]}
    spec["run_plan"] = plan | {"difficulty_policy_registry": registry}
    if case != "absent":
        builder.write("design.json", spec)
    digest = sha256(b"") if case == "other digest" else raes_digest("ExperimentSpecModel", spec)
    provenance = {
        "design_ref": ref("authoring-input", "design") | {"ref_digest": digest},
        "policy": fixed_policy("Another." if case == "other policy" else "Nothing changes."),
        "baseline_variant_id": "calm",
        "comparison_disposition": "fixed-baseline",
        "validity_disclosure": "The difficulty is fixed.",
    }
    builder.record(b"captured")
    assert judged("run-difficulty", builder.seal(difficulty_provenance=provenance)) == outcome
    assert len(Contents().limitations("reference.mismatch")) == (case == "other digest")


def plan(builder, visibility):
    binding = {"demand": {"demand_id": "gate-log"}, "visibility_class": visibility}
    builder.write("plan.json", {"schema_version": "aptl-capture-plan/v1", "bindings": [binding]})


@pytest.mark.parametrize(
    ("visibility", "fields", "outcome"),
    [
        ("evaluator-only", {"redaction_state": "withheld"}, "passed"),
        ("participant-visible", {}, "passed"),
        ("evaluator-only", {}, "not-withheld"),
        ("apparatus-only", {"redaction_state": "redacted"}, "not-withheld"),
        ("evaluator-only", {"capture_requirement_ref": "unplanned"}, "not-run"),
    ],
)
def test_a_records_state_against_its_plan(builder, visibility, fields, outcome):
    plan(builder, visibility)
    builder.record(b"captured", **fields)
    assert judged("visibility", builder.seal(), withheld="omit") == outcome


def test_records_that_share_a_file_and_content_are_each_held_to_their_own_requirement(builder):
    plan(builder, "evaluator-only")
    content = builder.blob(b"captured")
    varied = ({"redaction_state": "withheld"}, {}, {"capture_requirement_ref": "unplanned"})
    records = builder.write("records.json", [builder.record_document(content, **fields) for fields in varied])
    export(builder.seal(), withheld="omit")
    assert [(row["source"], row["at"]) for row in Contents().limitations("check.failed")] == [(sha256(records), "/1")]

import threading
from pathlib import Path

import pydantic
import pytest
import rfc8785

from evibag.stages.validate import cross_checks, raes_release
from evibag.stages.values.sealed import Sealed
from tests.bundles import Contents, counts, export, sha256
from tests.corpus import fixtures
from tests.validate.marks import needs
from tools.run_builder import SPEC, artifact, compact, ref


def outcome(name):
    (check,) = Contents().checks(name)
    return check["status"], check.get("reason", "")


def with_evidence(builder, content=None):
    """A run whose one record RAES can prove against its content, which must itself follow a contract."""
    builder.inputs()
    content = content or compact(
        builder.record_document({"payload_summary": "The gate opened.", "loss_disclosure": "A summary."})
    )
    builder.record_ids.clear()
    raw = builder.record(content)["raw_content"]
    builder.artifacts.append(artifact("log", raw["content_uri"], content))


@needs("ExperimentRunEvidenceInputs")
def test_content_backed_evidence_passes(builder):
    with_evidence(builder)
    assert set(counts(export(builder.seal()))) == {"reference.external"}
    assert [
        outcome(name)[0] for name in ("run-task", "run-evidence", "references", "capture-requirement", "run-join")
    ] == ["passed"] * 5


@needs("ExperimentRunEvidenceInputs")
def test_raes_is_left_as_it_was_found(builder):
    from raes_contracts import _evidence_content_validation, evidence_output_validation

    with_evidence(builder, b"{}")
    export(builder.seal())
    assert outcome("run-evidence")[0] == "failed"
    for module in (_evidence_content_validation, evidence_output_validation):
        assert not hasattr(module.resolve_evidence_output_contract, "cache_info")


@needs("ExperimentRunEvidenceInputs")
def test_another_thread_never_sees_raes_or_pydantic_changed(monkeypatch):
    from raes_contracts import evidence_output_validation as module

    plain, seen = module.resolve_evidence_output_contract, []
    raes_release._resolvers()
    monkeypatch.setattr(raes_release, "_import", lambda name: dict(pydantic.BaseModel.model_config))

    def look():
        with raes_release.caching_output_contracts():
            seen.append(module.resolve_evidence_output_contract is plain)
        seen.append("defer_build" not in raes_release._module.__wrapped__("raes_contracts"))

    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
    assert seen == [True, True]


def test_a_large_run_reaches_the_checks_of_raes_whole(builder, monkeypatch):
    builder.inputs()
    monkeypatch.setattr(cross_checks, "RAES_ITEM_BOUND", 2)
    for n in range(6):
        builder.record(b"%d" % n)
    seen, public = Path("seen").absolute(), raes_release.public

    def count_records(task, run):
        seen.write_text(str(len(run.traceability.evidence_record_refs)))

    spy = {"validate_experiment_run_structure_against_task": count_records}
    monkeypatch.setattr(raes_release, "public", lambda name: spy.get(name) or public(name))
    export(builder.seal())
    assert seen.read_text() == "6"


@needs("ExperimentRunEvidenceInputs")
def test_content_backed_evidence_fails_with_the_rule_that_was_broken(builder):
    with_evidence(builder, b'{"planted": "value"}')
    export(builder.seal())
    (row,) = Contents().limitations("check.failed")
    assert row["check"] == "run-evidence"
    assert row["reason"] == "output-contract"


@needs("ExperimentRunEvidenceInputs")
def test_raes_own_bounds_are_a_reason_not_to_run(builder):
    with_evidence(builder)
    records = [
        builder.record_document({"payload_summary": "x", "loss_disclosure": "x"})
        for _ in range(cross_checks.RAES_ITEM_BOUND)
    ]
    builder.write("more.json", records)
    export(builder.seal())
    assert outcome("run-evidence") == ("not-run", "It is past RAES's own bounds on the number or size of the items.")


def test_a_run_that_disagrees_with_its_task(builder):
    builder.inputs()
    builder.record(b"captured")
    export(
        builder.seal(scenario_snapshot_ref=ref("scenario-snapshot", "planted-scenario") | {"ref_digest": sha256(b"")})
    )
    assert outcome("run-task")[0] == "failed"
    assert b"planted" not in Contents().metadata()


def test_without_its_inputs_a_check_says_why_it_did_not_run(builder):
    builder.record(b"captured")
    export(builder.seal())
    assert outcome("run-task") == ("not-run", "The task is not in the bundle, or does not conform.")
    assert outcome("study") == ("not-run", "The bundle holds nothing that it applies to.")


@pytest.mark.parametrize("clock", ["its own", "another"])
def test_the_time_model(builder, clock):
    realized = fixtures("time", "realized-time-model-v1")[0].value | {"run_id": builder.run_id}
    declared = realized["declared_model"]
    name, governed = next(iter(declared["clocks"].items()))
    domain = declared["domains"][governed["time_domain_address"]]["kind"].replace("_", "-")
    context = {
        "clock_id": name if clock == "its own" else "elsewhere",
        "authority": governed["authority_ref"],
        "time_domain": domain,
    }
    builder.write("time.json", declared)
    builder.record(b"captured")
    assert "document.nonconforming" not in counts(
        export(builder.seal(realized_time_model=realized, clock_context=context))
    )
    assert outcome("run-time-model")[0] == ("passed" if clock == "its own" else "failed")


@pytest.mark.parametrize("case", ["passed", "failed", "not-run"])
def test_an_associated_artifact_manifest(builder, case):
    from raes_contracts.associated_artifacts import associated_artifact_set_digest
    from raes_contracts.contracts import AssociatedArtifactManifestModel

    guide = b"How to run the gate." * 5000
    manifest = next(
        fixture for fixture in fixtures("associated-artifacts") if fixture.name.endswith("valid/run.json")
    ).value
    manifest |= {
        "parent_ref": ref("run", builder.run_id),
        "artifacts": {"guide": artifact("guide", f"urn:{sha256(guide)}", guide)},
    }
    if case != "failed":
        manifest["set_digest"] = associated_artifact_set_digest(
            AssociatedArtifactManifestModel.model_validate(manifest)
        )
    if case != "not-run":
        builder.write("guide.md", guide)
    builder.write("attachments.json", manifest)
    builder.record(b"captured")
    export(builder.seal())
    assert outcome("artifact-manifest")[0] == case


@pytest.mark.parametrize(
    ("fields", "code", "check"),
    [
        ({"capture_spec_ref": SPEC | {"ref_version": "9.0.0"}}, "reference.mismatch", "references"),
        (
            {"provenance_refs": [ref("task", "open-the-gate") | {"ref_digest": sha256(b"")}]},
            "reference.mismatch",
            "references",
        ),
        ({"provenance_refs": [ref("evidence-record", "open-the-gate")]}, "reference.unresolved", "references"),
        ({"capture_requirement_ref": "unplanned"}, "check.failed", "capture-requirement"),
        ({"capture_window_ref": "unplanned"}, "check.failed", "capture-requirement"),
        ({"task_ref": ref("task", "another")}, "check.failed", "run-join"),
        ({"apparatus_context_ref": ref("apparatus-context", "another")}, "check.failed", "run-join"),
    ],
)
def test_reference_closure(builder, fields, code, check):
    builder.inputs()
    record = builder.record(b"captured", **fields)
    export(builder.seal())
    assert (sha256(compact(record)), check) in [(row["source"], row["check"]) for row in Contents().limitations(code)]
    assert outcome(check)[0] == "failed"


def test_a_reference_may_give_the_digest_of_the_bytes_or_of_the_canonical_form(builder):
    task = builder.write("task.json", b" " + compact(builder.task()))
    digests = (sha256(task), "sha256:" + sha256(rfc8785.dumps(builder.task()))[7:].upper())
    builder.record(
        b"captured", provenance_refs=[ref("task", "open-the-gate") | {"ref_digest": digest} for digest in digests]
    )
    assert "reference.mismatch" not in counts(export(builder.seal()))


def test_references_by_digest_read_each_file_a_fixed_number_of_times(builder, monkeypatch):
    builder.write("task.json", compact(builder.task())[:-1] + b',"\\ud800":1}')
    builder.write("records.json", [builder.record_document({}) for _ in range(40)])
    wrong = [
        ref(kind, name) | {"ref_digest": sha256(b"")}
        for kind, name in (("task", "open-the-gate"), *(("evidence-record", each) for each in builder.record_ids))
    ]
    run, reads, read = builder.seal(used_refs=wrong), [], Sealed.read
    monkeypatch.setattr(Sealed, "read", lambda sealed, file: reads.append(file) or read(sealed, file))
    assert counts(export(run))["reference.mismatch"] == 41
    assert len(reads) < 15


def test_rows_point_to_their_clock_and_provenance(builder):
    builder.inputs()
    record = compact(builder.record(b"captured", provenance_refs=[ref("task", "open-the-gate")]))
    export(builder.seal())
    bundle = Contents()
    (run,), (provenance,) = bundle.with_role("raes/run"), bundle.with_role("backend/provenance")
    assert bundle.row(record)["clock"] == run["clock"] == run["digest"] + "#/clock_context"
    assert bundle.row(record)["provenance"] == [sha256(record) + "#/provenance_refs"]
    assert run["provenance"] == [provenance["digest"] + "#"]


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (b'"a":NaN', "non-finite-number"),
        (b'"a":"\\udc00"', "lone-surrogate"),
        (b'"sensitivity":"public"', "duplicate-key"),
    ],
)
def test_flawed_json_is_shipped_with_its_content_and_marked(builder, extra, reason):
    data = builder.write(
        "record.json", compact(builder.record_document(builder.blob(b"captured")))[:-1] + b"," + extra + b"}"
    )
    export(builder.seal(), projections=["jsonl", "parquet"], withheld="include")
    bundle = Contents()
    assert bundle.row(b"captured")
    assert [(row["source"], row["reason"]) for row in bundle.limitations("document.nonconforming")] == [
        (sha256(data), reason)
    ]
    assert [row["check"] for row in bundle.limitations("projection.left-out")] == ["jsonl"]


def test_a_document_nested_too_deeply_is_shipped_as_unreadable(builder):
    data = builder.write(
        "record.json", compact(builder.record_document({}))[:-1] + b',"a":' + b"[" * 5000 + b"]" * 5000 + b"}"
    )
    assert counts(export(builder.seal(), withheld="include"))["document.unreadable"] == 1
    assert Contents().row(data)["role"] == "backend/file"


def test_no_source_value_reaches_the_exports_output_or_new_metadata(builder, cli):
    planted = "planted_hunter2"
    builder.inputs()
    builder.record(
        builder.blob(b"a", uri=f"{planted}.d/a"), evidence_record_id=planted, evidence_kind=planted, sensitivity=planted
    )
    builder.record({"content_uri": f"https://user:{planted}@example.org/"}, **{planted: ref(planted, planted)})
    builder.record(b"b", captured_at=planted, run_ref=ref("run", planted), capture_requirement_ref=planted)
    builder.write(
        "study.json",
        {
            "schema_version": "experiment-study/v1",
            planted: {planted: artifact(planted, planted, b"", media_type=f"a/{planted}")},
        },
    )
    builder.write(f"{planted}.json", {"schema_version": f"experiment-{planted}/v1"})
    builder.inventory["provenance.json"] |= {"role": planted, "media_type": f"text/{planted}"}
    run = builder.seal(run_status=planted, marker={"completeness": {"limitations": [planted]}})
    exported = cli("export", "run", "-o", "out.tar", "--pin", run.pin, "-p", "parquet,jsonl,ocsf")
    assert "document.nonconforming" in exported.out
    assert "hunter" not in exported.out + exported.err + Contents().metadata().decode()

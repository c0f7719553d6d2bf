"""What a bundle says of each reference is true."""

import json

import pytest
import rfc8785
from raes_contracts.contracts import ExperimentTaskModel

import evibag
from evibag.bundle.evidence.references import Reference
from evibag.bundle.evidence.targets import Candidate, Candidates
from tests.bundles import ANYONE, Contents, counts, export, sha256
from tools.run_builder import SPEC, TASK, RunBuilder, compact, ref


def statuses(builder, *references, **options):
    """The fate of each reference, when the run makes it."""
    export(builder.seal(used_refs=references), projections="parquet", **options)
    with evibag.open("out.tar", ANYONE) as bundle:
        rows = bundle.table("references").to_pylist()
    return [row["status"] for row in rows if row["at"].startswith("/used_refs/") and row["at"].count("/") == 2]


def test_a_reference_that_fits_two_documents_is_joined_to_neither(builder):
    builder.inputs()
    other = builder.write("other/task.json", builder.task() | {"title": "Another"})
    builder.write("other/spec.json", builder.capture_spec() | {"title": "Another"})
    builder.record(b"captured")
    exact = (TASK | {"ref_digest": sha256(other)}, TASK | {"ref_path": "inputs/task.json"})
    assert statuses(builder, TASK, *exact) == ["ambiguous", "resolved", "resolved"]
    bundle = Contents()
    assert sorted(row["reason"] for row in bundle.limitations("reference.ambiguous")) == ["capture-spec", "task"]
    for name in ("run-task", "capture-requirement"):
        (check,) = bundle.checks(name)
        assert check["status"] == "not-run" and "several" in check["reason"]


def test_copies_of_one_document_are_one_target_and_versions_are_not(builder):
    builder.inputs()
    builder.write("pretty.json", json.dumps(builder.task(), indent=1).encode())
    builder.write("both.json", [builder.task(), builder.task() | {"task_version": "2"}])
    builder.write("apparatus.json", builder.run_document()["apparatus_context"])
    builder.record(b"captured", apparatus_context_ref=ref("apparatus-context", "harbour-rig"))
    versions = [ref("task", TASK["ref_id"], version) for version in ("1.0.0", "2", None, "3")]
    assert statuses(builder, *versions) == ["resolved", "resolved", "ambiguous", "mismatch"]
    assert len(Contents().limitations("reference.ambiguous")) == 1
    assert Contents().checks("run-task")[0]["status"] == "passed"


def test_a_runs_own_artifacts_come_before_another_runs(builder, tmp_path):
    other = RunBuilder(tmp_path / "other", "another")
    other.record_ids = ["record-0000"]
    other.artifacts[0]["uri"] = "elsewhere/setup.json"
    builder.write("another.json", other.run_document())
    builder.record(b"captured", provenance_refs=[ref("evidence", "setup", None)])
    assert statuses(builder, ref("evidence", "setup", None)) == ["resolved"]
    assert [row.get("places", 1) for row in Contents().limitations("reference.ambiguous")] == [1]


def test_a_digest_made_raes_way_resolves(builder):
    builder.inputs()
    digest = sha256(rfc8785.dumps(ExperimentTaskModel.model_validate(builder.task()).model_dump(mode="json")))
    assert digest != sha256(rfc8785.dumps(builder.task()))
    assert statuses(builder, TASK | {"ref_digest": digest}, TASK | {"ref_digest": sha256(b"")}) == [
        "resolved",
        "mismatch",
    ]


def test_a_path_must_be_one_of_the_targets(builder):
    builder.inputs()
    builder.write("copy.json", builder.task())
    setup, digest = ref("evidence", "setup", None), sha256((builder.path / "lifecycle/setup.json").read_bytes())
    expected = [
        *((TASK | {"ref_path": path}, "resolved") for path in ("inputs/task.json", "./copy.json")),
        *(
            (TASK | {"ref_path": path}, "mismatch")
            for path in ("task.json", "inputs/capture-spec.json", "../copy.json")
        ),
        (setup | {"ref_path": "lifecycle/setup.json", "ref_digest": digest}, "resolved"),
        (setup | {"ref_path": "elsewhere.json"}, "mismatch"),
        (setup | {"ref_digest": sha256(b"")}, "mismatch"),
    ]
    assert statuses(builder, *(each for each, _ in expected)) == [status for _, status in expected]


@pytest.mark.parametrize("omitted", [False, True])
def test_a_file_that_ships_is_not_said_to_be_outside(builder, omitted):
    scenario, digest = ref("scenario-snapshot", "dock"), sha256(builder.write("dock.yaml", b"nodes: []"))
    found = statuses(
        builder,
        scenario | {"ref_digest": digest},
        scenario | {"ref_path": "dock.yaml"},
        scenario | {"ref_digest": digest, "ref_path": "other.yaml"},
        scenario | {"ref_digest": sha256(b"")},
        omit_path=["dock.yaml"] if omitted else [],
    )
    assert found == (["external"] * 4 if omitted else ["resolved", "resolved", "mismatch", "external"])


def test_a_document_without_a_version_does_not_have_the_one_that_is_named(builder):
    builder.write("task.json", builder.task() | {"task_version": None})
    assert statuses(builder, TASK, ref("task", TASK["ref_id"], None)) == ["mismatch", "resolved"]


def test_each_missing_target_has_one_row_with_all_its_referrers(builder):
    missing = (SPEC, SPEC | {"ref_version": "2"}, SPEC | {"ref_id": "planted"})
    records = [
        builder.record(b"%d" % n, capture_spec_ref=missing[n % 3], provenance_refs=[missing[n % 3]]) for n in range(9)
    ]
    builder.specs.clear()
    export(builder.seal())
    bundle = Contents()
    rows = [row for row in bundle.limitations("reference.unresolved") if row["reason"] == "capture-spec"]
    expected = [sorted(sha256(compact(record)) for record in records[n::3]) for n in range(3)]
    assert [(row["referrers"], row["source"], row["places"]) for row in rows] == [
        (each, each[0], 6) for each in sorted(expected)
    ]
    assert all("reference.unresolved" in bundle.row(compact(record))["limitations"] for record in records)
    assert b"planted" not in bundle.metadata()


@pytest.mark.parametrize("field", ["raw_content", "captured_at"])
def test_records_that_are_otherwise_alike_each_have_their_own_references(builder, field):
    plain = builder.record_document({"payload_summary": "x"})
    odd = [plain | {field: {"about": ref("task", name)}} for name in "ab"]
    builder.write("records.json", [plain, *odd])
    export(builder.seal(), projections="parquet", withheld="include")
    with evibag.open("out.tar", ANYONE) as bundle:
        rows = [row for row in bundle.table("references").to_pylist() if row["at"] == f"/{field}/about"]
    assert [(row["position"], row["to_id"]) for row in rows] == [(1, "a"), (2, "b")]


def test_a_contract_that_the_release_lacks_is_not_validated(builder):
    data = builder.write("outcome.json", {"schema_version": "trial-outcome/v1"})
    assert counts(export(builder.seal()))["document.not-validated"] == 1
    assert Contents().row(data)["limitations"] == ["document.not-validated"]


def test_choosing_among_many_versions_looks_at_few():
    looked = []

    class Versions(tuple):
        def __contains__(self, version):
            looked.append(version)
            return super().__contains__(version)

    candidates = Candidates([Candidate(n, n, Versions([str(n)]), None, None) for n in range(1000)])
    assert [candidates.choose(Reference("run", "a", str(n)))[1] for n in range(1000)] == list(range(1000))
    assert len(looked) == 1000

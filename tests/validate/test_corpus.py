"""The installed RAES release's own fixtures. CI runs this file under 2.0.0, 3.3.0 and the locked release."""

import json
from importlib import metadata

import pytest

import evibag
from evibag.bundle.evidence.documents import RAES_CONTRACTS
from evibag.stages.project.parquet_tables import FIELDS
from evibag.stages.validate.conformance import check_document
from evibag.stages.validate.report import Tally
from evibag.stages.values.rows import SealedFile
from evibag.stages.values.sealed import SealedDocument
from tests.bundles import ANYONE, Contents, counts, export, sha256
from tests.corpus import CORPUS, LEGACY, fixtures
from tools import derive_fields
from tools.run_builder import example

CORE = fixtures("experiment-core") + fixtures("associated-artifacts")


def test_each_fixture_is_reported_as_the_corpus_labels_it(builder):
    recognised = [fixture for fixture in CORE if "schema_version" in fixture.value]
    for number, fixture in enumerate(recognised):
        builder.write(f"fixtures/{number}.json", fixture.data)
    export(builder.seal(), projections="jsonl")
    bundle = Contents()
    conforms = {
        line["document_digest"]: line["conforms"] for line in bundle.lines("data/projections/jsonl/documents.jsonl")
    }
    assert len(recognised) > 40
    for fixture in recognised:
        marked = "document.nonconforming" in bundle.row(fixture.data).get("limitations", ())
        assert conforms[sha256(fixture.data)] == (not marked) == fixture.valid, fixture.name
    evibag.verify("out.tar", ANYONE, deep=True)


def verdict(contract, fixture):
    file = SealedFile(digest=sha256(b""), size=0, role="raes/document", media_type="application/json", bound_by=())
    return check_document(SealedDocument(file, None, contract, fixture.data), fixture.value, Tally())[0]


def test_fixtures_without_a_schema_version_are_judged_right_once_their_contract_is_given():
    for fixture in CORE:
        name, _, version = fixture.contract_id.rpartition("-")
        assert verdict(f"{name}/{version}", fixture) == fixture.valid, fixture.name


def test_valid_fixtures_of_every_other_contract_conform():
    others = [fixture for fixture in fixtures("*") if fixture.valid and isinstance(fixture.value, dict)]
    recognised = [fixture for fixture in others if fixture.value.get("schema_version") in RAES_CONTRACTS]
    assert len({fixture.contract_id for fixture in recognised}) > 25
    assert [fixture.name for fixture in recognised if not verdict(fixture.value["schema_version"], fixture)] == []


def test_every_contract_that_names_itself_is_recognised():
    for path in CORPUS.glob("schemas/*/*.json"):
        version = json.loads(path.read_bytes()).get("properties", {}).get("schema_version", {})
        name = version.get("const") or version.get("default") or ""
        assert "/" not in name or name in RAES_CONTRACTS


def unmapped(schema, definitions, kind, at):
    """Walk the schema beside the declaration, without the tool that derived one from the other."""
    if kind == "json" or not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield from unmapped(definitions[schema["$ref"].rpartition("/")[2]], definitions, kind, at)
    elif schema.get("type") == "array":
        yield from unmapped(schema.get("items"), definitions, kind[1:-1], at + "/*") if kind[0] == "[" else [at]
    elif schema.get("type") == "object" and "properties" in schema:
        for name, field in schema["properties"].items():
            declared = FIELDS["structures"].get(kind, {}).get(name)
            yield from unmapped(field, definitions, declared, f"{at}/{name}") if declared else [f"{at}/{name}"]
    elif schema.get("type") == "object":
        for value in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
            yield from unmapped(value, definitions, kind[1:-1], at + "/*") if kind[0] == "{" else [at]
    elif "type" in schema:
        holds = {
            "string": ("text", "timestamp"),
            "integer": ("integer",),
            "boolean": ("boolean",),
            "number": (),
            "null": (kind,),
        }
        yield from [at] * (kind not in ("scalar", *holds[schema["type"]]))
    else:
        for choice in schema.get("anyOf", schema.get("oneOf", ())):
            yield from unmapped(choice, definitions, kind, at)


@pytest.mark.parametrize("contract", derive_fields.CONTRACTS)
def test_every_field_of_the_installed_schema_is_mapped(contract):
    schema = json.loads((CORPUS / f"schemas/experiment-core/{contract.replace('/', '-')}.json").read_bytes())
    assert list(unmapped(schema, schema["$defs"], FIELDS["contracts"][contract], "")) == []
    schema["$defs"]["ExperimentReferenceModel"]["properties"]["brand_new"] = {"type": "string"}
    assert list(unmapped(schema, schema["$defs"], FIELDS["contracts"][contract], ""))


def test_a_run_of_this_release_conforms_and_the_release_is_recorded(tmp_path):
    done = export(example(tmp_path / "run", legacy=LEGACY), projections=["jsonl", "ocsf", "parquet"])
    assert set(counts(done)) == {"reference.unresolved", "reference.external"}
    assert done.envelope.libraries["raes"] == metadata.version("raes")
    bundle = Contents()
    assert bundle.checks("run-task")[0]["status"] == "passed"
    shipped = {row["path"].rpartition("/")[2]: row["digest"] for row in bundle.rows if "/schemas/raes/" in row["path"]}
    assert len(shipped) == 5
    for name, digest in shipped.items():
        assert digest == sha256((CORPUS / "schemas/experiment-core" / name).read_bytes())
        assert (
            bundle.files[f"data/schemas/raes-publication/{name}"]
            == (CORPUS / "schema-publication/entries" / name).read_bytes()
        )


def test_records_of_3_3_conform_only_under_the_releases_that_wrote_such_records(shared_run):
    evibag.export(shared_run("raes-3.3"), "out.tar", ANYONE, withheld="omit")
    (records,) = [check for check in Contents().checks("model") if check["contract"] == "experiment-evidence-record/v1"]
    assert records["passed" if LEGACY else "failed"] == 8

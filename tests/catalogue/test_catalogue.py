"""The four files say what the study holds and nothing else, and the authors' text stays text."""

import hashlib
import json
import random

import jsonschema
import pytest
import yaml
from markdown_it import MarkdownIt

from evibag.bundle.metadata.rows import RunRow
from evibag.cas.base.digest import digest_of
from evibag.stages.catalogue.about import read_citation
from evibag.stages.catalogue.deposit import FILE_NAMES, not_written
from evibag.stages.catalogue.identifiers import hub_name
from evibag.stages.catalogue.markup import markdown
from evibag.stages.values import ports, study
from tests.catalogue.deposits import ABOUT, FULL_CITATION, FULL_RAI, RUNS, catalogue, run_stage
from tests.conftest import REPO

FULL = {"CITATION.cff": FULL_CITATION, "rai.json": FULL_RAI, "my notes #1.txt": b"notes"}
LEAVES = {
    "label": "string",
    "at_utc": "timestamp[us, tz=UTC]",
    "tags[]": "string",
    "a.b.c": "double",
    "a.list[].x.y": "int64",
    "a.list[].flags[]": "bool",
    "a.list[].inner[].z": "string",
}
COLUMNS = [{"column": name, "type": kind, "encoding": "derived"} for name, kind in LEAVES.items()]
ROWS = {"parquet/runs.parquet": 1200, "parquet/run_details.parquet": 0, "parquet/study_runs.parquet": 2}
FILES = {f"data/projections/{name}": name.encode() for name in (*ROWS, "jsonl/documents.jsonl")}
ENTRIES = [
    {"mapping": mapping, "tables": [{"path": f"data/projections/{n}", "rows": r, "columns": COLUMNS} for n, r in rows]}
    for mapping, rows in (("jsonl@1", [("jsonl/documents.jsonl", 3)]), ("parquet@2", ROWS.items()))
]
RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def written(about=FULL, **options):
    """The card's front matter and body, and the three JSON files."""
    files = catalogue(about, ENTRIES, FILES, **options)
    front, body = files["README.md"].split("\n---\n", 1)
    return yaml.safe_load(front), body, *(json.loads(files[name]) for name in FILE_NAMES[1:])


def cited(old, new):
    assert old in FULL_CITATION
    return {"CITATION.cff": FULL_CITATION.replace(old, new)}


def test_the_stage_declares_each_file_that_it_adds():
    done = run_stage()
    members, entry = list(done.rows(ports.MEMBERS)), json.loads(done.read(ports.DICTIONARY_ENTRY))
    paths = [f"data/projections/catalogue/{name}" for name in FILE_NAMES]
    assert [(row.path, row.role, row.mapping) for row in members] == [(p, "projection", "catalogue@2") for p in paths]
    assert [table["path"] for table in entry["tables"]] == paths
    assert list(done.rows(ports.FINDINGS)) == []
    schema = json.loads((REPO / "bundle/profiles/data/study_v2.dictionary.schema.json").read_text())
    jsonschema.validate(entry, schema["properties"]["projections"]["items"])


def test_the_card_has_a_config_for_each_table_with_rows():
    front, *_ = written()
    assert front["configs"] == [
        {
            "config_name": "study_runs",
            "default": True,
            "data_files": [{"split": "train", "path": "study_runs.parquet"}],
        },
        {"config_name": "runs", "data_files": [{"split": "train", "path": "runs.parquet"}]},
    ]
    assert (front["license"], front["tags"]) == (["cc-by-4.0", "mit"], ["gates", "2026", "yes"])


def test_the_card_counts_runs_classes_and_limitations_and_says_what_is_lacking():
    _, body, croissant, *_ = written(absent=[RunRow("c", "absent"), RunRow("d", "absent")])
    for row in (
        "| included | completed | succeeded | 1 |\n| included | failed | failed | 1 |\n| absent |  |  | 2 |",
        "| internal | 3 | 1,520 | 0 |",
        "| withheld | 0 | 0 | 1 |",
        "| `reference.external` | 2 |",
        "| [runs](runs.parquet) | 1,200 |",
        "author = {van No, Jr., Given and {Example Laboratory}},\n  title = {{Gates \\& locks}},",
        "The authors prefer: Given van No Jr. (2026). On gates.",
    ):
        assert row in body
    assert "incomplete: it lacks 2 expected runs" in body and "incomplete" in croissant["description"]
    assert "incomplete" not in written()[1]


def test_croissant_reaches_each_leaf_that_a_transform_can():
    croissant = written()[2]
    sets = {record_set["@id"]: record_set for record_set in croissant["recordSet"]}
    assert list(sets) == ["run_details", "runs", "study_runs"]
    assert [
        (field["name"], field["dataType"], field.get("arrayShape"), [t["jsonPath"] for t in transforms])
        for field in sets["runs"]["field"]
        for transforms in [field["source"].get("transform", [])]
    ] == [
        ("label", "sc:Text", None, []),
        ("at_utc", "sc:DateTime", None, []),
        ("tags", "sc:Text", "-1", []),
        ("a.b.c", "sc:Float", None, ["$.b.c"]),
        ("a.list.x.y", "sc:Integer", "-1", ["$.list", "$.x.y"]),
        ("a.list.flags", "sc:Boolean", "-1,-1", ["$.list", "$.flags"]),
    ]
    assert "1 more column," in sets["runs"]["description"]
    digests = {file["contentUrl"]: file["sha256"] for file in croissant["distribution"]}
    assert digests["runs.parquet"] == hashlib.sha256(b"parquet/runs.parquet").hexdigest()
    assert (croissant["rai:dataBiases"], croissant["rai:hasSyntheticData"]) == (["One.", "Two."], False)


def test_the_crate_is_flat_and_has_every_file_of_the_deposit():
    files = catalogue(FULL, ENTRIES, FILES)
    graph = json.loads(files["ro-crate-metadata.json"])["@graph"]
    entities = {entity["@id"]: entity for entity in graph}
    root = entities["./"]
    parts = {entities[part["@id"]]["name"]: entities[part["@id"]] for part in root["hasPart"]}
    tables = {name.removeprefix("parquet/") for name in ROWS}
    assert len(entities) == len(graph)
    assert set(parts) == {"study.tar.zst", "README.md", "croissant.json", "zenodo.json", *FULL, *tables}
    assert parts["my notes #1.txt"]["@id"] == "my%20notes%20%231.txt"
    assert parts["README.md"]["sha256"] == hashlib.sha256(files["README.md"].encode()).hexdigest()
    assert "sha256" not in parts["study.tar.zst"]
    person, entity = (entities[author["@id"]] for author in root["author"])
    assert (person["@id"], person["affiliation"]["@id"]) == ("https://orcid.org/0000-0000-0000-0001", entity["@id"])
    assert (entity["@type"], entity["url"]) == ("Organization", "https://lab.example")


def test_zenodo_gets_creators_in_its_form_and_only_another_publishers_doi():
    record = written(cited(b"  - name: Example Laboratory", b"  - alias: gatekeeper\n  - name: Canal Labs, Inc."))[4]
    orcid = [{"scheme": "orcid", "identifier": "0000-0000-0000-0001"}]
    person = {"type": "personal", "family_name": "van No", "given_name": "Given Jr.", "identifiers": orcid}
    assert record["metadata"]["creators"] == [
        {"person_or_org": person, "affiliations": [{"name": "Example Laboratory"}]},
        {"person_or_org": {"type": "personal", "family_name": "gatekeeper"}},
        {"person_or_org": {"type": "organizational", "name": "Canal Labs, Inc."}},
    ]
    assert record["pids"] == {"doi": {"identifier": "10.1234/gates", "provider": "external"}}
    assert record["metadata"]["related_identifiers"] == [
        {"relation_type": {"id": "issupplementto"}, "scheme": "doi", "identifier": "10.1234/paper"},
        {"relation_type": {"id": "issupplementedby"}, "scheme": "url", "identifier": "https://code.example/gates"},
    ]
    _, body, croissant, _, zenodo = written(cited(b"10.1234/gates", b"10.5281/zenodo.1"))
    assert "pids" not in zenodo
    assert "doi = {10.5281/zenodo.1}" in body and croissant["url"] == "https://doi.org/10.5281/zenodo.1"


def test_terms_of_ones_own_never_become_an_open_licence():
    url = "https://lab.example/terms"
    front, _, croissant, _, zenodo = written(cited(b"license: [CC-BY-4.0, MIT]", b"license-url: " + url.encode()))
    assert (front["license"], front["license_link"], croissant["license"]) == ("other", url, [url])
    assert zenodo["metadata"]["rights"] == [{"title": {"en": url}, "link": url}]
    assert [hub_name(name) for name in ("ODbL-1.0", "GPL-3.0-only", "0BSD")] == ["odbl", "gpl-3.0", None]


def test_each_hub_is_given_by_id_only_the_licences_that_it_lists():
    front, *_, zenodo = written(cited(b"[CC-BY-4.0, MIT]", b"[EUPL-1.2, CDLA-Permissive-2.0]"))
    assert front["license"] == ["eupl-1.2", "cdla-permissive-2.0"]
    assert zenodo["metadata"]["rights"] == [
        {"id": "eupl-1.2"},
        {"title": {"en": "CDLA-Permissive-2.0"}, "link": "https://spdx.org/licenses/CDLA-Permissive-2.0.html"},
    ]
    assert "EUPL-1.2 or CDLA-Permissive-2.0" in zenodo["metadata"]["additional_descriptions"][0]["description"]


@pytest.mark.parametrize(
    ("old", "new", "need", "left_out"),
    [
        (b"date-released: 2026-03-09", b"", "date-released", FILE_NAMES[1:]),
        (b"license: [CC-BY-4.0, MIT]", b"", "license or license-url", FILE_NAMES[1:3]),
        (b"version: 1.10", b"version: " + b"v" * 192, "a version of at most 191 characters", ["zenodo.json"]),
        (b"Gates & locks", b"Go", "a title of at least 3 characters", ["zenodo.json"]),
        (b"- name: Example Laboratory", b"- email: a@lab.example", "a name for each author", ["zenodo.json"]),
        (b"  - &first", b"  - {}\n  - &first", "a name for each author", ["zenodo.json"]),
    ],
)
def test_a_description_that_needs_a_missing_field_is_neither_written_nor_mentioned(old, new, need, left_out):
    files = catalogue(about := cited(old, new), ENTRIES, FILES)
    assert not_written(read_citation(about["CITATION.cff"])) == dict.fromkeys(left_out, (need,))
    assert set(files) == set(FILE_NAMES) - set(left_out)
    text = "".join(files.values())
    assert [word for word in (*left_out, "None", "null") if word in text] == []


def test_the_example_has_each_field_that_neurips_asks_for():
    asked = {"dataLimitations", "dataBiases", "personalSensitiveInformation", "dataUseCases", "dataSocialImpact"}
    asked = {f"rai:{name}" for name in (*asked, "hasSyntheticData")} | {"prov:wasDerivedFrom", "prov:wasGeneratedBy"}
    assert asked <= set(written(ABOUT)[2])


def test_what_was_not_given_is_not_said():
    least = b"{cff-version: 1.2.0, message: M, title: Ten, authors: [name: L], date-released: 2001-02-03, license: MIT}"
    front, body, croissant, crate, zenodo = written({"CITATION.cff": least})
    for described in (front, croissant, crate["@graph"][1], zenodo["metadata"]):
        assert {"version", "url", "doi", "identifier", "keywords", "tags", "citation"}.isdisjoint(described)
    assert [key for key in croissant if key.startswith("rai:")] == [] and "statements" not in body


HOSTILE = '<script>x</script> [a](http://b.example) ![c](d) *e* _f_ `g` ~~h~~ | \\(i\\) &amp; {j} "k": #l 😀'


def test_the_authors_text_stays_text_everywhere():
    def files(text):
        fields = dict.fromkeys(("title", "message", "version"), text)
        author = {"family-names": text, "given-names": text, "affiliation": text, "website": "https://a.example/)<b>"}
        paper = {"title": text, "authors": [author], "year": text, "journal": text}
        citation = yaml.safe_load(ABOUT["CITATION.cff"]) | fields | {"abstract": text, "keywords": [text]}
        citation |= {"authors": [author], "preferred-citation": paper}
        rai = json.dumps({"dataBiases": text}).encode()
        return {"CITATION.cff": yaml.safe_dump(citation).encode(), "rai.json": rai, text.replace("/", ""): b""}

    def shape(body):
        return [(token.type, [child.type for child in token.children or ()]) for token in RENDERER.parse(body)]

    front, body, croissant, crate, zenodo = written(files(HOSTILE))
    assert shape(body) == shape(written(files("0 plain"))[1])
    assert RENDERER.parse(body)[1].children[0].content == HOSTILE
    assert {front["pretty_name"], croissant["name"], crate["@graph"][1]["name"], zenodo["metadata"]["title"]} == {
        HOSTILE
    }
    assert zenodo["metadata"]["description"].startswith("<p>&lt;script&gt;")
    assert [name for name, text in catalogue(files(HOSTILE)).items() if "<" in text] == []


def test_any_lines_render_as_one_paragraph_of_the_same_text():
    choose, marks = random.Random(1), [*"#>-+=*_`~|:[]()<!&;\\1. a", "1. ", "1)", "---", "```", "&lt;", " | "]
    for _ in range(2000):
        lines = ("".join(choose.choices(marks, k=choose.randrange(1, 6))).strip() or "a" for _ in range(3))
        text = "\n".join(lines)
        _, inline, _ = RENDERER.parse(markdown(text))
        kinds = {"softbreak": "\n", "text": None}
        assert "".join(kinds[child.type] or child.content for child in inline.children) == text


@pytest.mark.parametrize("order", [1, -1])
def test_the_bytes_of_catalogue_2_are_fixed(order):
    """A change here changes the roots of published studies, and needs a new version of the mapping."""
    runs = [study.Collected(run.row, classes=run.classes) for run in RUNS]
    files = catalogue(dict(list(FULL.items())[::order]), ENTRIES[::order], FILES, runs=runs[::order])
    assert digest_of("".join(files.values()).encode())[:23] == "sha256:455453b3f9ef31fe"

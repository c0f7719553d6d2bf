"""A limitation says what it is about, in the run's own names."""

import re
from pathlib import Path

import pytest

import evibag
from evibag.bundle.metadata.limitations import BY_CODE
from evibag.bundle.metadata.rows import LimitationRow
from evibag.bundle.reader.explanations import Explainer
from tests.bundles import ANYONE, Contents, export
from tests.conftest import REPO
from tools.run_builder import RunBuilder, artifact, checksum, ref

OWN_WORDS = "the capture stopped early \x1b[2J" + "!" * 5000


@pytest.fixture(scope="module")
def tar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    builder = RunBuilder(folder / "run")
    builder.inputs()
    spec = builder.capture_spec()
    del spec["capture_requirements"]["gate-log"]["title"]
    builder.write("inputs/capture-spec.json", spec)
    faulty = builder.record_document(builder.blob(b"faulty"))
    del faulty["output_contract"]
    builder.write("evidence/list.json", [builder.record_document(builder.blob(b"sound")), faulty])
    for number in range(7):
        builder.record(b"%d" % number, capture_spec_ref=ref("capture-spec", "console"))
    builder.record(b"other", capture_spec_ref=ref("capture-spec", "radio", "2.0.0"))
    builder.record({"content_uri": "logs/lost.txt", "content_checksum": checksum(b"lost")}, evidence_record_id="lost")
    builder.record(builder.blob(b"4417", uri="logs/answer.txt"), redaction_state="withheld")
    builder.artifacts.append(artifact("tide-table", "docs/tides.csv", b"not sealed"))
    completeness = {"complete": False, "limitations": [OWN_WORDS, {"code": "pcap.cut", "note": "cut at 1 KiB"}]}
    run = builder.seal(marker={"completeness": completeness})
    return export(run, folder / "out.tar", withheld="omit", store=folder / "store").path


def explained(tar):
    with evibag.open(tar, ANYONE, lazy=True) as bundle:
        return list(Explainer(bundle))


@pytest.mark.parametrize(
    "words",
    [
        "'evidence/list.json' (record 'record-0000'): the required field output_contract is missing.",
        "the required field title is missing, at 'capture_requirements/gate-log/title'.",
        "the capture spec 'console' (version '1.0.0') is not in the bundle; it is named by 8 references in 8 files.",
        "the capture spec 'radio' (version '2.0.0') is not in the bundle",
        "(record 'lost'): its content 'logs/lost.txt' is not in the bundle.",
        "'manifest.json' (run 'harbour-01'): the artifact 'tide-table' at 'docs/tides.csv' is not in the bundle.",
        "'logs/answer.txt': left out (4 bytes); its class is withheld, as a record withholds it.",
        "'seal.json': it says 'the capture stopped early \\x1b[2J!!!",
        "'seal.json': it says 'pcap.cut: cut at 1 KiB'.",
    ],
)
def test_a_sentence_names_what_it_is_about(tar, words):
    assert [each for each in explained(tar) if words in each.sentence]


def test_source_text_is_bounded_and_escaped_and_is_in_no_metadata(tar):
    assert all(each.sentence.isprintable() and len(each.sentence) < 700 for each in explained(tar))
    assert not re.search(rb"console|tides\.csv|stopped early", Contents(tar).metadata())


def test_inspect_advises_the_recipient_and_its_counts_add_up(tar, cli):
    said = cli("inspect", tar).out
    assert "the required field output_contract is missing" in said and BY_CODE["content.missing"].advice in said
    assert not re.search("evibag (seal|export)|--raes|--withheld", said + cli("verify", tar, "--unauthenticated").out)
    assert re.search(r"2 targets +A document refers to a run", said) and re.search(r"references: \d+ references", said)

    found = cli("inspect", tar, "--all", "--json").json
    codes = [each["code"] for each in found["explanations"]]
    assert {code: codes.count(code) for code in codes} == {row["code"]: row["count"] for row in found["limitations"]}
    every = cli("inspect", tar, "--all").out
    assert all(f"named in 'evidence/records/record-000{number}.json'" in every for number in range(2, 9))


def test_every_code_has_advice_that_names_no_flag():
    assert [code for code, each in BY_CODE.items() if not each.advice or "--" in each.advice] == []


def test_format_1_has_its_referrers_found():
    [row] = [
        each
        for each in explained(REPO / "tests/released/format-1/unsigned.tar")
        if each.row.code == "reference.unresolved"
    ]
    assert "the capture spec 'console-capture'" in row.sentence
    assert not row.row.referrers and len(row.referrers) == row.row.places == 3


def test_what_was_passed_over(builder, key):
    run = builder.seal()
    Path(run.path / ".DS_Store").write_bytes(b"view")
    evibag.seal(run.path, "key", all_files=True)
    evibag.export(run.path, "out.tar", evibag.Trust.of(keys="key.pub"))
    [detail] = [each.detail for each in explained("out.tar") if each.row.code == "seal.passed-over"]
    assert detail.startswith("1 file passed over") and "a file browser's own" in detail


@pytest.mark.parametrize("at", [None, "/0", "/*99/x", "/9/9", "/task_ref/*0/*0", "/*", "/1/raw_content"])
def test_a_row_that_leads_nowhere_still_has_a_sentence(tar, at):
    with evibag.open(tar, ANYONE) as bundle:
        explain = Explainer(bundle).explain
        sources = [None, "sha256:" + "0" * 64, *(member.digest for member in bundle.members("seal", "raes/run"))]
        sources += (member.digest for member in bundle.members("content", "raes/evidence-record"))
        for code in (*BY_CODE, "later.code"):
            assert all(explain(LimitationRow(code, source, at)).sentence.endswith(".") for source in sources)

import re

import pytest

import evibag
from tests.page.pages import card, count, focused, page_of
from tools.run_builder import RunBuilder, ref


@pytest.fixture(scope="module")
def lacking(tmp_path_factory):
    """Twenty-five records name one capture spec that was not sealed, and two name another."""
    builder = RunBuilder(tmp_path_factory.mktemp("lacking") / "run")
    builder.inputs()
    for number in range(28):
        spec = "console" if number < 25 else "wire" if number < 27 else "gate-capture"
        builder.record(b"%d" % number, capture_spec_ref=ref("capture-spec", spec))
    return page_of(builder.seal())


def test_two_missing_specs_have_a_row_each_and_every_referring_document_is_found(browser, lacking):
    browser.open(lacking)
    console, wire = sorted(browser.texts(f"{card('reference.unresolved')} td + td"))
    assert "'console'" in console and "26 references in 26 files" in console
    assert "'wire'" in wire and "3 references in 3 files" in wire
    browser.follow(f"{card('reference.unresolved')} td a", "and 23 more")
    assert "'console'" in focused(browser) and "26 found" in count(browser, "inventory")
    rows = browser.rows("inventory")
    browser.follow("#inventory button", "Next")
    rows += browser.rows("inventory")
    assert all("reference.unresolved" in row for row in rows)
    records = {f"evidence/records/record-{number:04}" for number in range(25)}
    assert {row.partition(".json")[0] for row in rows} == records | {"manifest"}
    browser.search("inventory", "reference.unresolved")
    assert "28 found" in count(browser, "inventory")


def test_the_picture_and_the_check_count_those_references_as_the_limitation_does(browser, lacking):
    browser.open(lacking)
    assert browser.texts(f"{card('reference.unresolved')} .amount") == ["2 targets"]
    for role in ("raes/run", "raes/evidence-record"):
        assert "unresolved: 2 targets" in browser.texts(f"[data-role='{role}'] .gap")
    (failure,) = browser.texts("#validation article")
    assert "references: 29 failed" in failure
    assert sum(map(int, re.findall(r"named by (\d+) references", failure))) == 29


def test_counts_are_those_of_the_envelope(browser, gappy):
    found = evibag.inspect(gappy.with_name("bundle.tar"))
    envelope = found.verified.envelope
    browser.open(gappy)
    for limitation in envelope.limitations:
        assert browser.texts(f"{card(limitation.code)} .amount")[0].split()[0] == str(limitation.count)
    statuses = [check.status for check in found.checks]
    figures = [len(envelope.limitations), statuses.count("failed"), statuses.count("not-run"), envelope.members]
    assert browser.texts(".tiles strong") == list(map(str, figures))
    assert len(browser.texts("#validation article .badge")) == statuses.count("failed")
    assert count(browser, "inventory").endswith(f"of {envelope.members} files, and 1 left out")


def test_a_failed_check_leads_to_its_documents_and_reasons(browser, gappy):
    browser.open(gappy)
    documents, _, requirement = browser.texts("#validation article")
    assert "schema experiment-evidence-record/v1: 8 failed, 9 passed" in documents and "5 of 9 faults" in documents
    assert "The field evidence_kind is not one of the allowed values." in documents
    assert "a capture requirement is named that the capture spec does not have" in requirement
    browser.follow("#validation article:last-of-type td a")
    assert focused(browser).startswith("evidence/records/record-0016.json")


def test_only_a_check_that_passed_has_the_sentence_that_states_success(browser, gappy):
    checks = evibag.inspect(gappy.with_name("bundle.tar")).checks
    browser.open(gappy)
    *others, passed = browser.texts("#validation .card")
    assert {check.status for check in checks} == {"passed", "failed", "not-run"}
    for check in checks:
        assert not any(check.description in text for text in others)
        assert check.status != "passed" or check.description in passed


def test_a_limitation_is_in_words_with_a_recipients_advice(browser, gappy):
    browser.open(gappy)
    assert browser.texts(f"{card('content.missing')} h3") == ["An evidence record's content is not in the bundle."]
    assert browser.texts(f"{card('content.missing')} td a") == ["evidence/records/record-0008.json"]
    assert browser.texts(f"{card('content.withheld-omitted')} td a")[1] == "evidence/records/record-0006.json"
    assert "Ask the sender" in browser.texts(card("content.missing"))[0]
    assert not any(re.search(r"--\w|export again", advice) for advice in browser.texts("#limitations h3 + .aside"))


def test_the_picture_groups_by_role_and_marks_each_gap(browser, gappy):
    browser.open(gappy)
    assert [text.replace("\xd7", "x") for text in browser.texts("[data-role='raes/evidence-record'] .arrow")] == [
        "→ Run x 33",  # 17 to the run, and 16 to its measurement channel.
        "→ Capture spec x 17",
        "→ Captured content x 15",
        "→ Files left out x 1",
    ]
    (external,) = browser.texts(f"{card('reference.external')} .amount")
    assert browser.texts("[data-role='raes/evidence-record'] .gap") == [
        "content missing: 1 pointer",
        "nonconforming: 9 faults",
        "check failed: 1 fault",
        f"external: 1 of {external}",
    ]
    assert browser.texts("[data-role='omitted'] .gap") == ["withheld: 1 file"]
    assert browser.texts("[data-role='raes/task'] .gap") == ["missing: expected of a run"]
    assert len(browser.texts(".diagram .head")) == len(browser.texts(".diagram .arrow"))
    browser.follow("[data-role='raes/evidence-record'] .node a")
    assert focused(browser).startswith("17 found")

from pathlib import Path

import pytest

import evibag
from tests.conftest import REPO
from tests.page.pages import PHONE, card, colour, on_screen, page_of
from tools.run_builder import ENDED, RunBuilder


def test_a_completed_run_with_a_failed_outcome_does_not_look_like_a_success(browser, builder, whole):
    browser.open(whole)
    succeeded = colour(browser, ".words strong")
    builder.inputs()
    builder.record(b"denied")
    browser.open(page_of(builder.seal(outcome_status="failed")), **PHONE)
    title = "Run harbour-01: completed, outcome failed · open-the-gate · 2026-03-02 (not authenticated)"
    assert browser.evaluate("document.title") == title
    seen = on_screen(browser)
    for words in ("harbour-01", "Task open-the-gate", "Date 2026-03-02", "Status completed", "Outcome failed"):
        assert words in seen
    assert "The run records no reason." in seen and "not a score" in seen
    assert colour(browser, ".words strong") != succeeded


def test_a_phones_first_screen_has_the_reason_the_claimed_key_and_the_classes(browser, tmp_path, key):
    builder = RunBuilder(tmp_path / "run", f"trial-{'8f' * 32}-attempt-1")
    builder.record(b"1234", sensitivity="public")
    builder.record(b"answer", redaction_state="withheld")
    builder.record(b"12345678", sensitivity="restricted")
    invalidation = {"invalidated_at": ENDED, "reason": "The sensor's queue overflowed, and 4 alerts were lost."}
    run = builder.seal(run_status="invalidated", outcome_status="inconclusive", invalidation=invalidation)
    browser.open(page_of(run, key="key", withheld="omit"), **PHONE)
    (signer,) = evibag.verify("bundle.tar", evibag.Trust.of(keys="key.pub")).signers
    seen = on_screen(browser)
    for words in (builder.run_id, "Status invalidated", invalidation["reason"], f"Not checked. Claimed by {signer}"):
        assert words in seen
    for words in ("withheld1 left out", "restricted1 file, 8 bytes", "public1 file, 4 bytes"):
        assert words in seen


def test_an_aborted_run_shows_its_deviations(browser, builder):
    run = builder.seal(run_status="aborted", outcome_status="not-evaluated", deviations=["Cancelled.", "No logs."])
    browser.open(page_of(run))
    assert "Recorded deviation Cancelled." in on_screen(browser)
    browser.follow(".ended summary", "1 more deviation")
    assert "No logs." in on_screen(browser)


def test_a_run_without_a_raes_record_has_no_status(browser, key):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("notes")
    evibag.seal("run", "key", add="notes.txt")
    evibag.export("run", "bundle.tar", evibag.Trust.of(keys="key.pub"))
    evibag.inspect("bundle.tar", html="page.html")
    browser.open("page.html")
    assert "No status or outcome" in on_screen(browser)
    assert "That claim was not checked." in browser.texts("#summary")[0]


def test_an_unsigned_bundle_is_called_unsigned_and_nothing_better(browser, whole):
    browser.open(whole)
    summary = browser.texts("#summary")[0]
    assert "The bundle is unsigned." in summary and "Nothing here is authenticated." in summary
    summary = summary.replace("Nothing here is authenticated.", "").replace("not authenticated", "")
    assert not any(word in summary.lower() for word in ("sealed", "authentic", "verified"))


def test_losses_are_in_the_summary_in_the_runs_own_words(browser, gappy, whole):
    browser.open(gappy)
    assert browser.texts(".losses li") == [
        "The producer's sealIt says 'capture.truncation: the pcap was cut at 1024 bytes'.",
        "1 pointer to missing contentIt was not found when the run was exported.",
        "1 record withheldHidden from the participants.",
        "1 record truncated or lossyCut at 3 bytes.",
    ]
    browser.open(whole)
    browser.follow(".losses a", "1 record redacted")
    (row,) = browser.rows("records")
    assert row.startswith("record-0002") and "Hidden from the participants." in on_screen(browser)


@pytest.mark.parametrize("name", ["countersigned.tar.zst", "unsigned.tar"])
def test_a_bundle_of_format_1_gets_the_same_page(browser, name):
    found = evibag.inspect(REPO / "tests/released/format-1" / name, html="page.html")
    browser.open("page.html")
    seen = on_screen(browser)
    assert "harbour-01" in seen and "Outcome succeeded" in seen and "Format 1 has no classes." in seen
    assert seen.count("SHA256:") >= found.verified.signatures == len(browser.texts(".claims code"))
    assert "evidence/records/record-0002.json" in browser.texts(f"{card('reference.unresolved')} td a")
    assert "'console-capture'" in browser.texts("#validation article")[0]


def test_each_term_is_explained_once(browser, whole):
    browser.open(whole)
    terms = browser.texts("#terms dt")
    assert len(terms) == len(set(terms)) and {"Root", "Class", "Seal"} <= set(terms)
    browser.follow("#summary .term", "Root")
    assert "One digest that covers every file" in on_screen(browser)


def test_a_phone_does_not_scroll_sideways_and_dark_is_dark(browser, gappy, whole):
    backgrounds = []
    for page, scheme in ((gappy, "light"), (whole, "dark")):
        browser.open(page, 360, scheme)
        browser.unfold()
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360
        backgrounds.append(browser.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]"))
    assert backgrounds[0] > 200 > 50 > backgrounds[1]

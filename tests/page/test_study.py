import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evibag
from tests.bundles import ANYONE, sha256
from tests.conftest import REPO
from tests.page.pages import HOSTILE, PHONE, card, count, focused, is_inert, on_screen
from tests.versions import EARLY_REASON, ESCAPED_REASON, three_versions
from tools.run_builder import ENDED, RunBuilder
from tools.study_builder import study_document, study_run

CITATION = (REPO / "docs/example-study/CITATION.cff").read_text()
TITLE = "Gate </title><b>trials</b>"


def page_of_study(folder, add, **options):
    bundle, page = folder / "study.tar", folder / "study.html"
    options |= {"add": add, "incomplete": True, "jobs": 1, "withheld": "omit", "store": folder / "store"}
    evibag.study(folder / "runs", bundle, ANYONE, **options)
    evibag.inspect(bundle, html=page)
    return page


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Four runs are here, one of them in no condition, and the RAES study names a fifth."""
    folder = tmp_path_factory.mktemp("study")
    study_run(folder / "runs/high/2", "high-2", "high", 61.5017)
    study_run(folder / "runs/high/10", "high-10", "high", 58, outcome_status="failed")
    invalidation = {"invalidated_at": ENDED, "reason": HOSTILE[2]}
    ending = {"run_status": "invalidated", "outcome_status": "inconclusive", "invalidation": invalidation}
    study_run(folder / "runs/low/1", "low-1", "low", 41, **ending)
    pilot = RunBuilder(folder / "runs/<b>pilot", HOSTILE[0])
    pilot.record(b"the-answer", redaction_state="withheld")
    pilot.seal(marker={"completeness": {"complete": False, "limitations": ["The pcap was cut."]}})
    conditions = {"high-2": "high", "high-10": "high", "low-1": "low", "low-2": "low"}
    (folder / "study.json").write_text(json.dumps(study_document(conditions)))
    cited = CITATION.replace("Harbour gate trials", TITLE).replace("Example Harbour", "<b>Example</b>")
    (folder / "CITATION.cff").write_text(cited)
    return page_of_study(folder, [folder / "study.json", folder / "CITATION.cff"])


def labels(browser):
    return browser.texts("#runs summary > bdi")


def test_the_first_screen_has_the_citation_and_how_the_runs_ended(browser, study):
    browser.open(study, **PHONE)
    assert browser.evaluate("document.title") == f"{TITLE}: a study, with 4 of 5 runs (not authenticated)"
    seen = on_screen(browser)
    for words in (TITLE, "<b>Example</b> Laboratory", "2026-03-09", "4 of 5 expected", "unsigned", "1 left out"):
        assert words in seen
    for words in ("2 completed, outcome succeeded", "1 completed, outcome failed", "1 invalidated", "1 absent"):
        assert words in seen
    assert browser.texts(".losses li") == [
        "The seal of 1 runIt says 'The pcap was cut.'.",
        "1 record withheldin 1 run",
    ]


def test_hostile_text_stays_text_and_nothing_is_requested(browser, study):
    browser.open(study, **PHONE)
    browser.unfold()
    assert {HOSTILE[0], HOSTILE[2], "<b>pilot"} <= set(browser.texts("#runs bdi")) and is_inert(browser)
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [study.as_uri()]
    assert browser.seen("Log.entryAdded") == browser.seen("Runtime.exceptionThrown") == []
    assert browser.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_picture_is_by_condition_and_ending_and_marks_the_absent(browser, study):
    browser.open(study)
    assert browser.rows("conditions") == [
        "high2 runs expected1 completed, outcome succeeded1 completed, outcome failed",
        "low2 runs expected1 invalidated, outcome inconclusive1 absent",
        "No condition given1 run expected1 completed, outcome succeeded",
    ]
    styles = "[...document.querySelectorAll('#conditions .square')].map((each) => getComputedStyle(each).borderStyle)"
    assert browser.evaluate(styles) == ["solid", "solid", "solid", "dashed", "solid"]
    browser.follow("#conditions a", "absent")
    assert labels(browser) == ["low-2"] and "The RAES study names it, but it was not found." in on_screen(browser)
    browser.go(-1)
    assert focused(browser) == "1 absent" and len(labels(browser)) == 5


def test_no_measure_or_content_is_in_the_page(study):
    assert not re.search(rb"61\.5017|seconds-to-open|gate opened|the-answer", study.read_bytes())


def test_the_keyboard_sorts_the_runs_both_ways(browser, study):
    browser.open(study)
    browser.follow("#runs th button", "Run")
    assert labels(browser) == ["<b>pilot", "high/2", "high/10", "low-2", "low/1"]
    browser.follow("#runs th button", "Status")
    assert labels(browser) == ["low-2", "<b>pilot", "high/2", "high/10", "low/1"]
    browser.press("Enter")
    assert labels(browser) == ["low/1", "<b>pilot", "high/2", "high/10", "low-2"]
    assert browser.texts("#runs [aria-sort=descending]") == ["Status"]


def test_a_run_is_found_by_what_it_omits_and_by_its_limitations(browser, study):
    browser.open(study)
    for words in (sha256(b"the-answer"), "seal.limitation"):
        browser.search("runs", words)
        assert labels(browser) == ["<b>pilot"]
    browser.search("inventory", sha256(b"the-answer"))
    assert browser.texts("#inventory .scope a") == ["<b>pilot"]
    browser.follow(f"{card('run.absent')} td a")
    assert focused(browser) == "low-2"
    browser.follow("[id='within-source.unauthenticated'] a", "4 runs")
    assert count(browser, "runs") == "4 found in 5 runs"


def test_the_commands_of_a_run_give_its_own_page(browser, cli, study):
    bundle = study.with_name("study.tar")
    places = {"BUNDLE": bundle, "ROOT": evibag.inspect(bundle).verified.root}
    browser.open(study)
    browser.search("runs", "high/10")
    browser.unfold()
    extract, inspect = browser.texts("#runs .command")
    words, _, name = extract.partition(" > ")
    with open(name, "wb") as file:
        line = [places.get(word, word) for word in words.split()]
        subprocess.run([sys.executable, "-m", *line], stdout=file, check=True)
    cli(*inspect.split()[1:])
    browser.open("run.html")
    assert browser.evaluate("document.title").startswith("Run high-10: completed, outcome failed")


def test_without_a_citation_or_tables_the_raes_study_gives_title_and_conditions(browser, tmp_path):
    study_run(tmp_path / "runs/one", "high-1", "high", 58)
    Path("study.json").write_text(json.dumps(study_document({"high-1": "high"}, 1)))
    browser.open(page_of_study(tmp_path, "study.json", projections="jsonl"))
    assert browser.texts("h1") == ["Opening the harbour gate at high and low tide"]
    assert browser.rows("conditions") == ["high1 run expected1 completed, outcome succeeded"]


@pytest.mark.parametrize("conditions", [1, 2000])
def test_ten_thousand_runs_make_few_elements_and_are_all_sorted_and_searched(browser, study, conditions):
    before, data, after = re.split(r'(?<=id="data">)(.*?)(?=</script>)', study.read_text(), maxsplit=1)
    data = json.loads(data)
    data["study"]["expected"] *= 2000
    data["study"]["runs"] = [
        [f"{copy}/{label}", state, name, f"{condition}{copy % conditions}", *rest]
        for copy in range(2000)
        for label, state, name, condition, *rest in data["study"]["runs"]
    ]
    Path("large.html").write_text(before + json.dumps(data).replace("<", "\\u003c") + after)
    browser.open("large.html")
    assert "8,000 of 10,000 expected" in on_screen(browser)
    assert browser.evaluate("document.querySelectorAll('*').length") < 3000
    assert len(browser.texts("#conditions .bar")) == (5 if conditions == 1 else 0)
    for _ in ("ascending", "descending"):
        browser.follow("#runs th button", "Run")
    assert labels(browser)[0] == "1999/low/1"
    browser.search("runs", "invalidated")
    assert count(browser, "runs").endswith("25 of 2,000 found in 10,000 runs")


def test_the_summary_names_grave_limitations_and_a_runs_page_names_its_label(browser, study):
    browser.open(study)
    assert "seal.limitationin 1 run" in browser.texts(".grave li")
    page = evibag.inspect(study.with_suffix(".tar"), run="high/2", html="run.html").html
    browser.open(page.absolute())
    assert browser.evaluate("document.title").startswith("high/2 · Run high-2")
    assert "high/2" in on_screen(browser) and "The study's root covers this run." in on_screen(browser)


def test_the_page_has_the_history_and_a_reason_stays_text(browser, study, tmp_path):
    first, second, third = three_versions(tmp_path)
    browser.open(evibag.inspect(third.path, html=tmp_path / "3.html").html)
    assert "4 of 6 expected" in on_screen(browser)
    assert "7 runs listed" in browser.rows("conditions")[0]
    assert browser.texts("#history dd code")[:2] == [second.root, first.root]
    assert browser.texts("#history q") == [ESCAPED_REASON, EARLY_REASON]
    assert browser.texts("#history td:nth-child(2)") == ["withdrawn", "withdrawn earlier", "changed", "added", "added"]
    assert is_inert(browser)
    browser.open(evibag.inspect(first.path, html=tmp_path / "1.html").html)
    assert (browser.texts("#history q"), browser.texts("#history dd")) == ([EARLY_REASON], [])
    browser.open(study)
    assert browser.texts("#history, [href='#history']") == []

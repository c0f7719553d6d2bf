import subprocess
import sys
from pathlib import Path

import evibag
from tests.bundles import ANYONE
from tests.page.pages import HOSTILE, is_inert, page_of
from tools.run_builder import RunBuilder, ref


def test_the_page_requests_nothing_but_itself(browser, gappy):
    browser.open(gappy)
    browser.search("inventory", "lure")
    browser.unfold()
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [gappy.as_uri()]
    assert browser.seen("Log.entryAdded") == []


def test_hostile_names_stay_text(browser, gappy):
    browser.open(gappy)
    for name in (*HOSTILE, "<img src=lure.png>.txt"):
        browser.search("inventory", name)
        browser.unfold()
        assert name in browser.texts("#inventory bdi") and is_inert(browser)
    browser.search("records", "right")
    assert "right\\u202eleft" in browser.texts("#records bdi")


def test_a_runs_hostile_words_stay_text_in_the_title_and_the_summary(browser, tmp_path):
    builder = RunBuilder(tmp_path / "run", HOSTILE[0])
    builder.record(builder.blob(b"cut") | {"loss_disclosure": HOSTILE[2]})
    run = builder.seal(
        marker={"completeness": {"complete": False, "limitations": ["<b>seal</b>"]}},
        task_ref=ref("task", HOSTILE[3]),
        started_at="<b>now</b>",
        invalidation={"reason": "<b>why</b>\n\x1b[2J"},
        deviations=[HOSTILE[1], 7, HOSTILE[4]],
    )
    browser.open(page_of(run))
    browser.unfold()
    assert is_inert(browser)
    assert browser.evaluate("document.title").startswith(f"Run {HOSTILE[0]}: completed")
    summary = browser.texts("#summary")[0]
    for text in (*HOSTILE, "<b>seal</b>", "<b>now</b>", "<b>why</b> \\x1b[2J"):
        assert text in summary


def test_the_policy_stops_markup_that_got_in_anyway(browser, whole):
    Path("edited.html").write_bytes(whole.read_bytes().replace(b"<main>", b"<main><script>window.ran=1</script>"))
    browser.open("edited.html")
    assert [logged["entry"]["source"] for logged in browser.seen("Log.entryAdded")] == ["security"]
    assert browser.evaluate("window.ran") is None
    assert "TrustedHTML" in browser.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.message }")


def test_no_result_or_content_is_in_the_page(gappy):
    for text in (b"gate-opened", b"the-answer", b"captured-bytes", b"from the gate"):
        assert text not in gappy.read_bytes()


def test_the_page_is_written_once_and_is_the_same_from_a_folder(cli, whole):
    bundle = whole.with_name("bundle.tar")
    evibag.unpack(bundle, "bag", ANYONE)
    assert cli("inspect", "bag", "--html", "page.html", "--json").json["html"] == "page.html"
    assert Path("page.html").read_bytes() == whole.read_bytes()
    assert "Wrote 'page.html'" in cli("inspect", bundle, "--html", "page.html").out
    Path("mine.html").write_text("mine")
    assert "output.exists" in cli("inspect", bundle, "--html", "mine.html", code=1).err
    assert Path("mine.html").read_text() == "mine"
    assert "output.unsafe" in cli("inspect", "bag", "--html", "bag/page.html", code=1).err
    assert "usage" in cli("inspect", bundle, "--html", "-", code=2).err


def test_a_damaged_bundle_gets_no_page(cli, whole):
    Path("damaged.tar").write_bytes(whole.with_name("bundle.tar").read_bytes().replace(b"operator", b"0perator"))
    cli("inspect", "damaged.tar", "--html", "page.html", code=1)
    assert not Path("page.html").exists()


def test_writing_the_page_imports_neither_raes_nor_pyarrow(whole):
    script = "import sys, evibag; evibag.inspect(sys.argv[1], html='page.html'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, whole.with_name("bundle.tar")], text=True).split()
    assert "evibag.page.assembly" in loaded
    assert [name for name in loaded if name.startswith(("raes", "pyarrow"))] == []

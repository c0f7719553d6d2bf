import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import evibag
from tools.run_builder import RunBuilder, example, ref

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
HOSTILE = (
    "</script><script>window.ran=1</script>",
    "<!--<script>",
    '"><img src=lure.png onerror="window.ran=1">',
    "$script ${data} &lt;b&gt; \\u003c",
)
UNAUTHENTICATED = evibag.Trust.of(unauthenticated=True)


class Browser:
    """One Chromium tab, driven by the DevTools protocol over a pair of pipes."""

    def __init__(self, chromium, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *flags, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.events, self._pending, self._sent, self._tab = [], b"", 0, {}

    def attach(self):
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def _receive(self):
        while b"\0" not in self._pending:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium does not answer"
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has stopped"
            self._pending += chunk
        message, _, self._pending = self._pending.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self._sent += 1
        self.process.stdin.write(
            json.dumps({"id": self._sent, "method": method, "params": params} | self._tab).encode()
        )
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self._sent:
            pass
        assert "result" in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, page, width=1200, scheme="light"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self.call("Page.navigate", url=Path(page).absolute().as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()
        self.settle()
        assert self.seen("Runtime.exceptionThrown") == []

    def settle(self):
        self.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((found) => found.textContent)")

    def focus(self, selector):
        self.evaluate(f"document.querySelector({selector!r}).focus()")

    def press(self, key):
        codes = {"Enter": {"windowsVirtualKeyCode": 13, "text": "\r"}, "Tab": {"windowsVirtualKeyCode": 9}}
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, **codes[key])
        self.settle()

    def search(self, section, words):
        self.focus(f"#{section} input")
        self.evaluate("document.activeElement.select()")
        self.call("Input.insertText", text=words)
        return self.texts(f"#{section} .listing tbody tr")


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    tab = Browser(program("chromium"), tmp_path_factory.mktemp("profile"))
    try:
        tab.attach()
        yield tab
    finally:
        tab.close()


def page_of(run, trust=UNAUTHENTICATED, **options):
    bundle, page = run.path.with_name("bundle.tar"), run.path.with_name("page.html")
    evibag.export(run.path, bundle, trust, store=run.path.with_name("store"), **options)
    evibag.inspect(bundle, html=page)
    return page


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The page of the example run, with Parquet tables."""
    return page_of(example(tmp_path_factory.mktemp("whole") / "run"), projections="parquet")


@pytest.fixture(scope="module")
def gappy(tmp_path_factory):
    """The page of a run with hostile names and each kind of gap, without projections."""
    builder = RunBuilder(tmp_path_factory.mktemp("gappy") / "run")
    builder.write("capture-spec.json", builder.capture_spec())
    builder.write("<img src=lure.png>.txt", b"a file with markup for a name")
    for number, name in enumerate((*HOSTILE, "right\u202eleft")):
        builder.write(f"{number}.json", builder.record_document(builder.blob(b"shared"), evidence_record_id=name))
    builder.record(b"the-answer-is-4417", redaction_state="withheld", sensitivity="restricted")
    builder.record(b"captured-bytes", evidence_kind="no-such-kind", source_refs=[ref("<b>kind</b>", "elsewhere")])
    builder.record(lost := builder.blob(b"lost"))
    (builder.path / lost["content_uri"]).unlink()
    for number in range(7):
        builder.record(b"%d" % number, evidence_kind="no-such-kind")
    return page_of(builder.seal(), withheld="omit")


def test_the_page_requests_nothing_but_itself(browser, gappy):
    browser.open(gappy)
    browser.search("inventory", "lure")
    browser.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
    browser.settle()
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [gappy.as_uri()]
    assert browser.seen("Log.entryAdded") == []


def test_hostile_text_stays_text(browser, gappy):
    browser.open(gappy)
    for name in (*HOSTILE, "<img src=lure.png>.txt"):
        browser.search("inventory", name)
        assert name in browser.texts("#inventory bdi")
        assert browser.evaluate("[window.ran, document.scripts.length, document.images.length]") == [None, 2, 0]
    browser.search("inventory", "right")
    assert "right\\u202eleft" in browser.texts("#inventory bdi")


def test_the_policy_stops_markup_that_got_in_anyway(browser, whole):
    Path("edited.html").write_bytes(whole.read_bytes().replace(b"<main>", b"<main><script>window.ran=1</script>"))
    browser.open("edited.html")
    assert [logged["entry"]["source"] for logged in browser.seen("Log.entryAdded")] == ["security"]
    assert browser.evaluate("window.ran") is None
    assert "TrustedHTML" in browser.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.message }")


def test_a_search_needs_every_word_and_finds_a_record_with_its_content(browser, whole):
    browser.open(whole)
    content, record = browser.search("inventory", "RECORD-0002")
    assert content.startswith("data/content/") and record.startswith("data/raes/evidence-record/")
    assert browser.search("inventory", "record-0002 data/content") == [content]
    assert browser.search("inventory", "record-0002 nothing-has-this") == []
    assert browser.texts("#inventory [role=status]")[0].startswith("0 found in ")


def test_the_keyboard_pages_through_every_member(browser, whole):
    with evibag.open(whole.with_name("bundle.tar"), UNAUTHENTICATED) as bundle:
        members = [member.path.replace(member.digest[19:], "…") for member in bundle.members()]
    browser.open(whole)
    listed = browser.texts("#inventory summary code")
    assert len(listed) < len(members)
    browser.focus("#inventory input")
    for _ in ("role", "previous", "next"):
        browser.press("Tab")
    while browser.evaluate("document.activeElement.ariaDisabled") == "false":
        browser.press("Enter")
        listed += browser.texts("#inventory summary code")
    assert listed == members


def test_the_dictionary_is_searched_across_tables(browser, whole):
    browser.open(whole)
    (row,) = browser.search("dictionary", "evidence_records /raw_content/content_uri")
    assert row.startswith("raw_content.content_uri")


def test_the_picture_groups_by_role_and_marks_each_gap(browser, gappy):
    browser.open(gappy)
    assert browser.texts("[data-role='raes/evidence-record'] :is(.arrow, .gap)") == [
        "→ Run × 29",  # noqa: RUF001 (15 to the run, 14 to its measurement channel)
        "→ Capture spec × 15",  # noqa: RUF001
        "→ Captured content × 13",  # noqa: RUF001
        "→ Files left out × 1",  # noqa: RUF001
        "missing 1 pointer to content",
        "nonconforming 8 documents",
        "external 1 reference",
    ]
    assert browser.texts("[data-role='omitted'] .gap") == ["omitted 1 withheld file"]
    assert browser.texts("[data-role='raes/task'] .gap") == ["missing expected of a run"]
    assert "unresolved 1 task reference" in browser.texts("[data-role='raes/run'] .gap")
    assert len(browser.texts(".diagram .head")) == len(browser.texts(".diagram .arrow"))
    assert browser.evaluate(
        "[...document.querySelectorAll('.gap')].every((a) => document.getElementById(a.hash.slice(1)))"
    )


def test_a_limitation_gives_its_places_and_leads_to_the_file(browser, gappy):
    browser.open(gappy)
    card = "[id='limitation-content.missing']"
    assert browser.texts(f"{card} h3") == ["An evidence record's content is not in the bundle."]
    assert browser.texts(f"{card} td code") == ["/raw_content"]
    browser.focus(f"{card} td button")
    browser.press("Enter")
    assert browser.texts("#inventory tbody bdi") == ["record-0007"]
    assert browser.texts("[id='limitation-document.nonconforming'] [role=status]")[0].endswith("5 of 8 places")
    assert browser.texts("[id='limitation-content.withheld-omitted'] td button") == ["record-0005"]


def test_failed_checks_are_shown_unfolded_with_their_counts(browser, gappy):
    browser.open(gappy)
    assert set(browser.texts("#validation [open] .badge")) == {"failed"}
    assert "7 passed, 8 failed" in browser.texts("#validation [open] td")


def test_an_unsigned_bundle_is_called_unsigned_and_nothing_better(browser, whole):
    browser.open(whole)
    summary = browser.texts("#summary")[0].replace("Nothing here is authenticated.", "", 1)
    assert summary != browser.texts("#summary")[0] and "The bundle is unsigned." in summary
    assert not any(word in summary.lower() for word in ("sealed", "authentic", "verified"))


def test_no_signer_is_named_though_run_and_bundle_are_signed(browser, run, key):
    evibag.seal(run.path, "key")
    page = page_of(run, evibag.Trust.of(keys="key.pub"), key="key")
    assert evibag.inspect("bundle.tar").verified.envelope.account.signers
    assert b"SHA256:" not in page.read_bytes()
    browser.open(page)
    assert "Carries 1 signature, not checked." in browser.texts("#summary")[0]


def test_no_result_or_content_is_in_the_page(gappy):
    for text in (b"succeeded", b"gate-opened", b"the-answer", b"captured-bytes", b"from the gate"):
        assert text not in gappy.read_bytes()


def test_a_phone_does_not_scroll_sideways_and_dark_is_dark(browser, gappy, whole):
    backgrounds = []
    for page, scheme in ((gappy, "light"), (whole, "dark")):
        browser.open(page, 360, scheme)
        browser.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
        browser.settle()
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360
        backgrounds.append(browser.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]"))
    assert backgrounds[0] > 200 > 50 > backgrounds[1]


def test_the_page_is_written_once_and_is_the_same_from_a_folder(cli, whole):
    bundle = whole.with_name("bundle.tar")
    evibag.unpack(bundle, "bag", UNAUTHENTICATED)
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

import shlex
from pathlib import Path

import evibag
from tests.bundles import ANYONE, sha256
from tests.page.pages import HOSTILE, card, count, focused, on_screen, page_of
from tools.run_builder import checksum


def test_a_search_needs_every_word_and_finds_a_record_with_its_content(browser, whole):
    browser.open(whole)
    content, record = browser.search("inventory", "RECORD-0002")
    assert content.startswith("evidence/blobs/") and record.startswith("evidence/records/record-0002.json")
    assert browser.search("inventory", "record-0002 data/content") == [content]
    assert browser.search("inventory", "record-0002 nothing-has-this") == []
    assert count(browser, "inventory").startswith("0 found in ")


def test_a_search_finds_what_is_not_there(browser, gappy):
    browser.open(gappy)
    (omitted,) = browser.search("inventory", sha256(b"the-answer-is-4417"))
    assert "from record-0006" in omitted and "content.withheld-omitted" in omitted
    (pointing,) = browser.search("inventory", sha256(b"lost"))
    assert browser.search("inventory", "content.missing") == [pointing] and "record-0008" in pointing
    assert browser.search("inventory", "source.missing-task") == []
    browser.follow("#inventory .scope a", "source.missing-task")
    assert focused(browser).startswith("The bundle holds no readable task.")


def test_a_record_leads_to_its_content(browser, cli, gappy):
    bundle = gappy.with_name("bundle.tar")
    places = {"BUNDLE": bundle, "ROOT": evibag.inspect(bundle).verified.root}
    browser.open(gappy)
    (row,) = browser.search("records", HOSTILE[4])
    assert "internal6 bytes" in row
    (command,) = browser.texts("#records .command")
    assert shlex.split(command) == command.split() and "touch" not in command
    assert cli(*(places.get(word, word) for word in command.split()[1:])).out == "shared"
    browser.follow("#records td a", "evidence/blobs/")
    assert sha256(b"shared") in on_screen(browser)
    assert "internal, as a RAES document gives it that sensitivity" in on_screen(browser)


def test_content_that_cannot_be_read_says_why_and_has_no_command(browser, gappy):
    browser.open(gappy)
    for name, words in (("record-0006", "withheldleft out18 bytes"), ("record-0008", f"missing{sha256(b'lost')}")):
        (row,) = browser.search("records", name)
        assert row.endswith(words) and browser.texts("#records .command") == []


def test_records_in_one_array_each_lead_to_their_own_content(browser, builder):
    inline = {"content_uri": "urn:inline", "content_checksum": checksum(b"held"), "payload_summary": "held"}
    contents = [*(builder.blob(b"x" * size) for size in range(1, 13)), inline]
    builder.write("records.json", [builder.record_document(content) for content in contents])
    browser.open(page_of(builder.seal()))
    assert sha256(b"x" * 10)[7:] in browser.search("records", "record-0009")[0]
    assert "internal4 bytes, in the record's own payload_summary" in browser.search("records", "record-0012")[0]
    browser.follow("#records td a", "record-0012")
    browser.follow("#inventory dd a", "and 8 more")
    assert count(browser, "records").endswith("10 of 13 records")


def test_the_keyboard_pages_through_every_member(browser, whole):
    with evibag.open(whole.with_name("bundle.tar"), ANYONE) as bundle:
        members = [member.path for member in bundle.members()]
    browser.open(whole)
    browser.focus("#inventory input")
    for _ in ("role", "previous", "next"):
        browser.press("Tab")
    pages = []
    while True:
        browser.unfold()
        pages.append([command.split()[3] for command in browser.texts("#inventory dd:nth-child(2) .command")])
        if browser.evaluate("document.activeElement.ariaDisabled") == "true":
            break
        browser.press("Enter")
    assert len(pages) > 1 and [path for page in pages for path in page] == members


def test_focus_follows_a_link_and_back_returns_to_where_the_reader_was(browser, gappy):
    faults = card("document.nonconforming")
    browser.open(gappy)
    files = browser.search("inventory", "capture-spec.json")
    browser.follow(f"{faults} button", "Next")
    browser.focus(f"{faults} td a")
    name, before = focused(browser), on_screen(browser)
    browser.press("Enter")
    assert focused(browser).startswith(name) and "evibag cat BUNDLE" in on_screen(browser)
    assert len(browser.rows("inventory")) == 1
    browser.focus("#inventory dd a")
    content, between = focused(browser), on_screen(browser)
    browser.press("Enter")
    assert focused(browser).startswith(content) and content != name

    browser.go(-1)
    assert (focused(browser), on_screen(browser)) == (content, between)
    browser.go(-1)
    assert (focused(browser), on_screen(browser)) == (name, before)
    assert browser.rows("inventory") == files
    assert browser.evaluate("document.querySelector('#inventory input').value") == "capture-spec.json"
    browser.go(1)
    assert on_screen(browser) == between


def test_back_from_the_bar_of_sections_returns_too(browser, whole):
    browser.open(whole)
    browser.evaluate("scrollTo(0, 1234)")
    browser.follow("nav a", "Terms")
    assert focused(browser) == "Terms" and browser.evaluate("document.activeElement.tagName") == "H2"
    browser.go(-1)
    assert browser.evaluate("scrollY") == 1234


def test_an_address_opens_at_its_place_and_a_wrong_one_harms_nothing(browser, whole):
    browser.open(whole)
    browser.follow("#records td a", "record-0001")
    browser.open(Path(whole), at=browser.evaluate("location.hash"))
    assert focused(browser).startswith("evidence/records/record-0001.json")
    browser.open(whole, at="#inventory?file=length&place=99&group=%3Cb%3E")
    assert focused(browser) == "Files" and "found" not in count(browser, "inventory")


def test_every_link_leads_to_something_in_the_page(browser, gappy):
    browser.open(gappy)
    browser.unfold()
    targets = browser.evaluate("[...document.links].map((each) => each.getAttribute('href').split('?')[0])")
    ids = browser.evaluate("[...document.querySelectorAll('[id]')].map((each) => '#' + each.id)")
    assert len(targets) > 50 and set(targets) <= set(ids) and len(ids) == len(set(ids))


def test_the_dictionary_is_searched_across_tables(browser, whole):
    browser.open(whole)
    (row,) = browser.search("dictionary", "evidence_records /raw_content/content_uri")
    assert row.startswith("raw_content.content_uri")

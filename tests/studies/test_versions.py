"""Making the versions of a study, and merging studies."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from tests.bundles import ANYONE, refused, stored_bytes
from tests.conftest import REPO
from tools.producer_builder import adapters_study
from tools.run_builder import RunBuilder
from tools.study_builder import study_run

SECRET = b"the-answer-is-4417"


def signed():
    return Trust.of(keys="key.pub")


def remove(label):
    shutil.rmtree(f"runs/{label}")
    os.remove(f"runs/{label}.dsse.json")


def run_with(path, content=None, **fields):
    builder = RunBuilder(Path(path), f"run-{Path(path).name}")
    builder.record(content or path.encode(), **fields)
    evibag.seal(builder.seal().path, "key")


@pytest.fixture
def small(key):
    """Make a study with no added file, by default of `runs/a` and `runs/b`."""
    run_with("runs/a"), run_with("runs/b")

    def small(output, sources="runs", trust=None, **options):
        return evibag.study(sources, output, trust or signed(), key="key", jobs=1, **options)

    return small


def states(done):
    return {row.label: row.state for row in done.runs}


def test_a_version_adds_withdraws_and_reruns_and_its_editions_keep_that(make):
    old = make(output="old.tar")
    seal = {row.label: row.seal for row in old.runs}["low-tide/1"]
    remove("low-tide/1")
    evibag.seal(study_run(Path("runs/low-tide/1"), "low-tide-1", "low-tide", 77).path, "key")
    run_with("runs/extra")
    withdraw = {"high-tide/3": "The gate jammed.", "low-tide/1": "Clock drift: <b>5 s</b>\nRun again."}
    new = make(output="new.tar", follows="old.tar", withdraw=withdraw)
    assert (new.previous, new.envelope.runs) == ((old.root,), (7, 6))
    assert new.changes == (("extra", "low-tide/1"), ("high-tide/3", f"low-tide/1@{seal[7:15]}"), ())
    assert [(row.note, row.condition, row.status) for row in new.runs if row.note] == [
        (withdraw["high-tide/3"], "high-tide", "failed"),
        (withdraw["low-tide/1"], "low-tide", "completed"),
    ]
    direct = make(output="direct.tar", follows="old.tar", withdraw=withdraw, omit="content")
    assert make("new.tar", "edition.tar", add=(), omit="content").root == direct.root
    assert make("new.tar", "again.tar", add=(), follows="old.tar").root == new.root
    for done in (new, direct):
        assert evibag.verify(done.path, signed(), follows="old.tar").root == done.root
        assert evibag.reproduce(done.path, signed()).root == done.root
    third = make(output="third.tar", follows="new.tar")
    assert (third.previous, third.changes, states(third)) == ((new.root, old.root), ((), (), ()), states(new))


@pytest.mark.parametrize("harm", ["deleted", "replaced", "damaged"])
def test_a_run_of_the_previous_version_is_never_lost_without_a_reason(small, harm):
    small("old.tar")
    if harm == "damaged":
        Path("runs/b/manifest.json").write_text("{}")
    else:
        remove("b")
    if harm == "replaced":
        run_with("runs/b", b"a better result")
    with refused("history.run-dropped", "'b'", "--withdraw"):
        small("new.tar", follows="old.tar", incomplete=True)
    assert small("new.tar", follows="old.tar", withdraw={"b/": "Spoilt"}).envelope.runs.expected == 2


def test_the_previous_version_may_be_a_source_beside_the_rerun(small):
    small("old.tar")
    run_with("again/b")
    new = small("new.tar", ["old.tar", "again"], follows="old.tar", withdraw={"b": "Run again"})
    assert (list(states(new).values()), new.envelope.runs) == (["included", "included", "withdrawn"], (2, 2))
    assert states(small("both.tar", ["old.tar", "runs"])) == {"a": "included", "b": "included"}


def test_a_withdrawn_run_stays_withdrawn_under_any_name_and_a_later_rerun_takes_its_label(small):
    first = small("1.tar", withdraw={"b": "A pilot"})
    assert (states(first), first.previous) == ({"a": "included", "b": "withdrawn"}, ())
    assert b"runs/b" not in stored_bytes() + Path("1.tar").read_bytes()
    small("whole.tar")
    assert small("same.tar", "whole.tar", withdraw={"b": "A pilot"}).root == first.root
    for old, new in (("a", "z"), ("b", "pilot")):
        os.rename(f"runs/{old}", f"runs/{new}"), os.rename(f"runs/{old}.dsse.json", f"runs/{new}.dsse.json")
    run_with("runs/b", b"the real one")
    second = small("2.tar", follows="1.tar", withdraw={"b": "A pilot"})
    assert (second.changes, second.envelope.runs) == ((("b",), (), ("z",)), (2, 2))
    assert [row.names for row in second.runs] == [(), ("pilot",), ("a",)]
    evibag.verify("2.tar", signed(), follows="1.tar")
    with refused("usage", "A pilot"):
        small("3.tar", follows="1.tar", withdraw={"b": "Another story"})


def test_an_absent_run_carries_over_until_it_arrives_or_is_withdrawn(make):
    os.mkdir("late")
    for name in ("1", "1.dsse.json"):
        os.rename(f"runs/low-tide/{name}", f"late/{name}")
    remove("low-tide/2")
    make(output="1.tar", incomplete=True)
    assert make(output="2.tar", follows="1.tar", add=()).envelope.runs == (6, 4)
    third = make(["runs", "late"], "3.tar", follows="2.tar", withdraw={"low-tide-2": "Never started"})
    assert (third.envelope.runs, third.changes[:2]) == ((6, 5), (("1",), ("low-tide-2",)))
    assert evibag.reproduce("3.tar", signed()).root == third.root
    assert states(make(["runs", "late"], "first.tar", withdraw={"low-tide-2": "Never started"})) == states(third)
    with refused("usage", "no run with that label"):
        make(output="typo.tar", withdraw={"low-tide-9": "Never started"}, incomplete=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"withdraw": {"c": "Why"}}, "no run with that label"),
        ({"withdraw": {"b": " \n"}}, "needs a reason"),
        ({"withdraw": {"b": "caf\udce9"}}, "UTF-8"),
        ({"withdraw": [("b", "One"), ("b", "Two")]}, "two reasons"),
        ({"drop": "LICENSE"}, "no source study"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_any_export(small, options, words):
    with refused("usage", words):
        small("study.tar", **options)
    assert not os.path.exists("store")


def test_the_previous_version_is_a_study_that_passes_the_trust_input(small):
    evibag.study("runs", "unsigned.tar", signed(), jobs=1)
    with refused("trust.unsigned", "--follows"):
        small("new.tar", follows="unsigned.tar")
    evibag.export("runs/a", "a.tar", signed(), key="key")
    with refused("usage", "one run's"):
        small("new.tar", follows="a.tar")
    old = small("old.tar.zst", compress="zstd")
    pins = Trust.of(pin=[old.root, *(row.seal for row in old.runs)])
    assert small("new.tar", trust=pins, follows="old.tar.zst").envelope.runs == (2, 2)


@pytest.mark.parametrize("is_kept", [True, False])
def test_what_a_withdrawn_run_withholds_stays_withheld_in_every_later_version(small, is_kept):
    run_with("runs/keeper", SECRET, redaction_state="withheld")
    small("1.tar", withheld="omit")
    if not is_kept:
        remove("keeper")
    run_with("runs/leaker", SECRET)
    small("2.tar", follows="1.tar", withdraw={"keeper": "Consent was withdrawn"}, withheld="omit")
    if is_kept:
        small("first.tar", withdraw={"keeper": "Consent was withdrawn"}, withheld="omit")
        assert SECRET not in Path("first.tar").read_bytes()
        remove("keeper")
    with refused("withheld.undecided"):
        small("3.tar", follows="2.tar")
    third = small("3.tar", follows="2.tar", withheld="omit")
    assert SECRET not in Path("2.tar").read_bytes() + Path("3.tar").read_bytes() + stored_bytes()
    assert (third.changes, evibag.reproduce("3.tar", signed()).root) == (((), (), ()), third.root)


def test_following_changes_no_class_of_the_run_that_made_another_withhold(small):
    run_with("runs/keeper", SECRET, sensitivity="restricted"), run_with("runs/leaker", SECRET)
    old = small("1.tar", withheld="omit")
    assert [row.root for row in small("2.tar", follows="1.tar", withheld="omit").runs] == [row.root for row in old.runs]


def test_two_studies_merge_when_their_labels_and_their_files_collide(small):
    run_with("west/a"), shutil.copytree("runs/b", "west/b"), shutil.copy("runs/b.dsse.json", "west")
    for site, folder in (("east", "runs"), ("west", "west")):
        Path("LICENSE").write_text(site)
        small(f"{site}.tar", folder, add="LICENSE")
    with refused("usage", "--add LICENSE", "--drop LICENSE"):
        small("both.tar", ["east.tar", "west.tar"])
    both = small("both.tar", ["east.tar", "west.tar"], drop="license")
    assert [(row.label, row.names) for row in both.runs] == [
        ("east/a", ("a",)),
        ("east/b", ("b", "west/b")),
        ("west/a", ("a",)),
    ]
    assert evibag.reproduce("both.tar", signed()).root == both.root
    grown = small("grown.tar", ["east.tar", "west.tar"], add="LICENSE", follows="east.tar")
    assert grown.changes == (("west/a",), (), ("east/a", "east/b"))


def test_a_run_that_one_site_lacks_is_not_the_other_sites_run_of_that_name(small):
    run_with("west/a"), run_with("west/b")
    os.remove("runs/b.dsse.json"), os.remove("runs/b/seal.json")
    small("east.tar", incomplete=True), small("west.tar", "west")
    both = small("both.tar", ["east.tar", "west.tar"])
    assert (both.envelope.runs, states(both)["east/b"]) == ((4, 3), "unsealed")


def test_a_study_of_format_1_is_followed_and_only_its_own_release_reproduces_it(key):
    old = REPO / "tests/released/study-1/incomplete.tar.zst"
    trust = Trust.of(pin=evibag.verify(old, ANYONE).root)
    new = evibag.study(old, "new.tar", trust, follows=old, key="key", jobs=1, withheld="omit")
    assert evibag.verify("new.tar", signed(), follows=old).root == new.root
    with refused("reproduce.other-releases", "evibag.study/v1", "evibag 2.0.0"):
        evibag.reproduce(old, trust)


def test_whatever_may_hold_a_run_is_read_by_its_bytes_or_stops_the_study(small):
    evibag.export("runs/b", "runs/b.bundle", signed(), key="key")
    remove("b")
    run_with("c")
    with tarfile.open("runs/c.backup", "w:gz") as archive:
        archive.add("c")
    shutil.copy("c.dsse.json", "runs/c.backup.dsse.json")
    shutil.copy(shutil.make_archive("d", "zip", "c"), "runs/d.dat")
    shutil.copy(shutil.make_archive("notes", "zip", REPO / "docs/example-study"), "runs/notes.docx")
    Path("runs/e.7z").write_bytes(b"7z\xbc\xaf\x27\x1c")
    os.symlink("unmounted", "runs/f")
    os.mkdir("runs/g"), Path("runs/g/1.dsse.json").write_text("{")
    assert states(small("study.tar", incomplete=True)) == {
        "a": "included",
        "b.bundle": "included",
        "c.backup": "included",
        "d.dat": "refused",
        "e.7z": "refused",
        "f": "absent",
        "g/1": "absent",
    }


@pytest.mark.parametrize("list_markers", [True, False])
def test_a_run_that_its_container_still_lists_is_one_absent_run_or_is_withdrawn(list_markers):
    adapters_study(Path("runs"), list_markers=list_markers)
    old = evibag.study("runs", "old.tar", ANYONE, jobs=1, withheld="include")
    label, count = old.runs[0].label, len(old.runs)
    shutil.rmtree(f"runs/{label}")
    pins = Trust.of(pin=[row.seal for row in old.runs])
    done = evibag.study("runs", "short.tar", pins, jobs=1, withheld="include", incomplete=True)
    assert (done.envelope.runs, done.runs[0].seal) == ((count, count - 1), old.runs[0].seal)
    asked = {"follows": "old.tar", "withdraw": {label: "Lost"}, "withheld": "include"}
    new = evibag.study("runs", "new.tar", ANYONE, jobs=1, **asked)
    assert (new.envelope.runs, new.changes) == ((count, count - 1), ((), (label,), ()))


def move(old, new):
    os.renames(old, new), os.renames(f"{old}.dsse.json", f"{new}.dsse.json")


def unsealed(label):
    os.mkdir(f"runs/{label}"), Path(f"runs/{label}/log.txt").write_text("crashed")


def test_a_run_that_is_renumbered_to_a_withdrawn_label_is_no_rerun(small):
    small("1.tar")
    remove("a"), move("runs/b", "runs/a")
    second = small("2.tar", follows="1.tar", withdraw={"a": "Spoilt"})
    assert (states(second), second.envelope.runs) == ({"a": "included", "a#2": "withdrawn"}, (2, 1))
    evibag.verify("2.tar", signed(), follows="1.tar")
    assert small("3.tar", follows="2.tar").envelope.runs == (2, 1)


def test_withdrawing_a_copy_does_not_withdraw_the_run(small):
    shutil.copytree("runs/b", "runs/b-copy"), shutil.copy("runs/b.dsse.json", "runs/b-copy.dsse.json")
    with refused("usage", "'b-copy' is a copy"):
        small("1.tar", withdraw={"b-copy": "A duplicate"})
    assert states(small("1.tar", withdraw={"b": "Spoilt"})) == {"a": "included", "b": "withdrawn"}


def test_a_withdrawn_run_gets_no_other_reason_under_another_label(small):
    small("1.tar", withdraw={"b": "A pilot"})
    move("runs/b", "runs/pilot")
    with refused("usage", "A pilot"):
        small("2.tar", follows="1.tar", withdraw={"pilot": "Another story"})


def test_a_run_that_was_unsealed_and_is_sealed_and_withdrawn_has_one_row(small):
    unsealed("c"), small("1.tar", incomplete=True)
    shutil.rmtree("runs/c"), run_with("runs/c")
    second = small("2.tar", follows="1.tar", withdraw={"c": "It crashed"})
    assert states(second) == {"a": "included", "b": "included", "c": "withdrawn"}


def test_a_broken_link_is_no_further_run_once_the_runs_behind_it_arrive(small):
    os.symlink("../disk", "runs/more")
    small("1.tar", incomplete=True)
    run_with("disk/c"), run_with("disk/d")
    assert small("2.tar", follows="1.tar").envelope.runs == (4, 4)
    evibag.verify("2.tar", signed(), follows="1.tar")


def test_a_new_absence_is_not_disclosed_by_a_label_that_an_included_run_had(small):
    small("1.tar")
    move("runs/b", "runs/z"), run_with("runs/b", b"another"), shutil.rmtree("runs/b")
    with refused("study.incomplete", "'b'"):
        small("2.tar", follows="1.tar")


def test_a_merge_that_follows_one_of_its_sources_counts_what_that_lacks_once(small):
    unsealed("c"), run_with("west/a")
    small("east.tar", incomplete=True), small("west.tar", "west")
    assert small("both.tar", ["east.tar", "west.tar"], follows="east.tar").envelope.runs == (4, 3)
    evibag.verify("both.tar", signed(), follows="east.tar")


def test_a_merge_counts_a_renamed_rerun_with_its_first_attempt(small):
    small("1.tar"), remove("b"), run_with("runs/b", b"again")
    small("2.tar", follows="1.tar", withdraw={"b": "Run again"})
    move("runs/b", "runs/c"), run_with("west/a")
    small("east.tar", follows="2.tar"), small("west.tar", "west")
    assert small("both.tar", ["east.tar", "west.tar"]).envelope.runs == (3, 3)


def test_what_one_study_withholds_does_not_ship_from_another_in_their_merge(small):
    run_with("runs/keeper", SECRET, redaction_state="withheld"), run_with("west/leaker", SECRET)
    small("east.tar", withheld="omit"), small("west.tar", "west")
    for name, withdraw in (("both.tar", {}), ("less.tar", {"keeper": "Consent was withdrawn"})):
        small(name, ["east.tar", "west.tar"], withheld="omit", withdraw=withdraw)
        assert SECRET not in Path(name).read_bytes()


@pytest.mark.parametrize("start", [b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"PK\x03\x04"])
def test_an_archive_that_cannot_be_read_stops_the_study_whatever_its_name(small, start):
    Path("runs/c.part").write_bytes(start + bytes(40))
    with refused("study.incomplete", "c.part"):
        small("study.tar")

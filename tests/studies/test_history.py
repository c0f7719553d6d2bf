"""Reading a study's history, and proving it against the previous version."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.metadata.history import run_count
from evibag.bundle.metadata.limitations import count_of
from evibag.bundle.metadata.rows import FormerRow, RunRow
from tests.bundles import ANYONE, Contents, refused, sha256
from tests.conftest import REPO
from tests.versions import EARLY_REASON, ESCAPED_REASON, REASON, three_versions
from tools import build_verifier
from tools.run_builder import compact

OTHER = sha256(b"other")
RUNS, LIMITATIONS = "data/runs.jsonl", "data/limitations.jsonl"


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    return three_versions(tmp_path_factory.mktemp("versions"))


def replaced(versions):
    return f"bad@{versions[0].runs[0].seal[7:15]}"


def test_the_new_version_alone_says_what_changed_and_why(versions, cli):
    first, second, third = versions
    changes = {"added": ["bad", "new"], "withdrawn": [replaced(versions)], "changed": ["new-name"]}
    assert (third.previous, third.changes.as_json()) == ((second.root, first.root), changes)
    assert (first.changes, second.changes) == (evibag.Changes(), evibag.Changes())
    assert tuple(third.envelope.runs) == (6, 4)
    for command in (["verify", "--unauthenticated"], ["ls", "--unauthenticated"], ["inspect"]):
        said = cli(*command, third.path, "--json").json
        assert (said["previous"], said["changes"]) == ([second.root, first.root], changes)
        notes = {run["label"]: run["note"] for run in said["runs"] if run["note"] is not None}
        assert notes == {replaced(versions): REASON, "early": EARLY_REASON}
        text = cli(*command, third.path).out
        for words in (second.root, first.root, "as stated", "'new-name': was labelled 'old-name'", ESCAPED_REASON):
            assert words in text
        assert f"'early' (earlier): {EARLY_REASON}" in text
        assert all(line.isprintable() for line in text.split("\n"))
        assert EARLY_REASON in cli(*command, first.path).out
    assert "no run was added, withdrawn or changed" in cli("inspect", second.path).out
    assert "2 withdrawn" in cli("verify", first.path, third.path, "--unauthenticated").out
    assert EARLY_REASON in cli("cat", third.path, "seal.json", "--run", "early", "--unauthenticated", code=2).err


def test_the_table_and_the_card_have_the_history(versions):
    with evibag.open(versions[2].path, ANYONE) as study:
        rows = study.table("study_runs").select(["label", "change", "previous_label", "note"]).to_pylist()
        card = b"".join(study.cat("data/projections/catalogue/README.md")).decode()
    assert [tuple(row.values()) for row in rows] == [
        ("bad", "added", None, None),
        (replaced(versions), "withdrawn", "bad", REASON),
        ("early", None, "early", EARLY_REASON),
        ("kept", None, "kept", None),
        ("lost", None, "lost", None),
        ("new", "added", None, None),
        ("new-name", "changed", "old-name", None),
    ]
    assert "withdrew 2 runs" in card
    assert "lacks 1 expected run" in card
    assert f"- `{versions[1].root}`\n- `{versions[0].root}`" in card
    assert f"| early | withdrawn earlier | {EARLY_REASON} |" in card
    (line,) = (line for line in card.split("\n") if "drift" in line)
    assert r"| withdrawn | &lt;/script&gt;&lt;b&gt;Bad&lt;/b&gt; \| \`clock\` \[x\](y)" in line
    assert line.endswith("long end |")
    assert line.isprintable()


def test_each_version_is_proved_against_the_one_before_by_every_verifier(versions, cli):
    first, second, third = versions
    assert evibag.verify(third.path, Trust.of(pin=third.root)).follows is None
    assert evibag.verify(second.path, Trust.of(pin=second.root), follows=first.path, deep=True).follows == first.root
    evibag.deposit(second.path, "deposit", ANYONE, publish="internal")
    assert "proved against" in cli("verify", third.path, "--pin", third.root, "--follows", "deposit").out
    build_verifier.build(Path("verify.pyz"))
    command = [sys.executable, "-I", "-S", "verify.pyz", third.path, "--pin", third.root, "--json", "--follows"]
    said = subprocess.run([*command, "-"], input=second.path.read_bytes(), capture_output=True, check=True)
    assert json.loads(said.stdout)["follows"] == second.root
    assert subprocess.run([*command, first.path], capture_output=True).returncode == 1
    assert "only one" in cli("verify", "-", "--follows", "-", "--unauthenticated", code=2).err


def test_only_the_version_before_will_do(versions, cli):
    first, second, third = (version.path for version in versions)
    run, other = REPO / "tests/released/format-1/unsigned.tar", REPO / "tests/released/study-1/incomplete.tar.zst"
    Path("damaged.tar").write_bytes(second.read_bytes().replace(b"after 42 seconds", b"after 24 seconds"))
    for new, old, words in (
        (third, first, "2 versions back"),
        (third, third, "the same version"),
        (second, third, "a later version"),
        (third, other, f"this one follows {versions[1].root}"),
        (first, other, "follows no other"),
        (other, first, "follows no other"),
        (third, run, "it is one run's bundle"),
        (run, third, "this is one run's bundle"),
        (third, "damaged.tar", "[bundle.damaged]: --follows 'damaged.tar'"),
    ):
        assert words in cli("verify", new, "--unauthenticated", "--follows", old, code=1).err


def test_a_study_of_format_1_is_followed_and_proved():
    old = REPO / "tests/released/study-1/incomplete.tar.zst"
    trust = Trust.of(keys=old.with_name("exporter.pub"))
    with evibag.open(old, trust, lazy=True) as lazy:
        assert tuple(lazy.rows_to_follow()) == evibag.verify(old, trust).runs
    new = evibag.study(old, "new.tar", trust, follows=old, withheld="omit", jobs=1)
    assert evibag.verify("new.tar", Trust.of(pin=new.root), follows=old).previous == (lazy.root,)


class Forgery(Contents):
    """A study whose rows are edited by label. Its bundles, limitations and counts are then made to fit them."""

    def __init__(self, path):
        super().__init__(path)
        self.runs = {row["label"].partition("@")[0] + "@" * ("@" in row["label"]): row for row in self.lines(RUNS)}

    def lose(self, label, **fields):
        row = self.runs[label]
        del row["root"], row["shipped"]
        row.update(fields)

    def signed(self):
        rows = sorted(self.runs.values(), key=lambda row: row["label"])
        self.replace(RUNS, b"".join(compact(row) + b"\n" for row in rows))
        bundles = {f"data/runs/{row['root'][7:]}.tar" for row in rows if "root" in row}
        for member in self.with_role("run"):
            if member["path"] not in bundles:
                self.rows.remove(member)
                Path("inner.tar").write_bytes(self.files[member["path"]])
                for total, own in zip(self.envelope["classes"], Contents("inner.tar").envelope["classes"], strict=True):
                    total.update(files=total["files"] - own["files"], size=total["size"] - own["size"])
        limitations = [row for row in self.lines(LIMITATIONS) if not row["code"].startswith("run.")]
        limitations += ({"code": f"run.{row['state']}"} for row in rows if "root" not in row)
        self.replace(LIMITATIONS, b"".join(compact(row) + b"\n" for row in limitations))
        counts = Counter(row["code"] for row in limitations)
        self.envelope["limitations"] = [vars(count_of(*pair)) for pair in counts.items()]
        self.envelope["runs"] = run_count([RunRow(**row) for row in rows])._asdict()
        return self.forge(key="key")


def take_over(runs, label, victim, **fields):
    """Remove the row `victim`, and let the row `label` claim to continue it."""
    runs[label]["was"] = [runs.pop(victim)["was"][0] | fields]


def alter(row, **fields):
    """Change a row and its `was` alike, so that the two still agree."""
    row.update(fields)
    row["was"][0].update(fields)


def disown(study):
    study.envelope["previous"] = []
    for row in study.runs.values():
        row.pop("was", None)


# The rule of docs/format.md that each breaks, its message, and the forgery.
FORGERIES = [
    (1, "earlier versions", lambda s: s.envelope.update(previous=[])),
    (1, "earlier versions", lambda s: s.envelope["previous"].append(s.envelope["previous"][0])),
    (1, "earlier versions", lambda s: [row.pop("was", None) for row in s.runs.values()]),
    (2, "without a reason", lambda s: s.runs["bad@"].pop("note")),
    (2, "without a reason", lambda s: s.runs["bad@"].update(note=" \n")),
    (2, "has a field", lambda s: s.runs["kept"].update(note="Fine.")),
    (2, "has a field", lambda s: s.runs["lost"].update(shipped=OTHER)),
    (3, "same seal", lambda s: alter(s.runs["early"], seal=s.runs["new"]["seal"])),
    (4, "not the only one", lambda s: s.runs["new"].update(was=s.runs["lost"]["was"])),
    (5, "neither included nor withdrawn", lambda s: s.lose("kept", state="absent")),
    (5, "neither included nor withdrawn", lambda s: s.lose("kept", state="repeated")),
    (5, "said to be a copy", lambda s: s.runs["lost"].update(state="repeated")),
    (6, "no longer withdrawn", lambda s: s.runs["early"].update(note="A nicer reason.")),
    (6, "no longer withdrawn", lambda s: take_over(s.runs, "new", "early")),
    (7, "another seal", lambda s: take_over(s.runs, "bad", "bad@")),
    (7, "another seal", lambda s: s.runs["early"].update(seal=OTHER)),
    (7, "another seal", lambda s: s.runs["early"].pop("seal")),
    (7, "another seal", lambda s: s.runs["kept"]["was"][0].pop("seal")),
    (8, "never had the label", lambda s: s.runs["early"].update(label=f"new@{s.runs['early']['seal'][7:15]}")),
    (8, "no new run has taken", lambda s: (s.runs.pop("bad"), s.runs["kept"].update(names=["bad"]))),
    (8, "no new run has taken", lambda s: (s.runs.pop("bad"), s.runs["lost"].update(label="bad"))),
    (9, "follows no other", disown),
    (9, f"follows {OTHER}", lambda s: s.envelope["previous"].__setitem__(slice(1), [OTHER])),
    (9, "2 versions back", lambda s: s.envelope["previous"].reverse()),
    (10, "earlier versions", lambda s: s.envelope["previous"].pop()),
    (10, "earlier versions", lambda s: s.envelope["previous"].append(OTHER)),
    (10, "earlier versions", lambda s: s.envelope["previous"].__setitem__(1, OTHER)),
    (11, "'kept' was included there, and no row", lambda s: s.runs.pop("kept")),
    (11, "'bad' was included there, and no row", lambda s: s.runs.pop("bad@")),
    (11, "'early' was withdrawn there, and no row", lambda s: s.runs.pop("early")),
    (11, "'lost' was unsealed there, and no row", lambda s: s.runs.pop("lost")),
    (11, "'old-name' was included there, and no row", lambda s: s.runs["new-name"].pop("was")),
    (11, "'new-name' is said to have been", lambda s: s.runs["new-name"]["was"][0].update(label="new-name")),
    (11, "'new' is said", lambda s: s.runs["new"].update(was=[{"label": "new", "state": "absent"}])),
    (11, "another seal", lambda s: take_over(s.runs, "bad", "bad@", seal=s.runs["bad"]["seal"])),
    (11, "were two runs", lambda s: s.runs["kept"]["was"].extend(s.runs.pop("lost")["was"])),
    (11, "another note", lambda s: alter(s.runs["early"], note="A nicer reason.")),
    (11, "another condition", lambda s: alter(s.runs["kept"], condition="low")),
    (11, "another shipped", lambda s: s.runs["kept"]["was"][0].update(shipped=OTHER)),
    (11, "another state", lambda s: s.runs["bad@"]["was"][0].update(state="withdrawn", note=REASON)),
    (11, "another state", lambda s: (s.lose("kept"), alter(s.runs["kept"], state="absent"))),
    (12, "another outcome", lambda s: s.runs["bad@"].update(outcome="failed")),
    (12, "another run_id", lambda s: s.runs["bad@"].pop("run_id")),
]


@pytest.mark.parametrize(("rule", "words", "forge"), FORGERIES)
def test_a_signed_forgery_of_history_fails(versions, key, rule, words, forge):
    forge(study := Forgery(versions[2].path))
    forged, trust = study.signed(), Trust.of(keys="key.pub")
    if rule <= 8:
        with refused("bundle.malformed", words):
            evibag.verify(forged, trust)
    else:
        assert evibag.verify(forged, trust).signers
        with refused("history.not-previous" if rule == 9 else "history.misstated", words):
            evibag.verify(forged, trust, follows=versions[1].path)


def test_a_change_of_files_cannot_be_hidden_in_the_row(versions, key):
    study = Forgery(versions[2].path)
    alter(study.runs["kept"], shipped=OTHER)
    with refused("bundle.unbound", "'kept'", "does not say what its bundle does"):
        evibag.verify(study.signed(), ANYONE)


def test_the_expected_count_cannot_leave_out_a_withdrawn_run(versions):
    study = Contents(versions[2].path)
    study.envelope["runs"]["expected"] -= 1
    with refused("bundle.malformed", "does not agree"):
        evibag.verify(study.forge(), ANYONE)


def test_a_lacking_run_that_is_folded_into_another_row_is_shown(versions, key, cli):
    """Without the previous version, no rule can tell whether two rows were one run, so the reader is told."""
    for label, words in (("kept", "changed     'kept': "), ("early", "relisted    'early': is withdrawn; ")):
        study = Forgery(versions[2].path)
        study.runs[label]["was"] += study.runs.pop("lost")["was"]
        said = cli("verify", study.signed(), "--trust", "key.pub").out
        assert f"{words}was also listed as 'lost' (unsealed)" in said


def test_a_row_is_written_without_its_empty_fields():
    row = RunRow("é", "absent", names=("b",), was=(FormerRow("b", "absent"),))
    assert (
        row.encode().decode() == '{"label":"é","names":["b"],"state":"absent","was":[{"label":"b","state":"absent"}]}\n'
    )

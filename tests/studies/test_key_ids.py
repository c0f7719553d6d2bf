"""`export`, `study` and `deposit` name exactly the keys whose IDs their output holds."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import load_signing_key
from tools.study_builder import study_run


def held(path):
    return sorted({found.decode() for found in re.findall(rb"SHA256:[A-Za-z0-9+/]{43}", Path(path).read_bytes())})


def named(outcome):
    (line,) = (line for line in outcome.out.splitlines() if "key IDs" in line)
    return line.split(maxsplit=2)[2].split(", ")


def rewrite(run, change):
    path = Path(f"{run}.dsse.json")
    attestation = change(dsse.parse_attestation(path.read_bytes()))
    path.unlink()
    path.write_bytes(attestation.encode())


@pytest.fixture
def ids():
    """Two runs that `lab` sealed. `guest`, whom nobody trusts, has signed the second too."""
    ids = {name: evibag.keygen(name).fingerprint for name in ("lab", "guest", "anonymous")}
    for name in "ab":
        study_run(Path("runs", name), name, "high", 1.0)
    evibag.seal_many("runs", "lab")
    rewrite("runs/b", lambda attestation: attestation.signed_with(load_signing_key(Path("guest"), None)))
    return ids


def test_an_export_names_its_keys_cold_warm_and_from_a_bundle(ids, cli):
    export = ("export", "runs/b", "-o", "b.tar", "--trust", "lab.pub", "--key", "anonymous")
    assert named(cli(*export)) == cli(*export, "--json").json["key_ids"] == held("b.tar") == sorted(ids.values())
    again = evibag.export("b.tar", "again.tar", Trust.of(keys="anonymous.pub"), store="other")
    assert list(again.key_ids) == held("again.tar") == sorted([ids["lab"], ids["guest"]])


def test_a_pinned_export_holds_no_key_and_names_none(ids, cli):
    pin = evibag.seal("runs/a", "lab").marker
    assert "key IDs" not in cli("export", "runs/a", "-o", "a.tar", "--pin", pin).out
    assert held("a.tar") == []


def test_a_batch_names_each_key_once(ids, cli):
    export = ("export", "runs", "-o", "out/", "--trust", "lab.pub", "--key", "anonymous", "--jobs", 1)
    assert named(cli(*export)) == sorted(ids.values())
    batch = cli(*export, "--json").json
    assert batch["key_ids"] == sorted(ids.values())
    assert [each["key_ids"] for each in batch["results"]] == [held(each["path"]) for each in batch["results"]]


def test_a_study_its_edition_and_its_deposit_name_their_keys(ids, cli):
    study = ("study", "runs", "-o", "s.tar", "--trust", "lab.pub", "--key", "anonymous", "--jobs", 1)
    assert named(cli(*study)) == cli(*study, "--json").json["key_ids"] == held("s.tar") == sorted(ids.values())
    edition = evibag.study("s.tar", "edition.tar", Trust.of(keys="anonymous.pub"), jobs=1)
    assert list(edition.key_ids) == held("edition.tar") == sorted([ids["lab"], ids["guest"]])
    trust = ("--trust", "anonymous.pub", "--publish", "internal,undeclared")
    assert named(cli("deposit", "s.tar", "one", *trust)) == held("s.tar")
    assert cli("deposit", "s.tar", "two", *trust, "--json").json["key_ids"] == held("s.tar")


def test_the_key_of_a_run_that_is_left_out_is_not_named(ids):
    shutil.rmtree("runs/b/evidence")
    done = evibag.study("runs", "s.tar", Trust.of(keys="lab.pub"), incomplete=True, jobs=1)
    deposited = evibag.deposit("s.tar", "public", Trust.of(pin=done.root), publish="internal,undeclared")
    assert list(done.key_ids) == list(deposited.key_ids) == held("s.tar") == [ids["lab"]]


def test_an_id_from_another_tool_stays_text_and_the_verified_key_is_named_too(ids, cli):
    odd = "ada@example.org\n\x1b[2J"
    rewrite("runs/a", lambda sealed: replace(sealed, signatures=((odd, sealed.signatures[0][1]), ("", b"x" * 64))))
    said = cli("study", "runs/a", "-o", "s.tar", "--trust", "lab.pub", "--key", "lab", "--jobs", 1)
    assert named(said) == [ids["lab"], r"ada@example.org\n\x1b[2J"]
    assert json.dumps(odd).encode() in Path("s.tar").read_bytes()
    unsigned = evibag.study("runs/a", "unsigned.tar", Trust.of(keys="lab.pub"), jobs=1)
    deposited = evibag.deposit("unsigned.tar", "public", Trust.of(pin=unsigned.root), publish="internal,undeclared")
    assert unsigned.key_ids == deposited.key_ids == (ids["lab"], odd)

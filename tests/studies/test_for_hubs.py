"""What `study` and `deposit` do and say about the hubs that a deposit goes to."""

import json
from pathlib import Path

import pytest

import evibag
from evibag.page.study import study_of
from evibag.stages.catalogue import hosts
from tests.studies.test_making import CITATION, signed

STUDY = ("study", "runs", "-o", "study.tar", "--trust", "key.pub", "--key", "key", "--jobs", 1)
DEPOSIT = ("deposit", "study.tar", "public", "--trust", "key.pub", "--publish", "internal")


def folders_in_croissant(study):
    with evibag.open(study, signed()) as opened:
        croissant = json.loads(opened.read("data/projections/catalogue/croissant.json"))
    return {file["contentUrl"].rpartition("/")[0] for file in (croissant["isBasedOn"], *croissant["distribution"])}


def test_files_at_gives_absolute_addresses_and_carries_over_until_it_is_replaced(make, cli):
    said = cli(*STUDY, "--add", CITATION, "--files-at", "https://lab.example/1", "--json").json
    assert said["files_at"] == "https://lab.example/1/"
    make("study.tar", "edition.tar", add=(), omit="content")
    make("study.tar", "next.tar", follows="study.tar")
    for name in ("study.tar", "edition.tar", "next.tar"):
        assert folders_in_croissant(name) == {"https://lab.example/1"}
    assert evibag.reproduce("study.tar", signed()).root == said["root"]
    assert make(output="from-runs.tar", follows="study.tar").envelope.files_at is None
    make("study.tar", "moved.tar", add=(), files_at="https://lab.example/2/")
    assert folders_in_croissant("moved.tar") == {"https://lab.example/2"}


def test_the_output_says_what_the_catalogue_lacks_and_which_host_would_refuse(make, cli, monkeypatch):
    dois = "identifiers: [{type: doi, value: 10.1234/a}, {type: doi, value: 10.1234/b}]"
    Path("CITATION.cff").write_text(CITATION.read_text().replace("date-released: 2026-03-09", dois))
    monkeypatch.setattr(hosts, "GITHUB_FILE_BYTES", 10_000)
    made, deposited = cli(*STUDY, "--add", "CITATION.cff").out, cli(*DEPOSIT).out
    for name in ("croissant.json", "ro-crate-metadata.json", "zenodo.json"):
        assert all(f"Not written: {name} needs date-released" in said for said in (made, deposited))
        assert not Path("public", name).exists()
    assert "lists 10.1234/a, 10.1234/b" in made
    assert "Not for GitHub: study.tar.zst is" in deposited and "Not for Zenodo" not in deposited
    cli("verify", "public", "--trust", "key.pub")
    with evibag.open("study.tar", signed()) as opened:
        assert study_of(opened)[0].startswith("Harbour gate trials")


def test_an_empty_file_is_not_added(make):
    Path("LICENSE").touch()
    with pytest.raises(evibag.EvibagError, match=r"LICENSE.* is empty"):
        make(add="LICENSE")
    assert not Path("study.tar").exists()

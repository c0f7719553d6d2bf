import json
import os
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.seals.marker import is_marker, parse_marker
from evibag.cas.base.digest import digest_of
from tests.bundles import ANYONE, Contents, counts, export, pinned, refused
from tools import producer_builder as producers
from tools.run_builder import compact

MAKERS = [producers.bigrae_trial, producers.bigrae_assigned_trial, producers.adapters_run]


def edited(run, change, name="seal.json"):
    change(marker := json.loads((run.path / name).read_bytes()))
    (run.path / name).write_bytes(compact(marker))
    return run._replace(pin=digest_of(compact(marker)))


@pytest.mark.parametrize("make", MAKERS)
def test_each_producers_run_is_exported_by_its_pin_or_an_attestation_as_a_folder_or_an_archive(make, key):
    run = make(Path("run"))
    done = export(run)
    assert digest_of(Contents().files["data/seal/seal.json"]) == run.pin
    assert "content.missing" not in counts(done)
    assert evibag.reproduce("out.tar", ANYONE).root == done.root
    kept = producers.archive(run.path, Path("kept.tar.gz"))
    assert evibag.export(kept, "out.tar", pinned(run), store="other").root == done.root
    assert evibag.seal(kept, "key").attestation == Path("kept.tar.gz.dsse.json")
    assert evibag.seal("run", "key").marker == run.pin
    both = Trust.of(keys="key.pub", pin=run.pin)
    assert evibag.export(kept, "a.tar", both).root == evibag.export("run", "b.tar", both, store="third").root
    assert evibag.verify("a.tar", ANYONE).envelope.sealed_after_run == 0


@pytest.mark.parametrize("make", MAKERS)
def test_a_file_that_any_producers_marker_contradicts_is_refused(make, key):
    run = make(Path("run"))
    blob = next(run.path.glob("evidence/blobs/*"))
    blob.write_bytes(blob.read_bytes().upper())
    with refused("source.changed", blob.name):
        export(run)
    with refused("source.changed", blob.name):
        evibag.seal("run", "key", all_files=True)


def test_an_assigned_trials_seal_must_list_its_outcome():
    run = producers.bigrae_assigned_trial(Path("run"))
    with refused("seal.malformed", "outcome.json"):
        export(edited(run, lambda seal: seal.update(outcome_digest=seal["outcome_digest"][:-4] + "0000")))


@pytest.mark.parametrize("limitations", ["clock skew", {"a": 1, "b": 2}, ["clock skew"], 7])
def test_a_markers_limitation_counts_once_however_it_is_written(builder, limitations):
    builder.record(b"captured")
    run = builder.seal(marker={"completeness": {"complete": False, "limitations": limitations}})
    assert counts(export(run))["seal.limitation"] == 1


@pytest.mark.parametrize(
    ("marker", "words"),
    [({"schema_version": "aptl.run-seal/v2"}, "'aptl.run-seal/v2'"), ({"schema_version": None}, "without a schema")],
)
def test_an_unknown_form_is_named_as_that(builder, key, marker, words):
    builder.record(b"captured")
    with refused("seal.unknown-form", words, "bigrae.trial-seal/v1"):
        export(builder.seal(marker=marker))
    with refused("seal.unknown-form", words):
        evibag.seal("run", "key", all_files=True)


@pytest.mark.parametrize(
    "text",
    [b"", b"hosts: [a]", b"[1]", b'{"artifacts": ["a"]}', b'{"artifacts": [{"path": "a", "size_bytes": 1}]}'],
)
def test_an_inventory_that_is_no_marker_is_a_plain_file(builder, key, text):
    builder.record(b"captured")
    builder.write("inventory.json", text)
    builder.seal(marker=False)
    with refused("seal.absent"):
        evibag.export("run", "out.tar", ANYONE)
    assert evibag.seal("run", "key", all_files=True).marker is None
    assert evibag.export("run", "out.tar", Trust.of(keys="key.pub")).envelope.account.marker is None


def test_an_inventory_that_was_spoiled_is_damaged_and_not_ignored(key):
    text = (producers.adapters_run(Path("run")).path / "inventory.json").read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
    cut_or_edited = (text[:20], text[:-40], b"// checked\n" + text, text.replace(b"size_bytes", b"size"))
    for spoiled in (*cut_or_edited, text.decode().encode("utf-16"), pointer):
        Path("run/inventory.json").write_bytes(spoiled)
        with refused("seal.malformed", "inventory.json"):
            evibag.seal("run", "key", all_files=True)
    resaved = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
    assert is_marker("inventory.json", resaved)
    assert parse_marker(resaved) == parse_marker(text)


def test_an_inventory_counts_under_an_attestation_only_as_a_subject(key):
    producers.adapters_run(Path("run"))
    os.rename("run/inventory.json", "aside")
    evibag.seal("run", "key", all_files=True)
    os.rename("aside", "run/inventory.json")
    assert evibag.export("run", "out.tar", Trust.of(keys="key.pub")).envelope.account.marker is None


def test_an_assigned_trials_nested_records_are_listed_and_tabled():
    done = export(producers.bigrae_assigned_trial(Path("run")), projections="parquet")
    assert "projection.left-out" not in counts(done)
    with evibag.open("out.tar", evibag.Trust.of(pin=done.root), lazy=True) as bundle:
        (record,) = bundle.documents("experiment-evidence-record/v1")
        assert bundle.table("evidence_records")["content_availability"].to_pylist() == ["stored"]
        assert b"assigned" in b"".join(bundle.content(record))
        assert bundle.names.ids(record.member.digest) == (("record", "record-0000"),)


@pytest.mark.parametrize("completeness", [False, "partial", {"complete": "false"}, {"complete": 0}])
def test_a_seal_that_does_not_plainly_say_it_is_complete_has_a_limitation(builder, completeness):
    done = export(builder.seal(marker={"completeness": completeness, "run_id": None}))
    assert counts(done)["seal.limitation"] == 1 and "document.other-run" not in counts(done)


@pytest.mark.parametrize("list_markers", [True, False])
def test_a_container_is_never_taken_for_one_run(list_markers, key):
    study = producers.adapters_study(Path("study"), list_markers=list_markers)
    for source in (study.path, producers.archive(study.path, Path("study.tgz"))):
        with refused("archive.several-runs"):
            export(study._replace(path=source))
        with refused("archive.several-runs"):
            evibag.seal(source, "key")


def test_an_adapters_run_is_found_inside_the_archive_of_its_attempt():
    run = producers.adapters_run(Path("attempt/portable"))
    Path("attempt/record.json").write_text("{}")
    kept = producers.archive(Path("attempt"), Path("attempt.tgz"))
    assert export(run._replace(path=kept), "kept.tar").root == export(run).root

"""What only a large run sets off, with the bounds lowered: workers, and arrays read in pieces."""

import sys
from pathlib import Path

import pytest

from evibag.cas.base import json_parts, parallel
from evibag.cas.results import all_results
from evibag.cas.store import open_store
from evibag.sources import snapshot
from evibag.stages.inventory import lines
from evibag.stages.values import ports, task
from evibag.stages.verify_seal.closure import intake
from tests.bundles import counts, export, refused, stored_bytes
from tools.run_builder import compact

SECRET = b"the-answer-is-4417"


@pytest.fixture
def in_blocks(monkeypatch):
    """Call it with a number of cores. It returns a list that grows by one for each fork."""
    if sys.platform != "linux":
        pytest.skip("workers are forked only on Linux")
    forks, fork = [], parallel.os.fork
    monkeypatch.setattr(parallel.os, "fork", lambda: forks.append(1) or fork())

    def lower(cores):
        monkeypatch.setattr(intake, "_WORKERS_FROM", 2)
        monkeypatch.setattr(intake, "_BLOCK", 3)
        monkeypatch.setattr(snapshot, "_BLOCK", 500)
        monkeypatch.setattr(task, "CHUNK", 1500)
        monkeypatch.setattr(lines, "_HELD_BLOCKS", 4)
        for module in (parallel,):
            monkeypatch.setattr(module, "usable_cores", lambda: cores)
            monkeypatch.setattr(module, "may_fork", lambda: True)
        return forks

    return lower


@pytest.fixture
def varied(builder):
    for number in range(10):
        builder.record(b"content %d" % number)
    builder.record(bytes(100_000))
    builder.record(SECRET, redaction_state="withheld")
    gone = builder.record(b"gone")["raw_content"]["content_uri"]
    run = builder.seal()
    (run.path / gone).unlink()
    return run


@pytest.mark.parametrize("cores", [2, 3])
def test_workers_give_the_bytes_of_one_core_and_store_nothing_that_is_omitted(varied, in_blocks, cores):
    alone = export(varied, "alone.tar", withheld="omit", store="other")
    forks = in_blocks(cores)
    assert export(varied, withheld="omit", store="store").digest == alone.digest
    assert len(forks) >= 3 * cores
    assert b"content 7" in stored_bytes()
    assert SECRET not in stored_bytes() + Path("out.tar").read_bytes()


@pytest.mark.parametrize("warm", [False, True])
def test_a_changed_file_is_named_whichever_worker_meets_it(varied, in_blocks, warm):
    in_blocks(2)
    if warm:
        export(varied, "first.tar", withheld="omit")
    blob = next(path for path in varied.path.glob("evidence/blobs/*") if path.read_bytes() == b"content 4")
    blob.write_bytes(b"content X")
    with refused("source.changed", blob.name):
        export(varied, withheld="omit")


@pytest.mark.parametrize("last", [b"1", b'{"a":1,"a":2}', b'"\\ud800"', b"NaN", b'{"schema_version":"experiment-x"}'])
def test_an_array_in_pieces_gives_the_bytes_of_the_whole(builder, monkeypatch, last):
    records = [builder.record_document(builder.blob(b"content %d" % number)) for number in range(6)]
    records.append(builder.record_document(builder.blob(SECRET), redaction_state="withheld"))
    builder.write("records.json", compact(records)[:-1] + b", %b]" % last)
    run = builder.seal()
    (run.path / records[4]["raw_content"]["content_uri"]).unlink()
    whole = export(run, "whole.tar", withheld="omit", store="other")
    monkeypatch.setattr(json_parts, "PIECE", 2 * len(compact(records[0])))
    assert export(run, withheld="omit").digest == whole.digest
    assert counts(whole)["content.missing"] == 1
    assert SECRET not in Path("out.tar").read_bytes()


def test_another_projection_copies_the_lines_of_sealed_files(varied, monkeypatch):
    monkeypatch.setattr(lines, "_REMEMBERED_FROM", 1)
    cold = export(varied, "cold.tar", withheld="omit", projections="jsonl", store="other")
    export(varied, "plain.tar", withheld="omit")
    monkeypatch.setattr(lines, "_of_block", None)
    assert export(varied, withheld="omit", projections="jsonl").digest == cold.digest


def test_remembered_lines_whose_inventory_is_gone_are_made_again(varied, monkeypatch):
    monkeypatch.setattr(lines, "_REMEMBERED_FROM", 1)
    cold = export(varied, "cold.tar", withheld="omit", projections="jsonl", store="other")
    export(varied, "plain.tar", withheld="omit")
    with open_store(Path("store")) as store:
        (inventory,) = [each for each in all_results(store) if each.parts.name == "inventory"]
        store.drop(inventory.outputs[ports.INVENTORY.name])
    assert export(varied, withheld="omit", projections="jsonl").digest == cold.digest

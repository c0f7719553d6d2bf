"""What the tables say of content, who can read them, and what shapes their bytes."""

import io
import threading
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import evibag
from evibag.cas.store import open_store
from evibag.stages.project.batches import batch_of
from evibag.stages.project.parquet_file import TableFile
from evibag.stages.project.parquet_tables import CONTENT
from evibag.stages.project.parquet_v2_rows import ContentRows
from evibag.stages.values.rows import Absent, InlineContent, SealedFile
from tests.bundles import ANYONE, Contents, counts, export, refused, sha256
from tests.conftest import SHARED_RUNS


def rows_of(name):
    data = Contents().files[f"data/projections/parquet/{name}.parquet"]
    return pq.ParquetFile(io.BytesIO(data)).read(use_threads=False).to_pylist()


def test_every_table_opens_in_duckdb_pandas_and_polars(run, shared_run):
    source = shared_run("full-seal") if SHARED_RUNS.is_dir() else run.path
    evibag.export(source, "out.tar", ANYONE, projections="parquet", withheld="include")
    bundle = Contents()
    assert len(bundle.with_role("projection")) == 7
    for row in bundle.with_role("projection"):
        name = Path(row["path"]).name
        Path(name).write_bytes(bundle.files[row["path"]])
        lengths = {
            len(duckdb.read_parquet(name).to_arrow_table()),
            len(pd.read_parquet(name)),
            len(pl.read_parquet(name)),
        }
        assert lengths == {pq.read_metadata(name).num_rows}
    times = pl.read_parquet("evidence_records.parquet").select("captured_at", "captured_at_utc").rows()
    assert times
    assert all(datetime.fromisoformat(text) == instant for text, instant in times)


def test_content_has_one_row_for_each_digest_and_nothing_that_an_omitted_file_says():
    record, other, note, hidden, held, secret, lost = (sha256(bytes([number])) for number in range(7))

    def file(digest, role="content", **fields):
        return SealedFile(digest=digest, size=1, role=role, media_type="text/plain", bound_by=(), **fields)

    files = [
        file(record, "raes/run", inline=(InlineContent(held, 4, "public"), InlineContent(note, 1, "public"))),
        file(other, "raes/run", inline=(InlineContent(held, 4, "internal"),)),
        file(note, file_class="undeclared", names=("b.txt", "a.txt"), checksums=("sha512:00",)),
        file(hidden, file_class="restricted", omitted="content.omitted", inline=(InlineContent(secret, 1, "public"),)),
    ]
    absent = [Absent(held, "content", None, [record]), Absent(lost, "content", None, [record])]
    content = ContentRows(SimpleNamespace(files=lambda: files, absent=lambda: absent))
    assert [(row.digest, row.availability, row.file_class, row.role, list(row.names)) for row, _ in content] == [
        (note, "stored", "undeclared", "content", ["a.txt", "b.txt"]),
        (hidden, "omitted", "restricted", None, []),
        (held, "inline", "internal", None, []),
        (lost, "unavailable", None, "content", []),
    ]
    assert content.first_of([None, lost, "sha512:00"]) == (note, "stored")
    assert content.first_of([held]) == (held, "inline")
    assert content.first_of([secret]) == (secret, "unavailable")


def written_as(release, rows):
    with open_store(Path("store")) as store, ExitStack() as held:
        file = TableFile(CONTENT, release, store, held)
        if rows:
            file.add((None, None), batch_of("content", rows, 0))
        blob, _ = file.store()
        return pq.ParquetFile(io.BytesIO(store.read(blob.digest)))


@pytest.mark.parametrize("release", ["9.0.0", "22.0.0", "100.10.1", "1" * 200])
@pytest.mark.parametrize("count", [0, 2])
def test_a_table_names_the_recorded_release_as_its_writer(release, count):
    digests = [f"parquet-cpp-arrow version {pa.cpp_version}"] * count
    file = written_as(release, [{"digest": digest} for digest in digests])
    assert file.metadata.created_by == f"parquet-cpp-arrow version {release}"
    assert file.read(use_threads=False)["digest"].to_pylist() == digests


@pytest.mark.parametrize("longest", [700, 40])
def test_the_route_for_long_rows_gives_the_same_bytes(run, monkeypatch, longest):
    usual = export(run, projections="parquet").root
    monkeypatch.setattr("evibag.stages.project.arrow_json.LONGEST_LINE", longest)
    assert export(run, "other.tar", projections="parquet", store="other").root == usual


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_a_table_is_reported_as_one_and_leaves_nothing(builder, monkeypatch):
    for number in range(30):
        builder.record(b"%d" % number)
    run, threads = builder.seal(), set(threading.enumerate())
    monkeypatch.setattr("evibag.stages.project.batches.WEIGHT", 1_000)
    monkeypatch.setattr("evibag.stages.project.parquet_file._GROUP_ROWS", 10)
    real = pa.OSFile
    monkeypatch.setattr(pa, "OSFile", lambda path, mode: real("/dev/full", mode))
    with refused("io.disk-full", "write to the store"):
        export(run, projections="parquet")
    assert not list(Path().glob("**/work/*"))
    assert set(threading.enumerate()) <= threads


def test_arrow_reads_only_memory_of_its_own(run, monkeypatch):
    given, reader = [], pa.BufferReader
    monkeypatch.setattr(pa, "BufferReader", lambda data: given.append(data) or reader(data))
    for lender in ("py_buffer", "foreign_buffer", "PythonFile"):
        monkeypatch.delattr(pa, lender)
    export(run, projections="parquet")
    assert {type(data) for data in given} == {pa.Buffer}


def test_inline_and_omitted_content_say_so_and_an_omitted_log_is_not_indexed(builder):
    held, log = b"held inline", builder.ocsf()
    checksum = {"algorithm": "sha256", "value": sha256(held)[7:]}
    builder.record({"payload_summary": held.decode(), "content_uri": "urn:held", "content_checksum": checksum})
    builder.record(b"left out", sensitivity="restricted")
    done = export(builder.seal(), projections="ocsf,parquet", omit=["restricted"], omit_path=["mcp-side/*"])
    assert counts(done)["projection.no-ocsf"] == 1
    assert b"run_command" not in Path("out.tar").read_bytes()
    content = {row["digest"]: row for row in rows_of("content")}
    found = [content[sha256(data)] for data in (held, b"left out", log)]
    assert [(row["availability"], row["class"], row["bundle_path"]) for row in found] == [
        ("inline", "internal", None),
        ("omitted", "restricted", None),
        ("omitted", "undeclared", None),
    ]
    assert found[2]["names"] == ["mcp-side/ocsf.jsonl"]
    assert {row["content_availability"] for row in rows_of("evidence_records")} == {"inline", "omitted"}
    evibag.reproduce("out.tar", ANYONE)

import io
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import evibag
from evibag import Trust
from tests.bundles import ANYONE, Contents, export, refused
from tools.run_builder import example


def test_the_same_bytes_from_another_path_store_umask_locale_zone_and_hash_seed(builder, key, command):
    builder.inputs()
    builder.ocsf()
    for number in range(12):
        builder.record(
            builder.blob(b"%d" % (number % 5), uri=f"capturé/{number % 5}", algorithm=("sha256", "blake3")[number % 2])
        )
    builder.record(b"x", evidence_kind="rumour", surprise={"b": 1, "a": 2})
    builder.seal()
    evibag.seal("run", "key")
    here = evibag.export(
        "run", "here.tar", Trust.of(keys="key.pub"), projections=["jsonl", "ocsf", "parquet"], key="key"
    )
    shutil.copytree("run", "far away/copy")
    shutil.copyfile("run.dsse.json", "far away/copy.dsse.json")
    foreign = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "TZ": "Asia/Kathmandu",
        "PYTHONHASHSEED": "77",
    }
    arguments = ("--trust", "../key.pub", "--key", "../key", "-p", "parquet,ocsf,jsonl", "--store", "elsewhere")
    command("export", "copy", "-o", "there.tar", *arguments, env=foreign, cwd="far away", umask=0o027)
    assert Path("far away/there.tar").read_bytes() == here.path.read_bytes()


@pytest.mark.parametrize("withheld", ["include", "omit"])
@pytest.mark.parametrize("attested", [False, True])
def test_a_bundle_is_a_source_that_gives_the_runs_root(tmp_path, key, withheld, attested):
    run = example(tmp_path / "run", withheld=True)
    evibag.seal("run", "key")
    trust = Trust.of(keys="key.pub") if attested else Trust.of(pin=run.pin)
    old = evibag.export("run", "old.tar", trust, withheld=withheld, projections="jsonl", key="key")
    direct = {
        choice: evibag.export("run", f"{choice}.tar", trust, withheld=choice, projections="ocsf")
        for choice in (withheld, "omit")
    }
    assert evibag.reproduce("old.tar", Trust.of(keys="key.pub"), run="run").digest == old.digest
    shutil.rmtree("run")
    shutil.rmtree("store")
    signed = Trust.of(keys="key.pub")
    if withheld == "include":
        with refused("withheld.undecided"):
            evibag.export("old.tar", "new.tar", signed)
    again = evibag.export("old.tar", "new.tar", signed, projections="ocsf", withheld=withheld)
    assert again.digest == direct[withheld].digest
    assert (
        evibag.export("old.tar", "less.tar", signed, projections="ocsf", withheld="omit").digest
        == direct["omit"].digest
    )
    with refused("withheld.gone"):
        evibag.export("omit.tar", "more.tar", Trust.of(pin=direct["omit"].root), withheld="include")
    with refused("trust.required"):
        evibag.export("old.tar", "other.tar", ANYONE)


def test_reproducing_needs_no_private_key_and_no_store(bundle, cli):
    os.unlink("key")
    shutil.rmtree("store")
    found = cli("reproduce", "bundle.tar", "--trust", "key.pub", "-o", "again.tar", "--json").json
    assert not any(stage["cached"] for stage in found["stages"])
    assert Path("again.tar").read_bytes() == Path("bundle.tar").read_bytes()
    assert not os.path.exists("store")


def test_an_altered_table_passes_verify_and_fails_reproduce(run, key, cli):
    done = export(run, projections="parquet")
    forged, path, altered = Contents(), "data/projections/parquet/evidence_records.parquet", io.BytesIO()
    pq.write_table(pq.ParquetFile(io.BytesIO(forged.files[path])).read().slice(1), altered)
    forged.replace(path, altered.getvalue())
    cli("verify", forged.forge(key="key"), "--trust", "key.pub", "--deep")
    said = cli("reproduce", "forged.tar", "--trust", "key.pub", "-o", "again.tar", code=1).err
    assert f"{path} differs (stage project:parquet, pyarrow {done.envelope.libraries['pyarrow']})" in said
    assert not os.path.exists("again.tar")


def test_reproducing_from_a_run_that_has_changed_fails(bundle, run):
    blob = next(run.path.glob("evidence/blobs/*"))
    blob.unlink()
    with refused("reproduce.mismatch", f"data/content/{blob.name} was not rebuilt (stage verify-seal)"):
        evibag.reproduce("bundle.tar", ANYONE, run="run")
    (run.path / "seal.json").write_bytes(b"{}")
    with refused("reproduce.mismatch", "is not the run"):
        evibag.reproduce("bundle.tar", ANYONE, run="run")


def test_signing_elsewhere_gives_the_bytes_of_a_signed_export(bundle, run, key, cli):
    other = evibag.keygen("other")
    export(run, "unsigned.tar", projections="jsonl")
    cli("sign", "unsigned.tar", "--unauthenticated", "--key", "key", "-o", "signed.tar", code=2)
    cli("sign", "unsigned.tar", "--pin", "0" * 64, "--key", "key", "-o", "signed.tar", code=3)
    assert (
        cli("sign", "unsigned.tar", "--pin", bundle.root, "--key", "key", "-o", "signed.tar", "--json").json["digest"]
        == bundle.digest
    )
    evibag.unpack("unsigned.tar", "bag", ANYONE)
    assert evibag.sign("bag", "from-folder.tar", Trust.of(pin=bundle.root), "key").digest == bundle.digest
    assert evibag.sign("signed.tar", "twice.tar", Trust.of(keys="key.pub"), "other").root == bundle.root
    both = evibag.verify("twice.tar", Trust.of(keys=["key.pub", "other.pub"]))
    assert set(both.signers) == {key.fingerprint, other.fingerprint}
    assert evibag.reproduce("twice.tar", Trust.of(keys="other.pub")).signatures == 2
    assert evibag.diff("signed.tar", "twice.tar").signatures == {other.fingerprint: (None, True)}


def test_diff(bundle, run, cli):
    evibag.export("run", "b.tar", ANYONE, projections="parquet")
    found = cli("diff", "bundle.tar", "b.tar", "--json").json
    assert found["projections"] == {"jsonl@1": [True, None], "parquet@2": [None, True]}
    assert (list(found["libraries"]), found["limitations"]) == (["pyarrow"], {"source.unauthenticated": [None, 1]})
    assert found["members"]["removed"] == ["data/projections/jsonl/documents.jsonl"]
    assert found["members"]["changed"] == ["data/dictionary.json", "data/limitations.jsonl"]
    assert "jsonl@1: only in A" in cli("diff", "bundle.tar", "b.tar").out
    assert "No differences" in cli("diff", "b.tar", "b.tar").out

"""Each limit, just inside and just past it.

The real values are too large to reach in a test, so each is lowered to what a small run needs: the
writer and the verifier read the same profile. The last tests use the real values, declared but not
supplied, under a cap on memory and processor time.
"""

import os
import resource
from pathlib import Path

import pytest

import evibag
from evibag.bundle.archive import ustar
from evibag.bundle.profiles import limits
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import load_signing_key
from tests.bundles import ANYONE, Contents, counts, export, refused
from tools.run_builder import artifact, checksum

NEEDS = {
    "MEMBERS": lambda bundle: len(bundle.rows),
    "MEMBER_BYTES": lambda bundle: max(row["size"] for row in bundle.rows),
    "TOTAL_BYTES": lambda bundle: sum(row["size"] for row in bundle.rows),
    "DOCUMENT_BYTES": lambda bundle: bundle.with_role("raes/run")[0]["size"],
    "SEAL_BYTES": lambda bundle: len(bundle.files["data/seal/seal.json"]),
    "ENVELOPE_BYTES": lambda bundle: len(bundle.files["bundle.json"]),
    "INVENTORY_BYTES": lambda bundle: len(bundle.files["contents.jsonl"]),
    "ROW_BYTES": lambda bundle: max(map(len, bundle.files["contents.jsonl"].splitlines(keepends=True))),
    "LIMITATION_ROWS": lambda bundle: len(bundle.lines("data/limitations.jsonl")),
}


def test_the_profile_admits_what_the_design_promises():
    assert limits.MEMBERS >= 1_000_000
    assert limits.MEMBER_BYTES >= 1 << 40
    assert limits.DOCUMENT_BYTES >= 256 << 20


@pytest.mark.parametrize("name", NEEDS)
def test_export_never_writes_what_verify_refuses(run, monkeypatch, name):
    done = export(run)
    monkeypatch.setattr(limits, name, NEEDS[name](Contents()))
    assert export(run, "inside.tar", store="inside").root == evibag.verify("out.tar", ANYONE).root == done.root
    monkeypatch.setattr(limits, name, getattr(limits, name) - 1)
    with refused("limit.exceeded"):
        evibag.verify("out.tar", ANYONE)
    with refused("limit.exceeded"):
        export(run, "past.tar", store="past")
    assert not os.path.exists("past.tar")


def test_signatures(key):
    statement = dsse.root_statement("sha256:" + "0" * 64)
    full = dsse.Attestation(statement.payload, tuple((str(number), b"x") for number in range(limits.SIGNATURES)))
    assert dsse.parse_attestation(full.encode()) == full
    with refused("limit.exceeded"):
        full.signed_with(load_signing_key(Path("key")))
    with refused("limit.exceeded"):
        dsse.parse_attestation(dsse.Attestation(full.payload, (*full.signatures, ("", b"x"))).encode())


@pytest.mark.parametrize("past", [0, 1])
def test_a_chain_of_documents(builder, past):
    data = builder.write("0.json", b"the end of the chain", listed=False)
    for step in range(1, limits.POINTER_DEPTH + past):
        link = {"schema_version": "experiment-study/v1", "next": artifact("a", f"{step - 1}.json", data)}
        data = builder.write(f"{step}.json", link, listed=False)
    builder.artifacts.append(artifact("a", f"{step}.json", data))
    if past:
        with refused("limit.exceeded"):
            export(builder.seal())
    else:
        export(builder.seal())
        assert Contents().row(b"the end of the chain")


def test_ocsf_rows(builder, monkeypatch):
    row = builder.ocsf(1).rstrip()
    builder.write("mcp-side/ocsf.jsonl", b"\n".join(row.ljust(limits.OCSF_ROW_BYTES + extra) for extra in (0, 1, 0)))
    run = builder.seal()
    monkeypatch.setattr(limits, "OCSF_ROWS", 3)
    assert counts(export(run, projections="ocsf"))["projection.left-out"] == 1
    with evibag.open("out.tar", ANYONE) as bundle:
        assert bundle.table("tool_calls")["line"].to_pylist() == [1, 3]
    monkeypatch.setattr(limits, "OCSF_ROWS", 2)
    with refused("limit.exceeded"):
        export(run, "past.tar", projections="ocsf", store="other")


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize(
    ("role", "size", "code"),
    [
        ("content", limits.MEMBER_BYTES, "bundle.damaged"),
        ("content", limits.MEMBER_BYTES + 1, "limit.exceeded"),
        ("raes/run", limits.DOCUMENT_BYTES + 1, "limit.exceeded"),
        ("seal", limits.SEAL_BYTES + 1, "limit.exceeded"),
    ],
)
def test_a_declared_size_is_never_allocated(bundle, command, role, size, code):
    forged = Contents("bundle.tar")
    forged.with_role(role)[0]["size"] = size
    assert code in command("verify", forged.forge(), "--unauthenticated", code=1, preexec_fn=capped).err


def test_a_huge_header_or_source_is_refused_at_once(builder, command):
    Path("huge.tar").write_bytes(ustar.header("attestation.dsse.json", ustar.PAX_FROM - 1))
    assert "limit.exceeded" in command("verify", "huge.tar", "--unauthenticated", code=1, preexec_fn=capped).err
    builder.record({"content_uri": "sparse", "content_checksum": checksum(b"")})
    with open(builder.path / "sparse", "wb") as file:
        file.truncate(limits.MEMBER_BYTES + 1)
    builder.seal()
    evibag.keygen("key")
    assert "limit.exceeded" in command("seal", "run", "--key", "key", code=1, preexec_fn=capped).err
    os.truncate("run/seal.json", limits.SEAL_BYTES + 1)
    assert "limit.exceeded" in command("export", "run", "-o", "o", "--unauthenticated", code=1, preexec_fn=capped).err

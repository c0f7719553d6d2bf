import io
import json
import os
import random
import tarfile
from pathlib import Path

import jsonschema
import pytest
import rfc8785

import evibag
from evibag import EvibagError, Trust
from evibag.bundle.archive import ustar
from evibag.bundle.archive.containers import Archive
from evibag.bundle.verifier.one_pass import verify_container
from tests.bundles import ANYONE, Contents, export, refused, sha256
from tools.run_builder import compact, example


@pytest.fixture
def tiny(builder, key):
    """A signed bundle without RAES's large schemas, so that every byte of it can be tried."""
    builder.write("notes.txt", b"sealed by hand")
    evibag.seal("run", "key", all_files=True)
    evibag.export("run", "tiny.tar", Trust.of(keys="key.pub"), key="key")
    return Path("tiny.tar").read_bytes()


def fails(data, trust=ANYONE):
    try:
        verify_container(Archive([data]), trust)
    except EvibagError as error:
        return error
    return None


def test_a_flipped_bit_anywhere_fails_even_without_a_trust_input(tiny):
    assert fails(tiny) is None
    choose, data = random.Random(1), bytearray(tiny)
    trust = Trust.of(keys="key.pub", pin=evibag.verify("tiny.tar", ANYONE).root)
    with tarfile.open("tiny.tar") as archive:
        # Inside a long member, whose bytes are only hashed, one in sixteen is enough.
        sampled = [
            range(item.offset_data + 1, item.offset_data + item.size - 1)
            for item in archive
            if "/data/" in item.name and item.size > 600
        ]
    for position in sorted(set(range(len(tiny))).difference(*sampled).union(range(0, len(tiny), 16))):
        data[position] ^= 1 << choose.randrange(8)
        assert fails(bytes(data)), position
        if position < 4096:
            assert fails(bytes(data), trust).code == "bundle.damaged", position
        data[position] = tiny[position]


def test_damage_to_a_member_names_it(bundle):
    data = Path("bundle.tar").read_bytes()
    with tarfile.open("bundle.tar") as archive:
        members = [member for member in archive if "/data/" in member.name and member.size]
    for member in members:
        for position in (member.offset + 130, member.offset_data + member.size // 2):
            error = fails(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
            assert member.name.removeprefix("evidence-bundle/") in error.message
            assert (error.code, error.exit_code) == ("bundle.damaged", 1)


def test_a_cut_at_any_block_and_any_appended_byte_fail(bundle):
    data = Path("bundle.tar").read_bytes()
    first_members, last_members = range(0, 64 * 512, 512), range(len(data) - 64 * 512, len(data), 512)
    for end in (*first_members, *range(0, len(data), 512 * 23), *last_members, 100, 700, len(data) - 1):
        assert fails(data[:end]).code == "bundle.truncated", end
    for extra in (b"\0", bytes(10240)):
        assert f"head -c {len(data)} " in fails(data + extra).hint
    for extra in (b"x", bytes(512) + b"x", data):
        assert fails(data + extra).code == "bundle.damaged"


def test_a_small_bundle_cut_at_every_block_fails(tiny):
    assert {fails(tiny[:end]).code for end in range(0, len(tiny), 512)} == {"bundle.truncated"}


@pytest.mark.parametrize("size", [1, 7, 511, 4096])
def test_short_reads_change_nothing(tiny, size):
    chunks = (tiny[start : start + size] for start in range(0, len(tiny), size))
    assert verify_container(Archive(chunks), Trust.of(keys="key.pub")).signers


def test_trust_is_needed_and_checked(bundle, run, cli):
    evibag.keygen("other")
    export(run, "unsigned.tar")
    assert cli("verify", "bundle.tar", "--trust", "key.pub", "--pin", bundle.root, "--json").json["authenticated"]
    for arguments in ((), ("--trust", "other.pub"), ("--pin", "0" * 64), ("--trust", "key.pub", "--pin", "0" * 64)):
        cli("verify", "bundle.tar", *arguments, code=3)
    assert "not signed" in cli("verify", "unsigned.tar", "--trust", "key.pub", code=3).err
    unchecked = cli("verify", "bundle.tar", "--pin", bundle.root, "--json").json
    assert (unchecked["signers"], unchecked["signatures"]) == ([], 1)


def test_many_bundles_are_each_reported(bundle, cli):
    Path("bad.tar").write_bytes(b"junk")
    results = cli("verify", "bad.tar", "bundle.tar", "--trust", "key.pub", "--json", code=1).json["results"]
    assert (results[0]["error"]["code"], results[1]["root"]) == ("bundle.not-a-bundle", bundle.root)


def test_standard_input(bundle, command):
    with open("bundle.tar", "rb") as file:
        assert command("verify", "-", "--pin", bundle.root, "--deep", "--json", stdin=file).json["deep"] == 7


def content(bundle):
    return bundle.with_role("content")[0]


def add_unsealed(bundle, **claims):
    data = b"planted"
    row = content(bundle) | {"digest": sha256(data), "size": len(data), "path": f"data/content/{sha256(data)[7:]}"}
    bundle.rows.append({name: value for name, value in (row | claims).items() if value})
    bundle.files[row["path"]] = data


def improve_the_run(bundle):
    (row,) = bundle.with_role("raes/run")
    bundle.replace(row["path"], bundle.files[row["path"]].replace(b'"attempts"', b'"attempTs"'))
    bundle.envelope["source"]["run"] = row["digest"]


def falsely_late(bundle):
    content(bundle)["sealed_after_run"] = True
    bundle.envelope["source"]["sealed_after_run"] = 1


def disguise_a_record(bundle):
    row = bundle.with_role("raes/evidence-record")[0]
    row["role"] = "backend/file"
    bundle.replace(row["path"], bundle.files[row["path"]])


FORGERIES = {
    "dropped content": ("bundle.unbound", lambda b: b.rows.remove(content(b))),
    "no run named": ("bundle.unbound", lambda b: b.envelope["source"].pop("run")),
    "false lateness": ("bundle.unbound", falsely_late),
    "record as an opaque file": ("bundle.unbound", disguise_a_record),
    "dropped schema": ("bundle.malformed", lambda b: b.rows.remove(b.with_role("schema")[-1])),
    "dropped projection": ("bundle.malformed", lambda b: b.rows.remove(b.with_role("projection")[0])),
    "junk dictionary": ("bundle.malformed", lambda b: b.replace("data/dictionary.json", b"junk")),
    "swapped content": ("bundle.unbound", lambda b: b.replace(content(b)["path"], b"better evidence")),
    "edited run": ("bundle.unbound", improve_the_run),
    "dropped record": ("bundle.unbound", lambda b: b.rows.remove(b.with_role("raes/evidence-record")[0])),
    "added, claiming a record": ("bundle.unbound", add_unsealed),
    "added, claiming the marker": ("bundle.unbound", lambda b: add_unsealed(b, bound_by=["marker"], referrers=None)),
    "added, claiming an attestation": (
        "bundle.unbound",
        lambda b: add_unsealed(b, bound_by=["attestation"], referrers=None),
    ),
    "added, claiming nothing": ("bundle.unbound", lambda b: add_unsealed(b, bound_by=None, referrers=None)),
    "false checksum": ("bundle.damaged", lambda b: content(b).update(checksums=["sha512:" + "0" * 128])),
    "other marker": ("bundle.unbound", lambda b: b.envelope["source"].update(marker=sha256(b""))),
    "dropped marker": ("bundle.unbound", lambda b: b.rows.remove(b.with_role("seal")[0])),
    "hidden limitation": ("bundle.malformed", lambda b: b.envelope["limitations"].pop()),
    "dropped limitations": ("bundle.malformed", lambda b: b.replace("data/limitations.jsonl", b"")),
    "claimed signer": ("bundle.malformed", lambda b: b.envelope["source"].update(signers=["SHA256:" + "A" * 43])),
    "false contract": (
        "bundle.malformed",
        lambda b: b.with_role("raes/task")[0].update(contracts=["experiment-run/v1"]),
    ),
    "undeclared mapping": ("bundle.malformed", lambda b: b.envelope.update(projections=[])),
    "unknown mapping": ("bundle.newer", lambda b: b.envelope.update(projections=["jsonl@2"])),
    "newer format": ("bundle.newer", lambda b: b.envelope.update(profile="evibag.bundle/v9", new=1)),
    "extra field": ("bundle.malformed", lambda b: b.envelope.update(note="x")),
    "duplicate path": ("bundle.malformed", lambda b: b.rows.append(b.with_role("packaging")[0])),
    "no dictionary": ("bundle.malformed", lambda b: b.rows.remove(b.with_role("packaging")[1])),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_correctly_signed_forgery_fails(bundle, name):
    forged, (code, forge) = Contents("bundle.tar"), FORGERIES[name]
    assert Path(forged.forge("same.tar", "key")).read_bytes() == Path("bundle.tar").read_bytes()
    forge(forged)
    with refused(code):
        evibag.verify(forged.forge(key="key"), Trust.of(keys="key.pub"))


@pytest.mark.parametrize(
    "path",
    [
        "/etc/x",
        "data/../x",
        "data/./README.md",
        "data//x",
        "data\\x",
        "data/a\0",
        "data/a\n",
        "data/\u0430",
        "data/readme.md",
        "bundle.json",
        "data/" + "a" * 141,
    ],
)
def test_a_path_that_is_not_code_owned_is_refused_before_anything_is_unpacked(bundle, path):
    forged = Contents("bundle.tar")
    forged.rows.append(forged.with_role("packaging")[0] | {"path": path})
    with refused("bundle.malformed"):
        evibag.unpack(forged.forge(), "bag", ANYONE)
    assert not [name for name in os.listdir() if name == "bag" or name.startswith(".evibag")]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.CHRTYPE, tarfile.DIRTYPE])
def test_links_and_special_files_are_refused(bundle, kind):
    data = Path("bundle.tar").read_bytes()
    with tarfile.open("bundle.tar") as archive:
        member = archive.getmember("evidence-bundle/data/README.md")
    member.type, member.linkname = kind, "bagit.txt"
    assert (
        "header"
        in fails(data[: member.offset] + member.tobuf(tarfile.USTAR_FORMAT) + data[member.offset_data :]).message
    )


def test_an_attested_run_cannot_be_passed_off_as_better(builder, key):
    builder.record(b"ground truth", redaction_state="withheld")
    builder.seal(run_status="failed")
    better = builder.write("other.json", builder.run_document(), listed=False)
    evibag.seal("run", "key", add="other.json")
    evibag.export("run", "out.tar", Trust.of(keys="key.pub"), withheld="include")
    forgeries = {
        "does not name the run record": lambda b: b.envelope["source"].update(run=sha256(better)),
        "was not sealed when": lambda b: (
            b.row(better).pop("sealed_after_run"),
            b.envelope["source"].update(sealed_after_run=0),
        ),
        "is withheld": lambda b: b.row(b"ground truth").update({"class": "internal", "ground": "sensitivity"}),
    }
    for words, forge in forgeries.items():
        forge(forged := Contents())
        with refused("bundle.unbound", words):
            evibag.verify(forged.forge(), ANYONE, trust_source="key.pub")


def test_rows_must_be_sorted_and_canonical(bundle):
    forged = Contents("bundle.tar")
    with refused("bundle.malformed", "Line 1"):
        evibag.verify(forged.forge(inventory=b"".join(json.dumps(row).encode() + b"\n" for row in forged.rows)), ANYONE)
    forged.rows.reverse()
    with refused("bundle.malformed", "out of order"):
        evibag.verify(forged.forge(sort=False), ANYONE)


def test_deep_finds_a_failure_that_the_bundle_hides(builder):
    builder.record(b"captured", evidence_kind="rumour")
    builder.write("array.json", [builder.record_document({"payload_summary": "x"}, captured_at=7) for _ in range(2)])
    export(builder.seal())
    assert evibag.verify("out.tar", ANYONE, deep=True).deep == 4
    for hidden in range(3):
        forged = Contents()
        rows = forged.lines("data/limitations.jsonl")
        rows.remove(forged.limitations("document.nonconforming")[hidden])
        forged.replace("data/limitations.jsonl", b"".join(compact(row) + b"\n" for row in rows))
        next(row for row in forged.envelope["limitations"] if row["code"] == "document.nonconforming")["count"] = 2
        evibag.verify(forged.forge(), ANYONE)
        with refused("bundle.nonconforming"):
            evibag.verify("forged.tar", ANYONE, deep=True)


def test_deep_fetches_no_schema(bundle):
    forged = Contents("bundle.tar")
    Path("local.json").write_text("true")
    path, schema = "data/schemas/raes/experiment-run-v1.json", compact({"$ref": Path("local.json").absolute().as_uri()})
    before, after = sha256(forged.files[path]).encode(), sha256(schema).encode()
    forged.replace("data/dictionary.json", forged.files["data/dictionary.json"].replace(before, after))
    forged.replace(path, schema)
    with refused("bundle.malformed", "offline"):
        evibag.verify(forged.forge(), ANYONE, deep=True)


def test_metadata_is_rfc_8785_and_follows_the_schemas_in_the_bundle(tmp_path):
    export(example(tmp_path / "run", withheld=True), projections=["jsonl", "ocsf", "parquet"], withheld="omit")
    bundle = Contents()
    files = {"bundle": "bundle.json", "contents-row": "contents.jsonl", "limitation-row": "data/limitations.jsonl"}
    for name, path in (files | {"dictionary": "data/dictionary.json", "validation": "data/validation.json"}).items():
        schema = json.loads(bundle.files[f"data/schemas/packaging/{name}.json"])
        jsonschema.Draft202012Validator.check_schema(schema)
        for line in bundle.files[path].splitlines():
            jsonschema.validate(json.loads(line), schema)
            assert rfc8785.dumps(json.loads(line)) == line
    assert list(bundle.files) == sorted(bundle.files)


@pytest.mark.parametrize("size", [0, 1, ustar.PAX_FROM - 1, ustar.PAX_FROM, 2**40])
def test_tarfile_reads_our_headers(size):
    path = f"data/raes/evidence-record/{'f' * 64}.json"
    header = ustar.header(path, size)
    member = tarfile.open(fileobj=io.BytesIO(header), mode="r|").next()  # noqa: SIM115
    assert (member.name, member.size, member.mode, member.mtime, member.uid) == (
        f"evidence-bundle/{path}",
        size,
        0o644,
        0,
        0,
    )
    assert member.offset_data == len(header) == ustar.header_size(size)
    assert bool(member.pax_headers) == (size >= 8 << 30)

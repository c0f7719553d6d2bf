import base64
import json
import os
import shutil
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from tests.bundles import ANYONE, Contents, counts, export, refused, sha256, snapshot


@pytest.fixture
def other():
    return evibag.keygen("other")


def test_without_a_trust_input_the_three_ways_on_are_shown(run, cli):
    outcome = cli("export", "run", "-o", "out.tar", "--json", code=3)
    assert all(flag in outcome.json["error"]["hint"] for flag in ("--trust", "--pin", "--unauthenticated"))
    cli("export", "run", "-o", "out.tar", "--pin", run.pin, "--unauthenticated", code=2)


def test_a_pin_is_read_as_people_type_it_and_checked_on_a_warm_run(run, cli):
    for pin in (run.pin, run.pin.upper(), run.pin[7:], f" {run.pin}\r\n"):
        cli("export", "run", "-o", "out.tar", "--pin", pin)
    assert "trust.pin" in cli("export", "run", "-o", "out.tar", "--pin", "0" * 64, code=3).err
    assert "64 hex" in cli("export", "run", "-o", "out.tar", "--pin", run.pin[:20], code=2).err


def test_an_unauthenticated_export_says_so_and_is_never_called_sealed(run, cli):
    said = (
        cli("export", "run", "-o", "out.tar", "--unauthenticated").out
        + cli("verify", "out.tar", "--unauthenticated").out
    )
    assert "source.unauthenticated" in said
    assert "Integrity only" in said
    assert not {"sealed", "authentic", "verified"} & set(said.lower().split())


def test_any_one_key_suffices_and_only_the_one_that_signed_is_shown(run, key, other):
    evibag.seal("run", "key")
    done = evibag.export("run", "out.tar", Trust.of(keys=["other.pub", "key.pub"]))
    assert done.envelope.account.signers == (key.fingerprint,)
    with refused("trust.signature"):
        evibag.export("run", "out.tar", Trust.of(keys="other.pub"))


def test_a_key_and_a_pin_must_both_hold(run, key, other):
    evibag.seal("run", "key")
    both = evibag.export("run", "out.tar", Trust.of(keys="key.pub", pin=run.pin))
    assert both.envelope.account.authenticated_by == ("attestation", "pin")
    with refused("trust.pin"):
        evibag.export("run", "out.tar", Trust.of(keys="key.pub", pin="1" * 64))
    with refused("trust.signature"):
        evibag.export("run", "out.tar", Trust.of(keys="other.pub", pin=run.pin))


def test_an_attestation_adds_nothing_unless_it_is_trusted(run, other):
    before = export(run, "before.tar")
    (run.path / "extra.txt").write_text("slipped in")
    evibag.seal("run", "other", add="extra.txt")
    assert export(run, "after.tar").digest == before.digest
    evibag.export("run", "anyone.tar", ANYONE)
    assert b"slipped in" not in Path("anyone.tar").read_bytes()


def test_a_marker_counts_only_if_it_is_a_subject(builder, key):
    builder.record(b"captured")
    builder.seal(marker=False)
    evibag.seal("run", "key", all_files=True)
    builder.write("later.txt", b"added with a marker of its own")
    run = builder.seal()
    assert evibag.export("run", "out.tar", Trust.of(keys="key.pub")).envelope.account.marker is None
    assert b"added with" not in Path("out.tar").read_bytes()
    with refused("seal.absent"):
        evibag.export("run", "pinned.tar", Trust.of(keys="key.pub", pin=run.pin))


def test_a_keyid_is_never_trusted_and_url_safe_base64_is_read(run, key, other):
    evibag.seal("run", "key")
    envelope = json.loads(Path("run.dsse.json").read_text())
    signature = envelope["signatures"][0]
    signature["keyid"] = other.fingerprint
    for holder, field in ((envelope, "payload"), (signature, "sig")):
        holder[field] = base64.urlsafe_b64encode(base64.b64decode(holder[field])).decode().rstrip("=")
    Path("edited.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(envelope, indent=2).replace("\n", "\r\n").encode())
    done = evibag.export("run", "out.tar", Trust.of(keys=["key.pub", "other.pub"]), attestation="edited.json")
    assert done.envelope.account.signers == (key.fingerprint,)
    with refused("trust.signature"):
        evibag.export("run", "out.tar", Trust.of(keys="other.pub"), attestation="edited.json")


def test_run_and_bundle_statements_do_not_pass_for_each_other(bundle):
    Path("theirs.json").write_bytes(Contents("bundle.tar").files["attestation.dsse.json"])
    with refused("trust.statement", "about a bundle"):
        evibag.export("run", "out.tar", Trust.of(keys="key.pub"), attestation="theirs.json")
    evibag.seal("run", "key")
    evibag.unpack("bundle.tar", "bag", ANYONE)
    old, new = (sha256(Path(name).read_bytes())[7:] for name in ("theirs.json", "run.dsse.json"))
    shutil.copyfile("run.dsse.json", "bag/attestation.dsse.json")
    (tags := Path("bag/tagmanifest-sha256.txt")).write_text(tags.read_text().replace(old, new))
    with refused("trust.statement", "about a run"):
        evibag.verify("bag", Trust.of(keys="key.pub"))


def test_how_the_run_was_authenticated_is_a_claim_until_it_is_rechecked(run, key, other, cli):
    evibag.seal("run", "key")
    evibag.export("run", "out.tar", Trust.of(keys="key.pub"), key="other")
    assert "the exporter's claim" in cli("verify", "out.tar", "--trust", "other.pub").out
    rechecked = cli("verify", "out.tar", "--trust", "other.pub", "--trust-source", "key.pub")
    assert f"{key.fingerprint} (checked here)" in rechecked.out
    cli("verify", "out.tar", "--trust", "other.pub", "--trust-source", "other.pub", code=3)
    export(run, "pinned.tar")
    cli("verify", "pinned.tar", "--unauthenticated", "--trust-source", "key.pub", code=3)


def test_sealing_binds_blobs_that_the_marker_omits(run, key):
    before = snapshot(run.path)
    evibag.seal("run", "key")
    assert snapshot(run.path) == before
    evibag.export("run", "warm.tar", Trust.of(keys="key.pub"))
    blob = next(run.path.glob("evidence/blobs/*"))
    blob.unlink()
    with refused("source.absent", blob.name):
        evibag.export("run", "out.tar", Trust.of(keys="key.pub"))


def test_sealing_checks_the_run_first(run, key):
    next(run.path.glob("evidence/blobs/*")).write_bytes(b"other")
    with refused("source.changed"):
        evibag.seal("run", "key")
    assert not os.path.exists("run.dsse.json")


def test_sealing_everything_lists_what_it_adds_and_what_it_passes_over(run, key, cli):
    shutil.copyfile("key", "run/signing-key")
    (run.path / ".env").write_text("TOKEN=planted\n")
    for name in (".DS_Store", "notes\u202e.txt"):
        (run.path / name).write_text(f"planted {name}")
    os.symlink("/", "run/root")
    said = cli("seal", "run", "--key", "key", "--all").out
    assert "added        'notes\\u202e.txt'" in said
    assert all(f"passed over  '{name}'" in said for name in (".env", ".DS_Store", "signing-key", "root"))
    done = evibag.export("run", "out.tar", Trust.of(keys="key.pub"))
    late = [row for row in Contents().rows if row.get("sealed_after_run")]
    assert late == [Contents().row("planted notes\u202e.txt".encode())]
    assert (late[0]["bound_by"], done.envelope.sealed_after_run) == (["attestation"], 1)
    assert "file.secret-omitted" not in counts(done)


def test_sealing_again_is_harmless_but_never_overwrites(run, key):
    (run.path / "extra").write_text("x")
    assert evibag.seal("run", "key") == evibag.seal("run", "key")
    with refused("output.exists", "--attestation"):
        evibag.seal("run", "key", add="extra")
    assert evibag.seal("run", "key", add="run/extra", attestation="second.json").added == ["extra"]
    (run.path / "logs/old").mkdir(parents=True)
    (run.path / "logs/old/1").write_text("1")
    assert evibag.seal("run", "key", add="logs/", attestation="third.json").added == ["logs/old/1"]
    with refused("path.not-found"):
        evibag.seal("run", "key", add="../key")
    with refused("output.unsafe"):
        evibag.seal("run", "key", attestation="run/inside.json")


def test_an_empty_or_unsealed_run_is_explained(key, cli):
    os.mkdir("run")
    assert "holds nothing to seal" in cli("seal", "run", "--key", "key", "--all", code=1).err
    assert "--all" in cli("seal", "run", "--key", "key", code=1).err
    assert "evibag seal" in cli("export", "run", "-o", "out.tar", "--unauthenticated", code=3).err
    assert "run.dsse.json" in cli("export", "run", "-o", "out.tar", "--trust", "key.pub", code=3).err
    cli("export", "nowhere", "-o", "out.tar", "--unauthenticated", code=2)


def test_a_run_may_be_named_in_any_ordinary_way(run, key, tmp_path, monkeypatch, cli):
    os.symlink(tmp_path, "parent")
    os.symlink("run", "latest")
    monkeypatch.chdir("run")
    assert str(tmp_path) not in cli("seal", ".", "--key", "../key").out
    names = (".", "./", "../run/", "../parent/run", "../latest", "evidence/..")
    assert len({evibag.export(name, "../out.tar", Trust.of(keys="../key.pub")).digest for name in names}) == 1


@pytest.mark.parametrize(
    "output", ["run/out.tar", "run/new/deep/out.tar", "alias/evidence/out.tar", "run/", "store/out.tar"]
)
def test_nothing_is_written_inside_the_run(run, output):
    os.symlink("run", "alias")
    os.mkdir("store")
    before = snapshot(run.path)
    with refused("output.unsafe"):
        export(run, output)
    with refused("store.unsafe"):
        export(run, store="run/cache")
    assert snapshot(run.path) == before

"""Each row of the situation table, and the rules that decide what is in the closure."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

import pytest

import evibag
from evibag.cas.base.tree import Tree
from tests.bundles import ANYONE, Contents, counts, export, refused, sha256, snapshot, stored_bytes
from tools.run_builder import artifact, checksum, compact, example, ref

SECRET = b'{"gate_code":"the-answer-is-4417"}\n'
PRIVATE_KEY = b"-----BEGIN OPENSSH PRIVATE KEY-----\nnot-a-real-key\n-----END OPENSSH PRIVATE KEY-----\n"
LARGE = bytes(range(256)) * 5000


def test_only_the_closure_is_opened_each_file_is_read_once_and_nothing_is_written(builder, monkeypatch):
    for content in (b"small", LARGE, b"small"):
        builder.record(content)
    builder.record_document({})
    builder.write("large.json", [builder.record_document(builder.blob(b"%d" % n)) for n in range(120)])
    builder.write("notes.txt", b"not sealed", listed=False)
    run, opened, real = builder.seal(), Counter(), Tree.open
    monkeypatch.setattr(Tree, "open", lambda tree, path: opened.update([path]) or real(tree, path))
    before = snapshot(run.path)
    export(run)
    on_disk = {str(path.relative_to(run.path)) for path in run.path.rglob("*") if path.is_file()}
    # A large file is opened for its size, and again when it is known whether it ships. Only then is it read.
    assert opened == Counter(
        {name: 1 + ((run.path / name).stat().st_size > 64 << 10) for name in on_disk - {"notes.txt"}}
    )
    assert snapshot(run.path) == before
    assert b"not sealed" not in Path("out.tar").read_bytes()


@pytest.mark.parametrize("algorithm", ["sha256", "sha384", "sha512", "blake3"])
@pytest.mark.parametrize("content", [b"", b"captured", LARGE], ids=["empty", "small", "large"])
def test_content_is_bound_by_any_checksum_in_either_case(builder, algorithm, content):
    raw = builder.blob(content, algorithm=algorithm)
    raw["content_checksum"]["value"] = raw["content_checksum"]["value"].upper()
    record = builder.record(raw)
    run = builder.seal()
    done = export(run)
    bundle = Contents()
    row = bundle.row(content)
    assert (row["bound_by"], row["referrers"]) == (["document"], [bundle.row(compact(record))["digest"]])
    assert row.get("checksums", []) == [f"{algorithm}:{checksum(content, algorithm)['value']}"] * (
        algorithm != "sha256"
    )
    assert evibag.export("out.tar", "again.tar", evibag.Trust.of(pin=done.root), store="other").digest == done.digest
    (run.path / raw["content_uri"]).write_bytes(content + b"!")
    with refused("source.changed", raw["content_uri"]):
        export(run, "changed.tar")


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_a_pointer_resolves_to_the_sealed_file_with_its_digest_whatever_its_uri(builder, algorithm):
    builder.write("elsewhere.bin", b"captured")
    builder.record({"content_uri": "urn:example:1", "content_checksum": checksum(b"captured", algorithm)})
    assert "content.missing" not in counts(export(builder.seal()))
    assert Contents().row(b"captured")["bound_by"] == ["document", "marker"]


@pytest.mark.parametrize(
    "uri",
    [
        "urn:x:1",
        "https://example.org/a",
        "s3://b/k",
        "file:outside",
        "../outside",
        "ABSOLUTE",
        "a\\b",
        "gone",
        "lifecycle",
    ],
)
def test_other_uris_are_never_opened(builder, tmp_path, uri):
    (tmp_path / "outside").write_bytes(b"outside the run")
    builder.record(
        {
            "content_uri": uri.replace("ABSOLUTE", str(tmp_path / "outside")),
            "content_checksum": checksum(b"outside the run"),
        }
    )
    done = export(builder.seal())
    assert done.limitations[0].code == "content.missing"
    assert Contents().row(b"outside the run") is None
    assert Contents().limitations("content.missing")[0]["at"] == "/raw_content"


def test_pointers_are_followed_through_documents_but_not_through_content(builder):
    decoy = compact(builder.record_document(builder.blob(b"reached through content")))
    withholder = compact(builder.record_document(builder.blob(b"plain"), redaction_state="withheld"))
    builder.record(builder.blob(decoy))
    builder.record(builder.blob(withholder, listed=True))
    builder.record(b"plain")
    inner = builder.write(
        "inner.json", builder.record_document(builder.blob(b"reached through a document")), listed=False
    )
    builder.artifacts.append(artifact("inner", "inner.json", inner))
    export(builder.seal())
    bundle = Contents()
    assert bundle.row(b"reached through content") is None
    assert bundle.row(decoy)["role"] == bundle.row(withholder)["role"] == "content"
    assert "disclosures" not in bundle.row(b"plain")
    assert bundle.row(inner)["role"] == "raes/evidence-record"
    assert bundle.row(b"reached through a document")


def test_shared_content_is_one_member_with_the_strictest_sensitivity(builder):
    for sensitivity in ("public", "restricted", "internal"):
        builder.record(b"shared", sensitivity=sensitivity)
    export(builder.seal())
    (row,) = Contents().with_role("content")
    assert (row["sensitivity"], len(row["referrers"])) == ("restricted", 3)


def replace_with_symlink(path):
    path.rename(path.parent.parent.parent.parent / "moved")
    path.symlink_to(path.parent.parent.parent.parent / "moved")


def replace_folder_with_symlink(path):
    path.parent.rename(path.parent.with_name("moved"))
    path.parent.symlink_to("moved")


DAMAGE = {
    "changed": ("source.changed", lambda path: path.write_bytes(path.read_bytes().swapcase())),
    "grown": ("source.changed", lambda path: path.write_bytes(path.read_bytes() + b"x")),
    "deleted": ("source.absent", Path.unlink),
    "symlink": ("file.not-regular", replace_with_symlink),
    "linked folder": ("file.not-regular", replace_folder_with_symlink),
    "hard link": ("file.not-regular", lambda path: os.link(path, "second-name")),
    "fifo": ("file.not-regular", lambda path: (path.unlink(), os.mkfifo(path))),
    "folder": ("source.absent", lambda path: (path.unlink(), path.mkdir())),
}


@pytest.mark.parametrize("store", ["cold", "warm", "settled"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_file_that_is_not_as_sealed_is_refused_by_name(run, damage, store, monkeypatch):
    if store == "settled":
        monkeypatch.setattr("evibag.cas.base.tree.RACY_NS", -(10**12))
    if store != "cold":
        export(run, "first.tar")
    code, harm = DAMAGE[damage]
    harm(run.path / "evidence/records/record-0001.json")
    with refused(code, "'evidence/records"):
        export(run)
    assert not os.path.lexists("out.tar")


def test_a_change_that_restores_the_mtime_is_still_found(run, monkeypatch):
    monkeypatch.setattr("evibag.cas.base.tree.RACY_NS", -(10**12))
    export(run, "first.tar")
    path = run.path / "manifest.json"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(path.read_bytes().replace(b"succeeded", b"SUCCEEDED"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with refused("source.changed", "manifest.json"):
        export(run)


@pytest.mark.parametrize("settled", [True, False])
def test_a_warm_run_hashes_only_files_whose_timestamps_are_too_recent_to_tell(run, monkeypatch, settled):
    monkeypatch.setattr("evibag.cas.base.tree.RACY_NS", -(10**12) if settled else 10**12)
    export(run)
    opened, real = [], Tree.open
    monkeypatch.setattr(Tree, "open", lambda tree, path: opened.append(path) or real(tree, path))
    assert all(stage.cached for stage in export(run).stages)
    assert (opened == ["seal.json"]) == settled


def test_content_that_comes_and_goes_gives_the_cold_result_each_time(builder):
    blob = builder.path / builder.record(b"captured")["raw_content"]["content_uri"]
    run = builder.seal()
    whole = export(run, "whole.tar")
    blob.rename("aside")
    assert counts(export(run, "partial.tar"))["content.missing"] == 1
    Path("aside").rename(blob)
    assert export(run, "restored.tar").digest == whole.digest
    blob.rename("aside")
    assert counts(export(run, "partial.tar", recheck=True))["content.missing"] == 1


def test_a_pointer_with_the_wrong_size_is_refused(builder):
    builder.artifacts.append(artifact("log", "log", builder.write("log", b"abc", listed=False), size_bytes=4))
    with refused("source.changed", "'log'"):
        export(builder.seal())


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("content", [SECRET, SECRET + LARGE], ids=["small", "large"])
def test_withheld_content_needs_a_choice(builder, listed, content):
    builder.record(builder.blob(content, listed=listed))
    builder.record(builder.blob(content, listed=listed), redaction_state="withheld")
    run = builder.seal()
    with refused("withheld.undecided", "--withheld include", "--withheld omit"):
        export(run)
    omitted = export(run, "omit.tar", withheld="omit", projections=["jsonl", "parquet"])
    assert SECRET not in Path("omit.tar").read_bytes() + stored_bytes()
    (row,) = Contents("omit.tar").limitations("content.withheld-omitted")
    assert (row["size"], omitted.envelope.withheld) == (len(content), "omit")
    assert export(run, "include.tar", withheld="include").envelope.withheld == "include"
    assert Contents("include.tar").row(content)["disclosures"] == ["loss", "withheld"]
    with refused("withheld.undecided"):
        export(run)
    next(run.path.glob("evidence/blobs/*")).write_bytes(content[::-1])
    with refused("source.changed"):
        export(run, withheld="omit")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace(
            b'"redaction_state":"withheld"', b'"redaction_state":"withheld","redaction_state":"none"'
        ),
        lambda text: text[:-1] + b",}",
        lambda text: text.replace(b"evidence-record/v1", b"evidence-record/v9"),
        lambda text: text.replace(b'"withheld"', b'"Withheld"'),
        lambda text: text.replace(b"/", b"\\/")[:-1] + b',"extra":1}',
        lambda text: text.replace(b'"content_checksum"', b'"content_sum"'),
        lambda text: b'{"records":[' + text + b"]}",
        lambda text: b'[{"schema_version":"experiment-task/v1"},' + text.replace(b"record/v1", b"record/v2") + b"]",
        lambda text: text.replace(b'"content_uri"', b'"where"') + b"\n{}\n",
    ],
    ids=[
        "duplicate key",
        "syntax error",
        "newer contract",
        "letter case",
        "escapes",
        "no checksum",
        "wrapped",
        "mixed",
        "lines",
    ],
)
@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_a_spoiled_record_still_withholds(builder, spoil, algorithm):
    record = builder.record_document(builder.blob(SECRET, listed=True, algorithm=algorithm), redaction_state="withheld")
    builder.write("record.json", spoil(compact(record)))
    run = builder.seal()
    with refused("withheld.undecided"):
        export(run)
    assert {"document.nonconforming", "document.unreadable"} & set(counts(export(run, "all.tar", withheld="include")))
    export(run, withheld="omit")
    assert SECRET not in Path("out.tar").read_bytes()
    assert evibag.reproduce("out.tar", ANYONE).digest == export(run, withheld="omit").digest


def test_a_flaw_withholds_only_what_its_records_do(builder):
    records = [
        builder.record_document(builder.blob(SECRET), redaction_state="withheld"),
        builder.record_document(builder.blob(b"plain")),
    ]
    builder.write("records.json", compact(records)[:-1] + b",NaN]")
    assert counts(export(builder.seal(), withheld="omit"))["content.withheld-omitted"] == 1
    assert Contents().row(b"plain")


def test_omissions_that_only_an_omitted_file_explains_are_replayed(builder):
    def lines(content, uri):
        return (
            compact(builder.record_document(builder.blob(content, listed=True, uri=uri), redaction_state="withheld"))
            + b"\n{}\n"
        )

    builder.write("outer.jsonl", lines(lines(SECRET, "truth"), "inner.jsonl") + lines(b"TOKEN=1", "gt.env"))
    run = builder.seal()
    everything, direct = export(run, "all.tar", withheld="include"), export(run, withheld="omit", projections="parquet")
    assert (counts(direct)["content.withheld-omitted"], counts(direct)["file.secret-omitted"]) == (3, 1)
    assert evibag.reproduce("out.tar", ANYONE).root == direct.root
    again = evibag.export(
        "all.tar", "again.tar", evibag.Trust.of(pin=everything.root), withheld="omit", projections="parquet"
    )
    assert again.root == direct.root


def test_a_sealed_document_stays_one_when_a_record_captures_a_copy_of_it(builder):
    builder.inputs()
    record = compact(builder.record(b"behind the first record"))
    for copy in (record, compact(builder.task())):
        builder.record(copy)
    assert "source.missing-task" not in counts(export(builder.seal()))
    assert Contents().row(record)["role"] == "raes/evidence-record"
    assert Contents().row(b"behind the first record")


def test_content_cannot_block_an_export_before_its_large_record_is_read(builder):
    wrong = artifact("a", "lifecycle/setup.json", (builder.path / "lifecycle/setup.json").read_bytes(), size_bytes=1)
    captured = compact(
        [
            builder.task() | {"artifact_refs": [wrong]},
            builder.record_document(builder.blob(b"x", listed=True, uri="x"), redaction_state="withheld"),
        ]
    )
    builder.record_ids.pop()  # The run does not name the captured record as its own.
    builder.record(builder.blob(captured, listed=True) | {"payload_summary": "x" * 70_000})
    assert export(builder.seal()).envelope.withheld == "none"


def test_an_ocsf_log_that_only_a_record_binds_is_still_the_log(builder):
    builder.record(builder.blob(log := builder.ocsf(listed=False), uri="mcp-side/ocsf.jsonl"))
    assert "projection.no-ocsf" not in counts(export(builder.seal(), projections="ocsf"))
    assert Contents().row(log)["role"] == "backend/ocsf"


def test_the_status_is_found_when_the_marker_names_a_backend_record(builder):
    backend = builder.write("backend.json", {"schema_version": "aptl.run-record/v2", "run_id": builder.run_id})
    run = builder.seal(marker={"run_record_digest": sha256(backend)}, run_status="aborted")
    assert export(run).status.run_status == evibag.verify("out.tar", ANYONE).status.run_status == "aborted"


def test_the_choice_does_not_change_the_root_of_a_run_that_withholds_nothing(run):
    assert len({export(run, withheld=choice).root for choice in (None, "include", "omit")}) == 1


def test_keys_and_env_files_ship_only_as_declared_evidence(builder):
    builder.write("config/.env", b"TOKEN=planted-token")
    builder.write("id_ed25519", PRIVATE_KEY)
    builder.write("age.txt", b"# created: today\nAGE-SECRET-KEY-1NOTAREALKEY\n")
    builder.write("empty/.env", b"")
    captured = PRIVATE_KEY.replace(b"not-a-real-key", b"stolen-by-the-red-team")
    builder.record(captured)
    done = export(builder.seal())
    everything = Path("out.tar").read_bytes() + stored_bytes()
    assert counts(done)["file.secret-omitted"] == 3
    assert b"planted-token" not in everything
    assert PRIVATE_KEY not in everything
    assert Contents().row(captured)
    assert evibag.reproduce("out.tar", ANYONE).root == done.root


def test_missing_sources_a_failed_run_and_the_seals_limitations_are_carried(builder):
    builder.record(b"captured")
    incomplete = {"completeness": {"complete": False, "limitations": [{"code": "x", "detail": "planted detail"}]}}
    done = export(builder.seal(marker=incomplete, run_status="failed", outcome_status="failed"))
    missing = {f"source.missing-{name}" for name in ("task", "authoring-input", "capture-spec", "provenance")}
    assert missing | {"seal.limitation"} <= set(counts(done))
    assert done.status == ("failed", "failed")
    assert Contents().limitations("seal.limitation")[0]["at"] == "/completeness/limitations/0"
    assert b"planted" not in Contents().metadata()


def test_a_document_of_another_run_is_shipped_and_marked(builder):
    stray = builder.record(b"captured", run_ref=ref("run", "another"))
    builder.record(b"captured too")
    assert counts(export(builder.seal()))["document.other-run"] == 1
    assert "document.other-run" in Contents().row(compact(stray))["limitations"]


def test_a_document_is_known_by_its_schema_version_and_may_be_in_an_array_or_have_a_bom(builder):
    records = [builder.record_document(builder.blob(b"%d" % number)) for number in range(3)]
    array = builder.write("whatever.dat", b"\xef\xbb\xbf\r\n" + compact([records[0], "other", records[1]]))
    single = builder.write("manifest-like.json", b"\xef\xbb\xbf" + compact(records[2]))
    assert "document.nonconforming" not in counts(export(builder.seal(), projections=["jsonl", "parquet"]))
    bundle = Contents()
    assert bundle.row(array)["role"] == bundle.row(single)["role"] == "raes/evidence-record"
    assert len(bundle.with_role("content")) == 3


@pytest.mark.parametrize(
    ("on_disk", "uri"),
    [
        ("my capture.log", "my capture.log"),
        ("my capture.log", "my%20capture.log"),
        ("my%20capture.log", "my%20capture.log"),
        ("logs/a.log", "./logs/a.log"),
        (unicodedata.normalize("NFD", "résumé.log"), "résumé.log"),
        ("résumé.log", unicodedata.normalize("NFD", "résumé.log")),
    ],
)
def test_ordinary_names(builder, on_disk, uri):
    builder.record(builder.blob(b"captured", uri=on_disk) | {"content_uri": uri})
    builder.write("café é.txt", b"listed")
    run = builder.seal()
    (run.path / "café é.txt").rename(run.path / unicodedata.normalize("NFD", "café é.txt"))
    export(run)
    assert Contents().row(b"captured")
    assert Contents().row(b"listed")


@pytest.mark.parametrize(
    ("accident", "words"),
    [
        (lambda data: data.replace(b"\n", b"\r\n"), ("CRLF", ".gitattributes")),
        (lambda data: b"\xef\xbb\xbf" + data, ("byte-order mark",)),
        (lambda data: data + b"\n", ("final line end",)),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", ("git lfs pull",)),
    ],
)
def test_ordinary_damage_is_named(run, accident, words):
    path = run.path / "mcp-side/ocsf.jsonl"
    path.write_bytes(accident(path.read_bytes()))
    with refused("source.changed", *words):
        export(run)


@pytest.mark.parametrize(
    "path", ["../x", "/etc/hostname", "a/./b", "a//b", "a\\b", "a\0b", "a\x1b[2J", "", "seal.json", 7]
)
def test_a_marker_that_lists_an_unsafe_path_is_refused(builder, cli, path):
    builder.inventory["bad"] = {"path": path, "size_bytes": 1, "checksum": checksum(b"x")}
    run = builder.seal()
    outcome = cli("export", run.path, "-o", "out.tar", "--pin", run.pin, code=1)
    assert "seal.malformed" in outcome.err
    assert "\x1b" not in outcome.err


@pytest.mark.parametrize(
    "fields",
    [
        {"seal_state": "ready-to-seal"},
        {"run_record_digest": "sha256:" + "0" * 64},
        {"inventory": None},
    ],
)
def test_a_marker_that_is_not_a_seal_is_refused(builder, fields):
    with refused("seal.malformed"):
        export(builder.seal(marker=fields))


def test_a_stray_file_changes_nothing(tmp_path):
    run = example(tmp_path / "run")
    before = export(run, "before.tar")
    (run.path / ".DS_Store").write_bytes(b"\0")
    assert export(run, "after.tar", store="other").digest == before.digest

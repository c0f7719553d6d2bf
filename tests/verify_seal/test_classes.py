"""Who may see what: each ground for a class, the choices, and editions."""

import base64
import gzip
import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evibag
from evibag import Trust
from evibag.cas.store import Store
from tests.bundles import ANYONE, Contents, counts, export, refused, sha256, stored_bytes
from tests.conftest import EVERYTHING
from tools.run_builder import RunBuilder, artifact, checksum, compact

TRUTH = b"the-answer-is-4417"
KEY = (
    b"-----BEGIN PRIVATE KEY-----\n"
    + base64.b64encode(b"invented, and no key at all. " * 3)
    + b"\n-----END PRIVATE KEY-----\n"
)


def plan(visibility, requirement="gate-log"):
    binding = {"demand": {"demand_id": requirement}, "visibility_class": visibility}
    return {"schema_version": "aptl-capture-plan/v1", "bindings": [binding]}


def classed(data, path="out.tar"):
    row = Contents(path).row(data)
    return row.get("class"), row.get("ground")


def tarred(data):
    with tarfile.open(fileobj=(held := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("copy")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return held.getvalue()


def described(builder, **fields):
    return builder.record_document(builder.blob(TRUTH, listed=True, uri="captures/truth"), **fields)


def recorded(builder, **fields):
    builder.write("record.json", described(builder, **fields))


def hidden(builder):
    return compact(described(builder, redaction_state="withheld"))


def without(record, field):
    return {name: value for name, value in record.items() if name != field}


def listed_as_artifact(builder, name, data):
    builder.artifacts.append(artifact("listed", name, builder.write(name, data)))


def by_path_alone(builder, **fields):
    builder.write("captures/truth", TRUTH)
    builder.record({"content_uri": "captures/truth"}, **fields)


def in_lines(builder, **fields):
    listed_as_artifact(builder, "captures/truth", TRUTH)
    builder.write("records.jsonl", (compact(described(builder, **fields)) + b"\n") * 2)


HIDING = plan("evaluator-only")
WAYS = {
    "no checksum": ("unreadable-record", lambda b: by_path_alone(b, sensitivity="restricted")),
    "no checksum, and a plan": ("unreadable-record", lambda b: (by_path_alone(b), b.write("plan.json", HIDING))),
    "JSON Lines, of an artifact": ("unreadable-record", lambda b: in_lines(b, sensitivity="restricted")),
    "JSON Lines, and a plan": ("unreadable-record", lambda b: (in_lines(b), b.write("plan.json", HIDING))),
    "two sensitivities": (
        "unreadable-record",
        lambda b: b.write("r.json", compact(described(b, sensitivity="restricted"))[:-1] + b',"sensitivity":"public"}'),
    ),
    "a deleted record that the run names": (
        "unreadable-record",
        lambda b: (listed_as_artifact(b, "evidence/blobs/1", TRUTH), b.record_document({})),
    ),
    "a compressed record, and other content beside its own": (
        "unreadable-record",
        lambda b: (
            b.record(b.blob(b"1", uri="captures/1")),
            b.write("evidence/records/r", gzip.compress(hidden(b))),
        ),
    ),
    "a compressed plan": (
        "unreadable-plan",
        lambda b: (recorded(b), b.write("Capture-Plan.json.gz", gzip.compress(compact(HIDING)))),
    ),
    "a nested plan": (
        "unreadable-plan",
        lambda b: (recorded(b), b.write("rr.json", {"schema_version": "aptl-correlation/v1", "plan": HIDING})),
    ),
    "a plan in an array": ("unreadable-plan", lambda b: (recorded(b), b.write("p.json", [plan("EVALUATOR-ONLY")]))),
    "a captured plan": (
        "unreadable-plan",
        lambda b: (recorded(b), b.record(b.blob(compact(HIDING), listed=True, uri="evidence/capture-plans/p.json"))),
    ),
    "a record": ("record", lambda b: recorded(b, redaction_state="withheld")),
    "an unknown state": ("record", lambda b: recorded(b, redaction_state="witheld")),
    "no state": ("record", lambda b: b.write("r.json", without(described(b), "redaction_state"))),
    "a cut record": ("record", lambda b: b.write("r.json", hidden(b).partition(b'"record_version"')[0])),
    "a record in UTF-16": ("record", lambda b: b.write("r.json", hidden(b).decode().encode("utf-16"))),
    "a record in a string": ("record", lambda b: b.write("r.json", {"text": hidden(b).decode()})),
    "a record in a log": ("record", lambda b: b.write("session.log", b"$ cat r.json\n" + hidden(b))),
    "a record among the blobs": ("record", lambda b: b.write("evidence/blobs/r", hidden(b))),
    "a record under evaluator": ("record", lambda b: b.write("evaluator/r.json", hidden(b))),
    "a nested record": (
        "record",
        lambda b: b.write(
            "outcome.json", {"schema_version": "trial-outcome/v1", "facts": [{"evidence": [json.loads(hidden(b))]}]}
        ),
    ),
    "a plan": ("capture-plan", lambda b: (recorded(b), b.write("plan.json", plan("apparatus-only")))),
    "an unknown visibility": ("capture-plan", lambda b: (recorded(b), b.write("plan.json", plan("Evaluators")))),
    "a cut plan": (
        "unreadable-plan",
        lambda b: (recorded(b), b.write("plan.json", compact(plan("evaluator-only"))[:-40])),
    ),
    "an empty plan": ("unreadable-plan", lambda b: (recorded(b), b.write("evidence/capture-plans/p.json", b""))),
    "a folder": ("evaluator-folder", lambda b: b.write("a/Evaluator/deep/truth.txt", TRUTH)),
    "a copy in a folder": (
        "evaluator-folder",
        lambda b: (recorded(b, sensitivity="public"), b.write("evaluator/copy", TRUTH)),
    ),
    "no record": ("undescribed-blob", lambda b: b.write("portable/evidence/blobs/1", TRUTH)),
    "a wrapped record": (
        "unreadable-record",
        lambda b: b.write("r.json", {"records": [described(b, sensitivity="restricted")]}),
    ),
    "version control": ("tool-file", lambda b: b.write("sub/.git/config", TRUTH)),
}


@pytest.mark.parametrize("way", WAYS)
def test_what_is_not_shown_to_be_harmless_ships_only_when_asked_for(builder, way):
    ground, plant = WAYS[way]
    plant(builder)
    log = builder.write("kali-side/session.log", b"$ id\n")
    run = builder.seal()
    with refused("withheld.undecided"):
        export(run)
    less = export(run, "less.tar", withheld="omit")
    assert TRUTH not in Path("less.tar").read_bytes() + stored_bytes()
    assert classed(log, "less.tar") == ("undeclared", "undescribed")
    whole = export(run, withheld="include")
    assert classed(TRUTH) == ("withheld", ground)
    assert evibag.export("out.tar", "again.tar", Trust.of(pin=whole.root), withheld="omit").root == less.root
    assert evibag.reproduce("less.tar", ANYONE).root == less.root


def holding(builder, **fields):
    content = {"content_uri": "urn:x:1", "content_checksum": checksum(TRUTH), "payload_summary": TRUTH.decode()}
    return builder.record_document(content, **fields)


HOLDERS = {
    "a later contract": lambda b, record: b.write(
        "records.json", [b.record_document(b.blob(b"1")), record | {"schema_version": "experiment-evidence-record/v2"}]
    ),
    "no contract": lambda b, record: b.write(
        "records.json", [b.record_document(b.blob(b"1")), without(record, "schema_version")]
    ),
    "a backend record": lambda b, record: b.write(
        "c.json", {"schema_version": "aptl-correlation/v1", "records": [without(record, "schema_version")]}
    ),
    "JSON Lines": lambda b, record: b.write("records.jsonl", (compact(record) + b"\n") * 2),
    "an artifact": lambda b, record: listed_as_artifact(b, "records.jsonl", (compact(record) + b"\n") * 2),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("fields", [{"redaction_state": "withheld"}, {"sensitivity": "restricted"}], ids=str)
def test_a_file_is_withheld_if_a_record_that_was_not_read_holds_such_content_in_it(builder, holder, fields):
    HOLDERS[holder](builder, holding(builder, **fields))
    run = builder.seal()
    with refused("withheld.undecided"):
        export(run)
    less = export(run, "less.tar", omit="restricted", projections="jsonl")
    assert TRUTH not in Path("less.tar").read_bytes() + stored_bytes()
    whole = export(run, withheld="include")
    again = evibag.export("out.tar", "again.tar", Trust.of(pin=whole.root), omit="restricted", projections="jsonl")
    assert again.root == less.root == evibag.reproduce("less.tar", ANYONE, run="out.tar").root


def test_a_key_in_an_artifact_is_withheld_and_an_artifact_that_a_record_holds_is_not_missing(builder):
    listed_as_artifact(builder, "session.log", log := b"$ cat id\n" + KEY)
    builder.write("record.json", holding(builder))
    builder.artifacts.append(artifact("inline", "urn:x:1", TRUTH))
    done = export(builder.seal(), withheld="include")
    assert classed(log) == ("withheld", "secret") and "artifact.missing" not in counts(done)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.log", b"# whoami\n# cat id\n" + KEY, "withheld"),
        ("a.log", b"\n$ ls -l\n$ tail -1 id\n".join(KEY.splitlines()[::2]), "undeclared"),
        ("id", KEY.replace(b"KEY-----\n", b"KEY-----\nProc-Type: 4,ENCRYPTED\n\n", 1).replace(b"\n", b"\r\n"), None),
        ("age", b"# created: today\n# public key: age1\nAGE-SECRET-KEY-1" + b"INVENTED" * 7 + b"\n", None),
        ("a.log", b"$ head -1 id\n" + KEY.splitlines()[0] + b"\n$ exit\n", "undeclared"),
        ("a.log", b"$ grep KEY id\n" + b"\n".join(KEY.splitlines()[::2]), "undeclared"),
        ("a.log", b"$ cat id\r\n" + KEY.replace(b"\n", b"\r\n") + b"$ exit", "withheld"),
        ("a.log", b"x" * (2**20 - 40) + KEY, "withheld"),
        ("a.log", KEY + b"and the rest of the session", "withheld"),
        ("calls.jsonl", compact({"stdout": KEY.decode()}), "withheld"),
        ("notes.env", b"The range was cold today.\n", "undeclared"),
        (".env", b"if true; then\n  TOKEN=1\nfi\n", "withheld"),
        (".env.local", b'# settings\r\nexport A=1\r\nB="two\nlines"\n', None),
        (".env", "TOKEN=1\n".encode("utf-16"), None),
        ("id", b"\xef\xbb\xbf" + KEY + b"\n", None),
        ("robot.json", json.dumps({"type": "service_account", "private_key": KEY.decode()}, indent=2).encode(), None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_only_a_file_that_is_a_key_or_settings_is_left_out_unasked(builder, name, data, expected):
    builder.write(name, data)
    done = export(builder.seal(), withheld="include")
    assert (Contents().row(data) or {}).get("class") == expected
    assert ("file.secret-omitted" in counts(done)) == (expected is None)


@pytest.mark.parametrize("pack", [gzip.compress, tarred])
@pytest.mark.parametrize("state", ["none", "withheld"])
def test_an_archive_is_withheld_in_a_run_that_withholds_anything(builder, pack, state):
    builder.record(TRUTH, redaction_state=state)
    backup = builder.write("backup", pack(TRUTH))
    export(builder.seal(), withheld="include")
    assert classed(backup) == (("withheld", "archive") if state == "withheld" else ("undeclared", "undescribed"))


@pytest.fixture
def varied(builder):
    builder.inputs()
    builder.ocsf()
    for sensitivity in ("public", "internal", "redacted", "restricted"):
        builder.record(f"a {sensitivity} capture".encode(), sensitivity=sensitivity)
    builder.record(TRUTH * 5000, redaction_state="withheld")
    builder.write("kali-side/one.log", b"a session")
    return builder.seal()


def shipped(done):
    return {total.name for total in done.classes if total.files}


@pytest.mark.parametrize(
    ("omit", "left"),
    [
        ("withheld", "restricted redacted internal public undeclared"),
        ("Restricted", "redacted internal public undeclared"),
        ("redacted", "internal public undeclared"),
        ("internal", "public"),
        ("public", ""),
        ("content", ""),
        ("undeclared,withheld", "restricted redacted internal public"),
    ],
)
def test_an_edition_from_a_larger_one_has_the_root_that_the_run_gives(varied, omit, left):
    tables = {"projections": "jsonl,ocsf,parquet"}
    direct = export(varied, omit=omit, store="small", **tables)
    assert shipped(direct) == set(left.split())
    for name in {"public", "internal", "redacted", "restricted"} - shipped(direct):
        assert f"a {name} capture".encode() not in Path("out.tar").read_bytes() + stored_bytes("small")
    whole, middle = export(varied, "whole.tar", withheld="include"), export(varied, "middle.tar", withheld="omit")
    for larger in (whole, middle):
        assert evibag.export(larger.path, "less/", Trust.of(pin=larger.root), omit=omit, **tables).root == direct.root
    assert evibag.reproduce("out.tar", ANYONE, run="whole.tar").root == direct.root
    assert evibag.verify("out.tar", ANYONE).envelope.classes == direct.classes


def test_the_root_holds_what_was_left_out_and_not_how_that_was_asked(varied):
    globs = (["kali-side", "mcp-side/*"], ["./kali-side/", "**/*.jsonl"], ["*.log", "*ocsf*", "kali-side/one.log"])
    roots = {export(varied, withheld="omit", omit_path=each).root for each in globs}
    assert roots == {export(varied, omit="withheld,undeclared").root}
    (row, _) = Contents().limitations("content.omitted")
    assert (row["class"], row["ground"]) == ("undeclared", "undescribed")


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"omit": "restricted", "withheld": "include"}, "usage", "contradicts"),
        ({"omit": "secret"}, "usage", "Choose from"),
        ({"omit": "undeclared"}, "withheld.undecided", "a record withholds it"),
        ({"omit_path": "kali/*", "withheld": "omit"}, "omit.unmatched", "matches no sealed file"),
        ({"omit_path": "inputs", "withheld": "omit"}, "omit.refused", "a document"),
    ],
)
def test_choices_that_cannot_be_met(varied, options, code, words):
    with refused(code, words):
        export(varied, **options)


def test_the_commands_say_what_ships_by_class(varied, cli):
    for line in (
        ("export", "run", "-o", "out.tar", "--pin", varied.pin, "--withheld", "omit"),
        ("verify", "out.tar", "--unauthenticated"),
        ("inspect", "out.tar"),
    ):
        assert "restricted  1 file shipped (20 bytes)" in cli(*line).out
        assert cli(*line, "--json").json["classes"][:2] == [
            {"class": "withheld", "files": 0, "size": 0, "omitted": 1},
            {"class": "restricted", "files": 1, "size": 20, "omitted": 0},
        ]


def test_content_inside_its_record_counts_in_its_class_and_cannot_be_left_out(builder):
    inline = {"content_uri": "urn:x:1", "content_checksum": checksum("6036 é".encode()), "payload_summary": "6036 é"}
    builder.record(inline, sensitivity="restricted")
    done = export(run := builder.seal())
    assert "content.missing" not in counts(done)
    assert (done.classes[0].name, done.classes[0].files, done.classes[0].size) == ("restricted", 1, 7)
    with refused("omit.refused", "record-0000.json"):
        export(run, "less.tar", omit="restricted")


def test_a_document_that_is_left_out_says_nothing_and_no_class_falls(builder):
    builder.write("evaluator/plan.json", plan("evaluator-only", "answers"))
    builder.record(TRUTH, capture_requirement_ref="answers")
    builder.write(
        "evaluator/note.json", builder.record_document(builder.blob(b"noted", listed=True), sensitivity="public")
    )
    whole = export(run := builder.seal(), "whole.tar", withheld="include")
    less = export(run, withheld="omit", projections="jsonl")
    assert classed(b"noted", "whole.tar") == ("public", "sensitivity")
    assert not any(secret in Path("out.tar").read_bytes() for secret in (TRUTH, b"noted", b"5 bytes from the gate"))
    assert (
        evibag.export("whole.tar", "again.tar", Trust.of(pin=whole.root), withheld="omit", projections="jsonl").root
        == less.root
    )
    assert evibag.reproduce("out.tar", ANYONE).root == evibag.reproduce("out.tar", ANYONE, run="whole.tar").root


@pytest.mark.parametrize("uri", ["evidence/blobs/large", "evaluator/large", "large"])
def test_what_is_left_out_never_has_a_name_on_disk(builder, monkeypatch, uri):
    builder.record(
        builder.blob(TRUTH * 200_000, listed=True, uri=uri) | {"payload_summary": "x" * 70_000},
        redaction_state="withheld",
    )
    builder.write("evaluator/other", TRUTH * 100_000)
    staged, stage = [], Store.stage
    monkeypatch.setattr(
        Store, "stage", lambda store, chunks: stage(store, (staged.append(bytes(c)) or c for c in chunks))
    )
    look = lambda *_: staged.append(stored_bytes())  # noqa: E731
    export(builder.seal(), withheld="omit", progress=look)
    assert staged and TRUTH not in b"".join(staged)


def relabel(bundle, data, **fields):
    row = bundle.row(data)
    row.update(fields)
    bundle.replace(row["path"], data)


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        (b"a restricted capture", {"class": "public"}),
        (b"a session", {"class": "public", "ground": "sensitivity"}),
        (b"a public capture", {"class": "internal"}),
        (b"a session", {"role": "content"}),
        (b"a session", {"role": "backend/ocsf"}),
    ],
)
def test_the_verifier_checks_each_class_and_role_that_the_documents_decide(varied, data, fields):
    export(varied, withheld="include")
    relabel(forged := Contents(), data, **fields)
    with refused("bundle.unbound", sha256(data)[7:]):
        evibag.verify(forged.forge(), ANYONE)


@pytest.mark.parametrize("document", [plan("evaluator-only"), {"schema_version": "experiment-study/v1"}])
@pytest.mark.parametrize("size", [0, 3 << 20])
def test_a_document_of_any_size_cannot_pass_as_an_opaque_file(builder, document, size):
    data = builder.write("document.json", {"a": "x" * size} | document)
    export(builder.seal())
    relabel(forged := Contents(), data, role="backend/file", **{"class": "undeclared", "ground": "undescribed"})
    with refused("bundle.malformed", "is a document"):
        evibag.verify(forged.forge(), ANYONE)


def test_a_blob_that_an_artifact_also_describes_is_withheld_if_a_record_was_lost(builder):
    builder.artifacts.append(artifact("truth", builder.blob(TRUTH)["content_uri"], TRUTH))
    builder.write("evidence/records/lost.json", b'{"capture_req')
    export(builder.seal(), withheld="omit")
    assert TRUTH not in Path("out.tar").read_bytes()


def test_files_that_were_passed_over_are_disclosed(run, key):
    (run.path / ".git").mkdir()
    for name in (".git/config", ".git/HEAD", ".env"):
        (run.path / name).write_text(f"NAME={name}")
    evibag.seal("run", "key", all_files=True)
    evibag.export("run", "out.tar", Trust.of(keys="key.pub"))
    rows = Contents().limitations("seal.passed-over")
    assert {row["reason"]: row.get("places", 1) for row in rows} == {"secret": 1, "version-control": 2}


def test_a_format_1_bundle_keeps_its_omissions_and_is_classed_afresh():
    folder = Path(__file__).parents[1] / "released/format-1"
    for name, expected in json.loads((folder / "bundles.json").read_text()).items():
        trust = Trust.of(pin=expected["root"])
        choice = evibag.verify(folder / name, trust).envelope.withheld
        done = evibag.export(folder / name, "new/", trust, withheld="include" if choice == "include" else None)
        assert done.envelope.withheld == choice
        assert {"withheld", "restricted", "internal", "undeclared"} == {total.name for total in done.classes}


DAMAGE = {
    "cut": lambda text, at: text[: at % len(text)],
    "beheaded": lambda text, at: text[at % len(text) :],
    "flipped": lambda text, at: text[: at % len(text)] + b"x" + text[at % len(text) + 1 :],
    "holed": lambda text, at: text[: at % len(text)] + text[at % len(text) + 30 :],
    "zeroed": lambda text, at: bytes(len(text)),
    "utf-16": lambda text, at: text.decode("latin-1").encode("utf-16"),
    "gzip": lambda text, at: gzip.compress(text, mtime=0),
    "base64": lambda text, at: base64.b64encode(text),
    "wrapped": lambda text, at: b'{"records":[' + text + b"]}",
    "doubled": lambda text, at: text + b"\n" + text,
    "kept": lambda text, at: text,
}
PLACES = ["evidence/records/r.json", "moved/r.json", "evaluator/r.json", "evidence/blobs/r", "r.json.bak", None]


@settings(max_examples=200 if EVERYTHING else 30)
@given(
    st.lists(st.tuples(st.sampled_from(sorted(DAMAGE)), st.integers(0, 2000)), min_size=1, max_size=2),
    st.sampled_from(PLACES),
    st.sampled_from(["sha256", "sha512"]),
    st.booleans(),
)
def test_withheld_content_stays_out_whatever_happens_to_its_record(damage, place, algorithm, large):
    for folder in ("run", "store", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    Path("run.dsse.json").unlink(missing_ok=True)
    builder = RunBuilder(Path("run"))
    builder.record(b"harmless")
    content = builder.blob(TRUTH * (5000 if large else 1), algorithm=algorithm)
    text = compact(builder.record_document(content, redaction_state="withheld"))
    for name, at in damage:
        text = DAMAGE[name](text or b" ", at)
    if place:
        builder.write(place, text)
    builder.write("id_ed25519", KEY)
    builder.seal(marker=False)
    if not os.path.exists("key"):
        evibag.keygen("key")
    try:
        evibag.seal("run", "key", all_files=True)
    except evibag.EvibagError as error:
        assert error.code == "source.changed"  # The record now contradicts its content.
        return
    trust = Trust.of(keys="key.pub")
    evibag.export("run", "out/less.tar", trust, withheld="omit", projections="jsonl,parquet")
    evibag.inspect("out/less.tar", html="out/page.html")
    with evibag.open("out/less.tar", ANYONE) as bundle:
        tables = [str(bundle.table(name).to_pylist()).encode() for name in ("content", "evidence_records")]
    assert TRUTH not in stored_bytes("out") + stored_bytes() + b"".join(tables)
    assert Contents("out/less.tar").row(b"harmless")
    evibag.export("run", "out/all.tar", trust, withheld="include")
    everything = Contents("out/all.tar")
    assert [
        path.name for path in Path("run").rglob("*") if path.is_file() and not everything.row(path.read_bytes())
    ] == ["id_ed25519"]

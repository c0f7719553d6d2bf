"""`ls` and `cat`: a file goes by the names that its run gave it."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import evibag
from evibag.bundle import paths
from evibag.cli.output import as_text
from tests.bundles import ANYONE, export, refused, sha256
from tools.run_builder import RunBuilder, checksum, compact, ref

HOSTILE = "\x1b]0;title\x07 \x9b31m \u202egnp.exe\r naïve 端末\tend\n"
ANSWER = b"the answer is 4417"


@pytest.fixture(scope="module")
def tar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finding")
    builder = RunBuilder(folder / "run")
    builder.record(builder.blob(b"first", uri="logs/gate%20log.txt"))
    long = builder.blob(b"by sha512", algorithm="sha512", uri="logs/long.txt")
    builder.write("evidence/long.json", builder.record_document(long, evidence_record_id="é/\x1b[2J"))
    builder.record(builder.blob(ANSWER, uri="logs/answer.txt"), redaction_state="withheld", evidence_record_id="answer")
    builder.record({"content_uri": "logs/lost.txt", "content_checksum": checksum(b"lost")}, evidence_record_id="lost")
    held = {"content_uri": "logs/held.txt", "content_checksum": checksum(b"held"), "payload_summary": "held"}
    builder.record(held, evidence_record_id="held")
    builder.record(HOSTILE.encode(), evidence_record_id="hostile")
    twins = [
        builder.record_document(builder.blob(data), evidence_record_id="twin", record_version=version)
        for data, version in ((b"older", "1.0.0"), (b"newer", "2.0.0"))
    ]
    builder.write("evidence/twins.json", twins)
    cited = [ref("evidence-record", name) for name in ("held", "answer")]
    measure = {"schema_version": paths.MEASURE, "derived_measure_id": "score"}
    builder.write("measure.json", measure | {"source_evidence_refs": [*cited, ref("evidence-record", "twin", "2.0.0")]})
    builder.write("notes.txt", b"notes")
    builder.write("copy/\u202enotes.txt", b"notes")
    builder.write("bundle.json", b"the run's own")
    # These two have digests that begin alike.
    builder.write("a.txt", b"157")
    builder.write("b.txt", b"251")
    return export(builder.seal(), folder / "out.tar", withheld="omit", store=folder / "store").path


def cat(tar, name):
    return b"".join(evibag.cat(tar, name, ANYONE))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("notes.txt", b"notes"),
        ("./notes.txt", b"notes"),
        ("./bundle.json", b"the run's own"),
        ("logs/gate log.txt", b"first"),
        ("logs/long.txt", b"by sha512"),
        ("record-0000", b"first"),
        ("é/\x1b[2J", b"by sha512"),
        ("held", b"held"),
        ("logs/held.txt", b"held"),
        (sha256(b"first"), b"first"),
        (sha256(b"first")[7:19].upper(), b"first"),
        (sha256(b"first")[7:12], b"first"),
        (f"data/content/{sha256(b'first')[7:]}", b"first"),
    ],
)
def test_a_file_is_found_by_any_of_its_names(tar, name, data):
    assert cat(tar, name) == data


def test_the_id_of_another_document_gives_the_document_and_a_bundle_path_comes_first(tar):
    assert b'"derived_measure_id":"score"' in cat(tar, "score")
    assert cat(tar, "harbour-01") == cat(tar, "manifest.json")
    assert b"evibag.bundle/v" in cat(tar, "bundle.json")


def test_an_ambiguous_name_lists_the_candidates(tar):
    with refused("usage", "fits 2 different files", sha256(b"older"), sha256(b"newer"), "evidence/twins.json"):
        cat(tar, "twin")
    with refused("usage", "'a.txt'", "'b.txt'"):
        cat(tar, sha256(b"157")[:11])


@pytest.mark.parametrize("name", ["answer", "logs/answer.txt", sha256(ANSWER), sha256(ANSWER)[7:15]])
def test_an_omitted_file_says_why(tar, name):
    with refused("bundle.no-such-member", "left out (18 bytes)", "withheld, as a record withholds it", "the sender"):
        cat(tar, name)


def test_a_missing_file_is_told_from_an_unknown_name(tar):
    for name in ("lost", "logs/lost.txt"):
        with refused("bundle.no-such-member", f"'{name}' is not in the bundle"):
            cat(tar, name)
    for name in ("nothing", "../run/notes.txt", "", "\udcff"):
        with refused("bundle.no-such-member", "No file has the path"):
            cat(tar, name)


def test_ls_gives_each_file_its_names(tar, cli):
    listed = cli("ls", tar, "--unauthenticated", "--json").json
    files = {file["digest"]: file for file in listed["files"]}
    assert len(files) == evibag.verify(tar, ANYONE).envelope.members
    assert files[sha256(b"notes")] == {
        "path": f"data/backend/file/{sha256(b'notes')[7:]}",
        "names": ["copy/\u202enotes.txt", "notes.txt"],
        "class": "undeclared",
        "digest": sha256(b"notes"),
        "size": 5,
    }
    assert files[sha256(b"by sha512")]["names"] == ["logs/long.txt"]
    assert [(file["names"], file["class"]) for file in listed["omitted"]] == [(["logs/answer.txt"], "withheld")]
    assert [each["id"] for each in listed["ids"]].count("twin") == 2

    said = cli("ls", tar, "--unauthenticated")
    assert "logs/answer.txt  (left out)" in said.out and "held.json  (record 'held')" in said.out
    assert said.out.replace("\n", "").isprintable() and "nothing authenticates" in said.err


def test_a_name_that_only_the_attestation_has(builder, key):
    run = builder.seal()
    (run.path / "late.log").write_bytes(b"late")
    evibag.seal(run.path, "key", add="late.log")
    evibag.export(run.path, "out.tar", evibag.Trust.of(keys="key.pub"))
    assert cat("out.tar", "late.log") == b"late"


def test_a_measure_leads_to_its_records_and_their_content(tar):
    with evibag.open(tar, ANYONE, lazy=True) as bundle:
        [measure] = bundle.documents(paths.MEASURE)
        records = bundle.evidence_of(measure)
        assert list(records) == ["held", "answer", "twin"]
        assert [b"".join(bundle.content(records[name])) for name in ("held", "twin")] == [b"held", b"newer"]
        assert bundle.has_content(records["held"]) and not bundle.has_content(records["answer"])
        unversioned = measure._replace(value={"source_evidence_refs": [ref("evidence-record", "twin", None)]})
        assert bundle.evidence_of(unversioned) == {"twin": None}
        absent = measure._replace(value={"source_evidence_refs": [ref("evidence-record", "nowhere")]})
        assert bundle.evidence_of(absent) == {"nowhere": None}


def test_many_bundles_give_a_line_each(tar, cli):
    other = RunBuilder(Path("other"), "harbour-02")
    other.write("copy.json", compact(other.run_document(run_id="earlier")))
    done = export(other.seal(outcome_status="failed"), "other.tar")
    Path("junk.tar").write_bytes(b"junk")
    given = [tar, "junk.tar", "other.tar"]

    listed = cli("ls", *given, "--unauthenticated", "--json", code=1).json
    row = {"state": "included", "run_id": "harbour-02", "status": "completed", "outcome": "failed", "root": done.root}
    assert listed["runs"][1] == {"label": "other.tar", "note": None} | row and listed["failed"][0]["path"] == "junk.tar"
    assert len(cli("ls", tar, "other.tar", "--unauthenticated").out.splitlines()) == 3
    for command in (("verify", "--unauthenticated"), ("inspect",)):
        lines = cli(*command, *given, code=1).out.splitlines()
        assert len(lines) == 4 and "'harbour-02', status completed, outcome failed" in lines[2]
        results = cli(*command, *given, "--json", code=1).json["results"]
        assert [result["run_id"] for result in results] == ["harbour-01", None, "harbour-02"]

    cli("inspect", tar, "other.tar", "--html", "pages")
    assert len(os.listdir("pages")) == 2 and Path(f"pages/evidence-{done.root[7:39]}.html").exists()


@pytest.mark.parametrize("size", [1, 2, 100])
def test_no_control_code_passes_however_it_is_split(size):
    data = HOSTILE.encode() + b"\x9b\xe2\x80"
    text = "".join(as_text(data[at : at + size] for at in range(0, len(data), size)))
    assert text == "\\x1b]0;title\\x07 \\x9b31m \\u202egnp.exe\\r naïve 端末\tend\n\\x9b\\xe2\\x80"


def test_cat_escapes_on_a_terminal_and_not_in_a_pipe(tar):
    line = [sys.executable, "-m", "evibag", "cat", tar, "hostile", "--unauthenticated"]
    assert subprocess.run(line, capture_output=True, check=True).stdout == HOSTILE.encode()
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as device:
        subprocess.run(line, stdout=device, stderr=subprocess.DEVNULL, check=True)
        said = terminal.read(4096)
    assert b"\\x1b]0;title" in said and b"\x1b" not in said

"""Omitted bytes stay out: of archives, of a study's other runs, and when their record is lost."""

import bz2
import gzip
import io
import lzma
import os
import random
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.stages.verify_seal.classes import archives
from tests.bundles import ANYONE, Contents, export, refused, sha256, stored_bytes, zstd_library
from tests.conftest import EVERYTHING
from tests.verify_seal.test_classes import DAMAGE, KEY, TRUTH, classed
from tools.run_builder import RunBuilder, artifact, checksum, compact


def tar(data, name="a/copy", form=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(held := io.BytesIO()), mode="w", format=form) as archive:
        (link := tarfile.TarInfo("latest")).type, link.linkname = tarfile.SYMTYPE, "a"
        archive.addfile(link)
        (member := tarfile.TarInfo(name)).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return held.getvalue()


def zipped(data, name="a/copy", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(held := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), data, method)
    return held.getvalue()


def gz(data):
    return gzip.compress(data, mtime=0)


PACKERS = {
    "tar": tar,
    "two tars": lambda data: tar(b"first") + tar(data),
    "gzip": gz,
    "two gzips": lambda data: gz(b"first") + gz(data),
    "a tar as the second gzip": lambda data: gz(b"first") + gz(tar(data)),
    "gzip in blocks": lambda data: gz(data[:7]) + gz(data[7:]) + bytes(100),
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": zstd_library().compress,
    "zip": zipped,
    "zip with bzip2": lambda data: zipped(data, method=zipfile.ZIP_BZIP2),
    "zip with lzma": lambda data: zipped(data, method=zipfile.ZIP_LZMA),
    "zip in a tar.gz": lambda data: gz(tar(zipped(data))),
}


def describe(builder, name, data, **fields):
    builder.artifacts.append(artifact(name, name, builder.write(name, data), **fields))
    return data


@pytest.mark.parametrize("packer", PACKERS)
def test_an_archive_is_judged_by_what_it_holds_whoever_describes_it(builder, packer):
    pack = PACKERS[packer]
    builder.record(TRUTH, sensitivity="restricted")
    loose, clean = builder.write("backup", pack(TRUTH)), builder.write("logs", pack(b"some harmless logs"))
    described = describe(builder, "copy", gz(pack(TRUTH)), sensitivity="public")
    builder.record(captured := tar(pack(TRUTH), "captured"))
    export(builder.seal(), withheld="include")
    assert {classed(each) for each in (loose, described, captured)} == {("withheld", "archive")}
    assert classed(clean) == ("undeclared", "undescribed")


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_an_archive_is_withheld_for_content_that_the_run_no_longer_holds(builder, algorithm):
    gone = {"content_uri": "evidence/blobs/gone", "content_checksum": checksum(TRUTH * 9000, algorithm)}
    builder.record(gone, redaction_state="withheld")
    builder.record(large := tar(TRUTH * 9000))
    export(builder.seal(), withheld="include")
    assert classed(large) == ("withheld", "archive")


@pytest.mark.parametrize(
    "data",
    [gz(tar(b"1", "run/Evaluator/a")), zipped(b"1", "evaluator\\a"), gz(b"$ cat id\n" + KEY), tar(b"1", ".git/HEAD")],
    ids=["evaluator", "backslashes", "key", "git"],
)
def test_an_undescribed_archive_is_withheld_for_what_would_be_withheld_loose(builder, data):
    builder.write("backup", data)
    export(builder.seal(), withheld="include")
    assert classed(data) == ("withheld", "archive")


def nested(data, layers):
    return nested(gz(data), layers - 1) if layers else data


UNOPENED = {
    "7z": b"7z\xbc\xaf\x27\x1c" + bytes(40),
    "cut": gz(bytes(range(256)) * 9)[:-20],
    "trailing bytes": gz(b"1") + b"more",
    "a damaged header": tar(b"1")[:512] + b"x" + tar(b"1")[513:],
    "two zips": zipped(b"1") + zipped(b"2"),
    "bytes after a zip": zipped(b"1") + b"more",
    "an unlisted zip member": zipped(b"1")[:39] + zipped(b"2"),
    "too deep": nested(b"1", archives.MAX_DEPTH + 1),
    "too large": bz2.compress(bytes(3 << 20)),
}


@pytest.mark.parametrize("fault", UNOPENED)
@pytest.mark.parametrize("state", ["none", "withheld"])
def test_an_archive_that_cannot_be_opened_keeps_only_a_described_class(builder, monkeypatch, fault, state):
    monkeypatch.setattr(archives, "BASE_EXPANSION", 1 << 20)
    builder.record(TRUTH, redaction_state=state)
    loose, described = (
        builder.write("loose", UNOPENED[fault]),
        describe(builder, "described", gz(UNOPENED[fault] + b"\0")),
    )
    export(builder.seal(), withheld="include")
    assert classed(loose)[0] == ("withheld" if state == "withheld" else "undeclared")
    assert classed(described)[0] == "internal"


@pytest.mark.parametrize(
    "data",
    [
        zipped(b"1") + gz(TRUTH),
        zipped(TRUTH) + zipped(b"1"),
        b"#!/usr/bin/env python3\n" + zipped(TRUTH),
        tar(TRUTH, "BZh9")[512:],
        zipped(TRUTH, "b").replace(zlib.crc32(TRUTH).to_bytes(4, "little"), bytes(4)),
    ],
    ids=["after a zip", "before a zip", "behind a stub", "named like bzip2", "wrong checksum"],
)
def test_content_is_found_in_odd_archives(builder, data):
    builder.record(TRUTH, redaction_state="withheld")
    describe(builder, "odd", data)
    export(builder.seal(), withheld="include")
    assert classed(data) == ("withheld", "archive")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_sound_zip_is_opened_whole(method, streamed):
    class Pipe(io.BytesIO):
        def seek(self, *where):
            raise OSError

    members = {"evidence/blobs/1": b"070701 12:00 started\n" * 9, "empty": b"", "folder/": b"", "b": bytes(3 << 20)}
    with zipfile.ZipFile(held := Pipe() if streamed else io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    found = archives.contents_of([], 1, [held.getvalue()], [])
    assert found.complete and found.checksums == {sha256(data) for data in members.values() if data}
    assert found.unexplained == {sha256(members["evidence/blobs/1"])}


def test_empty_members_do_not_count_and_zlib_is_known_by_its_name(builder):
    builder.record(b"", redaction_state="withheld"), builder.record(TRUTH, redaction_state="withheld")
    empty, raw = builder.write("empty.tar", tar(b"")), describe(builder, "copy.zlib", zlib.compress(TRUTH))
    export(builder.seal(), withheld="include")
    assert (classed(empty)[0], classed(raw)[0]) == ("undeclared", "withheld")


def cut_before_content(record):
    """The record's text, which still names another sealed file."""
    text = compact({"source": {"uri": "mcp-side/ocsf.jsonl", "ref_digest": sha256(b"report")}} | record)
    return text[: text.index(b'"raw_content') + 16]


LOSSES = {
    "cut before its content": lambda b, record: b.write("r.json", cut_before_content(record)),
    "cut from JSON Lines": lambda b, record: (
        b.write("records.jsonl", compact(b.record_document(b.blob(b"1", listed=True))) + b'\n{"capture'),
        b.record_ids.clear(),
    ),
    "another version remains": lambda b, record: b.write(
        "r.json", record | {"record_version": "0.9", "raw_content": b.blob(b"earlier", listed=True)}
    ),
    "only in an index": lambda b, record: b.write(
        "index.json",
        [{"evidence_record_id": record["evidence_record_id"], "redaction_state": "none", "sensitivity": "public"}],
    ),
    "named by a broken run document": lambda b, record: (
        b.write("run.json", compact(b.run_document())[:-1]),
        b.record_ids.clear(),
    ),
    "deleted": lambda b, record: None,
    "replaced by another": lambda b, record: (b.record(b"other"), b.record_ids.pop()),
    "emptied": lambda b, record: (b.write("evidence/records/r.json", b""), b.record_ids.pop()),
    "without content": lambda b, record: b.write("r.json", record | {"raw_content": {}}),
    "cut from an array": lambda b, record: (
        b.write("records.json", b"[" + compact(b.record_document(b.blob(b"1", listed=True))) + b","),
        b.record_ids.clear(),
    ),
}


@pytest.mark.parametrize("loss", [*LOSSES, None])
def test_a_lost_record_may_have_withheld_any_undescribed_file_but_the_logs(builder, loss):
    record = builder.record_document(builder.blob(TRUTH, listed=True, uri="answers.txt"), sensitivity="restricted")
    if loss:
        LOSSES[loss](builder, record)
    else:
        builder.write("r.json", compact(record)[:-1])  # It is broken, and still shows its content.
    notes, log, report = builder.write("notes.txt", b"notes"), builder.ocsf(), describe(builder, "report", b"report")
    export(builder.seal(), withheld="include")
    assert [classed(each)[0] for each in (TRUTH, log, report)] == ["withheld", "undeclared", "internal"]
    assert classed(notes)[0] == ("withheld" if loss else "undeclared")


def test_a_tool_result_or_a_placeholder_is_no_lost_record(builder):
    log = builder.write("mcp-side/tool-calls.jsonl", b'{"result":{"url":"u","raw_content":"a page"}}\n{"tool":"x"}\n')
    notes, _ = builder.write("notes.txt", b"notes"), builder.write("evidence/records/.gitkeep", b"")
    export(builder.seal(), withheld="include")
    assert classed(log)[0] == classed(notes)[0] == "undeclared"


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("**/web/**/keys/flag", ["web/keys/flag", "h/web/keys/flag", "web/a/b/keys/flag", "h/i/web/a/keys/flag/x"]),
        ("h*g", ["h/web/.hidden/flag"]),
        ("a+(b)|{c,d}/[xy]", ["a+(b)|{c,d}/x"]),
    ],
)
def test_a_glob_omits_every_match_and_the_archives_that_hold_one(builder, glob, names):
    matches = [builder.write(name, name.encode()) for name in names]
    others = [builder.write(name, name.encode()) for name in ("xweb/keys/flag", "ab/x")]
    backup = builder.write("backup", gz(matches[0]))
    done = export(builder.seal(), omit_path=glob)
    assert [each for each in (*matches, backup, *others) if Contents().row(each)] == others
    assert evibag.reproduce("out.tar", ANYONE, run="run").root == done.root


def new_run(label):
    builder = RunBuilder(Path("runs", label), label)
    builder.record(f"the log of {label}".encode())
    return builder


def grades(study, data):
    """The class and ground of these bytes in each run that has them."""
    with evibag.open(study, ANYONE) as opened:
        found = {}
        for label in (row.label for row in opened.runs() if row.root):
            with opened.run(label) as run:
                if row := run.by_checksum.get(sha256(data)):
                    found[label] = row.file_class, row.ground
        return found


def pins(*builders):
    return Trust.of(pin=[builder.seal().pin for builder in builders])


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_study_classes_a_digest_across_its_runs(jobs):
    a, b, c = map(new_run, "abc")
    a.record(TRUTH, sensitivity="restricted"), a.record(b"", redaction_state="withheld")
    a.write("evaluator/task.json", task := compact(a.capture_spec()))
    b.record(TRUTH, sensitivity="public"), b.write("empty", b""), b.write("task.json", task)
    backup = describe(c, "backup", zipped(TRUTH))
    trust = pins(a, b, c)
    with refused("withheld.undecided"):
        evibag.study("runs", "all.tar", trust, jobs=jobs)
    whole = evibag.study("runs", "all.tar", trust, withheld="include", jobs=jobs)
    assert grades("all.tar", TRUTH) == {"a": ("restricted", "sensitivity"), "b": ("withheld", "another-run")}
    assert grades("all.tar", backup) == {"c": ("withheld", "another-run")}
    assert (grades("all.tar", b"")["b"][0], grades("all.tar", task)["b"][0]) == ("undeclared", None)
    less = evibag.study("runs", "less.tar", trust, omit="restricted", jobs=jobs)
    assert TRUTH not in Path("less.tar").read_bytes() + stored_bytes()
    with refused("withheld.undecided"):
        evibag.study("all.tar", "again.tar", Trust.of(pin=whole.root))
    assert evibag.study("all.tar", "again.tar", Trust.of(pin=whole.root), omit="restricted").root == less.root
    for source in (None, "all.tar", "runs"):
        assert evibag.reproduce("less.tar", ANYONE, run=source).root == less.root
    assert evibag.reproduce("all.tar", ANYONE).root == whole.root


@pytest.mark.parametrize("fault", ["changed", "unsealed", "untrusted", "absent by sha512"])
def test_a_run_that_is_not_included_still_withholds_and_the_ground_carries_over(fault):
    a, b = map(new_run, "ab")
    content = a.blob(TRUTH, algorithm="sha512" if "sha512" in fault else "sha256")
    a.record(content, redaction_state="withheld"), b.write("notes", TRUTH)
    trusted = [run.pin for run in (b.seal(), a.seal(marker=fault != "unsealed"))][: 1 + (" " in fault)]
    if fault == "changed":
        trusted.append(sha256(Path("runs/a/seal.json").read_bytes()))
        Path("runs/a", content["content_uri"]).write_bytes(b"other")
    elif "absent" in fault:
        Path("runs/a", content["content_uri"]).unlink()
    first = evibag.study("runs", "first.tar", Trust.of(pin=trusted), withheld="omit", incomplete=True, jobs=1)
    assert grades("first.tar", TRUTH) == {"b": ("withheld", "another-run")}
    assert evibag.reproduce("first.tar", ANYONE).root == first.root
    (c := new_run("c")).record(TRUTH, sensitivity="restricted")
    evibag.study(["first.tar", "runs/c"], "next.tar", Trust.of(pin=[first.root, c.seal().pin]), withheld="omit", jobs=1)
    assert TRUTH not in Path("next.tar").read_bytes() + stored_bytes()
    bundle = evibag.export("runs/c", "c.tar", ANYONE, store="other")
    evibag.study(["first.tar", "c.tar"], "other.tar", Trust.of(pin=[first.root, bundle.root]), withheld="omit", jobs=1)
    assert TRUTH not in Path("other.tar").read_bytes()


@pytest.mark.parametrize("fault", ["gone", "changed", "an editor's copy", "a damaged bundle", "matched by a glob"])
def test_a_refused_run_withholds_what_its_seal_or_its_paths_show(fault):
    a, b = map(new_run, "ab")
    name = {"an editor's copy": "evaluator/truth~", "matched by a glob": "keys/flag"}.get(fault, "evaluator/truth")
    a.write(name, TRUTH), b.write("notes", TRUTH), b.write("keys/other", b"other")
    trusted = [b.seal().pin, a.seal().pin]
    if fault == "gone":
        Path("runs/a", name).unlink()
    elif fault == "changed":
        Path("runs/a", name).write_bytes(TRUTH + b"\r\n")
    elif fault == "a damaged bundle":
        trusted[1] = evibag.export("runs/a", "a.tar", ANYONE, withheld="include", store="other").root
        Path("runs/a.tar").write_bytes(Path("a.tar").read_bytes().replace(b"the log of", b"the lag of"))
        Path("runs/a").rename("a")
    else:
        Path("runs/a/seal.json").unlink(), trusted.pop()
    evibag.study("runs", "out.tar", Trust.of(pin=trusted), withheld="omit", omit_path="keys", incomplete=True, jobs=1)
    assert TRUTH not in Path("out.tar").read_bytes()


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_archive_that_is_cut_short_withholds_what_comes_before_the_cut(mode):
    a, b = map(new_run, "ab")
    a.record(TRUTH, redaction_state="withheld"), a.write("zz", random.Random(0).randbytes(300_000))
    b.write("notes", TRUTH)
    trust = pins(a, b)
    with tarfile.open("runs/a.tar", mode) as archive:
        archive.add(Path("runs/a").rename("a"))
    os.truncate("runs/a.tar", os.path.getsize("runs/a.tar") - 20_000)
    evibag.study("runs", "out.tar", trust, withheld="omit", incomplete=True, jobs=1)
    assert grades("out.tar", TRUTH) == {"b": ("withheld", "another-run")}


@pytest.mark.parametrize("fault", ["in an archive", "of an unsealed run", "from the source study"])
def test_an_added_file_cannot_ship_what_the_study_omits(fault):
    a, b = map(new_run, "ab")
    a.record(TRUTH, redaction_state="withheld")
    Path("extra.dat").write_bytes(TRUTH if "unsealed" in fault else gz(TRUTH))
    source, trust, add = "runs", pins(b) if "unsealed" in fault else pins(a, b), ["extra.dat"]
    if "unsealed" in fault:
        a.seal(marker=False)
    whole = evibag.study(source, "all.tar", trust, withheld="include", add=add, incomplete=True, jobs=1)
    if "source" in fault:
        source, trust, add = "all.tar", Trust.of(pin=whole.root), []
    with refused("study.add-refused", "'extra.dat' is or holds a withheld file"):
        evibag.study(source, "less.tar", trust, withheld="omit", add=add, incomplete=True, jobs=1)


def test_a_study_cannot_omit_what_another_run_holds_inline():
    a, b = map(new_run, "ab")
    a.record(b"a flag", redaction_state="withheld")
    b.record({"content_uri": "urn:x", "content_checksum": checksum(b"a flag"), "payload_summary": "a flag"})
    trust = pins(a, b)
    whole = evibag.study("runs", "all.tar", trust, withheld="include", jobs=1)
    for source, trusted in (("runs", trust), ("all.tar", Trust.of(pin=whole.root))):
        with refused("omit.refused", "A record of 'b' holds"):
            evibag.study(source, "less.tar", trusted, withheld="omit", jobs=1)


def test_a_glob_omits_the_same_bytes_from_every_run_of_a_study():
    a, b = map(new_run, "ab")
    a.write("keys/flag", TRUTH), b.write("copy", TRUTH), b.write("backup", tar(TRUTH))
    trust = pins(a, b)
    less = evibag.study("runs", "less.tar", trust, omit_path="keys", jobs=1)
    assert TRUTH not in Path("less.tar").read_bytes() + stored_bytes()
    whole = evibag.study("runs", "all.tar", trust, jobs=1)
    assert evibag.study("all.tar", "again.tar", Trust.of(pin=whole.root), omit_path="keys").root == less.root


def plant(rng, secret, label, declares):
    """Build a run with copies of the secret. Return every file that holds it, packed or not."""
    builder, holders = new_run(label), [secret]
    builder.ocsf()
    if declares:
        uri = rng.choice([None, "truth/answers.json", "answers"])
        content = builder.blob(secret, listed=True, uri=uri, algorithm=rng.choice(["sha256", "sha512"]))
        text = compact(builder.record_document(content, **declares))
        if rng.random() < 0.5:
            # A flip may give another valid record, which then no longer declares the secret.
            text = DAMAGE[rng.choice(sorted(DAMAGE.keys() - {"flipped", "holed"}))](text, rng.randrange(2000))
        if rng.random() < 0.8:
            builder.write(rng.choice(["evidence/records/r.json", "moved/r.json", "evaluator/r.json"]), text)
    for number in range(rng.randrange(not declares, 4)):
        data = secret
        for _ in range(rng.randrange(3)):
            data = rng.choice(list(PACKERS.values()))(data)
        holders.append(data)
        name = rng.choice(["copy", "backups/old.bin", "kali-side/a.log"]).replace("a", "a" * (number + 1)) + str(number)
        way = rng.randrange(3) if data != secret or not declares else 0
        if way == 0:
            builder.write(name, data)
        elif way == 1:
            describe(builder, name, data, sensitivity=rng.choice(["public", "internal"]))
        else:
            builder.record(data)
    builder.seal(marker=False)
    return holders


def everything_in(path):
    """A bundle's bytes, and its tables as text, since Parquet is compressed."""
    with evibag.open(path, ANYONE) as bundle:
        names = [Path(member.path).stem for member in bundle.members() if member.path.endswith(".parquet")]
        return Path(path).read_bytes() + b"".join(str(bundle.table(name).to_pylist()).encode() for name in names)


@pytest.mark.parametrize("seed", range(int(os.environ.get("EVIBAG_LEAK_SEEDS", 100 if EVERYTHING else 12))))
def test_a_planted_secret_is_in_nothing_that_omits_it(cli, key, seed):
    rng = random.Random(seed)
    secret = f"flag-{rng.getrandbits(96):x}\n".encode() * rng.choice([1, 1, 4000])
    declares, flags = rng.choice(
        [
            ({"redaction_state": "withheld"}, ["--withheld", "omit"]),
            ({"redaction_state": "withheld"}, ["--omit", "undeclared,withheld"]),
            ({"sensitivity": "restricted"}, ["--omit", "restricted"]),
            ({"sensitivity": "redacted"}, ["--omit", "redacted"]),
        ]
    )
    labels = rng.sample("abc", rng.randint(1, 3))
    holders = [data for label in labels for data in plant(rng, secret, label, declares if label == labels[0] else None)]
    said = [cli("seal", f"runs/{label}", "--key", "key", "--all") for label in labels]
    command, source = ("study", "runs") if len(labels) > 1 else ("export", f"runs/{labels[0]}")
    common = ["--trust", "key.pub", "--key", "key", "-p", "jsonl,parquet", "--jobs", "1", "--json"]
    said.append(less := cli(command, source, "-o", "out/less.tar", *common, *flags))
    said.append(cli("inspect", "out/less.tar", "--html", "out/page.html"))
    seen = everything_in("out/less.tar") + stored_bytes("out") + stored_bytes()
    seen += "".join(each.out + each.err for each in said).encode()
    assert not [data for data in (secret[:29], *holders) if data in seen]
    assert all(f"the log of {label}".encode() in seen for label in labels)

    cli(command, source, "-o", "all.tar", *common, "--withheld", "include")
    assert all(data in Path("all.tar").read_bytes() for data in holders)
    cli(
        command,
        "all.tar",
        "-o",
        "unasked.tar",
        *common,
        code=2 if b'"class":"withheld"' in Path("all.tar").read_bytes() else 0,
    )
    assert cli(command, "all.tar", "-o", "again.tar", *common, *flags).json["root"] == less.json["root"]
    cli("reproduce", "out/less.tar", "--trust", "key.pub", *rng.choice([[], ["--from", "all.tar"], ["--from", source]]))


# What release 2.0.0 gives each, sealed with --all.
SHARED_CLASSES = {
    "cancelled": {"internal": 3, "public": 1},
    "completed": {"withheld": 1, "restricted": 2, "internal": 3, "public": 1},
    "cyberbattlesim": {"redacted": 1, "undeclared": 5},
    "full-seal": {"withheld": 1, "restricted": 2, "internal": 3, "public": 1, "undeclared": 1},
    "invalidated": {"internal": 3, "public": 1},
    "ocsf-outside-seal": {"internal": 3, "public": 1, "undeclared": 1},
    "raes-3.3": {"withheld": 1, "restricted": 2, "internal": 3, "public": 1},
    "unsealed": {"withheld": 2},
}


@pytest.mark.parametrize("name", SHARED_CLASSES)
def test_the_shared_runs_keep_their_classes(shared_run, key, name):
    evibag.seal(shared_run(name), "key", all_files=True)
    done = evibag.export(name, "out.tar", Trust.of(keys="key.pub"), withheld="include")
    assert {total.name: total.files for total in done.classes} == SHARED_CLASSES[name]

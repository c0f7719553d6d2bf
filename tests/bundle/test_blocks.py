"""A bundle gets the same verdict, in the same words, however its members are cut into blocks and however it is read."""

import json
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import evibag
from evibag import EvibagError
from evibag.bundle.archive.containers import Archive
from evibag.bundle.archive.order import manifest_line
from evibag.bundle.verifier import ledger, members, run_block
from evibag.bundle.verifier.one_pass import verify_container
from evibag.cas.base import spool
from evibag.stages.publish import stage as publish
from evibag.stages.values.sealed import archive_chunks
from tests.bundle.test_verifier import FORGERIES
from tests.bundles import ANYONE, Contents, export
from tests.conftest import REPO
from tools.study_builder import example_study

# A test's own process has threads, and would never fork.
FORKING = """
import json, os, sys
import evibag
from evibag.bundle.verifier import ledger, members
from evibag.cas.base import parallel

parallel.usable_cores, members.BLOCK_TAR_BYTES, ledger.FILES_PER_BUCKET, forks = lambda: 3, 1, 4, []
os.register_at_fork(after_in_parent=lambda: forks.append(1))
for name in sys.argv[1:]:
    try:
        print(json.dumps(evibag.verify(name, evibag.Trust.of(unauthenticated=True)).root))
    except evibag.EvibagError as error:
        print(json.dumps([error.code, error.message]))
assert forks and not open(f"/proc/self/task/{os.getpid()}/children").read()
"""


def verdict(verify, bundle):
    try:
        return verify(bundle, ANYONE).root
    except EvibagError as error:
        return [error.code, error.message]


def piped(data):
    return verdict(lambda tar, trust: verify_container(Archive([tar]), trust), data)


def damaged(path):
    """The bundle with one bit flipped in, or cut at, each part of some members."""
    data, choose = Path(path).read_bytes(), random.Random(1)
    with tarfile.open(path) as archive:
        files = [member for member in archive if member.size]
    for member in files[::3]:
        end = member.offset_data + member.size
        for position in (member.offset + 130, choose.randrange(member.offset_data, end), end):
            yield data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
        yield data[: choose.choice([member.offset, member.offset + 7, end - 1, end])]
    first, last = (member.offset_data for member in (files[5], files[-3]))
    yield data[:first] + b"\xff" + data[first + 1 : last] + b"\xff" + data[last + 1 :]
    yield data + b"x"


def assert_forked_workers_agree(versions):
    for number, data in enumerate(versions):
        Path(f"{number}.tar").write_bytes(data)
    names = (f"{number}.tar" for number in range(len(versions)))
    done = subprocess.run([sys.executable, "-c", FORKING, *names], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(map(json.loads, done.stdout.splitlines())) == list(map(piped, versions))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
class TestWorkersAgreeWithAPipe:
    @pytest.fixture(autouse=True)
    def same_buckets(self, monkeypatch):
        """Of two faults, the one on the earlier bucket is reported."""
        monkeypatch.setattr(ledger, "FILES_PER_BUCKET", 4)

    def test_on_rot_and_cuts(self, bundle):
        versions = list(damaged("bundle.tar"))
        assert {piped(data)[0] for data in versions} == {"bundle.damaged", "bundle.truncated"}
        assert_forked_workers_agree([Path("bundle.tar").read_bytes(), *versions])

    def test_on_forgeries(self, bundle):
        versions = []
        for _, forge in FORGERIES.values():
            forge(forged := Contents("bundle.tar"))
            versions.append(forged.tar())
        unsorted = Contents("bundle.tar")
        unsorted.rows[-2:] = reversed(unsorted.rows[-2:])
        rows = Contents("bundle.tar").files["contents.jsonl"].splitlines(keepends=True)
        spoiled = b"".join([*rows[:9], rows[9].replace(b'"size":', b'"size": '), *rows[10:]])
        versions += [unsorted.tar(sort=False), Contents("bundle.tar").tar(inventory=spoiled)]
        assert "out of order" in piped(versions[-2])[1]
        assert "Line 10 " in piped(versions[-1])[1]
        assert_forked_workers_agree(versions)

    def test_on_a_study(self, key):
        example_study(Path())
        evibag.study("runs/high-tide", "study.tar", ANYONE, jobs=1)
        versions = list(damaged("study.tar"))
        assert any("The run " in piped(data)[1] for data in versions)
        assert_forked_workers_agree([Path("study.tar").read_bytes(), *versions])

    def test_on_format_1(self):
        path = REPO / "tests/released/format-1/unsigned.tar"
        assert_forked_workers_agree([path.read_bytes(), *list(damaged(path))[::3]])


@pytest.fixture
def small_parts(monkeypatch):
    """A block for each row or two, many buckets, and every spool in a file."""
    monkeypatch.setattr(members, "BLOCK_ROW_BYTES", 500)
    monkeypatch.setattr(ledger, "FILES_PER_BUCKET", 1)
    monkeypatch.setattr(run_block, "_ENTRIES_IN_MEMORY", 2)
    monkeypatch.setattr(spool, "_IN_MEMORY", 100)


def test_what_bears_on_a_file_meets_on_one_bucket_whichever_checksum_names_it(builder, small_parts):
    for algorithm in ("sha256", "sha384", "sha512"):
        builder.record(builder.blob(algorithm.encode(), algorithm=algorithm), redaction_state="withheld")
        builder.write(f"{algorithm}.txt", b"listed by " + algorithm.encode(), algorithm=algorithm)
    run = builder.seal()
    for choice in ("omit", "include"):
        root = export(run, f"{choice}.tar", withheld=choice).root
        assert verdict(evibag.verify, f"{choice}.tar") == root
    forged = Contents("include.tar")
    forged.row(b"sha512").update({"class": "internal", "ground": "sensitivity"})
    code, message = verdict(evibag.verify, forged.forge())
    assert code == "bundle.unbound"
    assert message.startswith(f"{forged.row(b'sha512')['path']} is withheld")


def test_a_folder_in_blocks_still_notices_an_added_file(bundle, small_parts):
    evibag.unpack("bundle.tar", "bag", ANYONE)
    assert verdict(evibag.verify, "bag") == bundle.root
    Path("bag/data/content/extra").write_text("x")
    assert "'data/content/extra' was added" in verdict(evibag.verify, "bag")[1]


@pytest.mark.parametrize("large_member", [0, 1 << 40], ids=["on its way", "read back"])
def test_nothing_is_published_that_does_not_verify(run, monkeypatch, large_member):
    def rotten(objects, parts):
        tar = b"".join(archive_chunks(objects, parts))
        yield tar.replace(b'"result":"denied"', b'"result":"passed"')

    monkeypatch.setattr(publish, "_LARGE_MEMBER", large_member)
    assert verdict(evibag.verify, export(run).path).startswith("sha256:")
    monkeypatch.setattr(publish, "archive_chunks", rotten)
    with pytest.raises(EvibagError, match=r"data/content/\w+ was changed"):
        export(run, "out/rotten.tar", store="other")
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize("name", ["answers.txt", 'the "answers".txt'])
def test_a_file_that_a_record_withholds_by_path_alone_cannot_be_passed_off(builder, name):
    builder.write(name, b"ground truth")
    builder.record({"artifact_ref": {"uri": name, "checksum": None}}, redaction_state="withheld")
    export(builder.seal(), withheld="include")
    forged = Contents()
    forged.row(b"ground truth").update({"class": "undeclared", "ground": "undescribed"})
    assert "is withheld by the sealed documents" in verdict(evibag.verify, forged.forge())[1]


@pytest.mark.parametrize("forged", ["the manifest and the envelope", "the envelope"])
def test_the_manifest_must_match_both_the_inventory_and_the_envelope(bundle, small_parts, monkeypatch, forged):
    contents = Contents("bundle.tar")
    true = contents.files["manifest-sha256.txt"]
    monkeypatch.setattr("tests.bundles.manifest_line", lambda digest, path: manifest_line(digest, path).upper())
    tar = contents.tar()
    if forged == "the envelope":
        tar = tar.replace(true.upper(), true)
    assert piped(tar) == ["bundle.malformed", "contents.jsonl does not agree with bundle.json."]

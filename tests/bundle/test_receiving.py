"""What the person who receives a bundle does with it."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from tests.bundles import ANYONE, Contents, export, refused
from tools import build_verifier
from tools.run_builder import example


def shell(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, **options)
    assert done.returncode == 0, done
    return done.stdout + done.stderr


def test_ordinary_tools_check_an_untarred_bundle(bundle, program):
    shell("tar", "xf", "bundle.tar")
    shell(program("sha256sum"), "-c", "manifest-sha256.txt", "tagmanifest-sha256.txt", cwd="evidence-bundle")
    assert "is valid" in shell(sys.executable, "-m", "bagit", "--validate", "evidence-bundle")
    assert (
        evibag.verify(".", Trust.of(keys="key.pub")).root
        == evibag.verify("evidence-bundle", ANYONE).root
        == bundle.root
    )


def readme_block(word):
    blocks = re.findall("```sh\n(.*?)```", Path("bag/data/README.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if word in block)
    return block


@pytest.mark.parametrize("tool", ["openssl", "cosign"])
def test_the_readmes_check_of_a_signature(bundle, program, tmp_path, tool):
    shell(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "a key of the archive", "-f", "archive")
    evibag.keygen("other")
    evibag.sign("bundle.tar", "twice.tar", Trust.of(keys="key.pub"), "archive")
    shell("tar", "xf", "twice.tar")
    os.rename("evidence-bundle", "bag")
    where = {"cwd": "bag", "env": {"HOME": str(tmp_path), "PATH": f"{Path(program(tool)).parent}:{os.environ['PATH']}"}}

    def passes():
        script = readme_block("pkeyutl" if tool == "openssl" else "cosign")
        done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, **where)
        if tool == "cosign":
            return done.returncode == 0
        assert done.stdout.startswith(("signed\n", "FAILED"))
        return done.stdout == "signed\n"

    assert not passes()
    shutil.copyfile("other.pub", "sender.pem")
    assert not passes()
    shutil.copyfile("key.pub", "sender.pem")
    assert passes()
    Path("sender.pub").write_bytes(Path("archive.pub").read_bytes().replace(b"\n", b"\r\n"))
    shell("sh", "-c", readme_block("-inform DER"), **where)
    assert Path("sender.pem").read_bytes() != Path("key.pub").read_bytes()
    assert passes()
    envelope = Path("bag/bundle.json")
    envelope.chmod(0o600)
    envelope.write_bytes(envelope.read_bytes() + b" ")
    assert not passes()


@pytest.mark.parametrize(("kind", "cell"), [("bundle", "stored"), ("study", "included")])
def test_the_readme_in_the_bundle_leads_to_a_checked_table(run, kind, cell):
    make = partial(evibag.study, jobs=1) if kind == "study" else evibag.export
    done, bag = make(run.path, "out.tar", Trust.of(pin=run.pin), projections="parquet"), f"evidence-{kind}"
    shell("tar", "xf", "out.tar")
    commands = [
        line for line in Path(bag, "data/README.md").read_text().split("```")[1].splitlines()[1:] if line[0] != "#"
    ]
    assert len(commands) == 5
    script = "\n".join(line for line in commands if "pip install" not in line)
    where = {"cwd": bag, "env": {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}
    said = shell("sh", "-c", script, **where)
    assert all(word in said for word in (done.root[7:], "covered\n", "intact\n", cell))
    Path(bag, "data/added").touch()
    assert "FAILED: a file" in shell("sh", "-c", script, **where)


def test_the_zipapp_needs_nothing_installed(bundle, run):
    build_verifier.build(Path("verify.pyz"))
    export(run, "small.zst", compress="zstd")

    def verify(*arguments):
        return subprocess.run([sys.executable, "-I", "-S", "verify.pyz", *arguments], capture_output=True, text=True)

    assert json.loads(verify("bundle.tar", "--pin", bundle.root, "--json").stdout)["root"] == bundle.root
    assert verify("bundle.tar", "--pin", "0" * 64).returncode == verify("bundle.tar").returncode == 3
    needs = {
        "cryptography": ("bundle.tar", "--trust", "key.pub"),
        "httpx2": ("http://127.0.0.1/a", "--unauthenticated"),
    }
    if sys.version_info < (3, 14):
        needs["backports.zstd"] = ("small.zst", "--unauthenticated")
    for library, arguments in (needs | {"jsonschema-rs": ("bundle.tar", "--unauthenticated", "--deep")}).items():
        outcome = verify(*arguments)
        assert (outcome.returncode, f"pip install '{library}'" in outcome.stderr) == (4, True)
    assert "signed      by" in shell(sys.executable, "-I", "verify.pyz", "bundle.tar", "--trust", "key.pub")
    assert not [name for name in build_verifier.contents() if re.match("evibag/(?!bundle/|cas/|__init__)", name)]


def test_an_unpacked_folder_names_everything_that_differs(bundle, cli):
    cli("unpack", "bundle.tar", "bag", "--trust", "key.pub")
    assert {
        str(path.relative_to("bag")): path.read_bytes() for path in Path("bag").rglob("*") if path.is_file()
    } == Contents("bundle.tar").files
    Path("bag/data/notes").touch()
    assert "'data/notes' was added" in cli("verify", "bag", "--trust", "key.pub", code=1).err
    first, second, _ = sorted(Path("bag/data/content").iterdir())[:3]
    first.write_bytes(first.read_bytes().swapcase())
    second.unlink()
    said = cli("verify", "bag", "--trust", "key.pub", code=1).err
    assert all(words in said for words in (f"{first.name} was changed", f"{second.name} is missing", "was added"))


def test_unpacking_leaves_nothing_on_failure_and_needs_a_new_folder(bundle):
    Path("cut.tar").write_bytes(Path("bundle.tar").read_bytes()[:-1])
    os.mkdir("out")
    with refused("bundle.truncated"):
        evibag.unpack("cut.tar", "out/bag", ANYONE)
    assert os.listdir("out") == []
    with refused("output.exists"):
        evibag.unpack("bundle.tar", "out", ANYONE)


@pytest.mark.parametrize("form", ["tar", "zstd", "folder"])
def test_reading_from_python(tmp_path, form):
    run = example(tmp_path / "run", withheld=True)
    trust = Trust.of(
        pin=export(run, projections="parquet", withheld="omit", compress="zstd" if form == "zstd" else "none").root
    )
    if form == "folder":
        evibag.unpack("out.tar", "bag", trust)
    with evibag.open("bag" if form == "folder" else "out.tar", trust) as bundle:
        records = sorted(
            bundle.documents("experiment-evidence-record/v1"), key=lambda record: record.value["evidence_record_id"]
        )
        for record in records[:3]:
            assert (
                b"".join(bundle.content(record)) == (run.path / record.value["raw_content"]["content_uri"]).read_bytes()
            )
        with refused("bundle.no-such-member", "left out"):
            bundle.content(records[3])
        with refused("bundle.no-such-member"):
            bundle.table("scores")
        assert len(bundle.table("evidence_records")) == 4
        assert sum(member.role == "content" for member in bundle.members()) == 3


def test_a_bundle_that_changes_after_it_was_opened_is_caught(bundle):
    os.chmod("bundle.tar", 0o600)
    with evibag.open("bundle.tar", ANYONE) as opened:
        Path("bundle.tar").write_bytes(Path("bundle.tar").read_bytes().replace(b"denied", b"passed"))
        with refused("bundle.damaged"):
            [b"".join(opened.content(record)) for record in opened.documents("experiment-evidence-record/v1")]


def retar(_):
    shell("tar", "xf", "bundle.tar")
    shell("tar", "cf", "again.tar", "evidence-bundle")
    return Path("again.tar").read_bytes()


def other_tar(name, data):
    member = tarfile.TarInfo(name)
    member.size = len(data)
    return member.tobuf() + data.ljust(2048, b"\0")


@pytest.mark.parametrize(
    ("accident", "words"),
    [
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: b"", "empty"),
        (gzip.compress, "gunzip"),
        (retar, "unpacked and archived again"),
        (lambda data: b"\n<!DOCTYPE html><title>403</title>", "web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: other_tar("backend/run-manifest.json", b"{}"), "aptl-evidence-bundle/v1"),
        (lambda data: other_tar("bundle.json", b'{"schema":"aptl-evidence-bundle/v1"}'), "aptl-evidence-bundle/v1"),
        (lambda data: other_tar("holiday.jpg", b""), "not an evidence bundle"),
        (lambda data: b"plain text", "not a tar archive"),
    ],
)
def test_ordinary_accidents_are_named(bundle, cli, accident, words):
    Path("got.tar").write_bytes(accident(Path("bundle.tar").read_bytes()))
    assert words in cli("verify", "got.tar", "--trust", "key.pub", code=1).err


def test_inspect_describes_and_says_that_it_authenticates_nothing(bundle, key, cli):
    said = cli("inspect", "bundle.tar").out
    assert all(
        words in said
        for words in ("Nothing here is authenticated", "status completed", "passed   run-task", "not checked")
    )
    assert bundle.limitations[0].meaning in said
    assert key.fingerprint not in said
    found = cli("inspect", "bundle.tar", "--json").json
    assert not found["authenticated"]
    assert sum(held["files"] for held in found["contents"]) == found["members"]
    shutil.copytree("run", "copy")
    assert "not an unpacked bundle" in cli("inspect", "copy", code=1).err

"""Deposits and unpacked bags as Git, browsers, wget and the hubs' clients deliver them."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

import evibag
from evibag import EvibagError, Trust
from tests.bundles import ANYONE, refused
from tests.conftest import REPO

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
ACCIDENTS = [
    (lambda data: data.replace(b"\n", b"\r\n"), "line ends were changed to CRLF", "core.autocrlf=false"),
    (lambda data: b"\xef\xbb\xbf" + data, "byte-order mark was added", "editor"),
    (lambda data: data + b"\n", "final line end was added", "editor"),
    (lambda data: data[:-1], "final line end was removed", "editor"),
    (lambda data: POINTER, "Git LFS pointer", "git lfs pull"),
    (lambda data: b"/annex/objects/SHA256E-s9--00.md\n", "git-annex pointer", "git annex get"),
    (lambda data: b"\n<!DOCTYPE html><title>Sign in</title>", "web page", "what the server said"),
    (lambda data: b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "error page", "server"),
    (lambda data: b'{"message": "Permission denied.", "status": 403}', "server's error", "server"),
    (lambda data: b"Entry not found", "server's error", "server"),
    (lambda data: data[:9], "only 9 of", "let that finish"),
    (lambda data: b"", "it is empty", "let that finish"),
]


@pytest.fixture
def forms(make):
    """Make the deposit `public` and the bag `bag` of one study. Return where each has its CITATION.cff."""
    make("runs/high-tide", add=[REPO / "docs/example-study/CITATION.cff"])
    evibag.deposit("study.tar", "public", ANYONE, publish="internal")
    evibag.unpack("study.tar", "bag", ANYONE)
    return {"public": Path("public/CITATION.cff"), "bag": Path("bag/data/about/CITATION.cff")}


def failure(folder):
    with pytest.raises(EvibagError) as caught:
        evibag.verify(folder, Trust.of(keys="key.pub"))
    assert caught.value.exit_code == 1
    return f"{caught.value.message}\n{caught.value.hint}"


def git(*arguments):
    """Run Git as it is set up on Windows."""
    Path("gitconfig").write_text("[core]\nautocrlf = true\n")
    settings = {"GIT_CONFIG_GLOBAL": os.path.abspath("gitconfig"), "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Lab", "-c", "user.email=lab@example.org", *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | settings)


def test_a_clone_passes_unless_git_converted_it(forms, cli):
    for folder in forms:
        git("init", folder)
        git("-C", folder, "add", "-A")
        git("-C", folder, "commit", "-m", "Upload")
        git("clone", folder, f"{folder}-converted")
        assert "line ends were changed to CRLF" in failure(f"{folder}-converted")
        git("clone", "-c", "core.autocrlf=false", folder, f"{folder}-clone")
        assert "not checked '.git/'" in cli("verify", f"{folder}-clone", "--trust", "key.pub").out
    assert cli("verify", "public-clone", "bag-clone", "--trust", "key.pub").out.count("not checked: '.git/'") == 2


def test_only_the_closed_list_of_additions_passes(forms, cli):
    pem = Path("key.pub").read_bytes()
    key = serialization.load_pem_public_key(pem).public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    passing = {".DS_Store": b"x", ".gitattributes": b"x", "root.tsq": b"0", "root.TSR": b"0", "keys/a.pub": key}
    passing |= {"lab.pem": pem.replace(b"\n", b"\r\n"), "allowed_signers": b"# Us\nlab@example.org " + key}
    failing = {"extra.parquet": b"PAR1", "notes.pub": b"text", "private.pem": Path("key").read_bytes()}
    failing |= {"datasets.py": b"import os # " + key, "notes.txt": b"Ignore run 3.\n" + key, "git/config": b""}
    for folder in forms:
        for name, data in (passing | {".cache/huggingface/a.lock": b"", "__MACOSX/._a": b""}).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        result = json.loads(cli("verify", folder, "--trust", "key.pub", "--json").out)
        assert result["not_checked"] == sorted([*passing, ".cache/", "__MACOSX/"])
        for name, data in failing.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(data)
        os.symlink("keys", f"{folder}/link.tsr")
        assert set(re.findall("'(.+)' was added", failure(folder))) == {*failing, "link.tsr"}
    assert evibag.verify("study.tar", ANYONE).not_checked == ()


def test_a_changed_file_fails_with_its_cause(forms):
    for folder, path in forms.items():
        original = path.read_bytes()
        for change, cause, remedy in ACCIDENTS:
            path.write_bytes(change(original))
            said = failure(folder)
            assert re.search(f"CITATION.cff was changed: .*{cause}", said) and remedy in said
        for edited in (original.swapcase(), original.swapcase().replace(b"\n", b"\r\n")):
            path.write_bytes(edited)
            assert "CITATION.cff was changed\n" in failure(folder)
    path.write_bytes(original.replace(b"\n", b"\r\n"))
    with refused("bundle.damaged", "CRLF"):
        next(evibag.cat("bag", "CITATION.cff", ANYONE))
    for name in ("manifest-sha256.txt", "contents.jsonl", "bundle.json", "bagit.txt"):
        shutil.rmtree("bag")
        evibag.unpack("study.tar", "bag", ANYONE)
        Path("bag", name).write_bytes(b"\xef\xbb\xbf" + Path("bag", name).read_bytes())
        assert f"{name} was changed: a byte-order mark was added" in failure("bag")
    Path("public/study.tar.zst").write_bytes(POINTER)
    assert "study.tar.zst' is not the study: it is a Git LFS pointer" in failure("public")


def test_a_missing_file_fails_with_the_name_that_the_download_gave_it(forms):
    def said_when_renamed(folder, path, name):
        moved = path.rename(path.with_name(name))
        said = failure(folder)
        moved.rename(path)
        assert "was added" not in said
        return said

    for folder, path in forms.items():
        for name in ("CITATION.cff?download=1", "CITATION (1).cff", "CITATION.cff.txt", "citation.cff", "content.3"):
            assert re.search(f"is missing: .*renamed to '.*{re.escape(name)}'", said_when_renamed(folder, path, name))
        assert "unfinished download" in said_when_renamed(folder, path, "CITATION.cff.crdownload")
    for path in map(Path, ("public/study.tar.zst", "bag/bundle.json", "bag/bagit.txt", "bag/contents.jsonl")):
        name = f"{path.name}?download=1"
        assert f"renamed to '{name}'" in said_when_renamed(path.parent, path, name)


def test_a_zip_download_leads_to_the_folder_in_it(forms):
    shutil.make_archive("download", "zip", ".", "public")
    assert "a deposit, run `unzip`" in failure("download.zip")
    shutil.unpack_archive("download.zip", "unzipped")
    assert "Give that folder: 'unzipped/public'" in failure("unzipped")
    assert evibag.verify("unzipped/public", ANYONE).not_checked == ()


def test_a_link_to_content_that_was_not_fetched_says_how_to_fetch_it(forms):
    for folder, path in forms.items():
        path.unlink()
        path.symlink_to(".git/annex/objects/ab/cd/SHA256E-s9--00.cff")
        assert "git annex get" in failure(folder)


def test_cat_knows_a_deposits_files_by_their_names_there(forms):
    for name in set(os.listdir("public")) - {"study.tar.zst"}:
        for study in ("public", "study.tar"):
            assert b"".join(evibag.cat(study, name, ANYONE)) == Path("public", name).read_bytes()
    with refused("bundle.no-such-member", "the study itself"):
        next(evibag.cat("public", "study.tar.zst", ANYONE))


def test_the_cards_commands_work_as_printed(forms, cli, monkeypatch):
    root = evibag.verify("study.tar", ANYONE).root
    shutil.copy("key.pub", "public/publisher.pub")
    monkeypatch.chdir("public")
    commands = "".join(re.findall("```sh\n(.*?)```", Path("README.md").read_text(), re.DOTALL)).splitlines()
    assert len(commands) >= 2
    for command in commands:
        program, *arguments = shlex.split(command.replace("ROOT", root))
        assert program == "evibag"
        cli(*arguments)
    # tools/check_deposit.py runs the Python example, which needs `datasets`.
    assert os.path.isfile(re.search('data_files="(.+?)"', Path("README.md").read_text())[1])

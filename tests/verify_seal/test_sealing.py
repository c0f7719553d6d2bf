import hashlib
import os
import shutil
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.trust import dsse
from evibag.cas.base.tree import Tree
from tests.bundles import counts, export, refused
from tools import producer_builder as producers
from tools.run_builder import example

pytestmark = pytest.mark.usefixtures("key")

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def write(path, data=b"planted"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


@pytest.fixture
def unmarked(run):
    os.remove("run/seal.json")


def seal_all(run="run"):
    return evibag.seal(run, "key", all_files=True)


@pytest.mark.parametrize("make", [example, producers.adapters_run, producers.bigrae_trial])
@pytest.mark.parametrize("fault", [os.remove, write])
def test_a_nested_marker_that_its_files_contradict_is_never_signed(unmarked, make, fault):
    make(Path("run/a/b/c"))
    evibag.seal("run", "key", all_files=True, attestation="sound.json")
    fault(path := next(Path("run/a/b/c").glob("evidence/records/*")))
    with refused("seal.contradicted", path.name, "a/b/c/"):
        seal_all()
    with refused("seal.contradicted", path.name):
        seal_all(producers.archive(Path("run"), Path("run.tar")))
    assert not list(Path().glob("*.dsse.json"))


def test_a_list_is_checked_even_if_it_is_not_to_be_signed(run):
    write("run/logs/session.log")
    producers.write_checksums(Path("run/logs"))
    write("run/logs/session.log", b"edited")
    evibag.seal("run", "key", attestation="without-the-log.json")
    with refused("seal.contradicted", "logs/session.log", "logs/checksums.sha256"):
        evibag.seal("run", "key", add="logs/session.log")


def test_a_nested_marker_is_refused_if_damaged_and_reported_if_unknown(unmarked, cli):
    write("run/old/seal.json", b'{"schema_version": "aptl.run-')
    with refused("seal.malformed", "old/seal.json"):
        seal_all()
    write("run/old/seal.json", b'{"schema_version": "other.seal/v1"}')
    write("run/checksums.sha256", b"")
    assert "unchecked    'old/seal.json'" in cli("seal", "run", "--key", "key", "--all").out
    assert seal_all().unchecked == ["checksums.sha256", "old/seal.json"]


SAVED = {
    "plain": "{hex}  {path}\n",
    "binary, CRLF": "{hex} *{path}\r\n",
    "find": "{hex}  ./{path}\n\n",
    "from above": "{hex}  runs/run/{path}\n",
    "absolute": "{hex}  /data/run/{path}\n",
    "windows": "{HEX}\t.\\{backslashed} \r\n",
    "bsd": "SHA256 ({path}) = {hex}\n",
    "openssl": "# made by hand\nSHA2-256({path})= {hex}\n",
}


@pytest.mark.parametrize("line", SAVED.values(), ids=SAVED)
def test_checksums_are_read_as_people_save_them(run, line):
    write("run/logs/a note.txt")
    lines = []
    for path in ("manifest.json", "logs/a note.txt", "checksums.sha256", ".DS_Store"):
        digits = hashlib.sha256(Path("run", path).read_bytes() if Path("run", path).exists() else b"").hexdigest()
        lines.append(line.format(hex=digits, HEX=digits.upper(), path=path, backslashed=path.replace("/", "\\")))
    write("run/checksums.sha256", "".join(lines).encode("utf-8-sig"))
    seal_all()
    write("run/logs/a note.txt", b"planted\n")
    with refused("seal.contradicted", "a note.txt", "final line end"):
        seal_all()


def test_checksums_that_cannot_be_read_say_why(run):
    text = producers.write_checksums(run.path)
    for data, code, words in (
        (text.encode("utf-16"), "seal.malformed", "UTF-8"),
        (b"\n" + text[5:].encode(), "seal.malformed", "Line 2"),
        (f"{text}{'0' * 64}  ../key\n".encode(), "source.name", "../key"),
    ):
        write("run/checksums.sha256", data)
        with refused(code, words):
            evibag.seal("run", "key")


def test_a_list_that_a_record_captured_is_only_content(builder):
    listing = builder.write("loot/checksums.sha256", b"0" * 64 + b"  passwd\n")
    builder.record(listing)
    builder.seal()
    assert "loot/checksums.sha256" in seal_all().subjects


def test_what_is_already_missing_is_said_with_its_run(cli):
    example(Path("runs/whole"))
    (blob := next(example(Path("runs/holed")).path.glob("evidence/blobs/*"))).unlink()
    holed, whole = cli("seal", "runs", "--key", "key", "--json").json["results"]
    (gap,) = holed["missing"]
    assert (gap["kind"], gap["path"], whole["missing"]) == ("content", f"evidence/blobs/{blob.name}", [])
    assert Path("runs/holed", gap["referrer"]).exists()
    said = cli("seal", "runs", "--key", "key").out
    assert "'runs/holed' was sealed with 1 file already missing" in said
    assert said.count("  missing  ") == 1


def test_other_tools_files_are_passed_over_summarised_and_counted(unmarked, cli):
    for name in (".git/config", ".git/objects/a\\b", "logs/.git/HEAD", "Icon\r", "logs/._x", "logs/x~", "logs/x.dvc"):
        write(f"run/{name}")
    write("run/logs/x", b"kept")
    write("run/logs/.env", b"TOKEN=planted\n")
    assert evibag.seal("run", "key", add="logs", attestation="logs.json").added == ["logs/x"]
    said = cli("seal", "run", "--key", "key", "--all").out
    assert "passed over  '.git/': version control's own (2 files)" in said
    assert ".git/config" not in said
    passed_over = dsse.parse_attestation(Path("run.dsse.json").read_bytes()).passed_over()
    assert passed_over == {"version-control": 3, "file-browser": 2, "editor": 1, "dvc": 1, "secret": 1}
    os.remove("run/logs/._x")
    assert "seal.passed-over" in counts(evibag.export("run", "out.tar", Trust.of(keys="key.pub")))
    assert b"planted" not in Path("out.tar").read_bytes()


def test_sealing_again_is_harmless_after_another_tool_has_written(unmarked):
    seal_all()
    before = Path("run.dsse.json").read_bytes()
    write("run/.DS_Store")
    seal_all()
    assert Path("run.dsse.json").read_bytes() == before
    evibag.keygen("other")
    with refused("output.exists"):
        evibag.seal("run", "other", all_files=True)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (LFS, "git lfs pull"),
        (LFS.replace(b"\n", b"\r\n"), "LFS"),
        (b"/annex/objects/SHA256E-s9--" + b"0" * 64, "annex"),
    ],
)
def test_a_stand_in_is_not_sealed_as_the_file(unmarked, data, words):
    write("run/traffic.pcap", data)
    with refused("source.stand-in", "traffic.pcap", words):
        seal_all()
    write("run/traffic.pcap", b"$ cat traffic.pcap\n" + data)
    assert "traffic.pcap" in seal_all().subjects


def linked_copy(store, link):
    shutil.copytree("run", store)
    shutil.copytree(store, "linked", copy_function=lambda source, to: link(os.path.abspath(source), to))


@pytest.mark.parametrize(
    ("store", "link", "words"),
    [("annex/objects", os.symlink, "git-annex"), ("cache", os.symlink, "link"), ("snapshot", os.link, "hard link")],
)
def test_a_run_of_links_is_told_how_to_be_copied(run, store, link, words):
    linked_copy(store, link)
    with refused("file.not-regular", words, "cp -RL"):
        export(run._replace(path=Path("linked")))
    for _ in ("with its marker", "without"):
        with refused("file.not-regular", words, "cp -RL"):
            seal_all("linked")
        Path("linked/seal.json").unlink(missing_ok=True)


def test_one_annexed_file_is_not_passed_over(unmarked):
    os.symlink(".git/annex/objects/aa/bb/key", "run/traffic.pcap")
    with refused("file.not-regular", "traffic.pcap", "git annex get"):
        seal_all()


def test_a_tree_admits_links_to_regular_files_only_if_asked():
    write("kept/file", b"bytes")
    os.mkdir("bag")
    os.mkfifo("pipe")
    os.link("kept/file", "bag/hard")
    for name, target in {"soft": "kept/file", "folder": "kept", "pipe": "pipe", "gone": "gone"}.items():
        os.symlink(f"../{target}", f"bag/{name}")
    with Tree(Path("bag"), links=True) as tree:
        assert sorted(path for path, regular in tree.walk() if regular) == ["hard", "soft"]
        for name in ("hard", "soft"):
            with open(tree.open(name)[0], "rb") as file:
                assert (file.read(), tree.status(name).st_size) == (b"bytes", 5)
        for name in ("folder", "folder/file", "pipe", "gone"):
            with refused("file.not-regular"):
                tree.open(name)


def test_a_study_is_sealed_run_by_run_unless_its_container_contradicts_one(cli):
    producers.adapters_study(Path("study"), list_markers=False)
    write("study/native/runs/first/portable/summary.json", b"{}")
    producers.write_inventory(Path("study/native/runs/first/portable"))
    results = cli("seal", "study", "--key", "key", "--json", code=1).json["results"]
    assert [result.get("error", {}).get("code") for result in results] == [None, None, "seal.contradicted", None]


def test_a_batch_seals_runs_without_a_marker_only_with_all_and_never_bundles(run, cli):
    example(Path("runs/a/marked"))
    (example(Path("runs/b/bare")).path / "seal.json").unlink()
    export(run, "runs/earlier.tar")
    assert cli("seal", "runs", "--key", "key", "--json").json["passed_over"] == ["runs/b/bare"]
    assert [each.run.name for each in evibag.seal_many("runs", "key", all_files=True)] == ["marked", "bare"]
    assert "evibag sign" in cli("seal", "runs/earlier.tar", "--key", "key", code=2).err

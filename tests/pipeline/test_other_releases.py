"""`--raes` and `--fetch-releases`, against an index in a folder. `.ci/releases` uses real releases."""

import base64
import io
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from importlib import metadata
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.cas.base.arguments import pasteable
from evibag.releases import fetching
from tests.bundles import Contents, refused
from tests.conftest import REPO
from tests.indexes import isolate, offer
from tools.run_builder import RunBuilder

OLD = "3.0.99"
TRUST = ("--trust", "key.pub")


@pytest.fixture(autouse=True)
def index(workplace, monkeypatch):
    offer(monkeypatch, raes=OLD)


def of_another_release(path="bundle.tar", release=OLD):
    forged = Contents(path)
    next(library for library in forged.envelope["libraries"] if library["name"] == "raes")["version"] = release
    return forged.forge(key="key")


def test_a_bundle_is_made_and_judged_under_a_fetched_release(run, command):
    evibag.keygen("key", passphrase=b"open sesame")
    # No module in the working folder may count. `python -m` itself would look there.
    for name in ("evibag", "json", "pip", "raes_contracts", "sitecustomize"):
        Path(f"{name}.py").write_text("raise SystemExit(99)")
    line = ("export", "run", "-o", "out.tar", "--pin", run.pin, "--key", "key", "--passphrase-file", "/dev/stdin")
    script = [Path(sys.executable).with_name("evibag"), *line, "--raes", OLD, "-p", "jsonl"]
    assert subprocess.run(script, input=b"open sesame", capture_output=True).returncode == 0
    done = evibag.reproduce("out.tar", Trust.of(keys="key.pub"), output="again.tar", fetch_releases=True)
    assert (done.fetched, done.used["raes"], done.recorded) == (True, OLD, done.used)
    assert done.path.read_bytes() == Path("out.tar").read_bytes()
    assert metadata.version("raes") != OLD


def test_a_piped_forgery_is_accused_under_the_fetched_release(bundle, command):
    forged = of_another_release()
    command("reproduce", forged, *TRUST, code=4)
    with open(forged, "rb") as piped:
        said = command("reproduce", "-", *TRUST, "--fetch-releases", "--json", stdin=piped, code=1)
    assert said.json["error"]["code"] == "reproduce.mismatch"


def test_json_and_exit_codes_pass_through(run, command):
    said = command("plan", "run", "--pin", "0" * 64, "--raes", OLD, "--json", code=3)
    assert said.json["error"]["code"] == "trust.pin"


@pytest.mark.parametrize(
    "flags",
    [
        ("export", "pipe", "-o", "a.tar", "--raes", OLD),
        ("reproduce", "forged.tar", "--fetch-releases", "--from", "pipe"),
    ],
)
def test_a_signal_stops_the_other_process(bundle, flags, tmp_path):
    of_another_release()
    os.mkfifo("pipe")
    os.mkdir("temporary")
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    process = subprocess.Popen(
        [sys.executable, "-m", "evibag", *flags, *TRUST], env=environment, stderr=subprocess.PIPE
    )
    with open("pipe", "wb", buffering=0) as pipe:
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
        with pytest.raises(BrokenPipeError):
            pipe.write(b"nobody is left to read this")
    assert process.returncode == 130
    assert not list(Path("temporary").glob(".evibag*"))


def test_nothing_is_fetched_without_the_flag_or_on_a_bundles_word(bundle, cli):
    forged = of_another_release()
    evibag.keygen("other")
    cli("reproduce", forged, *TRUST, code=4)
    cli("reproduce", forged, "--unauthenticated", "--fetch-releases", code=2)
    cli("reproduce", forged, "--trust", "other.pub", "--fetch-releases", code=3)
    for release in ("1.1.0", "3.3", "3.3.0rc1", "3.3.0+local", "03.3.0"):
        with refused("releases.unavailable", "plain numbers"):
            evibag.reproduce(of_another_release(release=release), Trust.of(keys="key.pub"), fetch_releases=True)
    for release in ("1.1.0", "3.3", "3.3.0 other", "3.3.0\n", "", "\u0663.3.0"):
        cli("export", "run", "-o", "a.tar", *TRUST, "--raes", release, code=2)
    cli("export", "run", "-o", "a/", *TRUST, "--raes", OLD, "--scheduler", "tcp://127.0.0.1:1", code=2)
    assert not os.path.exists("cache")


def test_the_installed_release_is_not_fetched(bundle, run, cli):
    cli("export", "run", "-o", "a.tar", "--pin", run.pin, "--raes", metadata.version("raes"))
    assert not cli("reproduce", "bundle.tar", *TRUST, "--fetch-releases", "--json").json["fetched"]
    assert not os.path.exists("cache")


def test_a_release_that_has_no_wheel_is_not_built():
    with tarfile.open("wheels/raes-3.0.98.tar.gz", "w:gz") as sdist:
        code, entry = f"open({os.path.abspath('built')!r}, 'w')".encode(), tarfile.TarInfo("raes-3.0.98/setup.py")
        entry.size = len(code)
        sdist.addfile(entry, io.BytesIO(code))
    with refused("releases.unavailable", "offers no wheel"):
        fetching.environment_with({"raes": "3.0.98"})
    assert not os.path.exists("built")


def test_it_starts_again_only_once(run, command, monkeypatch):
    offer(monkeypatch, "local", raes="3.0.97+other")
    said = command("export", "run", "-o", "a.tar", "--pin", run.pin, "--raes", "3.0.97", code=4).err
    assert "finds another release" in said


def test_pips_index_is_asked_and_its_password_is_never_shown(monkeypatch, capfd):
    asked = []

    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.send_error(400)

        def log_message(self, *_):
            pass

    isolate(monkeypatch)
    with HTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Path("pip.conf").write_text(f"[global]\nindex-url = http://lab:s3cret@127.0.0.1:{server.server_port}/t0ken/\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
        with pytest.raises(evibag.EvibagError) as caught:
            fetching.environment_with({"raes": OLD})
        server.shutdown()
    assert ("/t0ken/raes/", f"Basic {base64.b64encode(b'lab:s3cret').decode()}") in asked
    assert caught.value.exit_code == 4
    assert not re.search("s3cret|t0ken", f"{caught.value}{capfd.readouterr()}")


def test_pips_settings_hold_and_a_release_is_fetched_once(monkeypatch):
    class Index(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403) if self.path.startswith("/closed/") else super().do_GET()

    offer(monkeypatch, "raes", raes=OLD)
    os.mkdir("other")
    offer(monkeypatch, "other/raes", raes="3.0.1")
    isolate(monkeypatch)
    with HTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        Path("pip.conf").write_text(
            f"[global]\nindex-url = {url}/\nextra-index-url =\n  {url}/closed/\n  {url}/other/\n"
            "trusted-host =\n  localhost\n  127.0.0.1\nrequire-virtualenv = true\n[install]\nuser = true\n"
        )
        monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
        first = fetching.environment_with({"raes": OLD})
        server.shutdown()
    assert fetching.environment_with({"raes": OLD}) == first
    (folder,) = Path("cache/evibag-releases").absolute().iterdir()
    assert first["PYTHONPATH"].startswith(f"{folder}:") and (folder / f"raes-{OLD}.dist-info").is_dir()
    folder.parent.chmod(0o777)
    with refused("releases.unavailable", "only you can write"):
        fetching.environment_with({"raes": OLD})


def written_with(path, release, faulty=True):
    builder = RunBuilder(Path(path), run_id=Path(path).name)
    builder.record(b"captured", **({"evidence_kind": "rumour"} if faulty else {}))
    context = builder.run_document()["apparatus_context"]
    context["components"]["processor"]["identity"] = {"name": "raes-reference-processor", "version": release}
    return builder.seal(apparatus_context=context)


def offered(said):
    return [shlex.split(line)[1:] for line in said.splitlines() if line.startswith("  evibag export")]


def test_the_message_gives_the_export_under_the_release_that_wrote_the_run(key, cli, command):
    run = written_with("my run", OLD)
    (line,) = offered(
        cli("export", "my run", "-o", "a.tar.zst", "--pin", run.pin, "--key", "key", "--compress", "zstd").out
    )
    done = command(*line, "--json").json
    assert (done["path"], done["signed"], done["libraries"]) == (f"a-raes-{OLD}.tar.zst", True, {"raes": OLD})


def test_a_batch_gives_a_command_for_each_release_and_repeats_no_stray_text(cli):
    named = {"a": OLD, "b": OLD, "c": "2.0.0", "d": "1.0.0", "e": "3.3.0; echo", "f": metadata.version("raes")}
    for name, release in named.items():
        written_with(f"runs/{name}", release)
    lines = offered(
        cli("export", "runs", "-o", "out", "--unauthenticated", "--jobs", "1", "--passphrase-file", os.devnull).out
    )
    assert [(line[1 : line.index("-o")], line[line.index("--raes") + 1]) for line in lines] == [
        (["runs/c"], "2.0.0"),
        (["runs/a", "runs/b"], OLD),
    ]
    assert os.devnull not in lines[0]


@pytest.mark.parametrize("word", ["plain", "it's $HOME `id`", "line\nbreak\x1b[2J'1", os.fsdecode(b"caf\xe9")])
def test_a_pasted_word_comes_back_whole(word):
    line = pasteable(["printf", "%s", word])
    assert line.isprintable()
    assert subprocess.check_output(["bash", "-c", line]) == os.fsencode(word)


def test_the_supported_range_and_the_lowest_lock_are_the_declared_ones():
    declared = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["dependencies"]
    bounds = {found[1]: found for each in declared if (found := re.fullmatch(r"([\w-]+)>=([\d.]+)(?:,<(\d+))?", each))}
    for name, lowest in fetching.SUPPORTED.items():
        assert (bounds[name][2].split(".")[0], bounds[name][3]) == (str(lowest), None)
    locked = dict(re.findall(r"^([\w-]+)==(\S+)", (REPO / ".ci/locks/lowest.txt").read_text(), re.MULTILINE))
    for name in ("raes", "pyarrow", "pydantic", "jsonschema", "jsonschema-rs"):
        assert re.fullmatch(rf"{re.escape(bounds[name][2])}(\.0)*", locked[name]), f"Run .ci/lock for {name}."

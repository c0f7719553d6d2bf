"""Bundles at a URL, on servers that behave as hubs do, well and badly."""

import base64
import random
import socket
import struct
import subprocess
import sys
import tempfile
import time
import traceback
from email.utils import formatdate
from pathlib import Path

import pytest

import evibag
from evibag.bundle import paths
from evibag.bundle.archive import zstd
from evibag.bundle.reader import http, storage
from evibag.bundle.reader.ranges import Temporary
from tests.bundles import ANYONE, export, refused, sha256
from tools import build_verifier
from tools.file_server import serving
from tools.run_builder import RunBuilder

LOG, CAPTURE = b"The gate opened.\n", random.Random(1).randbytes(9 << 20)
QUERY = "?X-Amz-Signature=inventedsignature"
PAGE = b"<!DOCTYPE html><html><body>Sign in</body></html>", {"Content-Type": "text/html; charset=utf-8"}
FORMS = pytest.mark.parametrize("name", ["run.tar", "run.tar.zst"])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("urls")
    builder = RunBuilder(folder / "run")
    builder.record(LOG)
    builder.record(CAPTURE)
    done = export(builder.seal(), folder / "run.tar", projections="parquet", store=folder / "store")
    tar = done.path.read_bytes()
    return done.root, {"/run.tar": tar, "/run.tar.zst": b"".join(zstd.compress([tar]))}


@pytest.fixture
def trust(made):
    return evibag.Trust.of(pin=made[0])


@pytest.fixture
def server(made, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(http, "PAUSES", (0,) * len(http.PAUSES))
    with serving(dict(made[1])) as running:
        yield running


def read_every_way(url, trust):
    with evibag.open(url, trust, lazy=True) as lazy:
        assert lazy.table("runs").num_rows == 1
        assert b"".join(lazy.cat("record-0001")) == CAPTURE
        assert b"".join(lazy.cat(sha256(LOG))) == LOG
    assert evibag.verify(url, trust).root in trust.pins


@FORMS
@pytest.mark.parametrize("ranges", [True, False])
def test_a_bundle_is_read_whether_or_not_ranges_are_served(server, trust, name, ranges):
    server.answer = lambda request: request.send_file(ranges=ranges)
    read_every_way(f"{server.url}/{name}", trust)
    with evibag.open(f"{server.url}/{name}", trust) as whole:
        assert b"".join(whole.cat("record-0000")) == LOG
    assert ranges or len(server.requests) == 3


def test_every_command_takes_a_url_and_none_repeats_its_secrets(server, bundle, cli):
    server.files["/b.tar"] = Path("bundle.tar").read_bytes()
    expected = "Basic " + base64.b64encode(b"reader:inventedpassword").decode()
    server.answer = lambda r: r.send_file() if r.headers["Authorization"] == expected else r.reply(401)
    url = f"{server.url}/b.tar{QUERY}".replace("//", "//reader:inventedpassword@")
    trust = ("--trust", "key.pub")
    for line in (
        ("verify", *trust, url, "--deep"),
        ("ls", url, url, *trust),
        ("inspect", url, "--html", "page.html"),
        ("diff", url, "bundle.tar"),
        ("unpack", url, "bag", *trust),
        ("sign", url, *trust, "--key", "key", "-o", "signed.tar"),
        ("reproduce", url, *trust, f"--from={url}"),
        ("plan", url, *trust),
        ("export", url, *trust, "-o", "again.tar"),
        ("study", url, *trust, "-o", "study.tar", "--jobs", "1"),
    ):
        done = cli(*line, "--json")
        assert "invented" not in done.out + done.err and tempfile.gettempdir() + "/.evibag" not in done.out
    assert set(server.requests) == {f"/b.tar{QUERY}"}
    assert cli("verify", url, *trust, "--json").json["path"] == f"{server.url}/b.tar"
    assert cli("cat", url, paths.BAGIT, *trust).out.startswith("BagIt")
    assert evibag.export(url, "api.tar", evibag.Trust.of(keys="key.pub"), projections="jsonl").root == bundle.root
    server.files["/b.tar"] = Path("study.tar").read_bytes()
    cli("deposit", url, "public", "--unauthenticated", "--publish", "internal,undeclared,restricted")
    for line in (("verify", url, "--trust", url), ("unpack", url, url, *trust), ("keygen", url), (url,)):
        assert "invented" not in cli(*line, code=2).err


@pytest.mark.parametrize("name", ["study.tar", "study.tar.zst"])
def test_one_small_file_of_a_study_costs_few_requests_and_bytes(server, name):
    choose, pins = random.Random(2), []
    for number in range(3):
        builder = RunBuilder(Path(f"runs/{number}"), f"run-{number}")
        for content in (LOG, *(choose.randbytes(size) for size in [100] * 40 + [4 << 20] * 4)):
            builder.record(content)
        pins.append(builder.seal().pin)
    compress = "zstd" if name.endswith("zst") else "none"
    root = evibag.study("runs", name, evibag.Trust.of(pin=pins), compress=compress, jobs=1).root
    server.files["/signed"] = Path(name).read_bytes()
    server.answer = lambda r: r.send_file() if r.path == "/signed" else r.reply(302, headers={"Location": "/signed"})
    sealed = "evidence/records/record-0000.json"
    for wanted, data in ((sha256(LOG), LOG), (sealed, Path("runs/1", sealed).read_bytes())):
        server.requests, server.sent = [], 0
        assert b"".join(evibag.cat(f"{server.url}/{name}", wanted, evibag.Trust.of(pin=root), run="1")) == data
        assert len(server.requests) <= 12 and server.sent <= 32 << 20 < len(server.files["/signed"])
    with evibag.open(f"{server.url}/{name}", ANYONE, lazy=True) as study:
        run = study.run("2")
    with run:
        assert b"".join(run.cat("record-0000")) == LOG


@pytest.mark.parametrize("expired", [(403,), (400,), (200, *PAGE)])
def test_a_redirect_is_remembered_until_its_target_expires(server, trust, expired):
    def answer(request):
        if request.path == "/link":
            request.reply(302, headers={"Location": f"/run.tar.zst{QUERY}{len(server.requests)}"})
        elif server.requests.count(request.path) > 2:
            request.reply(*expired)
        else:
            request.send_file()

    server.answer = answer
    read_every_way(f"{server.url}/link", trust)
    assert 2 < server.requests.count("/link") < len(server.requests) / 2


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(server, trust, monkeypatch, as_date):
    waits, labels = [], set()
    monkeypatch.setattr(http.time, "sleep", waits.append)
    wait = {"Retry-After": formatdate(time.time() + 60, usegmt=True) if as_date else "60"}
    server.answer = lambda r: r.reply(429, headers=wait) if len(server.requests) in (1, 3) else r.send_file()
    assert evibag.ls(f"{server.url}/run.tar.zst", trust, progress=lambda label, *_: labels.add(label.split()[0])).files
    assert [30 < each <= 60 for each in waits if each] == [True, True]
    assert labels == {"Waiting", "Downloading"}


@FORMS
def test_a_cut_transfer_is_resumed_where_it_stopped(server, trust, name):
    server.answer = lambda request: request.send_file(cut=700_001)
    assert evibag.verify(f"{server.url}/{name}", trust)
    assert server.sent == len(server.files[f"/{name}"])
    read_every_way(f"{server.url}/{name}", trust)


def test_a_cut_transfer_starts_again_if_ranges_are_ignored(server, trust):
    server.answer = lambda r: r.send_file(ranges=False, cut=700_001 if len(server.requests) % 2 else None)
    read_every_way(f"{server.url}/run.tar.zst", trust)


def test_silence_is_given_one_more_try(server, trust, monkeypatch):
    monkeypatch.setattr(http, "SILENCE", 0.1)
    server.answer = lambda request: None
    with refused("url.unreachable", "silent"):
        evibag.verify(f"{server.url}/run.tar", trust)


@pytest.mark.parametrize(
    ("answer", "code", "cause"),
    [
        (lambda r: r.reply(404), "url.not-found", "404"),
        (lambda r: r.reply(403), "url.denied", "403"),
        (lambda r: r.reply(503), "url.failed", "503"),
        (lambda r: r.reply(429, headers={"Retry-After": "86400"}), "url.failed", "86,400 s"),
        (lambda r: r.reply(200, *PAGE), "bundle.not-a-bundle", "web page"),
        (lambda r: r.reply(200), "bundle.truncated", "empty"),
        (lambda r: r.reply(302, headers={"Location": r.path}), "url.failed", "circle"),
        (lambda r: r.reply(302, headers={"Location": f"file:///run.tar{QUERY}"}), "url.invalid", "redirects"),
        (lambda r: r.reply(206, b"x", {"Content-Range": "bytes 7-7/9"}), "url.failed", "another range"),
        (lambda r: r.send_file(ranges=False, cut=2000), "url.unreachable", "cut off"),
    ],
)
@pytest.mark.parametrize("lazy", [True, False])
def test_each_failure_names_its_cause_and_not_the_query(server, trust, answer, code, cause, lazy):
    server.answer = answer
    with pytest.raises(evibag.EvibagError) as caught:
        evibag.open(f"{server.url}/run.tar{QUERY}", trust, lazy=lazy)
    assert caught.value.code == code and cause in caught.value.message
    assert "invented" not in "".join(traceback.format_exception(caught.value))


def test_a_closed_port_and_a_bad_address(server, trust):
    with socket.socket() as bound, refused("url.unreachable", "connection refused"):
        bound.bind(("127.0.0.1", 0))
        evibag.verify(f"http://127.0.0.1:{bound.getsockname()[1]}/run.tar", trust)
    with refused("url.invalid"):
        evibag.verify("http://127.0.0.1:port/run.tar", trust)


@FORMS
@pytest.mark.parametrize("sign", ["size", "ETag", "Last-Modified", None])
def test_a_file_that_changes_between_requests_yields_nothing(server, trust, name, sign):
    server.answer = lambda request: request.send_file(headers={sign or "X": '"1"'})
    with evibag.open(f"{server.url}/{name}", trust, lazy=True) as lazy:
        data = server.files[f"/{name}"]
        server.files[f"/{name}"] = data[: 4 << 20] + data[4 << 20 :].swapcase() + b"\0" * (sign == "size")
        server.answer = lambda request: request.send_file(headers={sign or "X": '"2"'})
        with refused("url.changed" if sign else "bundle.damaged"):
            lazy.table("runs")


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("lazy", [True, False])
def test_the_wrong_pin_is_found_without_the_whole_download(server, monkeypatch, ranges, lazy):
    monkeypatch.setattr(storage.Download, "skimmed_bytes", 1 << 20)
    server.answer, arrived = lambda request: request.send_file(ranges=ranges), []
    wrong = evibag.Trust.of(pin=sha256(b"another"))
    with refused("trust.pin"):
        evibag.open(f"{server.url}/run.tar", wrong, lazy=lazy, progress=lambda _, done, total: arrived.append(done))
    assert max(arrived) < 3 << 20


def test_a_damaged_head_is_damage_though_the_file_is_too_long_to_skim(server, trust, monkeypatch):
    monkeypatch.setattr(storage.Download, "skimmed_bytes", 1 << 20)
    server.files["/run.tar"] = server.files["/run.tar"].replace(b"evibag.bundle/v2", b"evibag.bundle/v7", 1)
    with refused("bundle.damaged", paths.ENVELOPE):
        evibag.verify(f"{server.url}/run.tar", trust)


def test_a_wrong_seek_table_does_not_expand_an_untrusted_file(server, monkeypatch):
    first = next(zstd.compress([server.files["/run.tar"]]))
    frames = [first, *[next(zstd.compress([bytes(zstd.FRAME_BYTES)]))] * 30, b"no frame"]
    table = b"".join(struct.pack("<II", len(frame), zstd.FRAME_BYTES) for frame in frames)
    table += struct.pack("<IBI", len(frames), 0, 0x8F92EAB1)
    server.files["/wrong"] = b"".join(frames) + struct.pack("<II", 0x184D2A5E, len(table)) + table
    monkeypatch.setattr(Temporary, "write", lambda *_: pytest.fail("The file was expanded."))
    with refused("trust.pin"):
        evibag.ls(f"{server.url}/wrong", evibag.Trust.of(pin=sha256(b"another")))


def test_an_expired_redirect_may_answer_with_a_page_of_no_stated_size(server, trust):
    def answer(request):
        if request.path == "/link":
            request.reply(302, headers={"Location": f"/run.tar.zst?{len(server.requests)}"})
        elif server.requests.count(request.path) > 2:
            request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n" + PAGE[0])
            request.close_connection = True
        else:
            request.send_file()

    server.answer = answer
    read_every_way(f"{server.url}/link", trust)


@pytest.mark.parametrize("mark", "?#")
def test_a_password_with_a_bare_delimiter_is_not_repeated(server, trust, mark):
    with refused("usage", "? or #"):
        evibag.verify(f"{server.url}{mark}invented@127.0.0.1/run.tar", trust)
    assert not server.requests


def test_python_calls_name_a_url_without_its_query(server, bundle):
    url, trust = f"{server.url}/run.tar?invented", evibag.Trust.of(keys="key.pub")
    for call in (
        lambda: evibag.verify("bundle.tar", trust, follows=url),
        lambda: evibag.diff("bundle.tar", url, trust),
        lambda: evibag.deposit(url, "public", ANYONE),
        lambda: evibag.study("bundle.tar", "study.tar", trust, follows=url, jobs=1),
    ):
        with pytest.raises(evibag.EvibagError) as caught:
            call()
        assert f"'{server.url}/run.tar'" in caught.value.message and "invented" not in str(caught.value)


def test_the_standalone_verifier_takes_a_url_after_any_flag(server, made):
    build_verifier.build(Path("verify.pyz"))
    url = f"{server.url}/run.tar.zst{QUERY}"
    line = [sys.executable, "-I", "verify.pyz", f"--pin={made[0]}", url, "--follows", url]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 1 and "only a study has versions" in done.stderr and "invented" not in done.stderr


@pytest.mark.parametrize("fault", ["text", "zeros", "cut", "untrusted"])
def test_no_message_names_the_temporary_file(server, bundle, cli, fault):
    tar = server.files["/run.tar"]
    server.files["/b.tar"] = {"text": b"no bundle", "zeros": bytes(10240), "cut": tar[:700], "untrusted": tar}[fault]
    url = f"{server.url}/b.tar"
    for line in (
        ("export", url, "-o", "one.tar"),
        ("export", url, "bundle.tar", "-o", "many/", "--json"),
        ("plan", url, "bundle.tar"),
        ("study", url, "bundle.tar", "-o", "whole.tar"),
        ("study", url, "bundle.tar", "-o", "part.tar", "--incomplete"),
    ):
        done = cli(*line, "--trust", "key.pub", "--jobs", "1", code=None)
        assert (done.code or "Lacking" in done.out) and "/.evibag" not in done.out + done.err, line

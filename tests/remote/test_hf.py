"""The real Hugging Face client, against a stand-in for the Hub."""

import os
import random
from pathlib import Path

import pytest

import evibag
from tests.remote.servers import SERVER_TEXT, TOKEN


def failure(cli, url, code=4):
    outcome = cli("push", "bundle.tar", url, "--unauthenticated", "--json", code=code)
    assert not any(text in outcome.out + outcome.err for text in (TOKEN, SERVER_TEXT, "127.0.0.1"))
    assert len(outcome.err.splitlines()) == 2
    return outcome.json["error"]["code"]


def test_a_bundle_of_many_chunks_comes_back_and_the_token_is_written_nowhere(command, builder, hub):
    builder.record(random.Random(1).randbytes(3 << 20))
    run = builder.seal()
    trust = evibag.Trust.of(pin=evibag.export(run.path, "large.tar", evibag.Trust.of(pin=run.pin)).root)
    url = evibag.push("large.tar", hub.url, trust).url
    assert command("pull", url, "-o", "back.tar", "--unauthenticated", env={"HF_HOME": os.path.abspath("hf")}).err == ""
    assert Path("back.tar").read_bytes() == Path("large.tar").read_bytes()
    logs = [path for path in Path("hf").rglob("*") if path.is_file()]
    assert logs and not any(TOKEN.encode() in path.read_bytes() for path in logs)


@pytest.mark.parametrize("private", [False, None])
def test_a_bucket_that_is_not_private_is_refused(cli, bundle, hub, private):
    hub.private = private
    assert failure(cli, hub.url, code=1) == "remote.not-private"
    assert not [path for _, path in hub.requests if "xet-write" in path]


def test_a_corrupted_read_back_is_reported(cli, bundle, hub):
    def store_other_bytes(request):
        if request.path.endswith("/batch"):
            hub.put(f"{bundle.digest.replace(':', '-')}.tar", Path("bundle.tar").read_bytes()[:-1] + b"!")
            return request.reply(200, {})
        return False

    hub.intercept = store_other_bytes
    assert failure(cli, hub.url) == "remote.unconfirmed"


@pytest.mark.parametrize(
    ("route", "status", "body", "said", "code"),
    [
        ("/evidence", 401, b"", "Token is expired", "remote.expired"),
        ("/evidence", 200, b"<html>", "", "remote.failed"),
        ("/evidence", 503, b"", "", "remote.failed"),
        ("/xet-write-token", 403, b"", "", "remote.denied"),
        ("/batch", 403, b"", "", "remote.denied"),
        ("/batch", 200, {"failed": [{"path": "a", "error": SERVER_TEXT}]}, "", "remote.failed"),
    ],
)
def test_each_refusal_has_its_own_code(cli, bundle, hub, route, status, body, said, code):
    headers = {"X-Error-Message": f"{said} {SERVER_TEXT}"}
    hub.intercept = lambda request: request.path.endswith(route) and request.reply(status, body, headers)
    assert failure(cli, hub.url) == code


@pytest.mark.parametrize("token", ["", f"{TOKEN}_mistyped"])
def test_a_missing_or_wrong_token_is_named(cli, bundle, hub, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    assert failure(cli, hub.url) == "remote.credentials"


def test_a_dropped_connection_is_reported_without_the_clients_own_log(cli, bundle, hub, caplog):
    hub.intercept = lambda request: request.path.endswith("/batch") and request.hang_up()
    assert failure(cli, hub.url) == "remote.unreachable"
    assert hub.names() == caplog.records == []


def test_a_server_that_is_down_is_unreachable(cli, bundle, hub, monkeypatch, sdk_settings):
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", sdk_settings["HF_ENDPOINT"])
    assert failure(cli, hub.url) == "remote.unreachable"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("evibag.remote.hf.SILENCE", 0.5)
    monkeypatch.setattr("evibag.remote.hf.STALL", 0.5)
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_BASE_DELAY", "1ms")


@pytest.mark.parametrize("route", ["/paths-info", "/evidence", "/xet-write-token", "/batch", "/xet-read-token"])
def test_a_silent_hub_is_given_up_on(cli, bundle, hub, impatient, route):
    hub.intercept = lambda request: request.path.endswith(route) and request.stay_silent()
    assert failure(cli, hub.url) == "remote.unreachable"


@pytest.mark.parametrize("silent_at", ["/cas/", "/xorbs/", "/shards"])
def test_a_silent_byte_store_is_given_up_on_in_an_upload(cli, bundle, hub, impatient, silent_at):
    def store(request):
        if silent_at in request.path:
            return request.stay_silent()
        if request.path.startswith("/cas/"):
            return request.reply(200, {"was_inserted": True}) if "/xorbs/" in request.path else request.reply(404)
        return False

    hub.xet, hub.intercept = f"{hub.endpoint}/cas", store
    assert failure(cli, hub.url) == "remote.unreachable"
    assert any(silent_at in path for _, path in hub.requests) and hub.names() == []


def test_a_silent_byte_store_is_given_up_on_in_a_download(cli, bundle, hub, impatient):
    url = evibag.push("bundle.tar", hub.url, evibag.Trust.of(keys="key.pub")).url
    hub.xet = f"{hub.endpoint}/cas"
    hub.intercept = lambda request: request.path.startswith("/cas/") and request.stay_silent()
    assert "remote.unreachable" in cli("pull", url, "-o", "back.tar", "--unauthenticated", code=4).err
    assert not os.path.exists("back.tar")

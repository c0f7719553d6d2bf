"""A real MinIO, behind a relay that can break things."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evibag
from tests.remote.servers import ACCESS_KEY, SECRET_KEY, SERVER_TEXT
from tools.run_builder import RunBuilder

ANY = evibag.Trust.of(unauthenticated=True)


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """One that goes in a single request, and one that goes in three parts."""
    folder = tmp_path_factory.mktemp("bundles")
    for name, size in (("small", 100), ("large", 17 << 20)):
        builder = RunBuilder(folder / f"{name}-run")
        builder.record(random.Random(1).randbytes(size))
        run = builder.seal()
        evibag.export(run.path, folder / name, evibag.Trust.of(pin=run.pin), store=folder / "store")
    return folder


def failure(cli, *arguments):
    outcome = cli(*arguments, "--unauthenticated", "--json", code=4)
    assert not any(text in outcome.out + outcome.err for text in (ACCESS_KEY, SECRET_KEY, SERVER_TEXT, "127.0.0.1"))
    return outcome.json["error"]["code"]


def test_a_large_bundle_goes_in_parts_and_comes_back(command, bundles, s3):
    url = command("push", bundles / "large", s3.url, "--unauthenticated", "--json").json["url"]
    assert sum("partNumber=" in path for _, path in s3.requests) == 3
    evibag.pull(url, "back.tar", ANY)
    assert Path("back.tar").read_bytes() == (bundles / "large").read_bytes()


@pytest.mark.parametrize("size", ["small", "large"])
def test_two_racing_pushes_leave_one_intact_object(bundles, s3, size):
    both_ready = threading.Barrier(2, timeout=60)

    def hold_the_last_step(request):
        if request.headers.get("If-None-Match") == "*":
            both_ready.wait()

    s3.intercept = hold_the_last_step
    with ThreadPoolExecutor(2) as pool:
        pushes = list(pool.map(lambda _: evibag.push(bundles / size, s3.url, ANY), range(2)))
    assert sorted(pushed.uploaded for pushed in pushes) == [False, True]
    assert [s3.get(name) for name in s3.names()] == [(bundles / size).read_bytes()]
    assert s3.open_uploads() == []


def test_a_connection_dropped_while_uploading_leaves_nothing_and_the_next_push_succeeds(cli, bundles, s3):
    s3.intercept = lambda request: "partNumber=2" in request.path and request.hang_up()
    assert failure(cli, "push", bundles / "large", s3.url) == "remote.unreachable"
    assert s3.names() == s3.open_uploads() == []
    s3.intercept = lambda request: False
    assert evibag.push(bundles / "large", s3.url, ANY).uploaded


def test_a_connection_dropped_while_downloading_publishes_nothing(cli, bundles, s3):
    s3.put("large.tar", (bundles / "large").read_bytes())
    s3.intercept = lambda request: request.reply(*s3.forward(request), cut_after=9 << 20)
    assert failure(cli, "pull", f"{s3.url}/large.tar", "-o", "out/a.tar") == "remote.unreachable"
    assert list(Path("out").iterdir()) == []


def test_a_corrupted_read_back_is_reported_and_the_object_is_left(cli, bundles, s3):
    def corrupt(request):
        status, body, headers = s3.forward(request)
        return request.reply(status, body[:-1] + b"!" if (request.command, status) == ("GET", 200) else body, headers)

    s3.intercept = corrupt
    assert failure(cli, "push", bundles / "small", s3.url) == "remote.unconfirmed"
    s3.intercept = lambda request: False
    assert not evibag.push(bundles / "small", s3.url, ANY).uploaded


def test_an_upload_that_is_acknowledged_and_lost_is_not_called_saved(cli, bundles, s3):
    s3.intercept = lambda request: request.command == "PUT" and request.reply(200)
    assert failure(cli, "push", bundles / "small", s3.url) == "remote.unconfirmed"


def test_a_change_late_in_a_large_file_aborts_the_upload(cli, bundles, s3):
    data = (bundles / "large").read_bytes()
    Path("busy.tar").write_bytes(data)
    s3.intercept = lambda request: request.command == "GET" and not Path("busy.tar").write_bytes(data[:-1])
    assert "remote.local-changed" in cli("push", "busy.tar", s3.url, "--unauthenticated", code=1).err
    assert any("partNumber=" in path for _, path in s3.requests)
    assert s3.names() == s3.open_uploads() == []


@pytest.mark.parametrize(
    ("status", "said", "code"),
    [
        (400, "ExpiredToken", "remote.expired"),
        (403, "AccessDenied", "remote.denied"),
        (403, "RequestTimeTooSkewed", "remote.settings"),
        (501, "NotImplemented", "remote.failed"),
        (500, SERVER_TEXT, "remote.failed"),
    ],
)
def test_each_refusal_has_its_own_code(cli, bundles, s3, status, said, code):
    body = f"<Error><Code>{said}</Code><Message>{SERVER_TEXT}</Message></Error>".encode()
    s3.intercept = lambda request: request.command == "PUT" and request.reply(status, body)
    assert failure(cli, "push", bundles / "small", s3.url) == code


@pytest.mark.parametrize(
    ("setting", "value", "code"),
    [
        ("AWS_SECRET_ACCESS_KEY", f"{SECRET_KEY}-mistyped", "remote.credentials"),
        ("AWS_ACCESS_KEY_ID", "", "remote.credentials"),
        ("AWS_CREDENTIAL_EXPIRATION", "2001-01-01T00:00:00Z", "remote.expired"),
        ("AWS_PROFILE", "absent", "remote.settings"),
        ("AWS_ENDPOINT_URL", "no scheme", "remote.settings"),
    ],
)
def test_each_wrong_setting_has_its_own_code(cli, bundles, s3, monkeypatch, caplog, setting, value, code):
    monkeypatch.setenv(setting, value)
    assert failure(cli, "push", bundles / "small", s3.url) == code
    assert caplog.records == []


def test_a_server_that_is_down_is_unreachable(cli, bundles, sdk_settings):
    assert failure(cli, "push", bundles / "small", "s3://evidence") == "remote.unreachable"


@pytest.mark.parametrize(("size", "lengths"), [(8, [4, 4]), (9, [4, 4, 1]), (12, [4, 4, 4]), (13, [5, 5, 3])])
def test_parts_grow_so_that_their_number_stays_within_the_limit(monkeypatch, size, lengths):
    from evibag.remote import s3

    monkeypatch.setattr(s3, "PART_BYTES", 4)
    monkeypatch.setattr(s3, "MAX_PARTS", 3)
    data = bytes(range(size))
    parts = list(s3.parts_of([data[:1], data[1:]], size))
    assert (list(map(len, parts)), b"".join(parts)) == (lengths, data)

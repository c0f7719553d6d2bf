"""A real MinIO, behind a relay that can break things."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evibag
from tests.remote.servers import ACCESS_KEY, PROBE, SECRET_KEY, SERVER_TEXT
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
        if request.headers.get("If-None-Match") == "*" and not request.path.endswith(PROBE):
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


def refusal(request, status, code):
    return request.reply(status, f"<Error><Code>{code}</Code><Message>{SERVER_TEXT}</Message></Error>".encode())


def is_last_step(request):
    return request.headers.get("If-None-Match") == "*" and not request.path.endswith(PROBE)


@pytest.mark.parametrize(("size", "each_time"), [("large", 3_500_001), ("small", 40_000)])
def test_a_download_that_keeps_being_cut_is_resumed(bundles, s3, size, each_time):
    s3.put("a.tar", data := (bundles / size).read_bytes())
    starts = []

    def cut(request):
        starts.append(int(request.headers.get("Range", "bytes=0-")[6:-1]))
        return request.reply(*s3.forward(request), cut_after=each_time)

    s3.intercept = cut
    evibag.pull(f"{s3.url}/a.tar", "back.tar", ANY)
    assert Path("back.tar").read_bytes() == data
    assert starts == sorted(starts) and starts[-1] >= len(data) - each_time > 0


@pytest.mark.parametrize(
    ("trouble", "ignored", "code"),
    [
        ("down", "", "remote.unreachable"),
        ("", "Range", "remote.unreachable"),
        ("replaced", "", "remote.changed"),
        ("replaced", "If-Match", "remote.changed"),
    ],
)
def test_a_download_that_cannot_go_on_in_the_same_object_publishes_nothing(cli, bundles, s3, trouble, ignored, code):
    s3.put("a.tar", data := (bundles / "large").read_bytes())

    def serve(request):
        if "Range" not in request.headers:
            answer = s3.forward(request)
            if trouble == "replaced":
                s3.put("a.tar", data[:-1] + b"!")
            return request.reply(*answer, cut_after=9 << 20)
        if ignored:
            del request.headers[ignored], request.headers["Authorization"]
        return trouble == "down" and request.hang_up()

    s3.make_public()  # The signature covers the header that is dropped.
    s3.intercept = serve
    assert failure(cli, "pull", f"{s3.url}/a.tar", "-o", "out/a.tar") == code
    assert list(Path("out").iterdir()) == []


@pytest.mark.parametrize("size", ["small", "large"])
def test_a_conflict_is_tried_again_from_the_start(bundles, s3, size):
    conflicts = iter([True, True])
    s3.intercept = lambda request: (
        is_last_step(request) and next(conflicts, False) and refusal(request, 409, "ConditionalRequestConflict")
    )
    assert evibag.push(bundles / size, s3.url, ANY).uploaded
    assert [s3.get(name) for name in s3.names()] == [(bundles / size).read_bytes()]
    assert sum(path.endswith("?uploads") for _, path in s3.requests) == (3 if size == "large" else 0)
    assert s3.open_uploads() == []


@pytest.mark.parametrize(("size", "attempts"), [("small", "1"), ("small", "2"), ("large", "1"), ("large", "2")])
def test_an_upload_whose_last_reply_is_lost_is_read_back(bundles, s3, monkeypatch, size, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", attempts)
    answered = []

    def lose(request):
        if not is_last_step(request):
            return False
        if answered:
            return size == "large" and refusal(request, 404, "NoSuchUpload")
        answered.append(s3.forward(request))
        return request.hang_up()

    s3.intercept = lose
    assert evibag.push(bundles / size, s3.url, ANY).uploaded


def test_an_upload_that_the_server_forgot_is_not_called_saved(cli, bundles, s3):
    s3.intercept = lambda request: is_last_step(request) and refusal(request, 404, "NoSuchUpload")
    assert failure(cli, "push", bundles / "large", s3.url) == "remote.unconfirmed"


def test_an_archived_object_is_not_called_denied(cli, bundles, s3):
    s3.intercept = lambda request: refusal(request, 403, "InvalidObjectState")
    assert failure(cli, "pull", f"{s3.url}/a.tar", "-o", "a.tar") == "remote.archived"
    assert failure(cli, "push", bundles / "small", s3.url) == "remote.archived"


@pytest.mark.parametrize("pattern", ["*", "study/*", "*.tar", "study/sha256-*"])
def test_a_policy_that_would_serve_the_bundle_is_found_before_it_is_sent(cli, bundles, s3, pattern):
    s3.make_public(pattern)
    assert "remote.not-private" in cli("push", bundles / "small", f"{s3.url}/study", "--unauthenticated", code=1).err
    assert s3.names(probes=True) == [f"study/{PROBE}"] and s3.get(f"study/{PROBE}") == b""


def test_a_policy_for_another_prefix_does_not_count(bundles, s3):
    s3.make_public("open/*")
    assert evibag.push(bundles / "small", f"{s3.url}/study", ANY).uploaded


def hiding_what_is_absent(s3):
    """As AWS does from a client that may not list the bucket."""
    return lambda request: request.anonymous and s3.forward(request)[0] == 404 and refusal(request, 403, "AccessDenied")


def test_a_public_bucket_that_cannot_be_listed_is_found(cli, bundles, s3):
    s3.make_public()
    s3.intercept = hiding_what_is_absent(s3)
    assert "remote.not-private" in cli("push", bundles / "small", s3.url, "--unauthenticated", code=1).err
    assert s3.writes() == []


def test_an_exposure_that_no_probe_can_show_is_reported(cli, bundles, s3):
    s3.make_public("sha256-*")
    s3.intercept = hiding_what_is_absent(s3)
    assert "remote.exposed" in cli("push", bundles / "small", s3.url, "--unauthenticated", code=1).err


@pytest.mark.parametrize(
    ("status", "said", "code"),
    [
        (401, "UnauthorizedAccess", None),
        (400, "InvalidArgument", None),
        (404, "NoSuchKey", None),
        (403, "InvalidObjectState", "remote.not-private"),
        (400, SERVER_TEXT, "remote.privacy-unknown"),
        (404, SERVER_TEXT, "remote.privacy-unknown"),
        (503, "SlowDown", "remote.privacy-unknown"),
    ],
)
def test_only_a_plain_refusal_shows_that_a_bucket_is_private(cli, bundles, s3, status, said, code):
    s3.intercept = lambda request: request.anonymous and refusal(request, status, said)
    done = cli("push", bundles / "small", s3.url, "--unauthenticated", "--json", code=None).json
    assert (done.get("error", {}).get("code"), bool(s3.writes())) == (code, code is None)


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
        (409, "ConditionalRequestConflict", "remote.failed"),
        (501, "NotImplemented", "remote.failed"),
        (500, SERVER_TEXT, "remote.failed"),
    ],
)
def test_each_refusal_has_its_own_code(cli, bundles, s3, status, said, code):
    s3.intercept = lambda request: is_last_step(request) and refusal(request, status, said)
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

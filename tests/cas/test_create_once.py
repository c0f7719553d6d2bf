import errno
import fcntl
import os
import stat
import threading
from pathlib import Path

import pytest

from evibag.cas.base.create_once import candidate_for, publish_bytes, publish_folder
from evibag.cas.base.streams import ahead
from tests.bundles import refused


@pytest.fixture(params=["hard links", "no hard links"])
def file_system(request, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "not supported")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", link)


def test_a_file_is_created_once(file_system):
    path = Path("new/deep/file")
    publish_bytes(path, b"one")
    publish_bytes(path, b"one")
    with refused("output.exists"):
        publish_bytes(path, b"two")
    assert path.read_bytes() == b"one"
    assert [stat.S_IMODE(step.stat().st_mode) for step in (path, path.parent, Path("new"))] == [0o400, 0o700, 0o700]
    assert os.listdir(path.parent) == ["file"]


def test_racing_writers_leave_one_whole_file(file_system):
    outcomes, barrier = [], threading.Barrier(6)

    def write(number):
        barrier.wait()
        try:
            publish_bytes(Path("out/file"), bytes([number]) * 100_000)
            outcomes.append(number)
        except Exception as error:
            outcomes.append(error.code)

    threads = [threading.Thread(target=write, args=(number,)) for number in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    (winner,) = [outcome for outcome in outcomes if outcome != "output.exists"]
    assert Path("out/file").read_bytes() == bytes([winner]) * 100_000
    assert os.listdir("out") == ["file"]


def test_a_candidate_is_private_and_is_not_swept_while_in_use():
    with candidate_for(Path("out/a")) as candidate:
        publish_bytes(Path("out/b"), b"b")
        assert stat.S_IMODE(candidate.path.stat().st_mode) == 0o600
    assert os.listdir("out") == ["b"]


def test_unsafe_places_are_refused():
    os.mkdir("open")
    os.chmod("open", 0o777)
    os.mkdir("real")
    os.symlink("nowhere", "dangling")
    os.symlink("open", "to-open")
    os.symlink("../real", "open/link")
    Path("plain").touch()
    for path in ("open/file", "open/new/file", "to-open/file", "open/link/file", "dangling", "dangling/a", "plain/a"):
        with refused("output.unsafe"):
            publish_bytes(Path(path), b"x")
    os.chmod("open", 0o1777)
    publish_bytes(Path("open/file"), b"x")
    assert os.listdir("real") == []


def test_a_folder_appears_whole_or_not_at_all():
    def files():
        yield "a/b/one", [b"1"]
        raise OSError(errno.ENOSPC, "full")

    with refused("io.disk-full"):
        publish_folder(Path("out/folder"), files())
    assert os.listdir("out") == []
    publish_folder(Path("out/folder"), [("a/b/one", [b"1", b"2"]), ("two", [])])
    assert Path("out/folder/a/b/one").read_bytes() == b"12"
    with refused("output.exists"):
        publish_folder(Path("out/folder"), [])


def test_an_interrupt_as_the_reader_starts_leaves_its_source_free(monkeypatch):
    start, inside, proceed = threading.Thread.start, threading.Event(), threading.Event()

    def items():
        yield from range(5)
        inside.set()
        proceed.wait(0.2)
        yield 5

    def interrupted(thread):
        start(thread)
        inside.wait(0.05)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    source = items()
    with pytest.raises(KeyboardInterrupt):
        list(ahead(source))
    assert not source.gi_running


def test_reading_ahead_keeps_order_passes_errors_on_and_stops_when_abandoned():
    def items():
        yield from range(50)
        raise KeyError

    seen, threads = [], set(threading.enumerate())
    with pytest.raises(KeyError):
        seen.extend(ahead(items()))
    assert seen == list(range(50))
    endless = ahead(iter(int, 1))
    assert [next(endless) for _ in range(20)] == [0] * 20
    endless.close()
    assert set(threading.enumerate()) <= threads  # An earlier test's thread may have ended meanwhile.


def test_every_command_writes_into_a_linked_folder_but_not_through_one_into_the_run(run, cli):
    os.mkdir("real")
    os.symlink("real", "link")
    trust = ("--trust", "link/key.pub")
    cli("keygen", "link/key")
    cli("seal", "run", "--key", "link/key", "--attestation", "link/seal")
    cli("export", "run", "-o", "link/a.tar", "--pin", run.pin, "--key", "link/key", "--store", "link/store")
    cli("export", "run", "-o", "link", "--pin", run.pin)
    cli("sign", "link/a.tar", *trust, "--key", "link/key", "-o", "link/new/b.tar")
    cli("reproduce", "link/a.tar", *trust, "-o", "link/c.tar")
    cli("unpack", "link/a.tar", "link/bag", *trust)
    cli("inspect", "link/a.tar", "--html", "link/a.html")
    assert len(os.listdir("real")) == 10
    os.symlink("run", "to-run")
    assert "inside the run" in cli("export", "run", "-o", "to-run/a.tar", "--pin", run.pin, code=1).err


@pytest.mark.parametrize("answer", [None, errno.ENOTSUP, errno.EIO])
def test_the_drive_is_told_to_flush_where_it_can_be(monkeypatch, answer):
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if answer:
            raise OSError(answer, "refused")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    if answer == errno.EIO:
        with refused("io.failed"):
            publish_bytes(Path("file"), b"x")
        assert os.listdir() == []
    else:
        publish_bytes(Path("file"), b"x")
        assert calls == ([51, "fsync"] if answer else [51]) * 2

import errno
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
    os.symlink("real", "link")
    os.symlink("nowhere", "dangling")
    for path in ("open/file", "open/new/file", "link/file", "dangling"):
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
        inside.wait()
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

    seen, threads = [], threading.active_count()
    with pytest.raises(KeyError):
        seen.extend(ahead(items()))
    assert seen == list(range(50))
    endless = ahead(iter(int, 1))
    assert [next(endless) for _ in range(20)] == [0] * 20
    endless.close()
    assert threading.active_count() == threads

"""Each script runs in a process of its own, since a test's process has threads and would never fork."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from evibag.cas.base import parallel
from evibag.cas.base.streams import ahead
from tests.conftest import REPO

linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

PRELUDE = """
import errno, os, sys, threading, time
from functools import partial
from evibag.cas.base import parallel
from evibag.cas.base.parallel import caught, in_parallel, may_fork
from evibag.pipeline.workers import Workers

parallel.usable_cores = lambda: 3
def block_pids(): return set(in_parallel(lambda n: os.getpid(), range(10))) - {os.getpid()}
def run_pids(): return {pid for _, pid in Workers(2).results([os.getpid] * 4)} - {os.getpid()}
"""


def printed(script):
    """What a script prints. It must leave no child behind."""
    ending = "\ntry:\n    sys.exit(os.waitpid(-1, os.WNOHANG))\nexcept ChildProcessError:\n    pass"
    line, env = [sys.executable, "-c", PRELUDE + script + ending], os.environ | {"PYTHONPATH": str(REPO)}
    done = subprocess.run(line, capture_output=True, text=True, timeout=60, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@linux
def test_results_come_in_order_and_failures_are_raised():
    assert printed("""
offset = 100
assert list(in_parallel(lambda n: n + offset, range(50))) == list(range(100, 150))
print(len(block_pids()), any(in_parallel(lambda n: may_fork(), range(4))))
with parallel.one_core():
    print(len(block_pids()), len(run_pids()))
for fault in (lambda n: 1 / (n - 4), lambda n: n == 4 and os._exit(1)):
    print(caught(lambda: list(in_parallel(fault, range(10)))).code)
""") == ["3", "False", "0", "0", "internal", "memory.exhausted"]


@linux
def test_a_slow_first_item_does_not_hold_up_the_others():
    assert printed("""
def work(n):
    while n == 0 and not os.path.exists("29"):
        time.sleep(0.01)
    open(str(n), "w").close()
print(len(list(in_parallel(work, range(30)))))
""") == ["30"]


@linux
@pytest.mark.parametrize(
    "thread",
    [
        "threading.Thread(target=time.sleep, args=(60,), daemon=True).start()",
        "import ctypes; c = ctypes.CDLL(None); c.pthread_create(ctypes.byref(ctypes.c_ulong()), None, c.pause, None)",
    ],
)
def test_beside_another_thread_blocks_run_in_the_caller_and_runs_are_spawned(thread):
    assert printed(f"{thread}\ndel os.fork\nprint(len(block_pids()), len(run_pids()))") == ["0", "2"]


@linux
@pytest.mark.parametrize(
    "host",
    [
        "def refuse(): raise OSError(errno.EAGAIN, '')\nos.fork = refuse",
        "import multiprocessing; multiprocessing.current_process().daemon = True",
        "sys.platform = 'emscripten'",
    ],
)
def test_where_no_worker_can_start_the_caller_does_the_work(host):
    assert printed(f"{host}\nprint(len(block_pids()), len(run_pids()))") == ["0", "0"]


@linux
def test_a_run_whose_worker_dies_twice_fails_alone():
    assert printed("""
results = dict(Workers(2).results([partial(int, "7"), partial(os._exit, 9), partial(int, "evidence"), int]))
print(results[0], results[1].code, results[2].code, "evidence" in str(results[2]), results[3])
""") == ["7", "batch.worker-lost", "internal", "False", "0"]


@linux
def test_a_busy_worker_ends_when_its_parent_is_killed():
    script = "list(in_parallel(lambda n: print(flush=True) or time.sleep(600), range(2)))"
    with subprocess.Popen([sys.executable, "-c", PRELUDE + script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.kill()
        assert parent.communicate(timeout=30)[0].strip() == b""  # The pipe ends only when every worker has.


@linux
def test_a_joined_thread_is_no_obstacle_to_a_fork():
    script = "print(all(list(parallel.in_threads(str, range(9), 3)) and may_fork() for _ in range(100)))"
    assert printed(script) == ["True"]


@linux
def test_a_stage_with_libraries_runs_in_a_worker_that_may_fork_and_whose_death_is_named():
    Path("probe.py").write_text(
        "import os\nfrom evibag.cas.base.parallel import may_fork\n"
        "def run(task): task.notes['may fork'] = str(may_fork())"
    )
    Path("dying.py").write_text("import os\ndef run(task): os._exit(9)")
    assert printed("""
from pathlib import Path
from evibag.cas.store import open_store
from evibag.pipeline import executor, stage_keys
from evibag.pipeline.graph import Node
executor.usable_cores, stage_keys.fingerprint = lambda: 2, lambda module: {}
with open_store(Path("store")) as store, executor.Executor(store, []) as running:
    running.run(Node("a", "probe", libraries=("click",)))
    print(running.results["a"].notes["may fork"], "probe" in sys.modules)
    print(caught(lambda: running.run(Node("b", "dying", libraries=("click",)))).code)
""") == ["True", "False", "batch.worker-lost"]


@linux
@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 32),
        ({"own": "0::/\n", "cpu.max": "max 100000\n"}, 32),
        ({"own": "0::/\n", "cpu.max": "150000 100000\n"}, 2),
        ({"own": "0::/\n", "cpu.max": "10000 100000\n"}, 1),
        ({"own": "0::/a/b\n", "a/cpu.max": "300000 100000\n", "a/b/cpu.max": "800000 100000\n"}, 3),
        ({"own": "0::/seen/only/from/the/host\n", "cpu.max": "400000 100000\n"}, 4),
        ({"own": "3:cpuset:/\n2:cpu,cpuacct:/a\n", "cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "1"}, 5),
        ({"own": "2:cpu:/\n", "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 32),
    ],
)
def test_cores_follow_the_least_quota(monkeypatch, files, cores):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(parallel, "_CGROUPS", Path())
    monkeypatch.setattr(parallel, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(parallel, "_cpu_quota", parallel._cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(32))
    assert parallel.usable_cores() == cores


def test_with_no_thread_the_caller_does_the_work(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(parallel.in_threads(abs, range(40), 3)) == list(ahead(range(40))) == list(range(40))


def test_an_error_on_a_thread_stops_the_long_calls():
    stopping = threading.Event()
    with pytest.raises(ZeroDivisionError):
        list(parallel.in_threads(lambda n: stopping.wait() if n else time.sleep(0.01) or 1 / n, range(2), 2, stopping))
    assert stopping.is_set()

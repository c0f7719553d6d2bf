"""The library leaves its host's modules, settings, threads and child processes as it found them."""

import subprocess
import sys
from pathlib import Path

from tests.bundles import export, refused, stored_bytes
from tools.run_builder import example

PRELUDE = """
import gc, multiprocessing, signal, threading, time
import evibag
ANYONE = evibag.Trust.of(unauthenticated=True)
"""


def script(text):
    Path("job.py").write_text(PRELUDE + text)
    done = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_the_host_may_have_modules_named_like_our_folders(run):
    for name in ("pipeline", "stages", "bundle", "cas"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module ran')")
    script("evibag.verify(evibag.export('run', 'out.tar', ANYONE).path, ANYONE)")


def test_a_first_export_leaves_no_process_or_setting_and_later_ones_give_its_bytes(run):
    script("""
import os, sys

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
before = gc.get_threshold()
first = evibag.export("run", "first.tar", ANYONE, store="first")
assert sys.platform != "linux" or "raes_contracts" not in sys.modules
assert (gc.get_threshold(), threading.active_count(), "numpy" in sys.modules) == (before, 1, False)
try:
    raise SystemExit(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    pass
assert evibag.export("run", "second.tar", ANYONE, store="second").digest == first.digest
assert "raes_contracts" in sys.modules
""")


def test_an_export_works_in_a_worker_that_may_have_no_children(run):
    script("""
if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(evibag.export, ("run", "out.tar", ANYONE))
    evibag.verify("out.tar", ANYONE)
""")


def test_a_study_works_in_a_worker_that_may_have_no_children(tmp_path):
    for name in "ab":
        example(tmp_path / "runs" / name, withheld=name == "a")
    script("""
def work():
    evibag.study("runs", "out.tar", ANYONE, withheld="omit", jobs=2)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(work)
evibag.verify("out.tar", ANYONE)
""")


def test_a_batch_beside_arrows_threads_forks_nothing_and_needs_no_main_guard(tmp_path):
    for name in "ab":
        example(tmp_path / "runs" / name, withheld=name == "a")
    script("""
import io, os, pyarrow.json
pyarrow.json.read_json(io.BytesIO(b'{"a":1}'))
del os.fork
assert not evibag.export_many("runs", "out", ANYONE, withheld="omit", jobs=2).failures
""")


def test_export_and_verify_work_where_no_process_or_thread_can_start(builder):
    builder.record(b"large" * 3_000_000)
    run = builder.seal()
    script(f"""
import errno, os

def no_fork(): raise OSError(errno.EAGAIN, "Try again")
def no_thread(thread): raise RuntimeError("can't start new thread")

os.fork, threading.Thread.start = no_fork, no_thread
evibag.verify(evibag.export({str(run.path)!r}, "out.tar", ANYONE, projections="parquet").path, ANYONE)
""")


def test_a_batch_spares_a_child_that_its_caller_starts_meanwhile(tmp_path):
    for name in "ab":
        example(tmp_path / "runs" / name, withheld=name == "a")
    script("""
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(100,), daemon=True)
    start = lambda *_: child.pid or child.start()
    assert not evibag.export_many("runs", "out", ANYONE, withheld="omit", jobs=2, progress=start).failures
    assert multiprocessing.active_children() == [child]
    assert threading.active_count() == 1
""")


def test_exports_side_by_side_change_no_setting_even_for_a_moment(run):
    script("""
import pydantic

def settings():
    return dict(pydantic.BaseModel.model_config), gc.isenabled(), gc.get_threshold(), signal.getsignal(signal.SIGINT)

before, done = settings(), []
work = lambda n: done.append(evibag.export("run", f"{n}.tar", ANYONE, store=f"store-{n}", projections="jsonl,ocsf"))
threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
for thread in threads:
    thread.start()
while threading.active_count() > 1:
    assert settings() == before
    time.sleep(0.01)
assert len(done) == 3 and settings() == before
""")


def test_a_refused_export_keeps_the_store_under_its_cap(run, monkeypatch):
    monkeypatch.setenv("EVIBAG_STORE_CAP", "10KiB")
    with refused("strict.limitation"):
        export(run, strict=True)
    assert len(stored_bytes()) < 11_000

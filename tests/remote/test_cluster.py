"""A real Dask scheduler on loopback, which lacks evibag and at first has no workers."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import evibag

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def start():
    with ExitStack() as running:

        def process(line, **options):
            started = running.enter_context(subprocess.Popen([sys.executable, *line], text=True, **options))
            running.callback(started.kill)
            return started

        yield process


def dask(start, role, *flags, has_evibag):
    program = f"from distributed.cli.dask_{role} import main; main()"
    if not has_evibag:
        program = f"import sys; sys.modules['evibag'] = None; {program}"
    return start(["-c", program, *_LOOPBACK, "--scheduler-file", "dask.json", *flags], stderr=subprocess.DEVNULL)


def test_each_lack_is_blamed_on_what_lacks_it(start, run, key):
    scheduler = dask(start, "scheduler", "--port", "0", has_evibag=False)
    while not (Path("dask.json").exists() and Path("dask.json").read_text().endswith("}")):
        assert scheduler.poll() is None
        time.sleep(0.05)
    line = ["-m", "evibag", "export", "run", "-o", "out/", "--pin", run.pin, "--key", "key"]
    line += ["--scheduler", json.loads(Path("dask.json").read_text())["address"]]

    def waiting_export():
        export = start(line, stderr=subprocess.PIPE)
        assert "has no workers" in export.stderr.readline()
        return export

    export = waiting_export()
    worker = dask(start, "worker", "--no-nanny", has_evibag=False)
    assert "A Dask worker cannot import evibag" in export.communicate(timeout=60)[1]
    worker.kill()

    export = waiting_export()
    worker = dask(start, "worker", "--no-nanny", has_evibag=True)
    assert export.wait(60) == 0
    (made,) = Path("out").iterdir()
    assert evibag.verify(made, evibag.Trust.of(keys="key.pub")).signers == (key.fingerprint,)
    worker.kill()

    export = waiting_export()
    scheduler.kill()
    said = export.communicate(timeout=60)[1]
    assert "The Dask scheduler was lost" in said and export.returncode == 4

import gc
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import evibag
from evibag.cli.main import main
from tools.run_builder import RunBuilder, example

REPO = Path(__file__).resolve().parents[1]
SHARED_RUNS = REPO.parent / "shared" / "runs"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# CI sets this. It adds the slowest tests, and makes a missing program a failure.
EVERYTHING = bool(os.environ.get("EVIBAG_TEST_EVERYTHING"))
thorough = pytest.mark.skipif(not EVERYTHING, reason="slow; EVIBAG_TEST_EVERYTHING=1 runs it")

# With RAES loaded, each full collection takes a tenth of a second.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="Rewrite the golden roots.")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Each test works in a folder of its own, with a store of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVIBAG_STORE", str(tmp_path / "store"))
    for name in ("EVIBAG_STORE_CAP", "EVIBAG_DEBUG", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Run the command in this process, and check its exit code."""

    def run(*arguments, code=0):
        capfd.readouterr()
        outcome = Outcome(main([str(argument) for argument in arguments]), *capfd.readouterr())
        assert code in (None, outcome.code), outcome
        assert "error[internal]" not in outcome.err, outcome
        return outcome

    return run


@pytest.fixture
def command():
    """Run the command in a process of its own, and check its exit code."""

    def run(*arguments, code=0, env=None, **options):
        line = [sys.executable, "-m", "evibag", *map(str, arguments)]
        done = subprocess.run(
            line, capture_output=True, text=True, env=os.environ | (env or {}), timeout=120, **options
        )
        outcome = Outcome(done.returncode, done.stdout, done.stderr)
        assert code in (None, outcome.code), outcome
        assert "Traceback" not in outcome.err, outcome
        return outcome

    return run


@pytest.fixture
def builder(tmp_path):
    return RunBuilder(tmp_path / "run")


@pytest.fixture
def run(tmp_path):
    """The example run, at `run`."""
    return example(tmp_path / "run")


@pytest.fixture
def key():
    """A key pair, at `key` and `key.pub`."""
    return evibag.keygen("key")


@pytest.fixture
def bundle(run, key):
    """The example run, exported and signed, at `bundle.tar`."""
    return evibag.export(run.path, "bundle.tar", evibag.Trust.of(pin=run.pin), projections="jsonl", key="key")


@pytest.fixture
def shared_run(tmp_path):
    """Copy one of the runs that other tools wrote."""

    def copy(name):
        if not SHARED_RUNS.is_dir():
            pytest.skip("../shared/runs is not here")
        path = tmp_path / name
        shutil.copytree(next((SHARED_RUNS / name).iterdir()), path, copy_function=shutil.copyfile)
        for folder in (path, *filter(Path.is_dir, path.rglob("*"))):
            folder.chmod(0o755)
        return path

    return copy


@pytest.fixture(scope="session")
def program():
    """Find another program. CI installs them all, so there its absence is a failure and not a skip."""

    def find(name):
        path = shutil.which(name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        if path is None:
            (pytest.fail if EVERYTHING else pytest.skip)(f"{name} is not installed")
        return path

    return find


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers on loopback, each with its own store and working folder."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        str(tmp_path / "scheduler.json"),
    ]
    processes = [
        subprocess.Popen([sys.executable, "-m", "distributed.cli.dask_scheduler", "--port", "0", *common], **quiet)
    ]
    for number in (1, 2):
        os.mkdir(home := tmp_path / f"worker-{number}")
        line = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            "--nthreads",
            "1",
            "--no-nanny",
            "--local-directory",
            ".",
            *common,
        ]
        processes.append(
            subprocess.Popen(line, cwd=home, env=os.environ | {"EVIBAG_STORE": str(home / "store")}, **quiet)
        )
    try:
        wait_until(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
        yield json.loads(Path("scheduler.json").read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()

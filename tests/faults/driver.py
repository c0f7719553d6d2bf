"""Stops export, sign, unpack, gc, study and deposit at each of their steps in turn, and checks what is left.

    python -m tests.faults.driver EMPTY_FOLDER kill|full|interrupt [STRIDE]

A step is any call that opens, writes, syncs, links, renames or removes. Each attempt is a forked
process that is sent SIGKILL, gets ENOSPC, or is sent SIGINT at its Nth step. Afterwards the source
must be untouched, the destination whole or absent, and the next run right, with no litter left.
Prints how many points each command had.
"""

import errno
import gc
import json
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import evibag
from evibag.cli.main import main
from tests.bundles import snapshot
from tools.run_builder import RunBuilder

CHANGES = ("write", "fsync", "link", "rename", "replace", "mkdir")
SECRET = b"the gate code is 4417"
OTHER_STEPS = ("open", "unlink", "rmdir", "fchmod", "utime")


def attempt(arguments, fault=None, at=0):
    """Run the command in a fork. Return its exit code, or None if it finished before the step came."""
    if not (child := os.fork()):
        steps, log = count(1), os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1), os.dup2(log, 2)

        def faulty(real):
            def step(*given, **options):
                if (number := next(steps)) == at or (fault == "full" and number > at):
                    if fault == "full":
                        raise OSError(errno.ENOSPC, "No space left on device", "/a/path/that/nobody/typed")
                    if real.__name__ == "write":
                        real(given[0], given[1][: len(given[1]) // 2])
                    signal.raise_signal(signal.SIGKILL if fault == "kill" else signal.SIGINT)
                return real(*given, **options)

            return step

        for name in {"full": CHANGES, None: ()}.get(fault, CHANGES + OTHER_STEPS):
            setattr(os, name, faulty(getattr(os, name)))
        code = main(arguments)
        sys.stdout.flush()
        os._exit(99 if fault and next(steps) <= at else code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return None if code == 99 else code


def contents(folder):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def result():
    path = Path("out/result")
    if path.is_dir():
        return contents(path)
    return path.read_bytes() if path.exists() else None


def reset(store):
    for folder in ("out", "store"):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir("out")
    if store:
        shutil.copytree(store, "store")


def sweep(arguments, fault, stride, store=None, recovery=None):
    reset(store)
    assert attempt(recovery or arguments) == 0, Path("log").read_text()
    right, source = result(), snapshot("run")
    for points, at in enumerate(count(1, stride)):
        reset(store)
        if (code := attempt(arguments, fault, at)) is None:
            return points
        said, where = Path("log").read_text(), (arguments[0], fault, at)
        assert code == {"kill": -signal.SIGKILL, "full": 4, "interrupt": 130}[fault], (where, code, said)
        assert fault != "full" or "io.disk-full" in said, (where, said)
        assert "Traceback" not in said and "nobody" not in said, (where, said)
        assert snapshot("run") == source, where
        if "omit" in arguments:
            assert not any(SECRET in data for folder in ("out", "store") for data in contents(folder).values()), where
        assert (found := result()) in (None, right), where
        # A folder that was finished is not unpacked again.
        assert attempt(recovery or arguments) == (1 if isinstance(found, dict) else 0), (where, Path("log").read_text())
        assert result() == right, where
        assert [*Path("out").glob(".*"), *Path("store").glob("work/*")] == [], where
    return None


def run(fault, stride):
    os.environ["EVIBAG_STORE"] = "store"
    builder = RunBuilder(Path("run"))
    for content in (b"small", b"large" * 20_000):
        builder.record(content)
    pin = builder.seal().pin
    evibag.keygen("key")
    root = evibag.export("run", "bundle.tar", evibag.Trust.of(pin=pin), projections="jsonl", store="warm").root
    evibag.sign("bundle.tar", "signed.tar", evibag.Trust.of(pin=root), "key")  # Loads what each fork would.
    hiding = RunBuilder(Path("hiding"), "harbour-02")
    hiding.record(b"shown")
    hiding.record(SECRET, redaction_state="withheld")
    pins = ["--pin", pin, "--pin", hiding.seal().pin]
    trust = evibag.Trust.of(pin=pins[1::2])
    evibag.study(["run", "hiding"], "study.tar", trust, withheld="include", key="key", jobs=1, store="another")
    gc.freeze()
    # A study has three times the steps of an export, so a sample of them is taken more thinly.
    thinner = 1 if stride == 1 else 3 * stride
    smaller = ["-o", "out/result", "--withheld", "omit", "--key", "key", "--jobs", "1"]
    every_class = ["--publish", "withheld", "--publish", "internal"]
    export = ["export", "run", "-o", "out/result", "--pin", pin, "-p", "jsonl", "--key", "key", "--jobs", "1"]
    return {
        "export": sweep(export, fault, stride),
        "sign": sweep(["sign", "bundle.tar", "-o", "out/result", "--pin", root, "--key", "key"], fault, min(stride, 3)),
        "unpack": sweep(["unpack", "bundle.tar", "out/result", "--pin", root], fault, stride),
        "gc": sweep(["store", "gc", "--all"], fault, stride, store="warm", recovery=export),
        "omitting": sweep(["export", "hiding", *pins, *smaller], fault, stride),
        "study": sweep(["study", "run", "hiding", *pins, *smaller], fault, thinner),
        "edition": sweep(["study", "study.tar", "--trust", "key.pub", *smaller], fault, thinner),
        "deposit": sweep(["deposit", "study.tar", "out/result", "--trust", "key.pub", *every_class], fault, stride),
    }


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    print(json.dumps(run(sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 1)))

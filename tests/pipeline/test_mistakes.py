"""Ordinary slips at the command line, each answered with its cause."""

import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("export run -o new.tar.zst --unauthenticated", 2, "--compress zstd"),
        ("export run -o new.zip --unauthenticated", 2, "not be the .zip file"),
        ("export run -o - --unauthenticated", 2, "standard output"),
        ("export run/seal.json -o new.tar --unauthenticated", 2, "the run's folder"),
        ("export run -o bundle.tar --pin PIN -p jsonl", 1, "already holds this root, with other signatures"),
        ("export run -o bundle.tar --pin PIN", 1, "with other content"),
        ("verify key.pub --trust bundle.tar", 2, "too large to be a key"),
        ("verify bundle.tar --pin key.pub", 2, "--pin-file"),
        ("verify run --trust key.pub", 1, "'run' holds no bundle.json"),
        ("unpack bag bundle.tar --trust key.pub", 2, "There is no file 'bag'"),
        ("store gc --forget 0123456789", 2, "store ls"),
        ("exprot", 2, "export"),
    ],
)
def test_a_slip(bundle, run, cli, line, code, words):
    before = sorted(os.listdir())
    outcome = cli(*line.replace("PIN", run.pin).split(), "--json", code=code)
    assert words in outcome.err
    assert set(outcome.json["error"]) == {"code", "message", "hint"}
    assert sorted(os.listdir()) == before


def test_a_closed_pipe_is_not_a_failed_verification(bundle):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "evibag", "verify", "bundle.tar", "--pin", bundle.root],
        stdout=writer,
        stderr=subprocess.PIPE,
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("ignored", [False, True], ids=["at a terminal", "under nohup"])
def test_a_hang_up_cleans_up_unless_it_is_ignored(bundle, ignored):
    os.mkdir("out")
    os.mkfifo("slow.tar")
    line = [sys.executable, "-m", "evibag", "unpack", "slow.tar", "out/bag", "--unauthenticated"]
    start = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_IGN if ignored else signal.SIG_DFL)
    with subprocess.Popen(line, preexec_fn=start) as process, open("slow.tar", "wb") as pipe:
        process.send_signal(signal.SIGHUP)
        if ignored:
            pipe.write(Path("bundle.tar").read_bytes())
    assert (process.returncode, os.listdir("out")) == ((0, ["bag"]) if ignored else (130, []))


def test_a_closed_standard_output_is_no_failure():
    done = subprocess.run(["sh", "-c", f"'{sys.executable}' -m evibag keygen lab >&-"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and Path("lab.pub").exists()

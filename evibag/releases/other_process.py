"""Calling one of our functions in a process that has other releases. The process never outlives the call."""

from __future__ import annotations

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from evibag.bundle.codes import Code
from evibag.bundle.report.words import releases_in_words
from evibag.cas.base.errors import EvibagError, unforeseen
from evibag.cas.base.streams import Progress
from evibag.releases import fetching

Value = TypeVar("Value")
_CALL, _OUTCOME = "call.pickle", "outcome.pickle"


def call_under(wanted: fetching.Releases, call: Callable[[], Value], folder: Path, progress: Progress) -> Value:
    """`folder` is private to this user. The two processes exchange pickles there, which leaves stdin to the call."""
    progress(f"Fetching {releases_in_words(wanted)}", 0, None)
    environment = fetching.environment_with(wanted)
    progress(f"Running under {releases_in_words(wanted)}", 0, None)
    (folder / _CALL).write_bytes(pickle.dumps((wanted, call)))
    # A shell's `<(...)` names a descriptor that was inherited.
    process = subprocess.Popen([sys.executable, "-m", __name__, folder], env=environment, close_fds=False)
    try:
        process.wait()
    finally:
        process.terminate()
        process.wait()
    if process.returncode:
        raise Code.RELEASES_UNAVAILABLE(
            f"The process with {releases_in_words(wanted)} ended with status {process.returncode}.",
            "It may have run out of memory, or those releases may not run on this Python.",
        )
    outcome = pickle.loads((folder / _OUTCOME).read_bytes())
    if isinstance(outcome, EvibagError):
        raise outcome
    return cast(Value, outcome)


def _outcome(folder: Path) -> object:
    try:
        wanted, call = pickle.loads((folder / _CALL).read_bytes())
        return fetching.not_in_effect(wanted) if fetching.not_installed(wanted) else call()
    except EvibagError as error:
        return error
    except Exception as error:
        return unforeseen(error)


def _serve(folder: Path) -> int:
    # A terminal signals both processes. This one waits to be told, so that it is not stopped again as it tidies up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        (folder / _OUTCOME).write_bytes(pickle.dumps(_outcome(folder)))
    except (KeyboardInterrupt, OSError):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_serve(Path(sys.argv[1])))

"""Calling a function in a process that has other releases of RAES and pyarrow."""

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
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.parallel import caught
from evibag.cas.base.streams import Progress
from evibag.releases.fetching import Releases, environment_with, not_in_effect, not_installed

Value = TypeVar("Value")

_CALL, _OUTCOME = "call.pickle", "outcome.pickle"


def call_under(wanted: Releases, call: Callable[[], Value], folder: Path, progress: Progress) -> Value:
    """Return `call()`, as run in a process that has the `wanted` releases, or raise the `EvibagError` that it raised.

    The call and its outcome pass as pickles in `folder`, which must be private to this user. Stdin is left to the call.
    """
    progress(f"Fetching {releases_in_words(wanted)}", 0, None)
    environment = environment_with(wanted)
    progress(f"Running under {releases_in_words(wanted)}", 0, None)
    (folder / _CALL).write_bytes(pickle.dumps((wanted, call)))
    # The child keeps our descriptors, since a path from a shell's `<(...)` names one.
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


def _make_call(folder: Path) -> object:
    """In the child: make the call that is in `folder`, if the fetched releases are the ones in use."""
    wanted, call = pickle.loads((folder / _CALL).read_bytes())
    return not_in_effect(wanted) if not_installed(wanted) else call()


def _serve(folder: Path) -> int:
    """In the child: write the call's outcome to `folder`, and return the exit status."""
    # A terminal signals both processes. The child obeys only the parent's SIGTERM, so its clean-up is not interrupted.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        (folder / _OUTCOME).write_bytes(pickle.dumps(caught(lambda: _make_call(folder))))
    except (KeyboardInterrupt, OSError):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_serve(Path(sys.argv[1])))

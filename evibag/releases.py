"""Fetching other releases of RAES and pyarrow with pip, and calling a function in a process that has them.

Only this module chooses what is fetched: one of two libraries, at a plain release number in the supported range, as
wheels, from the index that pip is set to use. They go into a cache, never into the running environment. No module is
imported from the working folder, and pip's output is never repeated, since it may quote an index's credentials.
"""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

import platformdirs

from evibag.bundle.codes import Code
from evibag.bundle.report.words import releases_in_words
from evibag.cas.base.errors import EvibagError, attempting, shown
from evibag.cas.base.parallel import caught
from evibag.cas.base.streams import Progress
from evibag.pipeline.stage_keys import release_of

Releases = Mapping[str, str]
Value = TypeVar("Value")

SUPPORTED = {"raes": 2, "pyarrow": 22}
"""The libraries that may shape a bundle, and the lowest major release of each. No release is too new."""

_PLAIN = re.compile(r"(0|[1-9][0-9]{0,3})(\.(0|[1-9][0-9]{0,3})){2}")
_CALL, _OUTCOME = "call.pickle", "outcome.pickle"
_RESTARTED = "EVIBAG_RELEASES_FETCHED"
"""Set in a process that was given fetched releases, so that it never starts a further one."""


def is_plain(release: str) -> bool:
    """True for a release number of three parts and no suffix, such as `3.3.0`."""
    return bool(_PLAIN.fullmatch(release))


def is_supported(library: str, release: str) -> bool:
    """True if evibag can fetch this release of the library and run under it."""
    return library in SUPPORTED and is_plain(release) and int(release.partition(".")[0]) >= SUPPORTED[library]


def range_in_words(library: str) -> str:
    """Describe the library's supported releases, for a message."""
    return f"from {SUPPORTED[library]}.0.0 on"


def not_installed(releases: Releases) -> dict[str, str]:
    """Return the RAES and pyarrow entries of `releases` that differ from this process's releases."""
    return {name: releases[name] for name in SUPPORTED if name in releases and releases[name] != release_of(name)}


def unsupported(releases: Releases) -> EvibagError | None:
    """Return the error for the first of `releases` that evibag does not fetch, if there is one."""
    for library, release in releases.items():
        if not is_supported(library, release):
            return Code.RELEASES_UNAVAILABLE(
                f"{library} {shown(release)} is not a release that this evibag fetches: those are plain numbers "
                f"{range_in_words(library)}.",
                f"Install that {library} yourself in an environment of its own, with an evibag that supports it.",
            )
    return None


def _cache_folder(releases: Releases) -> Path:
    """Return the folder for these releases under this Python. Code is run from it, so the cache must be private."""
    cache = None
    with suppress(RuntimeError):  # There is no home folder.
        cache = platformdirs.user_cache_path("evibag-releases")
    if cache and cache.is_absolute():
        with attempting(f"create {shown(cache)}"):
            cache.mkdir(0o700, parents=True, exist_ok=True)
            status = cache.stat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
            names = [f"{library}-{release}" for library, release in sorted(releases.items())]
            return cache / "-".join([*names, sys.implementation.cache_tag + sys.abiflags, sysconfig.get_platform()])
    raise Code.RELEASES_UNAVAILABLE(
        f"Fetched releases need a cache that only you can write to, and {shown(cache or '~/.cache')} is not one.",
        "Set XDG_CACHE_HOME to the absolute path of a folder of your own.",
    )


def _install(releases: Releases, target: Path, environment: dict[str, str]) -> None:
    """Have pip install the releases and their dependencies into the folder `target`."""
    wanted = [f"{library}=={release}" for library, release in releases.items()]
    flags = ["--only-binary", ":all:", "--no-user", "--no-compile", "--no-input", "--disable-pip-version-check"]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "install", "--target", str(target), *flags, *wanted],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        # That setting protects the running environment, which --target leaves alone.
        env=environment | {"PIP_REQUIRE_VIRTUALENV": "0"},
    )
    if done.returncode:
        raise Code.RELEASES_UNAVAILABLE(
            f"pip could not fetch {releases_in_words(releases)}. Most often the package index cannot be reached, "
            f"or offers no wheel of it, or of something that it needs, for Python {sysconfig.get_python_version()}.",
            "Check the release, the network and the index that pip is set to use. "
            f"This shows pip's own answer: pip install --dry-run --only-binary :all: {' '.join(wanted)}",
        )


def _fetch(releases: Releases, environment: dict[str, str]) -> Path:
    """Return the cache folder that holds the releases. It appears by a rename, so it is never half filled."""
    folder = _cache_folder(releases)
    if not folder.is_dir():
        with attempting(f"fill {shown(folder)}"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _install(releases, target := Path(scratch, "packages"), environment)
            try:
                target.rename(folder)
            except OSError:
                if not folder.is_dir():  # If it is there, another process fetched the same releases meanwhile.
                    raise
    return folder


def environment_with(releases: Releases) -> dict[str, str]:
    """Fetch the releases, and return environment variables with which `sys.executable` imports them.

    It finds all other modules where this process does, but none in the working folder, which a sender may have filled.
    """
    if error := unsupported(releases):
        raise error
    if os.environ.get(_RESTARTED):
        raise _not_in_effect(releases)
    working, ours = Path.cwd(), Path(__file__).parents[1]
    searched = [str(path) for path in map(Path.absolute, map(Path, sys.path)) if path != working or path == ours]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(searched), "PYTHONSAFEPATH": "1"}
    fetched = _fetch(releases, environment)
    return environment | {"PYTHONPATH": os.pathsep.join([str(fetched), *searched]), _RESTARTED: "1"}


def _not_in_effect(releases: Releases) -> EvibagError:
    """Return the error for a process that was started with fetched releases and still imports others."""
    return Code.RELEASES_UNAVAILABLE(
        f"{releases_in_words(releases)} was fetched, but Python finds another release in its place.",
        f"Delete {shown(_cache_folder(releases))} and try again, or install that release in an environment of its own.",
    )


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
    return _not_in_effect(wanted) if not_installed(wanted) else call()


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

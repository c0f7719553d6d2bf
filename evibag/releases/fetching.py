"""Fetching other releases of RAES and pyarrow with pip.

Only this module chooses what is fetched: one of two libraries, at a plain release number in the supported range, as
wheels, from the index that pip is set to use. They go into a cache, never into the running environment. No module is
imported from the working folder, and pip's output is never repeated, since it may quote an index's credentials.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from evibag.bundle.codes import Code
from evibag.bundle.report.words import releases_in_words
from evibag.cas.base.errors import EvibagError, attempting, shown
from evibag.pipeline.stage_keys import release_of

Releases = Mapping[str, str]

SUPPORTED = {"raes": 2, "pyarrow": 22}
"""The libraries that may shape a bundle, and the lowest major release of each. No release is too new."""

_PLAIN = re.compile(r"(0|[1-9][0-9]{0,3})(\.(0|[1-9][0-9]{0,3})){2}")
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
        raise not_in_effect(releases)
    working, ours = Path.cwd(), Path(__file__).parents[2]
    searched = [str(path) for path in map(Path.absolute, map(Path, sys.path)) if path != working or path == ours]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(searched), "PYTHONSAFEPATH": "1"}
    fetched = _fetch(releases, environment)
    return environment | {"PYTHONPATH": os.pathsep.join([str(fetched), *searched]), _RESTARTED: "1"}


def not_in_effect(releases: Releases) -> EvibagError:
    """Return the error for a process that was started with fetched releases and still imports others."""
    return Code.RELEASES_UNAVAILABLE(
        f"{releases_in_words(releases)} was fetched, but Python finds another release in its place.",
        f"Delete {shown(_cache_folder(releases))} and try again, or install that release in an environment of its own.",
    )

"""Other releases of RAES and pyarrow, laid over the installed ones for one process.

Only this module chooses what is fetched: one of two names, at a plain release in the supported range,
as wheels, from the user's own index. Nothing is installed into the running environment. The working
folder supplies neither a setting nor a module, and nothing that uv prints is repeated.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.report.words import releases_in_words
from evibag.cas.base.errors import EvibagError, attempting, shown
from evibag.pipeline.stage_keys import release_of
from evibag.releases import pip_settings

Releases = Mapping[str, str]

SUPPORTED = {"raes": 2, "pyarrow": 22}
"""The libraries that may shape a bundle, and the lowest major release of each. No release is too new."""

_PLAIN = re.compile(r"(0|[1-9][0-9]{0,3})(\.(0|[1-9][0-9]{0,3})){2}")
_LAID = "EVIBAG_RELEASES_LAID"
_LOCATE = """
import json, sys
from importlib.metadata import distribution
print(json.dumps([str(distribution(name).locate_file("")) for name in sys.argv[1:]]))
"""


def is_plain(release: str) -> bool:
    return bool(_PLAIN.fullmatch(release))


def is_supported(library: str, release: str) -> bool:
    return library in SUPPORTED and is_plain(release) and int(release.partition(".")[0]) >= SUPPORTED[library]


def range_in_words(library: str) -> str:
    return f"from {SUPPORTED[library]}.0.0 on"


def not_installed(releases: Releases) -> dict[str, str]:
    """Those of `releases` that can shape a bundle, and are not the ones in this process."""
    return {name: releases[name] for name in SUPPORTED if name in releases and releases[name] != release_of(name)}


def unsupported(releases: Releases) -> EvibagError | None:
    for library, release in releases.items():
        if not is_supported(library, release):
            return Code.RELEASES_UNAVAILABLE(
                f"{library} {shown(release)} is not a release that this evibag fetches: those are plain numbers "
                f"{range_in_words(library)}.",
                f"Install that {library} yourself in an environment of its own, with an evibag that supports it.",
            )
    return None


def _failure(releases: Releases, said: bytes) -> EvibagError:
    wanted = " ".join(f"{library}=={release}" for library, release in releases.items())
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    cause = (
        f"your package index offers no wheel of it, or of something that it needs, for {python}"
        if b"No solution found" in said
        else "your package index could not be reached, or uv could not install from it"
    )
    return Code.RELEASES_UNAVAILABLE(
        f"Could not fetch {releases_in_words(releases)}: {cause}.",
        "Check the release, the network and the index that pip or uv is set to use. "
        f"This shows the index's own answer: pip install --dry-run --only-binary :all: {wanted}",
    )


def _fetch(releases: Releases) -> list[str]:
    """Have uv put the releases and their dependencies in its cache, and return the folders that hold them."""
    uv = shutil.which("uv", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if uv is None:
        raise Code.RELEASES_UNAVAILABLE(
            f"Fetching {releases_in_words(releases)} needs uv, which is not installed.",
            "Install it, as the extra evibag[uv] does: pip install uv",
        )
    flags, environment = pip_settings.for_uv()
    line = [os.path.abspath(uv), "run", "--no-project", "--no-build", "--no-env-file", "--python", sys.executable]
    line += [*flags, *(f"--with={library}=={release}" for library, release in releases.items())]
    with attempting("start uv"):
        done = subprocess.run(
            [*line, "python", "-I", "-c", _LOCATE, *releases],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            # uv takes an index from any uv.toml in or above its working folder, which may have come with the bundle.
            cwd="/",
            # The files must outlast uv.
            env=environment | {"UV_NO_CACHE": "0"},
        )
    try:
        return list(dict.fromkeys(json.loads(done.stdout)))
    except ValueError:
        raise _failure(releases, done.stderr) from None


def environment_with(releases: Releases) -> dict[str, str]:
    """The environment in which `sys.executable` finds these releases, and all else where this process does."""
    if error := unsupported(releases):
        raise error
    if os.environ.get(_LAID):
        raise not_in_effect(releases)
    working, ours = Path.cwd(), Path(__file__).parents[2]
    searched = [str(path) for path in map(Path.absolute, map(Path, sys.path)) if path != working or path == ours]
    path = os.pathsep.join([*_fetch(releases), *searched])
    return os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1", _LAID: "1"}


def not_in_effect(releases: Releases) -> EvibagError:
    return Code.RELEASES_UNAVAILABLE(
        f"{releases_in_words(releases)} was fetched, but Python finds another release in its place.",
        "Run `uv cache clean` and try again, or install that release in an environment of its own.",
    )

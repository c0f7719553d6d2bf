"""Which files `--all` and `--add` choose. This is the only place where a run is ever scanned.

Every file that is met is either chosen or passed over for a stated reason. A stand-in for content that is kept
elsewhere is refused, since passing it over would drop evidence and signing it would vouch for none.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.seals.marker import LFS_POINTER
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.base.tree import COPY_HINT, Tree, is_relative_path
from evibag.stages.verify_seal.codes import SourceCode
from evibag.stages.verify_seal.run_archive import RunArchive
from evibag.stages.verify_seal.run_files import RunFiles, is_file, read_list

LINK, SECRET, OUTSIDE = "link", "secret", "outside-the-run"

_POINTER_BYTES = range(60, 1024)
_LFS = re.compile(re.escape(LFS_POINTER) + rb"\S*\r?\n(?:.*\n)*?oid sha256:")
_ANNEX = re.compile(rb"/annex/objects/\S+\s*\Z")


@dataclass
class Chosen:
    paths: set[str] = field(default_factory=set)
    passed_over: dict[str, str] = field(default_factory=dict)
    """Each with a word for its reason: one of those above, or the kind of tool that it belongs to."""


def _exists(files: RunFiles, path: str) -> bool:
    if not is_relative_path(path):
        return False
    return bool(files.status(path)) if isinstance(files, Tree) else is_file(files, path) or any(files.walk(path))


def _inside(run: Path, files: RunFiles, given: str) -> str:
    """A path inside the run, typed relative to the run or, as a shell completes it, to the working folder."""
    name = os.path.normpath(given)
    if not _exists(files, name):
        folder, last = os.path.split(name)
        name = os.path.relpath(os.path.join(os.path.realpath(folder), last), os.path.realpath(run))
    if not _exists(files, name):
        raise CasCode.NOT_FOUND(f"There is no file {shown(given)} in the run.", "Give --add a path inside the run.")
    return name


def _scan(files: RunFiles, start: str, chosen: Chosen) -> None:
    for path, regular in files.walk(start):
        if tool := tool_of(path):
            chosen.passed_over[path] = tool
        elif not regular:
            if isinstance(files, Tree) and files.is_annexed(path):
                raise files.link_refusal(path)
            chosen.passed_over[path] = LINK
        elif is_relative_path(path):
            chosen.paths.add(path)
        else:
            raise Code.SOURCE_NAME(f"{shown(path)} has a name that a seal cannot hold.")


def choose(run: Path, files: RunFiles, add: Iterable[str], everything: bool) -> Chosen:
    """A file that `add` names is chosen whatever it is. A folder is scanned."""
    chosen = Chosen()
    for start in [_inside(run, files, given) for given in add]:
        if is_file(files, start):
            chosen.paths.add(start)
        else:
            _scan(files, start, chosen)
    if everything:
        _scan(files, "", chosen)
        if isinstance(files, RunArchive):
            chosen.passed_over |= {f"../{name}": tool_of(name) or OUTSIDE for name in files.outside}
    if not chosen.paths and LINK in chosen.passed_over.values():
        raise CasCode.NOT_REGULAR(f"Every file chosen in {shown(run)} is a link or a special file.", COPY_HINT)
    return chosen


def refuse_stand_in(files: RunFiles, path: str, size: int) -> None:
    data = (read_list(files, path) if size in _POINTER_BYTES else None) or b""
    if _LFS.match(data):
        raise SourceCode.STAND_IN(f"{shown(path)} is a Git LFS pointer, and not the file that it stands for.")
    if _ANNEX.match(data):
        raise SourceCode.STAND_IN(
            f"{shown(path)} is a git-annex pointer, and not the file that it stands for.",
            "Run `git annex get`, and seal the run then.",
        )

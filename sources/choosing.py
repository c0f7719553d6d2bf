"""Which files `seal --all` and `seal --add` choose, and which stay unsealed. An export never lists a run's folders.

Every file that is met is either chosen or passed over for a stated reason. A Git LFS or git-annex pointer is refused,
since passing it over would drop evidence and signing it would vouch for none.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evibag.bundle.archive.accidents import ANNEX_POINTER
from evibag.bundle.codes import Code
from evibag.bundle.evidence.places import OCSF_PATH, tool_of
from evibag.bundle.seals.marker import LFS_POINTER
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.base.tree import COPY_HINT, Tree, is_relative_path
from evibag.sources.codes import SourceCode
from evibag.sources.run_archive import RunArchive
from evibag.sources.run_files import RunFiles, is_file, read_small_file

LINK, SECRET, OUTSIDE = "link", "secret", "outside-the-run"

_POINTER_BYTES = range(60, 1024)
_LFS = re.compile(re.escape(LFS_POINTER) + rb"\S*\r?\n(?:.*\n)*?oid sha256:")
_LOG_FOLDER = re.compile(f"(?:^|/){OCSF_PATH.partition('/')[0]}/", re.IGNORECASE)


@dataclass
class Chosen:
    """The paths in a run that are to be signed, and those that were passed over."""

    paths: set[str] = field(default_factory=set)
    passed_over: dict[str, str] = field(default_factory=dict)
    """The reason for each: `LINK`, `SECRET`, `OUTSIDE`, or the kind of tool that the file belongs to."""


def _exists(files: RunFiles, path: str) -> bool:
    """True if the run has a file or a folder at `path`."""
    if not is_relative_path(path):
        return False
    return bool(files.status(path)) if isinstance(files, Tree) else is_file(files, path) or any(files.walk(path))


def path_in(run: Path, files: RunFiles, given: str) -> str | None:
    """Return the path in the run that `given` names, or None if the run has no such file or folder.

    It may be typed relative to the run or, as a shell completes it, to the working folder.
    """
    name = os.path.normpath(given)
    if not _exists(files, name):
        folder, last = os.path.split(name)
        name = os.path.relpath(os.path.join(os.path.realpath(folder), last), os.path.realpath(run))
    return name if _exists(files, name) else None


def _scan(files: RunFiles, start: str, chosen: Chosen) -> None:
    """Add each file under the folder `start` to `chosen`. Links and other tools' files are passed over."""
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


def choose(run: Path, files: RunFiles, add: Iterable[str], everything: bool, *, if_present: bool) -> Chosen:
    """Choose the files that `add` names, those in the folders that it names, and with `everything` all files.

    A file that is named directly is never passed over here. With `if_present`, a path in `add` may be absent.
    """
    chosen = Chosen()
    for given in add:
        start = path_in(run, files, given)
        if start is None:
            if if_present:
                continue
            raise CasCode.NOT_FOUND(f"There is no file {shown(given)} in the run.", "Give --add a path inside the run.")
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


def _names_under(top: Path) -> Iterator[str]:
    """Yield the path of every file under `top`. A folder that cannot be listed is yielded too, ending in `/`."""
    pending = [b""]
    while pending:
        folder, names = pending.pop(), []
        try:
            with os.scandir(os.path.join(os.fsencode(top), folder)) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(folder + entry.name + b"/")
                    else:
                        names.append(folder + entry.name)
        except OSError:
            names.append(folder or b"./")
        yield from (name.decode("utf-8", "surrogateescape") for name in names)


def unsealed_files(run: Path, files: RunFiles, subjects: Iterable[str]) -> list[str]:
    """List the run's files that are not among `subjects`. Names that differ only in Unicode form count as the same."""
    names = set(files.members if isinstance(files, RunArchive) else _names_under(run))
    signed = set(subjects)
    respelled = {unicodedata.normalize("NFC", path) for path in signed - names}
    return sorted(path for path in names - signed if unicodedata.normalize("NFC", path) not in respelled)


def backend_logs(paths: Iterable[str]) -> list[str]:
    """Return those of `paths` that lie in the folder of the backend's OCSF log, with that log first."""
    logs = (path for path in paths if _LOG_FOLDER.search(path) and not tool_of(path))
    return sorted(logs, key=lambda path: (path != OCSF_PATH, path))


def refuse_pointer_file(files: RunFiles, path: str, size: int) -> None:
    """Refuse a file that is only a Git LFS or git-annex pointer to its content."""
    data = (read_small_file(files, path) if size in _POINTER_BYTES else None) or b""
    if _LFS.match(data):
        raise SourceCode.STAND_IN(f"{shown(path)} is a Git LFS pointer, and not the file that it stands for.")
    if ANNEX_POINTER.match(data):
        raise SourceCode.STAND_IN(
            f"{shown(path)} is a git-annex pointer, and not the file that it stands for.",
            "Run `git annex get`, and seal the run then.",
        )

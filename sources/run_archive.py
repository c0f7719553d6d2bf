"""Reading a run from a tar or tar.gz. It has the files that its folder had, and so gives the same root.

Nothing is extracted, and a member's name is only ever looked up. The whole archive is checked before its first
file is read, and no sooner, so that a warm export need not read it at all.
"""

from __future__ import annotations

import os
import posixpath
import re
import tarfile
import threading
import time
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Self

from evibag.bundle import paths
from evibag.bundle.archive.foreign_files import diagnose
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.seals.marker import INVENTORY_NAME, NAMES, folder_of_marker
from evibag.cas.base.arguments import open_named
from evibag.cas.base.errors import EvibagError, attempting, shown
from evibag.cas.base.tree import settled_signature
from evibag.sources.codes import SourceCode
from evibag.sources.tar_reading import TarMember, tar_members, tar_stream

_BUNDLE_FILES = (paths.BAGIT, "backend/run-manifest.json")
_RUN_FILES = (*NAMES, "manifest.json")
_FOLDER_WITH_A_CLASS = re.compile(r"(?:^|/)(?:evidence|evaluator)(?:/.*)?$", re.IGNORECASE)
_SIGN_FILES = "|".join(map(re.escape, (*NAMES, paths.BAGIT, "trial/record.json")))
_SIGN_OF_A_RUN = re.compile(f"(?:^|/)(?:evidence/(?:records|blobs)/|(?:{_SIGN_FILES})$)")


def _shared_folder(names: Collection[str]) -> str:
    """Return the deepest folder that holds all the members, as a prefix.

    It stays above `evidence/` and `evaluator/`, since those names decide the class of the files in them.
    """
    own = [name for name in names if not tool_of(name)] or list(names)
    folder = posixpath.commonprefix(own).rpartition("/")[0]
    if any(f"{folder}/{name}" in names for name in _RUN_FILES):
        return f"{folder}/"
    return posixpath.join(_FOLDER_WITH_A_CLASS.sub("", folder), "")


def _marked_folders(names: Collection[str]) -> Iterator[str]:
    """Yield, as a prefix, each folder that has a marker.

    Other programs write an `inventory.json` too, so that file counts only above an adapter's run record.
    """
    for name in names:
        folder, slash, last = name.rpartition("/")
        if last == NAMES[0]:
            yield folder + slash
        elif (above := folder_of_marker(name)) is not None:
            prefix = posixpath.join(above, "")
            if prefix + INVENTORY_NAME in names:
                yield prefix


def _run_folder(names: Collection[str], shared: str) -> str:
    """Return the run's folder: `shared`, unless that is no run and has one marked run somewhere inside it."""
    if f"{shared}manifest.json" in names or any(name.startswith(f"{shared}evidence/") for name in names):
        return shared
    marked = sorted(folder for folder in _marked_folders(names) if not tool_of(folder.removeprefix(shared)))
    if not marked:
        return shared
    if others := [folder for folder in marked if not folder.startswith(marked[0])]:
        raise SourceCode.SEVERAL_RUNS(f"The archive holds several runs: {shown(marked[0])} and {shown(others[0])}.")
    return marked[0]


def may_hold_a_run(path: Path) -> bool:
    """False only for a sound archive in which no member's name suggests a run or a bundle."""
    try:
        with open_named(path) as file:
            return any(_SIGN_OF_A_RUN.search(member.name) for member in tar_members(tar_stream(file.fileno())))
    except (EvibagError, OSError):
        return True


def foreign_may_hold_a_run(path: Path, *, if_unreadable: bool) -> bool:
    """True if a member's name suggests a run, in an archive that runs are not read from, such as a zip or tar.xz."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return any(map(_SIGN_OF_A_RUN.search, archive.namelist()))
        with tarfile.open(path, "r|*") as members:
            return any(_SIGN_OF_A_RUN.search(member.name) for member in members)
    except (OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile):
        return if_unreadable


class RunArchive:
    """An open archive of one run. Use it in a `with` block.

    With `salvage`, a damaged archive has the files that come before the damage. That is only for finding their classes.
    """

    def __init__(self, path: Path, *, salvage: bool = False) -> None:
        self._salvage = salvage
        now = time.time_ns()
        self._path = path
        self._file = open_named(path)
        self._stream = tar_stream(self._file.fileno())
        self._members: dict[str, TarMember] | None = None
        self.outside: list[str] = []
        """The names of the members that are outside the run's folder. It is filled when `members` is first used."""
        self._lock = threading.Lock()
        self.signature = settled_signature(os.fstat(self._file.fileno()), now)
        """The archive's size, times and inode, or None if it was modified too recently for those to show a change."""
        self.known_marker: tuple[str, bytes] | None = None
        """The marker's name and bytes, if the store remembers them for this signature."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()
        self._file.close()

    @property
    def members(self) -> Mapping[str, TarMember]:
        """The run's files, by their paths in the run. The first use reads and checks the whole archive."""
        with self._lock:
            if self._members is None:
                with attempting(f"read {shown(self._path)}"):
                    self._members = self._index()
            return self._members

    def _index(self) -> dict[str, TarMember]:
        """List the members, and keep those in the run's folder. Refuse a bundle that was archived again."""
        self._stream = tar_stream(self._file.fileno())  # An earlier pass may have ended in a refusal.
        found: dict[str, TarMember] = {}
        try:
            found.update((member.name, member) for member in tar_members(self._stream))
        except EvibagError:
            if not self._salvage:
                raise
            found = {name: each for name, each in found.items() if each.offset + each.size <= self._stream.position}
        shared = _shared_folder(found)
        if shared + NAMES[0] not in found and any(shared + name in found for name in _BUNDLE_FILES):
            raise diagnose(b"".join(self._stream.read(0, min(1 << 16, self._stream.position))))
        folder = _run_folder(found, shared)
        self.outside = [name for name in found if not name.startswith(folder)]
        return {name.removeprefix(folder): member for name, member in found.items() if name.startswith(folder)}

    def contents(self, member: TarMember) -> Iterator[bytes]:
        """Yield a member's bytes in chunks."""
        with attempting(f"read {shown(self._path)}"):
            yield from self._stream.read(member.offset, member.size)

    def walk(self, start: str = "") -> Iterator[tuple[str, bool]]:
        """Yield `(path, True)` for each file under the folder `start`, as `Tree.walk` does for a regular file."""
        prefix = posixpath.join(start, "")
        return ((name, True) for name in self.members if name.startswith(prefix))

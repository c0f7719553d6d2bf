"""Reading inside one folder without ever leaving it.

Every step is opened relative to the last one's descriptor and follows no link, so a path cannot
be swapped between its check and its use. Only regular files with a single name are opened,
unless the caller checks every byte and asks for links.
"""

from __future__ import annotations

import errno
import os
import posixpath
import re
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from evibag.cas.base.errors import CasCode, EvibagError, attempting, io_failure, shown

COPY_HINT = "Links in a run are never read. Copy it with `cp -RL RUN COPY`, which makes plain files, and use the copy."

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_ABSENT = (errno.ENOENT, errno.ENAMETOOLONG)
_OPEN_FOLDERS = 4
RACY_NS = 2_100_000_000  # The coarsest common file systems keep times to two seconds.
_SEGMENT = r"(?!\.\.?(?:/|$))[^/\\\x00-\x1f\x7f\ud800-\udfff]++"
_RELATIVE = re.compile(f"{_SEGMENT}(?:/{_SEGMENT}){{0,63}}")


def is_relative_path(path: str) -> bool:
    """True for a normalized relative POSIX path of at most 64 steps and 4,096 characters."""
    return len(path) <= 4096 and _RELATIVE.fullmatch(path) is not None


def signature_of(status: os.stat_result) -> str:
    """Return the file metadata that changes when a file does."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {status.st_nlink}"


def settled_signature(status: os.stat_result, opened_at: int) -> str | None:
    """Return a file's signature, or None if it was changed so recently that another change might not show in it."""
    since = opened_at - RACY_NS
    return None if status.st_mtime_ns > since or status.st_ctime_ns > since else signature_of(status)


def _encoded(name: str) -> bytes:
    # Sealed names are UTF-8 whatever the locale is.
    return name.encode("utf-8", "surrogateescape")


def _linked_file(parent: int | None, name: str | bytes) -> os.stat_result | None:
    """Return the status of the regular file that a name leads to, if it leads to one."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(name, dir_fd=parent)).st_mode):
            return status
    return None


class Tree:
    """A folder that the user named. Paths given to it must pass `is_relative_path`.

    With `links`, a hard link, or a symbolic link to a regular file, counts as that file. A link to a folder never does.
    """

    def __init__(self, root: Path, *, links: bool = False) -> None:
        self._links = links
        with attempting(f"open {shown(root)}"):
            try:
                self._root = os.open(root, _FOLDER)
            except (FileNotFoundError, NotADirectoryError):
                raise CasCode.NOT_FOUND(f"There is no folder {shown(root)}.") from None
        self._folders: dict[str, int] = {}
        self._lock = threading.Lock()  # A folder's descriptor may be closed by the next look-up.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in (self._root, *self._folders.values()):
            os.close(descriptor)

    def open(self, path: str) -> tuple[int, os.stat_result] | None:
        """Return a descriptor, which the caller closes, and its status; None if no file is there."""
        folder, _, name = path.rpartition("/")
        try:
            with self._lock:
                if (parent := self._folder(folder)) is None:
                    return None
                follow = self._links and _linked_file(parent, _encoded(name))
                descriptor = os.open(_encoded(name), _FILE & ~os.O_NOFOLLOW if follow else _FILE, dir_fd=parent)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            if error.errno == errno.ELOOP:
                raise self.link_refusal(path) from None
            if error.errno == errno.ENXIO:
                raise CasCode.NOT_REGULAR(f"{shown(path)} is a special file.") from None
            raise io_failure(error, f"open {shown(path)}") from None
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and (self._links or status.st_nlink <= 1):
            return descriptor, status
        os.close(descriptor)
        if stat.S_ISDIR(status.st_mode):
            return None
        if stat.S_ISREG(status.st_mode):
            raise CasCode.NOT_REGULAR(f"{shown(path)} is a hard link, as snapshots and `cp -l` make them.", COPY_HINT)
        raise CasCode.NOT_REGULAR(f"{shown(path)} is a special file.")

    def link_refusal(self, path: str) -> EvibagError:
        """Return the error for a symbolic link at `path`, with the remedy that fits it."""
        if self._links:
            return CasCode.NOT_REGULAR(
                f"{shown(path)} is a symbolic link that leads to no regular file.",
                "Run `git annex get`." if self.is_annexed(path) else "Copy the folder from its source with `cp -RL`.",
            )
        if self.is_annexed(path):
            return CasCode.NOT_REGULAR(
                f"{shown(path)} is a symbolic link, as git-annex and DataLad leave every file.",
                f"Fetch the content with `git annex get`. {COPY_HINT}",
            )
        return CasCode.NOT_REGULAR(f"{shown(path)} is a symbolic link.", COPY_HINT)

    def is_annexed(self, path: str) -> bool:
        """True if `path` is a link that git-annex left in place of a file."""
        with suppress(OSError):
            return b"annex/objects/" in os.readlink(_encoded(path), dir_fd=self._root)
        return False

    def status(self, path: str) -> os.stat_result | None:
        """Return the status of whatever is at `path`, a link included; None if nothing is."""
        folder, _, name = path.rpartition("/")
        try:
            with self._lock:
                if (parent := self._folder(folder)) is None:
                    return None
                linked = _linked_file(parent, _encoded(name)) if self._links else None
                return linked or os.stat(_encoded(name), dir_fd=parent, follow_symlinks=False)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise io_failure(error, f"look for {shown(path)}") from None

    def walk(self, start: str = "", *, enter: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, bool]]:
        """Yield the path of everything but folders under `start`, and whether it is a regular file.

        A folder that `enter` rejects is yielded as if it were a file.
        """
        pending = [start]
        while pending:
            folder = pending.pop()
            with self._lock, attempting(f"list {shown(folder or '.')}"):
                descriptor = self._folder(folder)
                entries = [] if descriptor is None else list(os.scandir(descriptor))
                kinds = [(e.name, e.is_dir(follow_symlinks=False), self._is_file(e, descriptor)) for e in entries]
            for name, is_folder, is_file in kinds:
                path = posixpath.join(folder, os.fsencode(name).decode("utf-8", "surrogateescape"))
                if is_folder and is_relative_path(path) and enter(path):
                    pending.append(path)
                else:
                    yield path, is_file or is_folder

    def _is_file(self, entry: os.DirEntry[str], parent: int | None) -> bool:
        return entry.is_file(follow_symlinks=False) or bool(self._links and _linked_file(parent, entry.name))

    def _folder(self, path: str) -> int | None:
        """Return a folder's descriptor, or None if there is no such folder. The last few stay open."""
        if not path:
            return self._root
        if (known := self._folders.get(path)) is not None:
            return known
        above, _, name = path.rpartition("/")
        if (parent := self._folder(above)) is None:
            return None
        try:
            descriptor = os.open(_encoded(name), _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
        except OSError as error:
            if error.errno not in (errno.ENOTDIR, errno.ELOOP, *_ABSENT):
                raise
            if error.errno not in _ABSENT and stat.S_ISLNK(os.lstat(_encoded(name), dir_fd=parent).st_mode):
                raise CasCode.NOT_REGULAR(f"{shown(path)} is a symbolic link.", COPY_HINT) from None
            return None
        if len(self._folders) >= _OPEN_FOLDERS:
            os.close(self._folders.pop(next(iter(self._folders))))
        self._folders[path] = descriptor
        return descriptor

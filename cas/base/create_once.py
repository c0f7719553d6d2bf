"""Create-once publication: the destination holds the whole result or nothing, and is never replaced.

A result is built under a private name beside its destination, made durable, and only then given
its name. The same bytes already there is success; other bytes is a refusal.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from evibag.cas.base import files
from evibag.cas.base.arguments import refuse_secret
from evibag.cas.base.digest import Chunk, Digest, digest_of, digest_of_chunks
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.parallel import start_thread
from evibag.cas.base.streams import ahead, read_chunks

_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK)
_FLUSH_EVERY = 64 << 20


def is_within(path: Path, *folders: Path) -> bool:
    """True if `path`, which need not exist, is one of the `folders` or lies in one, by whatever name."""
    real = Path(os.path.realpath(path))
    above = [os.stat(step) for step in (real, *real.parents) if os.path.exists(step)]
    statuses = (os.stat(folder) for folder in folders if os.path.isdir(folder))
    return any(os.path.samestat(status, step) for status in statuses for step in above)


def _check_folder_for(path: Path) -> None:
    """Refuse a parent folder that is not one, or in which other users could replace `path` or a link above it."""
    nearest = next(step for step in (*path.parents, Path()) if os.path.lexists(step))
    if not nearest.exists():
        raise CasCode.OUTPUT_UNSAFE(
            f"{shown(nearest)} is a symbolic link that leads nowhere.", "Create or mount its target, or remove it."
        )
    if not nearest.is_dir():
        raise CasCode.OUTPUT_UNSAFE(f"{shown(nearest)} is a file, not a folder.", "Choose a path that is in a folder.")
    for folder in (nearest, *(step.parent for step in path.parents if step.is_symlink())):
        if folder.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            raise CasCode.OUTPUT_UNSAFE(
                f"Anyone can replace {shown(path)}: the folder {shown(folder)} is world-writable and not sticky.",
                "Choose another folder, or run `chmod o-w` or `chmod +t` on this one.",
            )


def check_destination(path: Path, outside: Iterable[Path] = ()) -> None:
    """Refuse a destination inside one of the `outside` folders, or one that others could swap."""
    refuse_secret(path)
    if path in (Path("-"), Path("/dev/stdout")):
        raise CasCode.USAGE("Nothing is written to standard output.", "Name a file.")
    with attempting(f"write {shown(path)}"):
        if is_within(path, *outside):
            raise CasCode.OUTPUT_UNSAFE(
                f"{shown(path)} is inside the run or bundle that is being read, which is never written to.",
                "Choose a place outside it.",
            )
        _check_folder_for(path)
        if path.is_symlink():
            raise CasCode.OUTPUT_UNSAFE(f"{shown(path)} is a symbolic link.", "Give a name that is not in use.")


def _taken(path: Path) -> EvibagError:
    if path.is_dir():
        return CasCode.OUTPUT_EXISTS(
            f"{shown(path)} is a folder that already exists.", "Give a new name, which may be inside it."
        )
    if not path.is_file():
        return CasCode.OUTPUT_EXISTS(f"{shown(path)} is a device, a pipe or a link.", "Name a new, ordinary file.")
    return CasCode.OUTPUT_EXISTS(f"{shown(path)} already exists, with other content.")


def already_published(path: Path, digest: Digest, size: int) -> bool:
    """True if `path` holds exactly these bytes, False if it is free. Anything else is refused."""
    with attempting(f"read {shown(path)}"):
        try:
            status = path.lstat()
        except FileNotFoundError:
            return False
        if stat.S_ISREG(status.st_mode) and status.st_size == size:
            with path.open("rb") as file:
                if digest_of_chunks(ahead(read_chunks(file.fileno()))) == digest:
                    # Its writer may have been killed before the name was durable.
                    files.sync(path.parent)
                    return True
    raise _taken(path)


def _rename_if_free(source: Path, path: Path) -> bool:
    """Rename with the folder locked, where a hard link cannot serve as the atomic step."""
    with files.open_descriptor(path.parent) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if os.path.lexists(path):
            return False
        source.rename(path)
        return True


class Candidate:
    """A temporary file in the folder of `destination`. It is removed unless `publish` is called."""

    def __init__(self, destination: Path, path: Path, descriptor: int) -> None:
        self.destination = destination
        self.path = path
        self.size = 0
        self._descriptor = descriptor
        self._flushed = 0
        self._flusher: threading.Thread | None = None
        self._flush_error: OSError | None = None

    def write(self, data: Chunk) -> None:
        """Append bytes."""
        with attempting(f"write {shown(self.destination)}"):
            files.write_all(self._descriptor, data)
        self.size += len(data)
        # Flushing as it grows keeps the disk busy, so the last fsync has little left to do.
        if self.size - self._flushed >= _FLUSH_EVERY and not (self._flusher and self._flusher.is_alive()):
            self._flushed = self.size
            self._flusher = start_thread(self._flush)

    def _flush(self) -> None:
        try:
            os.fsync(self._descriptor)
        except OSError as error:
            self._flush_error = error  # The kernel reports a lost write only once.

    def settle(self) -> None:
        """Wait for the thread that is flushing earlier writes, if there is one."""
        if self._flusher:
            self._flusher.join()

    def publish(self, digest: Digest, mode: int = 0o400) -> None:
        """Sync the file, whose bytes hash to `digest`, and give it its final name. Refuse to replace other bytes."""
        self.settle()
        if self._flush_error:
            raise self._flush_error
        os.fchmod(self._descriptor, mode)
        files.flush(self._descriptor)
        try:
            os.link(self.path, self.destination)
            created = True
        except FileExistsError:
            created = False
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            created = _rename_if_free(self.path, self.destination)
        if not created and not already_published(self.destination, digest, self.size):
            raise _taken(self.destination)
        self.path.unlink(missing_ok=True)
        files.sync(self.destination.parent)


def remove_abandoned(folder: Path) -> None:
    """Remove the candidates that killed processes left in `folder`."""
    with attempting(f"list {shown(folder)}"):
        if folder.is_dir():
            files.sweep(folder)


@contextmanager
def _temporary_for(path: Path, *, folder: bool, tidy: bool) -> Iterator[tuple[Path, int]]:
    check_destination(path)
    with attempting(f"write {shown(path)}"):
        files.make_folders(path.parent)
        if tidy:
            remove_abandoned(path.parent)
        with files.scratch(path.parent, folder=folder) as made:
            yield made


@contextmanager
def candidate_for(path: Path, *, tidy: bool = True) -> Iterator[Candidate]:
    """Start a file for `path`. A caller that has already called `remove_abandoned` passes `tidy=False`."""
    with _temporary_for(path, folder=False, tidy=tidy) as (private, descriptor):
        candidate = Candidate(path, private, descriptor)
        try:
            yield candidate
        finally:
            candidate.settle()


def publish_bytes(path: Path, data: bytes, mode: int = 0o400, *, tidy: bool = True) -> None:
    """Create the file `path` with `data`, all or nothing."""
    with candidate_for(path, tidy=tidy) as candidate:
        candidate.write(data)
        candidate.publish(digest_of(data), mode)


def require_free(path: Path) -> None:
    """Refuse a path that exists."""
    if os.path.lexists(path):
        raise CasCode.OUTPUT_EXISTS(f"{shown(path)} already exists.", "Name a folder that does not exist yet.")


def publish_folder(path: Path, contents: Iterable[tuple[str, Iterable[Chunk]]]) -> None:
    """Create the folder `path` from relative names and their chunks, all or nothing. The names must be trusted."""
    require_free(path)
    with _temporary_for(path, folder=True, tidy=True) as (private, _):
        written, folders = [], {"": private}
        for name, chunks in contents:
            target, folder = f"{private}/{name}", name.rpartition("/")[0]
            if folder not in folders:
                for step in reversed(Path(name).parents[:-1]):
                    folders.setdefault(str(step), private / step).mkdir(0o700, exist_ok=True)
            files.write_new(target, chunks)
            written.append(target)
        files.sync_all([*written, *folders.values()])
        if not _rename_if_free(private, path):
            raise _taken(path)
        files.sync(path.parent)

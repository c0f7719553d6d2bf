"""The store: an owner-only, disposable folder of objects and recorded results.

    objects/<2 hex>/<62 hex>    bytes, named by their SHA-256
    results/<key>               see `results.py`
    results/partial/<key>       likewise
    growth                      its size counts what was written since the last trim
    work/                       one locked folder for each process that is using the store

Everything appears by an atomic rename, so concurrent processes and a kill at any point are safe.
Nothing is flushed to disk. Instead an object is checked against its digest when it is read, and one that fails is
dropped and rebuilt. An object that is opened as a file is checked only the first time after the store was opened.
A file's mtime is its last use.
"""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from evibag.cas.base.digest import Blob, Chunk, Digest, digest_of, digest_of_chunks, finish, hex_of
from evibag.cas.base.errors import CasCode, EvibagError, attempting, io_failure
from evibag.cas.base.files import make_folders, open_descriptor, scratch, sweep, write_all, write_new
from evibag.cas.base.streams import read_chunks

GROWTH_UNIT = 1 << 16
_LONG_CHUNK = 1 << 18
_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n# The evibag store. It is safe to delete.\n"
_ENTRIES = {"objects", "results", "work", "growth", "CACHEDIR.TAG", "lost+found", ".DS_Store"}
_WRITING = "write to the store"
ELSEWHERE = "Give --store, or set EVIBAG_STORE to, a new or empty folder that you can write to."
_MAKE_ROOM = f"If its disk is full, `evibag store gc` frees space. {ELSEWHERE}"


def damaged(digest: Digest) -> EvibagError:
    """Make the error for an object that is missing or does not match its digest."""
    return CasCode.STORE_DAMAGED(f"The store's object {digest} is damaged or gone.")


@dataclass
class _Session:
    """What this process has learned since it opened the store. Forked workers inherit a copy."""

    checked: set[Digest] = field(default_factory=set)
    touched: set[Digest] = field(default_factory=set)
    uncounted_bytes: int = GROWTH_UNIT
    """Written, and not yet added to `growth`. It starts full, so that the first write always shows."""


_sessions = defaultdict[Path, _Session](_Session)
"""By working folder, which is new each time that the store is opened."""


class Store:
    """An open store. `added` lists the objects that were stored through this value."""

    def __init__(self, root: Path, work: Path) -> None:
        self.root = root
        self.work = work
        self.added: list[Digest] = []
        self._session = _sessions[work]

    def __reduce__(self) -> tuple[type[Store], tuple[Path, Path]]:
        """A worker that is sent the store uses its own session, or the one that it inherited."""
        return Store, (self.root, self.work)

    def fresh(self) -> Store:
        """Return the same store, with nothing in `added`."""
        return Store(self.root, self.work)

    def distrust(self) -> None:
        """Look for and check every object again at its next use, as after damage was found."""
        self._session.checked.clear()
        self._session.touched.clear()

    def path_of(self, digest: Digest) -> str:
        """Return where an object is, or would be."""
        name = hex_of(digest)
        return f"{self.root}/objects/{name[:2]}/{name[2:]}"

    def size_of(self, digest: Digest) -> int:
        """Return an object's size in bytes, or 0 if it is gone."""
        with suppress(FileNotFoundError):
            return os.stat(self.path_of(digest)).st_size
        return 0

    def touch(self, digest: Digest) -> bool:
        """Mark an object as in use, which keeps a concurrent trim from removing it. Return False if it is gone."""
        if digest not in self._session.touched:
            try:
                os.utime(self.path_of(digest))
            except FileNotFoundError:
                return False
            self._session.touched.add(digest)
        return True

    def drop(self, digest: Digest) -> None:
        """Remove an object, if it is there."""
        self._session.checked.discard(digest)
        self._session.touched.discard(digest)
        with suppress(FileNotFoundError):
            os.unlink(self.path_of(digest))

    def open_unchecked(self, digest: Digest) -> BinaryIO:
        """Open an object for a caller that checks the bytes itself."""
        try:
            return open(self.path_of(digest), "rb")
        except FileNotFoundError:
            self.distrust()
            raise damaged(digest) from None
        except OSError as error:
            raise io_failure(error, "read the store", ELSEWHERE) from None

    def open(self, digest: Digest) -> BinaryIO:
        """Check an object against its digest and open it. A bad or absent one is `store.damaged`."""
        file = self.open_unchecked(digest)
        if digest in self._session.checked:
            return file
        with suppress(OSError):
            if digest_of_chunks(read_chunks(file.fileno())) == digest:
                os.lseek(file.fileno(), 0, os.SEEK_SET)
                self._session.checked.add(digest)
                return file
        file.close()
        self.drop(digest)
        raise damaged(digest)

    def read(self, digest: Digest) -> bytes:
        """Return an object's bytes, checked against its digest."""
        with self.open_unchecked(digest) as file, suppress(OSError):
            if digest_of(data := file.read()) == digest:
                self._session.checked.add(digest)
                return data
        self.drop(digest)
        raise damaged(digest)

    def is_sound(self, digest: Digest) -> bool:
        """Hash an object, even if it was checked before, and drop it if it is damaged."""
        self._session.checked.discard(digest)
        try:
            self.open(digest).close()
        except EvibagError as error:
            if error.code != CasCode.STORE_DAMAGED.code:
                raise
            return False
        return True

    @contextmanager
    def working_file(self) -> Iterator[bytes]:
        """Give a temporary path for data that is too large to hold in memory. The file is removed on leaving."""
        path = Path(self._new_path())
        with attempting(_WRITING, _MAKE_ROOM):
            try:
                yield os.fsencode(path)
            finally:
                path.unlink(missing_ok=True)

    def _new_path(self) -> str:
        return f"{self.work}/{os.urandom(12).hex()}"

    def _move(self, staged: str, target: str, size: int) -> None:
        try:
            os.replace(staged, target)
        except FileNotFoundError:
            with suppress(FileExistsError):
                os.mkdir(os.path.dirname(target), 0o700)
            os.replace(staged, target)
        # `growth` gets one byte for each unit written, so its size says when a trim is due, without a scan.
        units, self._session.uncounted_bytes = divmod(self._session.uncounted_bytes + size, GROWTH_UNIT)
        if units:
            with open_descriptor(f"{self.root}/growth", os.O_WRONLY | os.O_APPEND | os.O_CREAT) as descriptor:
                write_all(descriptor, bytes(units))

    def write_file(self, target: str, data: Chunk) -> None:
        """Create or replace a file in the store, atomically."""
        with attempting(_WRITING, _MAKE_ROOM):
            write_new(path := self._new_path(), [data])
            self._move(path, target, len(data))

    def stage(self, chunks: Iterable[Chunk]) -> tuple[Blob, str]:
        """Write chunks to a working file, and return their digest and its path. `admit` makes it an object."""
        path, hasher, size = self._new_path(), hashlib.sha256(), 0
        with ExitStack() as held:
            with attempting(_WRITING, _MAKE_ROOM):
                descriptor = held.enter_context(open_descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
            for chunk in _coalesced(chunks):  # A failure to produce a chunk is not the store's.
                hasher.update(chunk)
                size += len(chunk)
                with attempting(_WRITING, _MAKE_ROOM):
                    write_all(descriptor, chunk)
        return Blob(finish(hasher), size), path

    def holds(self, digest: Digest) -> bool:
        """True if the object is there and sound. It is then marked as in use."""
        return self.touch(digest) and (digest in self._session.checked or self.is_sound(digest))

    def admit(self, blob: Blob, staged: str) -> None:
        """Make an object of a working file from `stage`."""
        # Replacing a file makes some file systems flush it, which costs more than checking the one that is there.
        if self.holds(blob.digest):
            os.unlink(staged)
        else:
            with attempting(_WRITING, _MAKE_ROOM):
                self._move(staged, self.path_of(blob.digest), blob.size)
        self.keep(blob.digest)

    def keep(self, digest: Digest) -> None:
        """Record that a stage's outputs need an object that is already in the store."""
        self.added.append(digest)

    def put(self, data: Chunk) -> Digest:
        """Store `data`, unless it is already there, and return its digest."""
        if not self.holds(digest := digest_of(data)):
            self.write_file(self.path_of(digest), data)
        self.keep(digest)
        return digest

    def add(self, chunks: Iterable[Chunk]) -> Blob:
        """Store the concatenation of `chunks`."""
        rest = _coalesced(chunks)
        first = next(rest, b"")
        if len(first) < _LONG_CHUNK:  # Only the last chunk can be short, so this is the whole object.
            return Blob(self.put(first), len(first))
        blob, staged = self.stage(chain((first,), rest))
        self.admit(blob, staged)
        return blob


def _coalesced(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Join short chunks, so that each but the last has at least `_LONG_CHUNK` bytes."""
    pending = bytearray()
    for chunk in chunks:
        if not pending and len(chunk) >= _LONG_CHUNK:
            yield chunk
            continue
        pending += chunk
        if len(pending) >= _LONG_CHUNK:
            yield memoryview(pending)
            pending = bytearray()
    if pending:
        yield memoryview(pending)


def _prepare(root: Path) -> None:
    if not next(step for step in (root, *root.parents) if os.path.lexists(step)).is_dir():
        raise CasCode.STORE_UNSAFE("The store's folder cannot be made: a file or a broken link is in its path.")
    make_folders(root)
    status = root.stat()
    if status.st_uid != os.geteuid():
        raise CasCode.STORE_UNSAFE("The store's folder belongs to another user.")
    if not set(os.listdir(root)) <= _ENTRIES:
        raise CasCode.STORE_UNSAFE("The store's folder holds files that are not evibag's.")
    if status.st_mode & 0o077:
        root.chmod(0o700)
    for name in ("objects", "results", "work"):
        (root / name).mkdir(0o700, exist_ok=True)
    if not (root / "CACHEDIR.TAG").exists():
        (root / "CACHEDIR.TAG").write_bytes(_TAG)
    sweep(root / "work")


@contextmanager
def open_store(root: Path) -> Iterator[Store]:
    """Open the store at `root`, creating it if need be, and clear what killed processes left."""
    with attempting("use the store"), ExitStack() as held:
        with attempting("open the store, which by default is in your cache folder", ELSEWHERE):
            _prepare(root)
            work, _ = held.enter_context(scratch(root / "work", folder=True))
            (work / "since").touch()
        held.callback(_sessions.pop, work, None)
        yield Store(root, work)

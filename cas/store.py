"""The store: an owner-only, disposable folder of objects and recorded results.

    objects/<2 hex>/<62 hex>    bytes, named by their SHA-256
    results/<key>               see `results.py`
    work/                       one locked folder for each process that is using the store

Everything appears by an atomic rename, so concurrent processes and a kill at any point are safe.
Nothing is flushed to disk: every read is checked instead, and what fails is dropped and rebuilt.
A file's mtime is its last use.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from evibag.cas.base.digest import Chunk, Digest, digest_of, digest_of_chunks, finish, hex_of
from evibag.cas.base.errors import CasCode, EvibagError, attempting
from evibag.cas.base.files import make_folders, scratch, sweep, write_all
from evibag.cas.base.streams import CHUNK, read_chunks
from evibag.cas.objects import Blob, Objects

GROWTH_UNIT = 1 << 16
_SMALL = 1 << 14
_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n# The evibag store. It is safe to delete.\n"
_ENTRIES = {"objects", "results", "work", "growth", "CACHEDIR.TAG", "lost+found", ".DS_Store"}
_WRITING = "write to the store"
ELSEWHERE = "Give --store, or set EVIBAG_STORE to, a new or empty folder that you can write to."
_MAKE_ROOM = f"If its disk is full, `evibag store gc` frees space. {ELSEWHERE}"


def damaged(digest: Digest) -> EvibagError:
    return CasCode.STORE_DAMAGED(f"The store's object {digest} is damaged or gone.")


class Store(Objects):
    """An open store. `added` lists the objects that were stored through this value."""

    def __init__(self, root: Path, work: Path) -> None:
        self.root = root
        self.work = work
        self.added: list[Digest] = []

    def fresh(self) -> Store:
        """The same store, with nothing in `added`."""
        return Store(self.root, self.work)

    def path_of(self, digest: Digest) -> str:
        name = hex_of(digest)
        return f"{self.root}/objects/{name[:2]}/{name[2:]}"

    def size_of(self, digest: Digest) -> int:
        """Return an object's size in bytes, or 0 if it is gone."""
        try:
            return os.stat(self.path_of(digest)).st_size
        except FileNotFoundError:
            return 0

    def touch(self, digest: Digest) -> bool:
        """Mark an object as in use. False if it is gone."""
        try:
            os.utime(self.path_of(digest))
        except FileNotFoundError:
            return False
        return True

    def drop(self, digest: Digest) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path_of(digest))

    def open_unchecked(self, digest: Digest) -> BinaryIO:
        with attempting("read the store", ELSEWHERE):
            try:
                return open(self.path_of(digest), "rb")
            except FileNotFoundError:
                raise damaged(digest) from None

    def open(self, digest: Digest) -> BinaryIO:
        file = self.open_unchecked(digest)
        with suppress(OSError):
            if digest_of_chunks(read_chunks(file.fileno())) == digest:
                os.lseek(file.fileno(), 0, os.SEEK_SET)
                return file
        file.close()
        self.drop(digest)
        raise damaged(digest)

    def read(self, digest: Digest) -> bytes:
        with self.open_unchecked(digest) as file, suppress(OSError):
            if digest_of(data := file.read()) == digest:
                return data
        self.drop(digest)
        raise damaged(digest)

    def is_sound(self, digest: Digest) -> bool:
        """Check an object, and drop it if it is damaged."""
        try:
            self.open(digest).close()
        except EvibagError as error:
            if error.code != CasCode.STORE_DAMAGED.code:
                raise
            return False
        return True

    @contextmanager
    def working_file(self) -> Iterator[bytes]:
        path = self.work / os.urandom(12).hex()
        with attempting(_WRITING, _MAKE_ROOM):
            try:
                yield os.fsencode(path)
            finally:
                path.unlink(missing_ok=True)

    def stage(self, chunks: Iterable[Chunk]) -> tuple[Blob, str]:
        """Write chunks to a working file, which becomes an object only through `admit`."""
        path = f"{self.work}/{os.urandom(12).hex()}"
        with attempting(_WRITING, _MAKE_ROOM):
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        hasher, size, pending = hashlib.sha256(), 0, bytearray()

        def write(data: Chunk) -> None:
            hasher.update(data)
            with attempting(_WRITING, _MAKE_ROOM):
                write_all(descriptor, data)

        try:
            for chunk in chunks:
                size += len(chunk)
                if not pending and len(chunk) >= CHUNK // 4:
                    write(chunk)
                    continue
                pending += chunk
                if len(pending) >= CHUNK:
                    write(memoryview(pending))
                    pending = bytearray()
            write(memoryview(pending))
        finally:
            os.close(descriptor)
        return Blob(finish(hasher), size), path

    def place(self, staged: str, target: str, size: int) -> None:
        """Move a working file into place."""
        with attempting(_WRITING, _MAKE_ROOM):
            try:
                os.replace(staged, target)
            except FileNotFoundError:
                with suppress(FileExistsError):
                    os.mkdir(os.path.dirname(target), 0o700)
                os.replace(staged, target)
            # One byte for each unit written: the file's size says when a trim is due, without a scan.
            descriptor = os.open(f"{self.root}/growth", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                write_all(descriptor, bytes(size // GROWTH_UNIT + 1))
            finally:
                os.close(descriptor)

    def holds(self, digest: Digest) -> bool:
        return self.touch(digest) and self.is_sound(digest)

    def admit(self, blob: Blob, staged: str) -> None:
        # Replacing a file makes some file systems flush it, which costs more than checking the one that is there.
        if self.holds(blob.digest):
            os.unlink(staged)
        else:
            self.place(staged, self.path_of(blob.digest), blob.size)
        self.added.append(blob.digest)

    def keep(self, digest: Digest) -> None:
        self.added.append(digest)

    def put(self, data: Chunk) -> Digest:
        # The runs of a study share many objects, which are then not written at all.
        if self.holds(digest := digest_of(data)):
            self.keep(digest)
        else:
            self.admit(*self.stage((data,)))
        return digest

    def add(self, chunks: Iterable[Chunk]) -> Blob:
        rest, head = iter(chunks), bytearray()
        for chunk in rest:
            if len(head) + len(chunk) > _SMALL:
                blob, staged = self.stage(chain((memoryview(head), chunk), rest))
                self.admit(blob, staged)
                return blob
            head += chunk
        return Blob(self.put(memoryview(head)), len(head))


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
        yield Store(root, work)

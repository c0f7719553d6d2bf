"""Taking files in: each is hashed, checked and set aside from one handle.

Nothing has a name in the store until it is known to ship. Until then a small file waits in the spool.
A large one is taken at its declared digest and not read yet, unless its bytes are needed to class it.
"""

from __future__ import annotations

import os
import pickle
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event
from typing import Self, TypeVar

import msgspec

from evibag.bundle.evidence.documents import Sniffer, may_be_document
from evibag.bundle.profiles import limits
from evibag.cas.base.digest import Digest, algorithm_of, checksums_of, digest_of, hex_of, new_hasher
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.parallel import in_parallel, may_fork, usable_cores
from evibag.cas.base.spool import Spool
from evibag.cas.base.streams import CHUNK, Cursor, Progress, passing_to
from evibag.cas.store import Store
from evibag.sources.codes import changed
from evibag.sources.source import Omitted, Opened, Source
from evibag.stages.values.sealed import PACKED_UP_TO
from evibag.stages.verify_seal.classes.archives import HEAD_BYTES, starts_like_an_archive
from evibag.stages.verify_seal.closure.facts import Facts, read_facts

_THREADS = min(os.cpu_count() or 1, 4)
_OPENED_EARLY = 10
_BLOCK = 256
_WORKERS_FROM = 8192
_EXPLAINED_UP_TO = 16 << 20
_CHECKING = "Checking the run"

Value = TypeVar("Value")


class Want(msgspec.Struct, array_like=True, gc=False):
    names: tuple[str, ...]
    checksums: tuple[str, ...]
    size: int | None
    opaque: bool = False


class File(msgspec.Struct, eq=False, gc=False):
    digest: Digest
    size: int
    name: str
    unparsed: bool = False
    """It may be a document, and has not been read as one."""
    facts: Facts | None = None
    checksums: Sequence[str] = ()
    omitted: str | None = None
    """The limitation under which the source itself left it out."""
    offset: int | None = None
    """Where it is in the spool."""
    is_packed: bool = False
    """It begins as a tar, zip or compressed file does."""


def _same_copy(digest: Digest, want: Want) -> Digest:
    """The digest as the string that is in memory already."""
    return Digest(want.checksums[0]) if want.checksums and want.checksums[0] == digest else digest


class Intake:
    """With no store, nothing is set aside, and a file that is needed again is read again.

    With `defer`, what was not read yet is checked only by `finish`.
    """

    def __init__(self, source: Source, store: Store | None, progress: Progress, *, defer: bool = False) -> None:
        self.algorithms: list[str] = []
        """The algorithms besides SHA-256 by which every file is known."""
        self.source = source
        self._progress = progress
        self._spool = Spool(store.work) if store else None
        self._defers = defer
        self._deferred: dict[File, Want] = {}
        self._stopping = Event()
        self._early: deque[tuple[Want, Opened | Omitted | None]] = deque()
        self._read = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_early()
        if self._spool:
            self._spool.close()

    def _close_early(self) -> None:
        while self._early:
            if isinstance(opened := self._early.pop()[1], Opened):
                opened.close(None)

    @contextmanager
    def _threads(self) -> Iterator[ThreadPoolExecutor]:
        with ThreadPoolExecutor(_THREADS, "evibag") as pool:
            try:
                yield pool
            except BaseException:
                self._stopping.set()
                raise

    def _awaited(self, future: Future[Value]) -> Value:
        while not wait([future], 0.1).done:
            self._progress(_CHECKING, self._read, None)
        return future.result()

    def _for_each(self, work: Callable[[File], object], files: Iterable[File]) -> None:
        with self._threads() as pool:
            for future in [pool.submit(work, file) for file in files]:
                self._awaited(future)

    def fetch(self, wants: Sequence[Want]) -> Iterator[tuple[Want, File | None]]:
        """Yield each want with its file, or None if it is absent, in order."""
        if len(wants) < _WORKERS_FROM or not (self.source.forks and may_fork() and usable_cores() > 1):
            yield from self._fetch_here(wants)
            return
        taken = self._fetch_in_workers(wants)
        rest = self._fetch_here(want for want, file in zip(wants, taken, strict=True) if not file)
        for want, file in zip(wants, taken, strict=True):
            yield (want, file) if file else next(rest)
        next(rest, None)

    def _fetch_in_workers(self, wants: Sequence[Want]) -> list[File | None]:
        """The small files that are sound and under their first name. All others are left to be fetched in order.

        To touch an object is to copy its page, so while workers live, they and this process handle only bytes.
        """
        starts, answers = range(0, len(wants), _BLOCK), deque[tuple[int, bytes]]()
        blocks = [msgspec.msgpack.encode(wants[start : start + _BLOCK]) for start in starts]
        for data, answer in in_parallel(self._take_block, blocks):
            answers.append((self._spool.append(data) if self._spool else 0, answer))
            self._read += len(data)
            self._progress(_CHECKING, self._read, None)
        del blocks
        taken: list[File | None] = [None] * len(wants)
        for start in starts:
            offset, answer = answers.popleft()
            for number, file, signature in pickle.loads(answer):
                want, taken[start + number] = wants[start + number], file
                file.name, file.offset, offset = want.names[0], offset, offset + file.size
                file.digest = _same_copy(file.digest, want)
                self.source.saw(file.name, file.digest, signature)
        return taken

    def _take_block(self, block: bytes) -> tuple[bytes, bytes]:
        """In a worker: the bytes of those that it could take, and what it found of each."""
        contents, found = [], []
        with suppress(EvibagError):
            for number, (want, opened) in enumerate(self._opened_early(msgspec.msgpack.decode(block, type=list[Want]))):
                if isinstance(opened, Opened):
                    try:
                        fits = opened.size <= PACKED_UP_TO and want.size in (None, opened.size)
                        if fits and opened.name == want.names[0]:
                            file = self._identified(opened, want, data := b"".join(opened.chunks))
                            file.name = ""
                            contents.append(data)
                            found.append((number, file, opened.signature))
                    finally:
                        opened.close(None)
        self._close_early()
        return b"".join(contents), pickle.dumps(found)

    def _fetch_here(self, wants: Iterable[Want]) -> Iterator[tuple[Want, File | None]]:
        """Large files hash side by side."""
        pending: deque[tuple[Want, Future[File] | File | None]] = deque()
        with self._threads() as pool:
            for want, opened in self._opened_early(wants):
                if opened is None:
                    pending.append((want, None))
                elif isinstance(opened, Omitted):
                    digest, size, checksums, code = opened
                    pending.append((want, File(digest, size, digest, checksums=checksums, omitted=code)))
                elif opened.size <= PACKED_UP_TO:
                    pending.append((want, self._take(opened, want, self._small)))
                else:
                    pending.append(
                        (want, self._defer(opened, want) or pool.submit(self._take, opened, want, self._large))
                    )
                while pending and (type(pending[0][1]) is not Future or len(pending) > 2 * _THREADS):
                    yield self._settled(*pending.popleft())
            while pending:
                yield self._settled(*pending.popleft())

    def _opened_early(self, wants: Iterable[Want]) -> Iterator[tuple[Want, Opened | Omitted | None]]:
        """Open a few files before their turn, so that a cold disk fetches them side by side."""
        for want in wants:
            self._early.append((want, self.source.open(want.names, want.checksums[0] if want.checksums else None)))
            if len(self._early) > _OPENED_EARLY:
                yield self._early.popleft()
        while self._early:
            yield self._early.popleft()

    def _settled(self, want: Want, file: Future[File] | File | None) -> tuple[Want, File | None]:
        self._progress(_CHECKING, self._read, None)
        return want, self._awaited(file) if isinstance(file, Future) else file

    def _defer(self, opened: Opened, want: Want) -> File | None:
        if not self._defers or self.algorithms or not want.checksums or want.size not in (None, opened.size):
            return None
        try:
            limits.require(opened.size, limits.MEMBER_BYTES, f"The size of {shown(opened.name)}")
            is_packed = starts_like_an_archive(Cursor(opened.chunks).take(HEAD_BYTES))
        finally:
            opened.close(None)
        file = File(Digest(want.checksums[0]), opened.size, opened.name, unparsed=True, is_packed=is_packed)
        self._deferred[file] = want
        return file

    def _take(self, opened: Opened, want: Want, read: Callable[[Opened, Want], File]) -> File:
        file = None
        try:
            if want.size is not None and want.size != opened.size:
                data = b"".join(opened.chunks) if opened.size <= _EXPLAINED_UP_TO else None
                raise changed(opened.name, want.checksums[0], data)
            file = read(opened, want)
        finally:
            opened.close(file.digest if file else None)
        return file

    def _take_deferred(self, file: File, read: Callable[[Opened, Want], File]) -> File:
        want = msgspec.structs.replace(self._deferred.pop(file), size=file.size)
        opened = self.source.open((file.name,), file.digest)
        if not isinstance(opened, Opened):
            raise changed(file.name, None, None)
        return self._take(opened, want, read)

    @staticmethod
    def _check(file: File, opened: Opened, want: Want, data: bytes | None) -> None:
        for checksum in want.checksums:
            if checksum != file.digest and checksum not in file.checksums:
                raise changed(opened.name, checksum, data)
        if file.size != opened.size:
            raise changed(opened.name, None, None)

    def _identified(self, opened: Opened, want: Want, data: bytes) -> File:
        file = File(_same_copy(digest_of(data), want), len(data), opened.name, is_packed=starts_like_an_archive(data))
        if self.algorithms:
            file.checksums = checksums_of((data,), self.algorithms)
        self._check(file, opened, want, data)
        if may_be_document(data):
            file.unparsed = want.opaque
            file.facts = None if want.opaque else read_facts(data)
        return file

    def _small(self, opened: Opened, want: Want) -> File:
        file = self._identified(opened, want, data := b"".join(opened.chunks))
        self._read += len(data)
        if self._spool:
            file.offset = self._spool.append(data)
        return file

    def _watched(self, opened: Opened, *watchers: Callable[[bytes], object]) -> Iterator[bytes]:
        limits.require(opened.size, limits.MEMBER_BYTES, f"The size of {shown(opened.name)}")
        for chunk in opened.chunks:
            if self._stopping.is_set():
                raise InterruptedError
            self._read += len(chunk)
            for watch in watchers:
                watch(chunk)
            yield chunk

    def _large(self, opened: Opened, want: Want, *, keep: bool = True) -> File:
        sniffer, hashers = Sniffer(), {name: new_hasher(name) for name in ("sha256", *self.algorithms)}
        sizes, first = list[int](), list[bytes]()

        def measure(chunk: bytes) -> None:
            sizes.append(len(chunk))
            if opened.size <= CHUNK:
                first.append(chunk)

        watchers = [measure, *(hasher.update for hasher in hashers.values())]
        if keep and self._spool:
            offset = self._spool.append_chunks(self._watched(opened, sniffer.update, *watchers), opened.size)
        else:
            offset = None
            deque(self._watched(opened, sniffer.update, *watchers), 0)
        digest, *checksums = (f"{name}:{hasher.hexdigest()}" for name, hasher in hashers.items())
        file = File(Digest(digest), sum(sizes), opened.name, sniffer.may_be_document, None, checksums, offset=offset)
        file.is_packed = starts_like_an_archive(sniffer.head)
        self._check(file, opened, want, b"".join(first) or None)
        return file

    def set_aside(self, files: Iterable[File]) -> None:
        """Read those that were not read yet, side by side."""

        def read(file: File) -> None:
            taken = self._take_deferred(file, self._large)
            file.unparsed, file.offset = taken.unparsed, taken.offset

        if waiting := [file for file in files if file in self._deferred]:
            self._for_each(read, waiting)

    def contents(self, file: File) -> Iterator[bytes]:
        """A file's bytes again, from where they were set aside."""
        if file in self._deferred:
            self.set_aside([file])
        if file.offset is not None and self._spool:
            return self._spool.chunks(file.offset, file.size)
        return self._read_again(file)

    def whole(self, file: File) -> bytes:
        if file.offset is not None and self._spool:
            return self._spool.read(file.offset, file.size)
        return b"".join(self.contents(file))

    def _read_again(self, file: File) -> Iterator[bytes]:
        opened, hasher = self.source.open((file.name,), file.digest), new_hasher()
        if isinstance(opened, Opened):
            try:
                yield from passing_to(opened.chunks, hasher.update)
            finally:
                opened.close(None)
        if hasher.hexdigest() != hex_of(file.digest):
            raise changed(file.name, None, None)

    def parse(self, files: Sequence[File]) -> None:
        self.set_aside(files)
        for file in files:
            if file.unparsed:
                limits.require(file.size, limits.DOCUMENT_BYTES, f"The size of the document {shown(file.name)}")
                file.facts, file.unparsed = read_facts(self.whole(file)), False

    def learn_algorithms(self, checksums: Iterable[str], files: Iterable[File]) -> bool:
        """Know every file by these checksums' algorithms too. True if any was new."""
        new = sorted({*map(algorithm_of, checksums)}.difference(self.algorithms, ("sha256",)))
        if new:
            for file in files:
                if not file.omitted:
                    file.checksums = [*file.checksums, *checksums_of(self.contents(file), new)]
            self.algorithms += new
        return bool(new)

    def finish(self, shipped: Collection[File], store: Store) -> None:
        """Make objects of these large files, and check every other that was not read yet."""

        def admit(opened: Opened, want: Want) -> File:
            first = list[bytes]()
            blob, staged = store.stage(self._watched(opened, *([first.append] if opened.size <= CHUNK else [])))
            try:
                self._check(file := File(*blob, opened.name), opened, want, b"".join(first) or None)
            except EvibagError:
                os.unlink(staged)
                raise
            store.admit(blob, staged)
            return file

        def settle(file: File) -> None:
            if file not in self._deferred:
                store.add(self.contents(file))
            else:
                self._take_deferred(file, admit if file in shipped else partial(self._large, keep=False))

        if waiting := list(dict.fromkeys([*self._deferred, *shipped])):
            self._for_each(settle, waiting)

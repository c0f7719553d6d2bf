"""Taking files in: each is opened once, and hashed, checked and set aside from that one handle.

Nothing enters the store here. Until the whole closure is known, a file may yet turn out to be
withheld or secret, so small ones wait in a nameless file and large ones in the working folder.
"""

from __future__ import annotations

import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple, Self

from evibag.bundle.evidence.sniffing import Sniffer, may_be_document
from evibag.bundle.profiles import limits
from evibag.cas.base.digest import Digest, algorithm_of, checksums_of, digest_of, digest_of_chunks, hex_of, new_hasher
from evibag.cas.base.errors import attempting, io_failure, shown
from evibag.cas.base.streams import CHUNK, Progress, read_chunks, read_range
from evibag.cas.objects import Blob
from evibag.cas.store import Store
from evibag.stages.values.sealed import PACKED_UP_TO
from evibag.stages.verify_seal.facts import Facts, read_facts
from evibag.stages.verify_seal.mismatch import changed
from evibag.stages.verify_seal.secret_files import is_secret
from evibag.stages.verify_seal.sources import Omitted, Opened, Source

_THREADS = min(os.cpu_count() or 1, 4)
_OPENED_EARLY = 10
_EXPLAINED_UP_TO = 16 << 20
_WRITING = "write to the store"


class Want(NamedTuple):
    names: Sequence[str]
    checksums: Sequence[str]
    size: int | None
    keep: bool = True
    """False for content that is only to be checked."""
    opaque: bool = False


@dataclass(slots=True, eq=False)
class File:
    digest: Digest
    size: int
    name: str
    secret: bool = False
    unparsed: bool = False
    """It may be a document, and has not been read as one."""
    facts: Facts | None = None
    checksums: Sequence[str] = field(default=())
    omitted: str | None = None
    staged: int | str | None = None
    """Its offset in the spool, or the path of its working file."""


class Intake:
    """With no store, nothing is set aside, and a file that is needed again is read again."""

    def __init__(self, source: Source, store: Store | None, progress: Progress) -> None:
        self.algorithms: list[str] = []
        """The algorithms besides SHA-256 by which every file is known."""
        self._source = source
        self._store = store
        self._progress = progress
        with attempting(_WRITING):
            self._spool = tempfile.TemporaryFile(dir=store.work, buffering=CHUNK) if store else None  # noqa: SIM115
        self._spooled = 0
        self._unflushed = False
        self._working_files: list[str] = []
        self._pool = ThreadPoolExecutor(_THREADS)
        self._stopping = Event()
        self._early: deque[tuple[Want, Opened | Omitted | None]] = deque()
        self._read = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._pool.shutdown()
        for _, opened in self._early:
            if isinstance(opened, Opened):
                opened.close(None)
        with suppress(OSError):
            if self._spool:
                self._spool.close()
        for path in self._working_files:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def fetch(self, wants: Iterable[Want]) -> Iterator[tuple[Want, File | None]]:
        """Yield each want with its file, or None if it is absent, in order. Large files hash side by side."""
        pending: deque[tuple[Want, Future[File] | File | None]] = deque()
        for want, opened in self._opened_early(wants):
            if opened is None:
                pending.append((want, None))
            elif isinstance(opened, Omitted):
                known = File(opened.digest, opened.size, opened.digest, checksums=opened.checksums, omitted=opened.code)
                pending.append((want, known))
            elif opened.size <= PACKED_UP_TO:
                pending.append((want, self._take(opened, want)))
            else:
                pending.append((want, self._pool.submit(self._take, opened, want)))
            while pending and (len(pending) > 2 * _THREADS or not isinstance(pending[0][1], Future)):
                yield self._settled(*pending.popleft())
        while pending:
            yield self._settled(*pending.popleft())

    def _opened_early(self, wants: Iterable[Want]) -> Iterator[tuple[Want, Opened | Omitted | None]]:
        """Open a few files before their turn, so that a cold disk fetches them side by side."""
        for want in wants:
            self._early.append((want, self._source.open(want.names, want.checksums[0] if want.checksums else None)))
            if len(self._early) > _OPENED_EARLY:
                yield self._early.popleft()
        while self._early:
            yield self._early.popleft()

    def _settled(self, want: Want, file: Future[File] | File | None) -> tuple[Want, File | None]:
        while isinstance(file, Future):
            with suppress(TimeoutError):
                file = file.result(0.1)
            self._progress("Checking the run", self._read, None)
        self._progress("Checking the run", self._read, None)
        return want, file

    def _take(self, opened: Opened, want: Want) -> File:
        file = None
        try:
            if want.size is not None and want.size != opened.size:
                data = b"".join(opened.chunks) if opened.size <= _EXPLAINED_UP_TO else None
                raise changed(opened.name, want.checksums[0], data)
            file = self._small(opened, want) if opened.size <= PACKED_UP_TO else self._large(opened, want)
        finally:
            opened.close(file.digest if file else None)
        return file

    @staticmethod
    def _check(file: File, opened: Opened, want: Want, data: bytes | None) -> None:
        for checksum in want.checksums:
            if checksum != file.digest and checksum not in file.checksums:
                raise changed(opened.name, checksum, data)
        if file.size != opened.size:
            raise changed(opened.name, None, None)

    def _small(self, opened: Opened, want: Want) -> File:
        data = b"".join(opened.chunks)
        self._read += len(data)
        file = File(digest_of(data), len(data), opened.name, is_secret(opened.name, data))
        if self.algorithms:
            file.checksums = checksums_of((data,), self.algorithms)
        self._check(file, opened, want, data)
        if may_be_document(data):
            file.unparsed = want.opaque
            file.facts = None if want.opaque else read_facts(data)
        if self._spool and want.keep:
            try:
                self._spool.write(data)
            except OSError as error:
                raise io_failure(error, _WRITING) from None
            file.staged, self._spooled, self._unflushed = self._spooled, self._spooled + len(data), True
        return file

    def _large(self, opened: Opened, want: Want) -> File:
        limits.require(opened.size, limits.MEMBER_BYTES, f"The size of {shown(opened.name)}")
        sniffer, hashers, size = Sniffer(), {name: new_hasher(name) for name in self.algorithms}, 0
        kept: list[bytes] | None = [] if opened.size <= CHUNK else None

        def watched() -> Iterator[bytes]:
            nonlocal size
            for chunk in opened.chunks:
                if self._stopping.is_set():
                    raise InterruptedError
                size += len(chunk)
                self._read += len(chunk)
                sniffer.update(chunk)
                for hasher in hashers.values():
                    hasher.update(chunk)
                if kept is not None:
                    kept.append(chunk)
                yield chunk

        staged = None
        if self._store and want.keep:
            (digest, _), staged = self._store.stage(watched())
            self._working_files.append(staged)
        else:
            digest = digest_of_chunks(watched())
        file = File(digest, size, opened.name, is_secret(opened.name, sniffer.head), sniffer.may_be_document)
        file.checksums, file.staged = [f"{name}:{hasher.hexdigest()}" for name, hasher in hashers.items()], staged
        self._check(file, opened, want, None if kept is None else b"".join(kept))
        return file

    def contents(self, file: File) -> Iterator[bytes]:
        """A file's bytes again, from where they were set aside."""
        if isinstance(file.staged, int) and self._spool:
            if self._unflushed:
                with attempting(_WRITING):
                    self._spool.flush()
                self._unflushed = False
            yield from read_range(self._spool.fileno(), file.staged, file.size)
        elif isinstance(file.staged, str):
            with open(file.staged, "rb") as staged:
                yield from read_chunks(staged.fileno())
        else:
            yield from self._read_again(file)

    def _read_again(self, file: File) -> Iterator[bytes]:
        opened, hasher = self._source.open((file.name,), file.digest), new_hasher()
        if isinstance(opened, Opened):
            try:
                for chunk in opened.chunks:
                    hasher.update(chunk)
                    yield chunk
            finally:
                opened.close(None)
        if hasher.hexdigest() != hex_of(file.digest):
            raise changed(file.name, None, None)

    def parse(self, file: File) -> None:
        limits.require(file.size, limits.DOCUMENT_BYTES, f"The size of the document {shown(file.name)}")
        file.facts, file.unparsed = read_facts(b"".join(self.contents(file))), False

    def learn_algorithms(self, checksums: Iterable[str], files: Iterable[File]) -> bool:
        """Know every file by these checksums' algorithms too. True if any was new."""
        new = sorted({*map(algorithm_of, checksums)}.difference(self.algorithms, ("sha256",)))
        if new:
            self.algorithms += new
            for file in files:
                if not file.omitted:
                    file.checksums = [*file.checksums, *checksums_of(self.contents(file), new)]
        return bool(new)

    def admit(self, file: File, store: Store) -> None:
        """Make a large file an object."""
        if isinstance(file.staged, str):
            store.admit(Blob(file.digest, file.size), file.staged)
            file.staged = store.path_of(file.digest)
        else:
            store.add(self.contents(file))

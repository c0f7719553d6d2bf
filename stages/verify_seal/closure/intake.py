"""Reading the files of a closure from their source. Each is hashed and checked from one open handle.

No byte gets a name in the store until it is known to ship. Until then a file waits in a nameless spool. A large file
with a declared digest is not read at first, unless its bytes are needed to class it; `finish` reads and checks it.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from threading import Event
from typing import NamedTuple, Self, TypeVar

import msgspec

from evibag.bundle.archive.accidents import EXPLAINED_UP_TO
from evibag.bundle.evidence.documents import Sniffer, may_be_document
from evibag.bundle.profiles import limits
from evibag.cas.base.digest import Digest, algorithm_of, checksums_of, digest_of, hex_of, new_hasher
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.parallel import in_parallel, in_threads
from evibag.cas.base.spool import Spool
from evibag.cas.base.streams import Progress, passing_to
from evibag.cas.store import Store
from evibag.sources.codes import changed
from evibag.sources.snapshot import snapshot_line
from evibag.sources.source import Omitted, Opened, Source
from evibag.stages.values.sealed import PACKED_UP_TO
from evibag.stages.verify_seal.classes.archives import starts_like_an_archive
from evibag.stages.verify_seal.closure.facts import Facts, read_facts

Item = TypeVar("Item")
Value = TypeVar("Value")

_THREADS = 4
_BLOCK = 512
_WORKERS_FROM = 2048


class Wanted(msgspec.Struct, array_like=True, gc=False):
    """A file to fetch: the paths to try in turn, and what the seal or a document declares of it."""

    names: tuple[str, ...]
    checksums: tuple[str, ...]
    size: int | None
    opaque: bool = False
    """It is probably captured content, so it is not parsed as it is read."""

    @property
    def checksum(self) -> str | None:
        return self.checksums[0] if self.checksums else None


_decode_wanted = msgspec.msgpack.Decoder(list[Wanted]).decode


class File(msgspec.Struct, eq=False, gc=False):
    """A file that was fetched. Two paths with the same bytes give two of these, and the closure keeps the first."""

    digest: Digest
    size: int
    name: str
    is_packed: bool = False
    """It begins as a tar, zip or compressed file does."""
    unparsed: bool = False
    """It may be a document, and has not been read as one."""
    facts: Facts | None = None
    checksums: Sequence[str] = ()
    """Under the algorithms other than SHA-256 that the run uses."""
    omitted: str | None = None
    """The limitation under which the source itself left it out."""
    offset: int | None = None
    """Where its bytes are in the spool."""


class _Block(NamedTuple):
    """What a worker read of one block. A file is None where it must be fetched the slow way."""

    files: list[File | None]
    data: bytes
    snapshot: bytes


def _unmatched(file: File, wanted: Wanted) -> str | None:
    """Return a declared checksum that the file does not have, if there is one."""
    for checksum in wanted.checksums:
        if checksum != file.digest and checksum not in file.checksums:
            return checksum
    return None


class Intake:
    """Reads files from one source. Use it in a `with` block.

    With no store, nothing is spooled, and a file that is needed again is read again.
    With `defer`, large files that are not needed for classing are left for `finish`.
    """

    def __init__(self, source: Source, store: Store | None, progress: Progress, *, defer: bool = False) -> None:
        self.source = source
        self.algorithms: list[str] = []
        """The algorithms besides SHA-256 under which every file is hashed."""
        self._held = ExitStack()
        self.snapshot = self._held.enter_context(Spool(store.work if store else None))
        """A `snapshot_line` for each file that was read."""
        self._spool = self._held.enter_context(Spool(store.work)) if store else None
        self._progress = progress
        self._defers = defer
        self._deferred: dict[File, Wanted] = {}
        self._stopping = Event()
        self._bytes_read = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _in_threads(self, work: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        return list(in_threads(work, items, _THREADS, self._stopping) if len(items) > 1 else map(work, items))

    def _count(self, size: int) -> None:
        self._bytes_read += size
        self._progress("Checking the run", self._bytes_read, None)

    def fetch(self, wanted: Sequence[Wanted]) -> list[File | None]:
        """Return each wanted file, or None if it is absent. Raises for the first that is not as declared."""
        # A worker that touched the caller's objects would copy their pages, which adds 90 MB to the benchmark's `many`.
        blocks = [msgspec.msgpack.encode(wanted[start : start + _BLOCK]) for start in range(0, len(wanted), _BLOCK)]
        each_block = in_parallel if self.source.can_fork and len(wanted) >= _WORKERS_FROM else map
        files: list[File | None] = []
        for block in each_block(self._read_block, blocks):
            offset = self._spool.append(block.data) if self._spool else 0
            self.snapshot.append(block.snapshot)
            self._count(len(block.data))
            for file in block.files:
                if file:
                    own = wanted[len(files)]
                    file.name, file.digest = file.name or own.names[0], file.digest or Digest(own.checksums[0])
                    if file.size > PACKED_UP_TO:
                        self._deferred[file] = Wanted((file.name,), own.checksums, file.size)
                    else:
                        file.offset, offset = offset, offset + file.size
                files.append(file)
        rest = [number for number, file in enumerate(files) if file is None]
        for number, file in zip(rest, self._in_threads(self._fetch_one, [wanted[n] for n in rest]), strict=True):
            files[number] = file
        return files

    def _read_block(self, encoded: bytes) -> _Block:
        """Read the small files, and defer large ones. Any fault is left for `_fetch_one` to meet again, in order."""
        block = _decode_wanted(encoded)
        files: list[File | None] = [None] * len(block)
        contents, lines = [], []
        with suppress(EvibagError):
            for number, start in enumerate(self.source.read_starts(block, PACKED_UP_TO)):
                wanted = block[number]
                if start is None or wanted.size not in (None, start.size):
                    continue
                (name, size, data, signature), checksum = start, wanted.checksum
                if size == len(data) <= PACKED_UP_TO:
                    file = self._identify(name, data, wanted)
                    contents.append(data)
                    lines.append(snapshot_line(name, file.digest, signature))
                elif PACKED_UP_TO < len(data) <= size and self._defers and checksum and not self.algorithms:
                    limits.require(size, limits.MEMBER_BYTES, f"The size of {shown(name)}")
                    file = File(Digest(checksum), size, name, starts_like_an_archive(data), unparsed=True)
                else:
                    continue
                # The caller has these strings already. Not sending it copies saves 250 bytes for each file.
                if file.digest == checksum and wanted.names and name == wanted.names[0]:
                    file.name, file.digest = "", Digest("")
                files[number] = file
        return _Block(files, b"".join(contents), b"".join(lines))

    def _identify(self, name: str, data: bytes, wanted: Wanted) -> File:
        file = File(digest_of(data), len(data), name, starts_like_an_archive(data))
        if self.algorithms:
            file.checksums = checksums_of((data,), self.algorithms)
        if wrong := _unmatched(file, wanted):
            raise changed(name, wrong, data)
        if may_be_document(data):
            file.unparsed = wanted.opaque
            file.facts = None if wanted.opaque else read_facts(data)
        return file

    def _fetch_one(self, wanted: Wanted) -> File | None:
        opened = self.source.open(wanted.names, wanted.checksum)
        if isinstance(opened, Omitted):
            return File(opened.digest, opened.size, opened.digest, checksums=opened.checksums, omitted=opened.code)
        if opened is None:
            return None
        with opened:
            return self._read(opened, wanted, self._spool)

    def _chunks(self, opened: Opened) -> Iterator[bytes]:
        limits.require(opened.size, limits.MEMBER_BYTES, f"The size of {shown(opened.name)}")
        for chunk in opened.chunks:
            if self._stopping.is_set():
                raise InterruptedError
            self._count(len(chunk))
            yield chunk

    def _accept(self, opened: Opened, wanted: Wanted, found: File) -> None:
        """Refuse a file whose bytes were not as declared. A small one is read again, to name the cause."""
        wrong = _unmatched(found, wanted)
        if wrong or found.size != opened.size:
            with self._reopen(File(Digest(wrong or ""), 0, opened.name)) as again:
                raise changed(opened.name, wrong, b"".join(again.chunks) if again.size <= EXPLAINED_UP_TO else None)
        self.snapshot.append(snapshot_line(opened.name, found.digest, opened.signature))

    def _read(self, opened: Opened, wanted: Wanted, spool: Spool | None) -> File:
        """Read a file of any size to its end, and check it."""
        if wanted.size not in (None, opened.size):
            data = b"".join(opened.chunks) if opened.size <= EXPLAINED_UP_TO else None
            raise changed(opened.name, wanted.checksum, data)
        hashers = {name: new_hasher(name) for name in ("sha256", *self.algorithms)}
        file, sniffer = File(Digest(""), 0, opened.name), Sniffer()

        def watch(chunk: bytes) -> None:
            file.size += len(chunk)
            sniffer.update(chunk)
            for hasher in hashers.values():
                hasher.update(chunk)

        chunks = passing_to(self._chunks(opened), watch)
        if spool:
            file.offset = spool.append_chunks(chunks, opened.size)
        deque(chunks, 0)
        digest, *file.checksums = (f"{name}:{hasher.hexdigest()}" for name, hasher in hashers.items())
        file.digest, file.unparsed = Digest(digest), sniffer.may_be_document
        file.is_packed = starts_like_an_archive(sniffer.head)
        self._accept(opened, wanted, file)
        return file

    def _reopen(self, file: File) -> Opened:
        opened = self.source.open((file.name,), file.digest)
        if not isinstance(opened, Opened):
            raise changed(file.name, None, None)
        return opened

    def read_deferred(self, files: Iterable[File]) -> None:
        """Read and check, side by side, those of these files that were deferred."""

        def read(file: File) -> None:
            with self._reopen(file) as opened:
                found = self._read(opened, self._deferred.pop(file), self._spool)
            file.unparsed, file.offset = found.unparsed, found.offset

        self._in_threads(read, [file for file in files if file in self._deferred])

    def contents(self, file: File) -> Iterator[bytes]:
        """Return a fetched file's bytes, in chunks. Without a store, they are checked only at their end."""
        self.read_deferred([file])
        if self._spool and file.offset is not None:
            return self._spool.chunks(file.offset, file.size)
        return self._read_again(file)

    def whole(self, file: File) -> bytes:
        """Return a fetched file's bytes."""
        if self._spool and file.offset is not None:
            return self._spool.read(file.offset, file.size)
        return b"".join(self.contents(file))

    def _read_again(self, file: File) -> Iterator[bytes]:
        hasher = new_hasher()
        with self._reopen(file) as opened:
            yield from passing_to(opened.chunks, hasher.update)
        if hasher.hexdigest() != hex_of(file.digest):
            raise changed(file.name, None, None)

    def parse(self, files: Sequence[File]) -> None:
        """Read as documents those of these files that may be one."""
        self.read_deferred(files)
        for file in files:
            if file.unparsed:
                limits.require(file.size, limits.DOCUMENT_BYTES, f"The size of the document {shown(file.name)}")
                file.facts, file.unparsed = read_facts(self.whole(file)), False

    def learn_algorithms(self, checksums: Iterable[str], files: Iterable[File]) -> bool:
        """Hash `files`, and all later ones, under the algorithms of these checksums too. True if any was new."""
        others = {algorithm_of(checksum) for checksum in checksums if not checksum.startswith("sha256:")}
        if new := sorted(others.difference(self.algorithms, ("sha256",))):
            for file in files:
                if not file.omitted:
                    file.checksums = [*file.checksums, *checksums_of(self.contents(file), new)]
            self.algorithms += new
        return bool(new)

    def finish(self, shipped: Collection[File], store: Store) -> None:
        """Store each of these large files as an object, and check every other file that is still deferred."""

        def settle(file: File) -> None:
            if file not in self._deferred:
                store.add(self.contents(file))
                return
            with self._reopen(file) as opened:
                wanted = self._deferred.pop(file)
                if file not in shipped or opened.size != file.size:
                    self._read(opened, wanted, None)
                    return
                blob, staged = store.stage(self._chunks(opened))
                try:
                    self._accept(opened, wanted, File(*blob, file.name))
                except EvibagError:
                    os.unlink(staged)
                    raise
                store.admit(blob, staged)

        self._in_threads(settle, list(dict.fromkeys([*self._deferred, *shipped])))

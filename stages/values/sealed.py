"""Reading a run's sealed files from the store, where `verify-seal` left them.

Small files are in two packs, so that a run of 100,000 records is a handful of objects, and a stage that reads documents
never touches content. A pack is a tar of the files as they will be in the bundle. Larger files are separate objects.
"""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple, Self

import msgspec

from evibag.cas.base.json_parts import flaw_in, parts_of
from evibag.cas.base.streams import CHUNK, file_chunks, read_range
from evibag.cas.base.strict_json import Json, parse_lenient
from evibag.cas.store import Store
from evibag.stages.values import ports
from evibag.stages.values.rows import Absent, Block, Part, SealedFile, Stored, Summary
from evibag.stages.values.task import Port, RowsPort, Task

PACKED_UP_TO = 64 << 10
_decode_files = msgspec.json.Decoder(SealedFile).decode_lines


def parse_again(data: bytes, flaw: str | None) -> Json:
    """Parse JSON that `verify-seal` has checked. Without a flaw all parsers agree, so the fastest is used."""
    return parse_lenient(data) if flaw else msgspec.json.decode(data.removeprefix(BOM_UTF8))


class SealedDocument(NamedTuple):
    """One RAES document: a whole file, or the item at `position` in an array."""

    file: SealedFile
    position: int | None
    contract: str
    text: bytes = b""
    """Its JSON as it was sealed. Empty where the caller already has the parsed value."""
    flaw: str | None = None
    """Why parsers disagree on its value. A flaw in another item of its file does not count."""

    def parse(self) -> Json:
        """Return its value."""
        return parse_again(self.text, self.flaw)

    @property
    def at(self) -> str:
        """Its JSON Pointer in its file."""
        return "" if self.position is None else f"/{self.position}"


class Sealed:
    """The sealed files behind a task's ports. Use it in a `with` block."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.objects = task.objects
        self._descriptors: dict[Port, int] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @cached_property
    def summary(self) -> Summary:
        """What `verify-seal` found of the run as a whole."""
        return self._task.value(ports.SUMMARY)

    def files(self) -> Iterator[SealedFile]:
        """Every file of the closure, omitted ones too, by digest."""
        return self._task.rows(ports.FILES)

    @cached_property
    def by_checksum(self) -> dict[str, Stored]:
        """Every file's place, by each of its checksums."""
        files = self._task.rows(RowsPort(ports.FILES.name, Stored))
        return {checksum: file for file in files for checksum in (file.digest, *file.checksums)}

    def absent(self) -> Iterator[Absent]:
        """What documents point to and the closure lacks."""
        return self._task.rows(ports.ABSENT)

    def with_role(self, role: str) -> list[SealedFile]:
        """Return the shipped files with this role, which must begin with `backend/`."""
        return [file for file in self._backend if file.role == role]

    @cached_property
    def _backend(self) -> list[SealedFile]:
        lines = self._task.rows(ports.FILES, containing=b'"backend/')
        return [file for file in lines if not file.omitted]

    def _descriptor(self, port: Port) -> int:
        if port not in self._descriptors:
            self._descriptors[port] = self._held.enter_context(self.objects.open(self._task.digest(port))).fileno()
        return self._descriptors[port]

    def _range(self, port: Port, offset: int, size: int) -> bytes:
        """Read without moving the file's position, which forked workers share."""
        descriptor = self._descriptor(port)
        data = os.pread(descriptor, size, offset)
        return data if len(data) == size else b"".join(read_range(descriptor, offset, size))

    def read(self, file: Stored) -> bytes:
        """The whole of a shipped file."""
        if file.offset is None:
            return self.objects.read(file.digest)
        return self._range(ports.PACKS[file.pack], file.offset, file.size)

    def stream(self, file: Stored) -> Iterator[bytes]:
        """A shipped file's bytes, in chunks."""
        if file.offset is not None:
            yield self.read(file)
            return
        with self.objects.open(file.digest) as stored:
            yield from file_chunks(stored)

    def document_blocks(self) -> list[Block]:
        """The shipped files of RAES documents, in digest order, cut into blocks that workers can read side by side.

        This opens and checks the objects behind them, so that workers forked afterwards need not.
        """
        self._descriptor(ports.DOCUMENTS), self._descriptor(ports.PACKS[0])
        return list(self._task.rows(ports.DOCUMENT_BLOCKS))

    def files_in(self, block: Block) -> list[SealedFile]:
        """A block's files. Each has only its place, size, checksums, names, contracts, items and flaw."""
        return _decode_files(self._range(ports.DOCUMENTS, block.offset, block.size))

    def documents_of(self, file: SealedFile, contract: str | None = None) -> Iterable[SealedDocument]:
        """The RAES documents in one file. For an array, `contract` chooses among the items."""
        data = self.read(file).removeprefix(BOM_UTF8)
        if file.items is None:
            return (SealedDocument(file, None, file.contracts[0], data, file.flaw),)
        return _items(file, data, contract)

    def documents(self, contract: str | None = None) -> Iterator[SealedDocument]:
        """All RAES documents, or those of one contract, by file digest and then position."""
        for _, documents in self.documents_by_file(contract):
            yield from documents

    def documents_by_file(self, contract: str | None = None) -> Iterator[tuple[SealedFile, Iterable[SealedDocument]]]:
        """The same documents, grouped by the file that holds them."""
        for file in self._task.rows(ports.DOCUMENTS, containing=(contract or "").encode()):
            if contract is None or contract in file.contracts:
                yield file, self.documents_of(file, contract)


def _items(file: SealedFile, data: bytes, contract: str | None) -> Iterator[SealedDocument]:
    texts = parts_of(data) if file.flaw else map(bytes, msgspec.json.decode(data, type=list[msgspec.Raw]))
    for position, (found, text) in enumerate(zip(file.items or (), texts, strict=True)):
        if found and contract in (None, found):
            yield SealedDocument(file, position, found, text, file.flaw and flaw_in(text))


def archive_chunks(objects: Store, parts: Iterable[Part], *, check: bool = False) -> Iterator[bytes]:
    """Yield the tar's bytes. Without `check`, the caller must verify them or compare their digest."""
    # Short parts are joined, since a study has ten for each small run, and handing a chunk to a thread is slow.
    short, size = list[bytes](), 0
    for part in parts:
        with objects.open(part.digest) if check else objects.open_unchecked(part.digest) as file:
            for chunk in read_range(file.fileno(), part.offset, part.size):
                short.append(chunk)
                if (size := size + len(chunk)) >= CHUNK:
                    yield b"".join(short)
                    short, size = [], 0
    if short:
        yield b"".join(short)

"""The closure, as `verify-seal` leaves it in the store and as the later stages read it.

Small files go into two packs, so that a run of 100,000 records is a handful of objects, and a stage
that reads documents never touches content. A pack is a tar of the files as they will be in the
bundle, so no export encodes them again. Larger files are objects of their own.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import BinaryIO, NamedTuple, Self

import msgspec

from evibag.cas.base.streams import file_chunks
from evibag.cas.base.strict_json import Json, parse_lenient
from evibag.stages.values import ports
from evibag.stages.values.rows import Absent, SealedFile, Stored, Summary
from evibag.stages.values.task import RowsPort, Task

PACKED_UP_TO = 64 << 10


def pack_of(size: int, is_document: bool) -> int | None:
    """Which pack a shipped file is in, if any. A pack holds its files in the order of their paths in the bundle."""
    if size > PACKED_UP_TO:
        return None
    return 0 if is_document else 1


def parse_again(data: bytes, flaw: str | None) -> Json:
    """The value of a document that gathering has read. Without a flaw parsers agree, so the fastest will do."""
    return parse_lenient(data) if flaw else msgspec.json.decode(data.removeprefix(BOM_UTF8))


class SealedDocument(NamedTuple):
    file: SealedFile
    position: int | None
    contract: str
    text: bytes | None
    """Its JSON as it was sealed. None if the file has a flaw that makes its value ambiguous."""

    @property
    def at(self) -> str:
        return "" if self.position is None else f"/{self.position}"


class Sealed:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.objects = task.objects
        self._packs: dict[int, BinaryIO] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @cached_property
    def summary(self) -> Summary:
        return self._task.value(ports.SUMMARY)

    def files(self) -> Iterator[SealedFile]:
        """Every file of the closure, omitted ones too, by digest."""
        return self._task.rows(ports.FILES)

    @cached_property
    def by_checksum(self) -> dict[str, Stored]:
        files = self._task.rows(RowsPort(ports.FILES.name, Stored))
        return {checksum: file for file in files for checksum in (file.digest, *file.checksums)}

    def absent(self) -> Iterator[Absent]:
        return self._task.rows(ports.ABSENT)

    def with_role(self, role: str) -> list[SealedFile]:
        """The shipped files with a role of the backend's."""
        return [file for file in self._backend if file.role == role]

    @cached_property
    def _backend(self) -> list[SealedFile]:
        lines = self._task.rows(ports.FILES, containing=b'"backend/')
        return [file for file in lines if not file.omitted]

    def read(self, file: Stored) -> bytes:
        if file.offset is None:
            return self.objects.read(file.digest)
        pack = self._packs.get(file.pack)
        if pack is None:
            pack = self._packs[file.pack] = self._held.enter_context(
                self.objects.open(self._task.digest(ports.PACKS[file.pack]))
            )
        pack.seek(file.offset)
        return pack.read(file.size)

    def stream(self, file: Stored) -> Iterator[bytes]:
        if file.offset is not None:
            yield self.read(file)
            return
        with self.objects.open(file.digest) as stored:
            yield from file_chunks(stored)

    def documents(self, contract: str | None = None) -> Iterator[SealedDocument]:
        """The RAES documents, or those of one contract, by file digest and then position."""
        for file in self._task.rows(ports.FILES, containing=f'"{contract or "raes/"}'.encode()):
            if not file.role.startswith("raes/") or file.omitted or (contract and contract not in file.contracts):
                continue
            data = None if file.flaw else self.read(file).removeprefix(BOM_UTF8)
            if file.items is None:
                yield SealedDocument(file, None, file.contracts[0], data)
                continue
            texts = None if data is None else msgspec.json.decode(data, type=list[msgspec.Raw])
            for position, found in enumerate(file.items):
                if found and contract in (None, found):
                    yield SealedDocument(file, position, found, bytes(texts[position]) if texts else None)

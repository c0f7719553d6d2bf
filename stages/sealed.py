"""The closure, as `verify-seal` leaves it in the store and as the later stages read it.

Small files go into two packs, so that a run of 100,000 records is a handful of objects, and a stage
that reads documents never touches content. A pack is a tar of the files as they will be in the
bundle, so no export encodes them again. Larger files are objects of their own.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import BinaryIO, NamedTuple, Self

import msgspec

from cas.digest import Digest
from cas.objects import Objects
from cas.streams import file_chunks
from stages.task import Task
from stages.values import Row, load_lines

STAGE = "verify-seal"
FILES = "files.jsonl"
ABSENT = "absent.jsonl"
SUMMARY = "closure.json"
PACKS = ("documents.tar", "content.tar")
PACKED_UP_TO = 64 << 10


class Stored(Row, kw_only=True):
    """Where a sealed file's bytes are."""

    digest: Digest
    size: int
    checksums: tuple[str, ...] = ()
    omitted: str | None = None
    """The limitation that explains why they are not in the store."""
    pack: int = 0
    offset: int | None = None
    """Where they are in their pack, if they are in one."""


class SealedFile(Stored, kw_only=True):
    role: str
    media_type: str
    bound_by: tuple[str, ...]
    referrers: tuple[Digest, ...] = ()
    contracts: tuple[str, ...] = ()
    items: list[str | None] | None = None
    """For an array file, the RAES contract of each item."""
    flaw: str | None = None
    unread: str | None = None
    """Why something in it that looks like a document could not be read as one."""
    sealed_after_run: bool = False
    sensitivity: str | None = None
    disclosures: tuple[str, ...] = ()


class Absent(Row):
    """Bytes that sealed documents point to, and that the closure does not have."""

    checksum: str
    role: str
    size: int | None
    referrers: list[Digest]


class Summary(Row):
    source: Digest
    """The run's identity: the digest of its marker, or else of its attestation."""
    withheld: str
    run: Digest | None
    run_id: str | None
    status: tuple[str, str] | None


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
    def __init__(self, objects: Objects, outputs: Mapping[str, Digest]) -> None:
        self.objects = objects
        self.outputs = outputs
        self._packs: dict[int, BinaryIO] = {}
        self._held = ExitStack()

    @classmethod
    def of(cls, task: Task) -> Sealed:
        prefix = f"{STAGE}/"
        return cls(task.objects, {k.removeprefix(prefix): v for k, v in task.inputs.items() if k.startswith(prefix)})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @cached_property
    def summary(self) -> Summary:
        return msgspec.json.decode(self.objects.read(self.outputs[SUMMARY]), type=Summary)

    def files(self) -> Iterator[SealedFile]:
        """Every file of the closure, omitted ones too, by digest."""
        return load_lines(self.objects, self.outputs[FILES], SealedFile)

    @cached_property
    def by_checksum(self) -> dict[str, Stored]:
        files = load_lines(self.objects, self.outputs[FILES], Stored)
        return {checksum: file for file in files for checksum in (file.digest, *file.checksums)}

    def absent(self) -> Iterator[Absent]:
        return load_lines(self.objects, self.outputs[ABSENT], Absent)

    def with_role(self, role: str) -> list[SealedFile]:
        """The shipped files with a role of the backend's."""
        return [file for file in self._backend if file.role == role]

    @cached_property
    def _backend(self) -> list[SealedFile]:
        lines = load_lines(self.objects, self.outputs[FILES], SealedFile, containing=b'"backend/')
        return [file for file in lines if not file.omitted]

    def read(self, file: Stored) -> bytes:
        if file.offset is None:
            return self.objects.read(file.digest)
        pack = self._packs.get(file.pack)
        if pack is None:
            pack = self._packs[file.pack] = self._held.enter_context(self.objects.open(self.outputs[PACKS[file.pack]]))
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
        for file in load_lines(
            self.objects, self.outputs[FILES], SealedFile, containing=f'"{contract or "raes/"}'.encode()
        ):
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

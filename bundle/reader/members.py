"""Reading a verified bundle in place. Whatever is read is checked again against its digest."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Self

from evibag.bundle import paths
from evibag.bundle.archive import order, ustar
from evibag.bundle.archive.containers import Archive, Folder, changed
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.metadata.limitations import OMISSIONS
from evibag.bundle.metadata.rows import LimitationRow, Member, RunRow, parse_limitations, parse_members
from evibag.bundle.profiles import limits
from evibag.bundle.reader.names import Names
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Chunk, Digest, finish
from evibag.cas.base.errors import attempting, requiring, shown
from evibag.cas.base.streams import read_range
from evibag.cas.base.strict_json import Json

if TYPE_CHECKING:
    import pyarrow


class Document(NamedTuple):
    """One RAES document, with the member that holds it and, in an array file, its position."""

    member: Member
    position: int | None
    contract: str
    value: Json


class _Extent(NamedTuple):
    offset: int
    size: int
    digest: str


class Slice(NamedTuple):
    """Where a tar begins in an open file."""

    descriptor: int
    start: int

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        return read_range(self.descriptor, self.start + offset, size)


class Bundle:
    """A verified bundle, from `evibag.open`. Close it, or use it in a `with` block."""

    def __init__(self, verified: Verified, storage: Folder | Slice, compressed: bool, held: ExitStack) -> None:
        self.verified = verified
        self.compressed = compressed
        self._storage = storage
        self._extents: dict[str, _Extent] = {}
        self._end = 0
        self.attestation = verified.tag_files.attestation
        """The bundle's own attestation, as it is stored."""
        self._profile = verified.envelope.profile
        self._place(verified.tag_files.head())
        self._members = {member.path: member for member in parse_members(self.stream(paths.INVENTORY), self._profile)}
        self._place(order.Entry(member.path, member.digest, member.size) for member in self.members())
        self._place(verified.tag_files.tail())
        self._held = held.pop_all()

    def _place(self, entries: Iterable[order.Entry]) -> None:
        for path, digest, size, _ in entries:
            offset = self._end + ustar.header_size(size)
            self._extents[path] = _Extent(offset, size, digest)
            self._end = offset + size + -size % ustar.BLOCK

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()
        self._storage = Slice(-1, 0)

    @property
    def root(self) -> Digest:
        return self.verified.root

    def files(self) -> Iterator[tuple[str, int]]:
        """The path and size of every file in the bag, tag files included, in the archive's order."""
        return ((path, extent.size) for path, extent in self._extents.items())

    def members(self, *roles: str) -> Iterator[Member]:
        """The inventory: every file in `data/`, or those with one of these roles, by path."""
        return (member for member in self._members.values() if not roles or member.role in roles)

    @cached_property
    def names(self) -> Names:
        """What the run called its files and documents."""
        return Names(self)

    def member(self, path: str) -> Member:
        if path not in self._members:
            raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.")
        return self._members[path]

    def stream(self, path: str) -> Iterator[bytes]:
        """A file's bytes, in chunks. If it changed since it was verified, the last chunk raises instead."""
        offset, size, digest = self._extents[path if path in self._extents else self.member(path).path]
        storage, hasher, last = self._storage, hashlib.sha256(), b""
        chunks: Iterable[Chunk] = (
            storage.stream(path, size) if isinstance(storage, Folder) else storage.read(offset, size)
        )
        with attempting("read the bundle"):
            for chunk in chunks:
                hasher.update(chunk)
                if last:
                    yield last
                last = bytes(chunk)
        if finish(hasher) != digest:
            raise changed(path)
        yield last

    def read(self, path: str) -> bytes:
        return b"".join(self.stream(path))

    def _entries(self, first: str, last: str) -> Iterator[bytes]:
        """The tar from the header of `first` up to the header of `last`."""
        start, end = (
            self._extents[path].offset - ustar.header_size(self._extents[path].size) for path in (first, last)
        )
        if not isinstance(self._storage, Folder):
            with attempting("read the bundle"):
                yield from self._storage.read(start, end - start)
            return
        for path, (offset, size, _) in self._extents.items():
            if start < offset <= end:
                yield from chain(
                    [ustar.header(path, size, self._profile.bag)], self.stream(path), [ustar.padding(size)]
                )

    def archive(self, attestation: bytes | None) -> Iterator[bytes]:
        """The bundle as an uncompressed tar, with this attestation in place of its own. The caller checks it."""
        tag_files = replace(self.verified.tag_files, attestation=attestation)
        (*held, first), last = tag_files.head(), tag_files.tail()[-1]
        yield b"".join(ustar.entry(entry.path, entry.data or b"", self._profile.bag) for entry in held)
        yield from self._entries(first.path, last.path)
        yield ustar.entry(last.path, last.data or b"", self._profile.bag) + ustar.END

    def runs(self) -> tuple[RunRow, ...]:
        """A study's row for each run that was expected, by label."""
        return self.verified.runs

    @cached_property
    def _by_label(self) -> dict[str, RunRow]:
        return {row.label: row for row in self.runs()}

    def run(self, label: str) -> Bundle:
        """Open the bundle of one of a study's runs. It has a life of its own, so close it too."""
        row = self._by_label.get(label)
        if row is None or row.root is None:
            cause = (
                f"The run {shown(label)} is {row.state}, and has no bundle."
                if row
                else f"There is no run {shown(label)}."
            )
            raise Code.NOT_IN_BUNDLE(cause, "`evibag ls` lists a study's runs.")
        path = paths.inner_path(row.root)
        with ExitStack() as held, attempting("read the study"):
            if isinstance(self._storage, Folder):
                inner = Slice(self._storage.open(path), 0)
            else:
                inner = Slice(os.dup(self._storage.descriptor), self._storage.start + self._extents[path].offset)
            held.callback(os.close, inner.descriptor)
            size = self._extents[path].size
            return Bundle(
                verify_container(Archive(inner.read(0, size), (*inner, size)), Trust.pinned(row.root)),
                inner,
                False,
                held,
            )

    def limitations(self) -> Iterator[LimitationRow]:
        return parse_limitations(self.stream(paths.LIMITATIONS), self._profile)

    def _packaging(self, path: str, name: str) -> Json:
        limits.require(self.member(path).size, limits.DOCUMENT_BYTES, f"The size of {path}")
        data = self.read(path)
        if not self._profile.shape(name).fullmatch(data.decode("latin-1")):
            raise Code.BUNDLE_MALFORMED(f"{path} does not follow its packaging schema.")
        return strict_json.parse(data)

    def dictionary(self) -> Json:
        """`data/dictionary.json`: the schema of each contract, and every column of each projection."""
        return self._packaging(paths.DICTIONARY, "dictionary")

    def validation(self) -> Json:
        """`data/validation.json`: each check, as passed, failed or not run."""
        return self._packaging(paths.VALIDATION, "validation")

    def documents(self, contract: str | None = None) -> Iterator[Document]:
        """The RAES documents, or those whose `schema_version` is `contract`."""
        for member in self.members():
            if member.role.startswith("raes/") and contract in (None, *member.contracts):
                for at, found, value in documents.raes_documents(
                    strict_json.parse_lenient(self.read(member.path)), self._profile.contracts
                ):
                    if contract in (None, found):
                        yield Document(member, int(at[0]) if at else None, found, value)

    @cached_property
    def by_checksum(self) -> dict[str, Member | LimitationRow]:
        """The sealed files, shipped or omitted, by every checksum that binds them."""
        rows: list[Member | LimitationRow] = [member for member in self.members() if member.role in paths.SOURCE_ROLES]
        rows += (row for row in self.limitations() if row.code in OMISSIONS)
        return {checksum: row for row in rows for checksum in (row.digest, *row.checksums) if checksum}

    def content(self, record: Document) -> Iterator[bytes]:
        """Stream the content that an evidence record points to."""
        rows = [
            self.by_checksum[each] for each in documents.content_checksums(record.value) if each in self.by_checksum
        ]
        for row in rows:
            if isinstance(row, Member):
                return self.stream(row.path)
        cause = "was left out of the bundle" if rows else "is not in the bundle"
        raise Code.NOT_IN_BUNDLE(f"The content of the record in {record.member.path} {cause}.")

    def table(self, name: str) -> pyarrow.Table:
        """A table of the Parquet projection, such as `evidence_records`, `runs` or `content`."""
        path = paths.projection_path("parquet", f"{name}.parquet")
        if path not in self._members:
            raise Code.NOT_IN_BUNDLE(
                f"The bundle has no Parquet table {shown(name)}.",
                "Check the name. `evibag export BUNDLE TRUST -p parquet -o NEW` adds the tables.",
            )
        with requiring("pyarrow", "Reading a table"):
            import pyarrow.parquet
        return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(self.read(path))).read()

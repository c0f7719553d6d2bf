"""Finding the files of a bundle's BagIt bag in its tar, and checking each against the trusted root as it is read.

The inventory gives every member's size in archive order, so a member's offset is computed and the tar is never scanned.
"""

from __future__ import annotations

import hashlib
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive import order, ustar
from evibag.bundle.archive.containers import Archive, changed
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import LimitationRow, Member, parse_members, sizes_in
from evibag.bundle.profiles import limits
from evibag.bundle.reader.storage import Slice, Storage, Unpacked
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.head import Head, read_head
from evibag.cas.base.digest import Blob, finish
from evibag.cas.base.errors import EvibagError, attempting, shown

_BLOCK_BYTES = 1 << 17
_PATH = re.compile(rb'"path":"([^"\n]*)"')
_MANIFEST_LINE_OVERHEAD = len(order.manifest_line(f"sha256:{0:064}", ""))


class Placed(NamedTuple):
    """An inventory row with its position in the tar."""

    member: Member
    start: int
    """The offset of its tar header, counted from the first member's header."""


def _malformed() -> EvibagError:
    return Code.BUNDLE_MALFORMED(f"{paths.INVENTORY} does not hold the rows that {paths.ENVELOPE} says.")


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup the inventory's bytes into blocks of whole lines, each of about `_BLOCK_BYTES`."""
    pending: list[bytes] = []
    for chunk in chunks:
        at = 0
        while end := chunk.rfind(b"\n", at, at + _BLOCK_BYTES) + 1 or chunk.find(b"\n", at) + 1:
            yield b"".join([*pending, chunk[at:end]])
            pending, at = [], end
        pending.append(chunk[at:])
    if any(pending):
        raise _malformed()


class Inventory:
    """An index of the inventory by path. A block of rows is parsed and validated only when one of them is needed."""

    def __init__(self, chunks: Iterable[bytes], envelope: Envelope) -> None:
        """Index the inventory. `chunks` raises if the digest is wrong, so it is exhausted before any of it is used."""
        self._profile = envelope.profile
        blocks = list(_blocks(chunks))
        self._blocks: list[bytes | dict[str, Placed]] = list(blocks)
        self._first_paths: list[str] = []
        spans, rows = [], 0
        for block in blocks:
            sizes, first = sizes_in(block), _PATH.search(block)
            if first is None or len(sizes) != block.count(b"\n"):
                raise _malformed()
            limits.require(max(sizes), limits.MEMBER_BYTES, "The size of a member")
            self._first_paths.append(first[1].decode("latin-1"))
            spans.append(sum(map(ustar.entry_size, sizes)))
            rows += len(sizes)
        if rows != envelope.members or self._first_paths != sorted(self._first_paths):
            raise _malformed()
        *self._starts, self.end = accumulate(spans, initial=0)

    def _rows(self, number: int) -> dict[str, Placed]:
        """The rows of one block by path, parsed on first use."""
        block = self._blocks[number]
        if isinstance(block, dict):
            return block
        rows, start = {}, self._starts[number]
        for member in parse_members((block,), self._profile):
            rows[member.path] = Placed(member, start)
            start += ustar.entry_size(member.size)
        self._blocks[number] = rows
        return rows

    def get(self, path: str) -> Placed | None:
        """The member at `path`, or None."""
        number = bisect_right(self._first_paths, path) - 1
        return self._rows(number).get(path) if number >= 0 else None

    def scan(self, *texts: str) -> Iterator[Placed]:
        """Yield, in order, the rows of each block that contains one of `texts`, or all rows if none is given.

        This only saves parsing: the caller must still filter the rows.
        """
        wanted = [text.encode() for text in texts]
        for number, block in enumerate(self._blocks):
            if not wanted or isinstance(block, dict) or any(text in block for text in wanted):
                yield from self._rows(number).values()

    def manifest_size(self) -> int:
        """The size of the bag's manifest, which has a line for each member."""
        listed = (block if isinstance(block, dict) else _PATH.findall(block) for block in self._blocks)
        return sum(len(path) + _MANIFEST_LINE_OVERHEAD for names in listed for path in names)


File = Member | LimitationRow
"""A sealed file: its inventory row or, if it was omitted, its limitation row."""

# A sealed file's path follows from its role and digest, so a lookup tries each role, the commonest first.
_COMMONEST = (paths.CONTENT, paths.ROLE_OF_CONTRACT[paths.RECORD])
_TEMPLATES = tuple(dict.fromkeys(paths.SOURCE_PATHS[role] for role in (*_COMMONEST, *paths.SOURCE_PATHS)))


class SealedFiles(Mapping[str, File]):
    """A run's sealed files, shipped or omitted, by each of their checksums. A lookup parses few rows."""

    def __init__(self, inventory: Inventory, omitted: Callable[[], Iterable[LimitationRow]]) -> None:
        self._inventory = inventory
        self._omitted_rows = omitted

    @cached_property
    def _omitted(self) -> dict[str, LimitationRow]:
        return {checksum: row for row in self._omitted_rows() for checksum in (row.digest, *row.checksums) if checksum}

    @cached_property
    def _by_other_checksum(self) -> dict[str, Member]:
        return {checksum: member for member, _ in self._inventory.scan('"checksums"') for checksum in member.checksums}

    def __getitem__(self, checksum: str) -> File:
        if checksum.startswith("sha256:"):
            for template in _TEMPLATES:
                if placed := self._inventory.get(template % checksum[7:]):
                    return placed.member
        elif checksum in self._by_other_checksum:
            return self._by_other_checksum[checksum]
        return self._omitted[checksum]

    def __iter__(self) -> Iterator[str]:
        for member, _ in self._inventory.scan():
            if member.role in paths.SOURCE_ROLES:
                yield from (member.digest, *member.checksums)
        yield from self._omitted

    def __len__(self) -> int:
        return sum(1 for _ in self)


HELD_BYTES = 8 << 20
"""A file of up to this size is checked against its digest before any of it is returned."""
_HEAD_STEP = 4096


class Extent(NamedTuple):
    """A file of the bag with its position in the tar. `start` is the offset of its tar header."""

    path: str
    digest: str
    size: int
    start: int

    @property
    def offset(self) -> int:
        """The offset of the file's first byte."""
        return self.start + ustar.header_size(self.size)


def _extents(entries: Iterable[order.Entry], start: int) -> dict[str, Extent]:
    """Compute the extents of consecutive tar entries, the first of which is at `start`."""
    extents = {}
    for path, digest, size, _ in entries:
        extents[path] = Extent(path, digest, size, start)
        start += ustar.entry_size(size)
    return extents


def read_tar_head(tar: Slice, size: int, trust: Trust) -> Head:
    """Read a tar's first three files, and check its root against `trust`."""
    steps = (tar.read("", at, min(_HEAD_STEP, size - at)) for at in range(0, size, _HEAD_STEP))
    return read_head(Archive(chain.from_iterable(steps), (*tar, size)), trust)


class Bag:
    """The files of a bundle whose root is trusted: the tag files, and the members under `data/`."""

    def __init__(self, head: Head, storage: Storage) -> None:
        self.head, self.storage = head, storage
        envelope = head.envelope
        # The manifest's size takes a pass over the inventory, and nothing before the tail depends on it.
        listed = Blob(envelope.inventory, envelope.inventory_size), Blob(envelope.manifest, 0)
        self._tag_files = order.TagFiles(head.attestation, head.data, *listed)
        self._head_files = _extents(self._tag_files.head(), 0)
        inventory = self._head_files[order.HEAD[-1]]
        self._payload = inventory.start + ustar.entry_size(inventory.size)
        self.inventory = Inventory(self._checked(inventory), envelope)

    @cached_property
    def tag_files(self) -> order.TagFiles:
        """The files outside `data/`, with the manifest's real size."""
        return replace(self._tag_files, manifest=Blob(self.head.envelope.manifest, self.inventory.manifest_size()))

    @cached_property
    def _tail_files(self) -> dict[str, Extent]:
        return _extents(self.tag_files.tail(), self._payload + self.inventory.end)

    def _of_member(self, placed: Placed) -> Extent:
        member, start = placed
        return Extent(member.path, member.digest, member.size, self._payload + start)

    def __iter__(self) -> Iterator[Extent]:
        """Yield every file, in the archive's order."""
        yield from self._head_files.values()
        yield from map(self._of_member, self.inventory.scan())
        yield from self._tail_files.values()

    def get(self, path: str) -> Extent | None:
        """The file at `path`, or None."""
        if placed := self.inventory.get(path):
            return self._of_member(placed)
        return self._tail_files[path] if path in order.TAIL else self._head_files.get(path)

    def extent(self, path: str) -> Extent:
        """The file at `path`. Raises `bundle.no-such-member` if there is none."""
        if extent := self.get(path):
            return extent
        raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.", "`evibag ls` lists its files.")

    def _checked(self, extent: Extent) -> Iterator[bytes]:
        """Yield a file's bytes. All of a small file, and the last chunk of a large one, wait for the digest check."""
        hasher, held, count = hashlib.sha256(), list[bytes](), 0
        with attempting("read the bundle"):
            for chunk in self.storage.read(extent.path, extent.offset, extent.size):
                hasher.update(chunk)
                count += len(chunk)
                if held and extent.size > HELD_BYTES:
                    yield held.pop()
                held.append(bytes(chunk))
        if count < extent.size:
            raise Code.BUNDLE_TRUNCATED(f"The bundle is cut off before the end of {extent.path}.")
        if finish(hasher) != extent.digest:
            raise changed(extent.path)
        yield from held or (b"",)

    def stream(self, path: str) -> Iterator[bytes]:
        """Yield the bytes of the file at `path`, checked against its digest."""
        return self._checked(self.extent(path))

    def archive(self, attestation: bytes | None) -> Iterator[bytes]:
        """Yield the bundle as a tar with `attestation` in place of its own. The caller must verify the result."""
        tag_files, bag = replace(self.tag_files, attestation=attestation), self.head.envelope.profile.bag
        (*held, first), last = tag_files.head(), tag_files.tail()[-1]
        yield b"".join(ustar.entry(entry.path, entry.data or b"", bag) for entry in held)
        start, end = self.extent(first.path).start, self.extent(last.path).start
        if isinstance(self.storage, Unpacked):
            for each in self:
                if start <= each.start < end:
                    yield ustar.header(each.path, each.size, bag)
                    yield from self._checked(each)
                    yield ustar.padding(each.size)
        else:
            with attempting("read the bundle"):
                yield from map(bytes, self.storage.read("", start, end - start))
        yield ustar.entry(last.path, last.data or b"", bag) + ustar.END

"""The files of a bag under a head that is trusted. Every byte that is read is checked against the root."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from evibag.bundle.archive import order, ustar
from evibag.bundle.archive.containers import Archive, changed
from evibag.bundle.codes import Code
from evibag.bundle.reader.inventory import Inventory, Placed
from evibag.bundle.reader.storage import Slice, Storage, Unpacked
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.head import Head, read_head
from evibag.cas.base.digest import finish
from evibag.cas.base.errors import attempting, shown
from evibag.cas.objects import Blob

HELD_BYTES = 8 << 20
"""A file of up to this size is checked before any of it is handed over."""
_HEAD_STEP = 4096


class Extent(NamedTuple):
    path: str
    digest: str
    size: int
    start: int
    """Of its header."""

    @property
    def offset(self) -> int:
        return self.start + ustar.header_size(self.size)


def _laid_out(entries: Iterable[order.Entry], start: int) -> dict[str, Extent]:
    extents = {}
    for path, digest, size, _ in entries:
        extents[path] = Extent(path, digest, size, start)
        start += ustar.entry_size(size)
    return extents


def head_of(tar: Slice, size: int, trust: Trust) -> Head:
    """Settle trust in a tar, reading little more than its first three files."""
    steps = (tar.read("", at, min(_HEAD_STEP, size - at)) for at in range(0, size, _HEAD_STEP))
    return read_head(Archive(chain.from_iterable(steps), (*tar, size)), trust)


class Bag:
    def __init__(self, head: Head, storage: Storage) -> None:
        self.head, self.storage = head, storage
        envelope = head.envelope
        # The manifest's size takes a pass over the inventory, and nothing before the tail depends on it.
        listed = Blob(envelope.inventory, envelope.inventory_size), Blob(envelope.manifest, 0)
        self._tag_files = order.TagFiles(head.attestation, head.data, *listed)
        self._first = _laid_out(self._tag_files.head(), 0)
        inventory = self._first[order.HEAD[-1]]
        self._payload = inventory.start + ustar.entry_size(inventory.size)
        self.inventory = Inventory(self._checked(inventory), envelope)

    @cached_property
    def tag_files(self) -> order.TagFiles:
        return replace(self._tag_files, manifest=Blob(self.head.envelope.manifest, self.inventory.manifest_size()))

    @cached_property
    def _last(self) -> dict[str, Extent]:
        return _laid_out(self.tag_files.tail(), self._payload + self.inventory.end)

    def _of_member(self, placed: Placed) -> Extent:
        member, start = placed
        return Extent(member.path, member.digest, member.size, self._payload + start)

    def __iter__(self) -> Iterator[Extent]:
        """In the archive's order."""
        yield from self._first.values()
        yield from map(self._of_member, self.inventory.near())
        yield from self._last.values()

    def get(self, path: str) -> Extent | None:
        if placed := self.inventory.get(path):
            return self._of_member(placed)
        return self._last[path] if path in order.TAIL else self._first.get(path)

    def extent(self, path: str) -> Extent:
        if extent := self.get(path):
            return extent
        raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.", "`evibag ls` lists its files.")

    def _checked(self, extent: Extent) -> Iterator[bytes]:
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
        return self._checked(self.extent(path))

    def archive(self, attestation: bytes | None) -> Iterator[bytes]:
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

"""A bundle's inventory as an index: which file has a path, and where its bytes lie in the tar.

Rows are in the order of their paths, so they are kept in blocks, and a block is parsed only when a row of it is wanted.
No row is returned that has not passed its schema.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive import order, ustar
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import Member, parse_members, sizes_in
from evibag.bundle.profiles import limits
from evibag.cas.base.errors import EvibagError

_BLOCK_BYTES = 1 << 17
_PATH = re.compile(rb'"path":"([^"\n]*)"')
_LINE_BESIDES_ITS_PATH = len(order.manifest_line(f"sha256:{0:064}", ""))


class Placed(NamedTuple):
    member: Member
    start: int
    """Of its header, from the start of the first member's."""


def _malformed() -> EvibagError:
    return Code.BUNDLE_MALFORMED(f"{paths.INVENTORY} does not hold the rows that {paths.ENVELOPE} says.")


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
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
    def __init__(self, chunks: Iterable[bytes], envelope: Envelope) -> None:
        """The chunks raise if they are not the inventory's, and nothing is made of them before their end."""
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
        number = bisect_right(self._first_paths, path) - 1
        return self._rows(number).get(path) if number >= 0 else None

    def near(self, *texts: str) -> Iterator[Placed]:
        """In order, every row that holds one of these texts, among others. With none, every row."""
        wanted = [text.encode() for text in texts]
        for number, block in enumerate(self._blocks):
            if not wanted or isinstance(block, dict) or any(text in block for text in wanted):
                yield from self._rows(number).values()

    def manifest_size(self) -> int:
        listed = (block if isinstance(block, dict) else _PATH.findall(block) for block in self._blocks)
        return sum(len(path) + _LINE_BESIDES_ITS_PATH for names in listed for path in names)

"""Finding a bundle's members, by path or by checksum, while parsing as little of the inventory as possible.

The inventory gives every member's size in archive order, so a member's offset is computed and the tar is never scanned.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from evibag.bundle import paths
from evibag.bundle.archive import order, ustar
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import LimitationRow, Member, parse_members, sizes_in, whole_lines
from evibag.bundle.profiles import limits
from evibag.cas.base.errors import EvibagError

_BLOCK_BYTES = 1 << 17
_PATH = re.compile(rb'"path":"([^"\n]*)"')
_MANIFEST_LINE_OVERHEAD = len(order.manifest_line(f"sha256:{0:064}", ""))
_File = TypeVar("_File", bound=Member | order.Entry, covariant=True)


class Placed(NamedTuple, Generic[_File]):
    """A member or a tag file, with the offset of its header in the tar."""

    file: _File
    start: int

    @property
    def offset(self) -> int:
        """The offset of the file's first byte."""
        return self.start + ustar.header_size(self.file.size)


def place(files: Iterable[_File], start: int) -> dict[str, Placed[_File]]:
    """Compute the positions of consecutive files in the tar, by path. The first one's header is at `start`."""
    placed = {}
    for file in files:
        placed[file.path] = Placed(file, start)
        start += ustar.entry_size(file.size)
    return placed


def _malformed() -> EvibagError:
    return Code.BUNDLE_MALFORMED(f"{paths.INVENTORY} does not hold the rows that {paths.ENVELOPE} says.")


class Inventory:
    """An index of the inventory by path. A block of rows is parsed and validated only when one of them is needed."""

    def __init__(self, chunks: Iterable[bytes], envelope: Envelope, start: int) -> None:
        """Index the inventory's bytes. `start` is the offset of the first member's header in the tar."""
        self._profile = envelope.profile
        pieces = (chunk[at : at + _BLOCK_BYTES] for chunk in chunks for at in range(0, len(chunk), _BLOCK_BYTES))
        # `chunks` raises at its end if the digest is wrong, so nothing is used before that.
        blocks = list(whole_lines(pieces, paths.INVENTORY))
        self._blocks: list[bytes | dict[str, Placed[Member]]] = list(blocks)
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
        *self._starts, self.end = accumulate(spans, initial=start)

    def _rows(self, number: int) -> dict[str, Placed[Member]]:
        """The rows of one block by path, parsed on first use."""
        block = self._blocks[number]
        if isinstance(block, bytes):
            block = self._blocks[number] = place(parse_members((block,), self._profile), self._starts[number])
        return block

    def get(self, path: str) -> Placed[Member] | None:
        """The member at `path`, or None."""
        number = bisect_right(self._first_paths, path) - 1
        return self._rows(number).get(path) if number >= 0 else None

    def scan(self, *texts: str) -> Iterator[Placed[Member]]:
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
                    return placed.file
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

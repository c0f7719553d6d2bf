"""Reading a bundle's members: cutting the inventory into blocks, and checking each member's bytes against its row.

No function here hands over a member's bytes before they have matched its digest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.archive.containers import Container, changed
from evibag.bundle.metadata.rows import Member, sizes_in, whole_lines
from evibag.bundle.profiles import limits
from evibag.cas.base.digest import Chunk, algorithm_of, checksums_of
from evibag.cas.base.spool import Spool
from evibag.cas.base.streams import CHUNK, passing_to

BLOCK_ROW_BYTES = 512 << 10
BLOCK_TAR_BYTES = 8 << 20


class Block(NamedTuple):
    """Consecutive members that one process checks."""

    offset: int
    """Where their rows begin in the inventory."""
    size: int
    """The length of their rows."""
    rows_before: int
    rows: int
    tar_size: int
    """The length of their headers, bytes and padding in the tar."""


def cut_into_blocks(inventory: Spool, start: int, end: int, rows_before: int = 0) -> Iterator[Block]:
    """Cut the rows between two offsets of the inventory into blocks.

    The cuts follow from the rows alone, so no verdict depends on the number of cores. The sizes that are read here are
    not trusted: a block's rows are parsed in full when it is checked, and its members must fill its `tar_size`.
    """
    for lines in whole_lines(inventory.chunks(start, end - start, step=BLOCK_ROW_BYTES), paths.INVENTORY):
        for block in _halved(lines, start, rows_before):
            yield block
            start, rows_before = start + block.size, rows_before + block.rows


def _halved(lines: bytes, offset: int, rows_before: int) -> list[Block]:
    """Halve these rows until each block is within `BLOCK_TAR_BYTES`, or is a single member."""
    sizes = sizes_in(lines)
    tar_size = sum(ustar.entry_size(size) * count for size, count in Counter(sizes).items())
    middle = lines.find(b"\n", len(lines) // 2, -1) + 1 or lines.rfind(b"\n", 0, -1) + 1
    if tar_size <= BLOCK_TAR_BYTES or not middle:
        return [Block(offset, len(lines), rows_before, len(sizes), tar_size)]
    first = _halved(lines[:middle], offset, rows_before)
    return first + _halved(lines[middle:], offset + middle, rows_before + sum(block.rows for block in first))


def check_chunks(chunks: Iterable[Chunk], path: str, digest: str, other_checksums: Sequence[str] = ()) -> None:
    """Read the chunks of the member at `path` to their end, and require that they have these checksums."""
    expected = [digest, *other_checksums]
    if checksums_of(chunks, map(algorithm_of, expected)) != expected:
        raise changed(path)


@contextmanager
def checked_spool(
    chunks: Iterable[Chunk], path: str, digest: str, other_checksums: Sequence[str] = ()
) -> Iterator[Spool]:
    """Copy the chunks to a spool, and yield it if they pass `check_chunks`."""
    with Spool() as spool:
        check_chunks(passing_to(chunks, spool.append), path, digest, other_checksums)
        yield spool


def checked_chunks(container: Container, member: Member) -> Iterator[bytes]:
    """Check the next member, and then yield its bytes in chunks."""
    chunks = container.stream(member.path, member.size)
    with checked_spool(chunks, member.path, member.digest, member.checksums) as spool:
        yield from spool.chunks()


def checked_bytes(container: Container, member: Member, limit: int) -> bytes:
    """Check the next member, which may have at most `limit` bytes, and return them."""
    if member.size > limit:
        limits.require(member.size, limit, f"The size of {member.path}")
    data = container.read(member.path, member.size)
    if member.checksums:
        check_chunks((data,), member.path, member.digest, member.checksums)
    elif "sha256:" + sha256(data).hexdigest() != member.digest:
        raise changed(member.path)
    return data


def check_bytes(container: Container, member: Member) -> None:
    """Check the next member, of any size, and discard its bytes."""
    if member.size <= CHUNK:
        checked_bytes(container, member, CHUNK)
    else:
        check_chunks(container.stream(member.path, member.size), member.path, member.digest, member.checksums)

"""Taking the next member from a container. Its bytes are handed over only once they match its row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256

from evibag.bundle.archive.containers import Container, changed
from evibag.bundle.metadata.rows import Member
from evibag.bundle.profiles import limits
from evibag.cas.base.digest import Chunk, algorithm_of, checksums_of
from evibag.cas.base.spool import Spool
from evibag.cas.base.streams import CHUNK, passing_to


def checksums(member: Member) -> list[str]:
    return [member.digest, *member.checksums]


def compare(chunks: Iterable[Chunk], expected: list[str], path: str) -> None:
    if checksums_of(chunks, map(algorithm_of, expected)) != expected:
        raise changed(path)


@contextmanager
def spooled(chunks: Iterable[Chunk], expected: list[str], path: str) -> Iterator[Spool]:
    with Spool() as spool:
        compare(passing_to(chunks, spool.append), expected, path)
        yield spool


def checked_chunks(container: Container, member: Member) -> Iterator[bytes]:
    with spooled(container.stream(member.path, member.size), checksums(member), member.path) as spool:
        yield from spool.chunks()


def checked_bytes(container: Container, member: Member, limit: int) -> bytes:
    if member.size > limit:
        limits.require(member.size, limit, f"The size of {member.path}")
    data = container.read(member.path, member.size)
    if member.checksums or sha256(data).hexdigest() != member.digest[7:]:
        compare((data,), checksums(member), member.path)
    return data


def check_bytes(container: Container, member: Member) -> None:
    if member.size <= CHUNK:
        checked_bytes(container, member, CHUNK)
    else:
        compare(container.stream(member.path, member.size), checksums(member), member.path)

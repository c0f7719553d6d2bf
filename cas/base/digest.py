"""Digests: lowercase `sha256:<hex>` identities, and the other checksums that sources declare."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import NamedTuple, NewType, Protocol

from evibag.cas.base.errors import requiring

Digest = NewType("Digest", str)
"""`sha256:` and 64 lowercase hex digits."""

Chunk = bytes | memoryview

HEX_LENGTH = {"sha256": 64, "sha384": 96, "sha512": 128, "blake3": 64}


class Hasher(Protocol):
    """A running hash, from `hashlib` or `blake3`."""

    def update(self, data: Chunk, /) -> object: ...
    def hexdigest(self) -> str: ...


def new_hasher(algorithm: str = "sha256") -> Hasher:
    """Start a hash with one of the algorithms in `HEX_LENGTH`."""
    if algorithm != "blake3":
        return hashlib.new(algorithm)
    with requiring("blake3", "Checking a blake3 checksum"):
        from blake3 import blake3
    return blake3()


def finish(sha256: Hasher) -> Digest:
    """Return the digest of all that a SHA-256 hasher was given."""
    return Digest("sha256:" + sha256.hexdigest())


def digest_of(data: Chunk) -> Digest:
    """Return the SHA-256 digest of `data`."""
    return Digest("sha256:" + hashlib.sha256(data).hexdigest())


def digest_of_chunks(chunks: Iterable[Chunk]) -> Digest:
    """Return the SHA-256 digest of the concatenated chunks."""
    return Digest(checksums_of(chunks, ("sha256",))[0])


def checksums_of(chunks: Iterable[Chunk], algorithms: Iterable[str]) -> list[str]:
    """Return `algorithm:hex` for each algorithm, in order, from one pass over the chunks."""
    hashers = [(algorithm, new_hasher(algorithm)) for algorithm in algorithms]
    for chunk in chunks:
        for _, hasher in hashers:
            hasher.update(chunk)
    return [f"{algorithm}:{hasher.hexdigest()}" for algorithm, hasher in hashers]


def algorithm_of(checksum: str) -> str:
    """Return the part of `algorithm:hex` before the colon."""
    return checksum.partition(":")[0]


def hex_of(digest: str) -> str:
    """Return the part of `algorithm:hex` after the colon."""
    return digest.partition(":")[2]


class Blob(NamedTuple):
    """The digest and size of a stored object."""

    digest: Digest
    size: int

"""What a stage may do with the store: read objects by digest, and add new ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

from evibag.cas.base.digest import Chunk, Digest


class Blob(NamedTuple):
    """The digest and size of a stored object."""

    digest: Digest
    size: int


class Objects(ABC):
    """Immutable byte strings, named by their SHA-256."""

    @abstractmethod
    def open(self, digest: Digest) -> BinaryIO:
        """Check the object against its digest and open it. A bad or absent one is `store.damaged`."""

    @abstractmethod
    def add(self, chunks: Iterable[Chunk]) -> Blob:
        """Store the concatenation of `chunks`."""

    @abstractmethod
    def working_file(self) -> AbstractContextManager[bytes]:
        """Give a temporary path for data that is too large to hold in memory. The file is removed on leaving."""

    def open_unchecked(self, digest: Digest) -> BinaryIO:
        """Open an object for a caller that checks the bytes itself."""
        return self.open(digest)

    def keep(self, digest: Digest) -> None:  # noqa: B027
        """Record that the stage's outputs need an object that is already in the store."""

    def read(self, digest: Digest) -> bytes:
        """Return an object's bytes, checked against its digest."""
        with self.open(digest) as file:
            return file.read()

    def put(self, data: Chunk) -> Digest:
        """Store `data`, and return its digest."""
        return self.add((data,)).digest

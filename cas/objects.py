"""What a stage may do with the store: read objects by digest, and add new ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

from evibag.cas.base.digest import Chunk, Digest


class Blob(NamedTuple):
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
        """A path at which a stage may write and read back what is too large to hold. The file is then removed."""

    def open_unchecked(self, digest: Digest) -> BinaryIO:
        """Open an object for a caller that checks the bytes itself."""
        return self.open(digest)

    def keep(self, digest: Digest) -> None:  # noqa: B027
        """Count an object that is already there among those that the stage's outputs need."""

    def read(self, digest: Digest) -> bytes:
        with self.open(digest) as file:
            return file.read()

    def put(self, data: Chunk) -> Digest:
        return self.add((data,)).digest

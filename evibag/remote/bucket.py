"""What a bucket can do, and what "saved" means: the object was read back, and its bytes are the expected ones.

The interface cannot delete, list, replace, or create a bucket.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from evibag.cas.base.digest import digest_of_chunks
from evibag.cas.base.streams import Progress, reporting, silent
from evibag.cas.objects import Blob
from evibag.remote.codes import RemoteCode
from evibag.remote.location import Location


class Download(NamedTuple):
    size: int
    chunks: Generator[bytes, None, None]


class Bucket(ABC):
    """A provider's buckets. Every failure is an `EvibagError` that holds none of the SDK's text."""

    @abstractmethod
    def require_private(self, at: Location) -> None:
        """Refuse a bucket that the provider says is public."""

    @abstractmethod
    def find(self, at: Location) -> Download | None:
        """Start reading an object, if there is one. The caller closes its chunks."""

    @abstractmethod
    def create(self, at: Location, chunks: Iterable[bytes], size: int, progress: Progress) -> bool:
        """Store `chunks` under a free name; False if another writer took it. If `chunks` raises, nothing appears."""

    @contextmanager
    def reading(self, at: Location) -> Iterator[Download]:
        download = self.find(at) if at.path else None
        if download is None:
            raise RemoteCode.NO_OBJECT(f"There is no object {at.shown}.")
        with closing(download.chunks):
            yield download

    def save(self, at: Location, blob: Blob, chunks: Iterable[bytes], progress: Progress = silent) -> bool:
        """Confirm that `at` holds `blob`, uploading `chunks` if the name is free. True if they were uploaded."""
        self.require_private(at)
        held = self._holds(at, blob, progress)
        if held is False:
            raise RemoteCode.CONFLICT(f"{at.shown} already exists, with other content.")
        if held:
            return False
        created = self.create(at, chunks, blob.size, progress)
        if not (held := self._holds(at, blob, progress)):
            found = "it was not there" if held is None else "its bytes differed from the ones sent"
            raise RemoteCode.UNCONFIRMED(f"{at.shown} is not confirmed as saved: when it was read back, {found}.")
        return created

    def _holds(self, at: Location, blob: Blob, progress: Progress) -> bool | None:
        """Whether the object is `blob`; None if there is no object."""
        if (download := self.find(at)) is None:
            return None
        with closing(download.chunks):
            chunks = reporting(download.chunks, progress, "Reading back", blob.size)
            return download.size == blob.size and digest_of_chunks(chunks) == blob.digest

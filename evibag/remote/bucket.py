"""What a bucket can do, and what "saved" means: the object was read back, and its bytes are the expected ones.

The interface cannot delete, list, replace, or create a bucket.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from evibag.cas.base.digest import digest_of_chunks
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import Progress, reporting, silent
from evibag.cas.objects import Blob
from evibag.remote.codes import RemoteCode
from evibag.remote.location import Location

Chunks = Callable[[], Iterable[bytes]]
"""Gives the same bytes from the start each time, so that an upload can be made again."""


class Download(NamedTuple):
    size: int
    chunks: Generator[bytes, None, None]


class Privacy(NamedTuple):
    """A demand that nobody can read an object without credentials."""

    prefix: Location
    """Where one empty object may be left, to find out."""
    refusal: EvibagError


class Bucket(ABC):
    """A provider's buckets. Every failure is an `EvibagError` that holds none of the SDK's text."""

    @abstractmethod
    def is_public(self, at: Location) -> bool:
        """Whether anyone can read the object. It raises rather than guess that they cannot."""

    @abstractmethod
    def would_be_public(self, at: Location, prefix: Location) -> bool:
        """The same for a name that is still free. It may leave one empty object under `prefix`."""

    @abstractmethod
    def find(self, at: Location) -> Download | None:
        """Start reading an object, if there is one. The caller closes its chunks."""

    @abstractmethod
    def create(self, at: Location, chunks: Chunks, size: int, progress: Progress) -> bool:
        """Store `chunks` under a free name; False if another writer took it. If `chunks` raises, nothing appears."""

    @contextmanager
    def reading(self, at: Location) -> Iterator[Download]:
        if not at.path:
            raise RemoteCode.NO_OBJECT(f"{at.shown} is a bucket, not an object in one.")
        if (download := self.find(at)) is None:
            raise RemoteCode.NO_OBJECT(f"There is no object {at.shown}.")
        with closing(download.chunks):
            yield download

    def save(
        self, at: Location, blob: Blob, chunks: Chunks, privacy: Privacy | None, progress: Progress = silent
    ) -> bool:
        """Confirm that `at` holds `blob`, uploading `chunks` if the name is free. True if they were uploaded."""
        held = self._holds(at, blob, progress)
        if held is False:
            raise RemoteCode.CONFLICT(f"{at.shown} already exists, with other content.")
        if not held and privacy and self.would_be_public(at, privacy.prefix):
            raise privacy.refusal
        created = not held and self._upload(at, blob, chunks, progress)
        if privacy and self.is_public(at):
            if held:
                refusal = privacy.refusal
                raise RemoteCode.NOT_PRIVATE(f"{refusal.message} {at.shown} is already in it.", refusal.hint)
            raise RemoteCode.EXPOSED(f"{at.shown} was saved, and anyone can read it, though the bucket seemed private.")
        return created

    def _upload(self, at: Location, blob: Blob, chunks: Chunks, progress: Progress) -> bool:
        try:
            created = self.create(at, chunks, blob.size, progress)
        except EvibagError as error:
            # Only the last reply may have been lost.
            if error.code == RemoteCode.UNREACHABLE.code and self._holds(at, blob, progress):
                return True
            raise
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

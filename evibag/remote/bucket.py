"""Bucket URLs, and `Bucket`: the interface that each provider implements.

An object counts as saved only once it has been read back with the expected digest. The interface cannot delete or
replace an object, or create a bucket. A refused URL is never quoted, since it may hold a credential.
"""

from __future__ import annotations

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from threading import Lock
from typing import NamedTuple

from evibag.cas.base.digest import Blob, digest_of_chunks
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.streams import Progress, reporting, silent
from evibag.remote.codes import RemoteCode

PATH_BYTES = 1024

_URLS = {
    "s3": re.compile(r"(?i:s3)://([A-Za-z0-9][\w.-]{1,253}[A-Za-z0-9])(?:/|\Z)", re.ASCII),
    "hf": re.compile(r"(?i:hf://buckets)/(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?:/|\Z)", re.ASCII),
}
_STEP = re.compile(r"(?!\.\.?\Z)[\w.,=+():@ -]+")

Chunks = Callable[[], Iterable[bytes]]
"""Returns the same bytes from the start on each call, so that an upload can be retried."""

_log_lock = Lock()
_log_levels: dict[str, list[int]] = {}


@dataclass(frozen=True)
class Location:
    """An object in a bucket, or a prefix. `path` has no slash at either end, and may be empty."""

    scheme: str
    bucket: str
    path: str

    def __post_init__(self) -> None:
        if self.path and not all(map(_STEP.fullmatch, self.path.split("/"))):
            raise RemoteCode.URL(
                "The URL's path has an empty step, a `.` or `..` step, or a character that is not allowed.",
                "Use letters, digits, spaces and . , _ - = + ( ) : @ between single slashes.",
            )
        if len(self.path.encode()) > PATH_BYTES:
            raise RemoteCode.URL(f"The object's path is longer than {PATH_BYTES:,} bytes.", "Use a shorter prefix.")

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=f"{self.path}/{name}" if self.path else name)

    def __str__(self) -> str:
        start = "hf://buckets/" if self.scheme == "hf" else "s3://"
        return f"{start}{self.bucket}/{self.path}".removesuffix("/")

    @property
    def name(self) -> str:
        """The last step of the path."""
        return self.path.rpartition("/")[2]

    @property
    def shown(self) -> str:
        """The URL, quoted for a message."""
        return shown(str(self))

    @property
    def bucket_shown(self) -> str:
        """The bucket's URL, quoted for a message."""
        return replace(self, path="").shown


def parse_url(url: str) -> Location:
    """Parse `s3://BUCKET/PATH` or `hf://buckets/OWNER/BUCKET/PATH`, or raise `remote.url`."""
    if "?" in url or re.match(r"\w+://[^/]*[@:]", url):
        raise RemoteCode.URL(
            "The URL holds a user, a password, a port or a query.",
            "Name only the bucket and the path. Credentials and endpoints come from the SDK's own settings.",
        )
    for scheme, pattern in _URLS.items():
        if match := pattern.match(url):
            return Location(scheme, match[1], url[match.end() :].removesuffix("/"))
    raise RemoteCode.URL("The URL does not name an S3 or a Hugging Face bucket.")


class Download(NamedTuple):
    """An object that is being read: its size, and its bytes in chunks."""

    size: int
    chunks: Generator[bytes, None, None]


class Privacy(NamedTuple):
    """Asks `Bucket.save` to raise `refusal` if the object could be read without credentials."""

    prefix: Location
    """Where an empty object may be left, to test whether it is public."""
    refusal: EvibagError


class Bucket(ABC):
    """A connection to one provider. Every failure is an `EvibagError` that holds none of the SDK's text."""

    @abstractmethod
    def is_public(self, at: Location) -> bool:
        """True if the object can be read without credentials. Raises if the server's answer is unclear."""

    @abstractmethod
    def would_be_public(self, at: Location, prefix: Location) -> bool:
        """True if an object created at `at` would be public. The test may leave an empty object under `prefix`."""

    @abstractmethod
    def find(self, at: Location) -> Download | None:
        """Start reading an object, or return None if there is none. The caller must close its chunks."""

    @abstractmethod
    def create(self, at: Location, chunks: Chunks, size: int, progress: Progress) -> bool:
        """Upload a new object. Return False if the name was taken. If `chunks` raises, no object appears."""

    @contextmanager
    def reading(self, at: Location) -> Iterator[Download]:
        """Open an object for the length of the block, or raise `remote.no-object`."""
        if not at.path:
            raise RemoteCode.NO_OBJECT(f"{at.shown} is a bucket, not an object in one.")
        if (download := self.find(at)) is None:
            raise RemoteCode.NO_OBJECT(f"There is no object {at.shown}.")
        with closing(download.chunks):
            yield download

    def save(
        self, at: Location, blob: Blob, chunks: Chunks, privacy: Privacy | None, progress: Progress = silent
    ) -> bool:
        """Make sure that `at` holds `blob`. Return True if it was uploaded, and False if it was already there."""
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
        """Call `create`, and read the object back."""
        try:
            created = self.create(at, chunks, blob.size, progress)
        except EvibagError as error:
            # The upload may have succeeded, with only the server's last reply lost.
            if error.code == RemoteCode.UNREACHABLE.code and self._holds(at, blob, progress):
                return True
            raise
        if not (held := self._holds(at, blob, progress)):
            found = "it was not there" if held is None else "its bytes differed from the ones sent"
            raise RemoteCode.UNCONFIRMED(f"{at.shown} is not confirmed as saved: when it was read back, {found}.")
        return created

    def _holds(self, at: Location, blob: Blob, progress: Progress) -> bool | None:
        """Download the object, and compare it with `blob`. Return None if there is no object."""
        if (download := self.find(at)) is None:
            return None
        with closing(download.chunks):
            chunks = reporting(download.chunks, progress, "Reading back", blob.size)
            return download.size == blob.size and digest_of_chunks(chunks) == blob.digest


@contextmanager
def quiet_log(library: str) -> Iterator[None]:
    """Silence an SDK's logger inside the block, since its lines hold URLs and headers.

    Blocks may overlap in threads. The original level is restored when the last one ends.
    """
    logger = logging.getLogger(library)
    with _log_lock:
        _log_levels.setdefault(library, []).append(logger.level)
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        with _log_lock:
            logger.setLevel(_log_levels[library].pop())

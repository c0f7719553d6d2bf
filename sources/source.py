"""Where sealed bytes come from: the interface that gathering reads, and its forms for a folder and an archive."""

from __future__ import annotations

import os
import sys
import time
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import io_failure, shown
from evibag.cas.base.streams import CHUNK, Cursor
from evibag.cas.base.tree import Tree, settled_signature
from evibag.sources.run_archive import RunArchive

_OPEN_AT_ONCE = 12


class Sought(Protocol):
    """A file to look for: by its paths in a run, or by its checksum in a bundle."""

    @property
    def names(self) -> Sequence[str]: ...
    @property
    def checksum(self) -> str | None: ...


@dataclass
class Opened:
    """A file that is open for one reading. Use it in a `with` block."""

    name: str
    size: int
    chunks: Iterable[bytes]
    signature: str = ""
    """File metadata that would differ if the file changed. Empty if there is none that can be relied on."""
    close: Callable[[], object] = lambda: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Start(NamedTuple):
    """The first bytes of a file, which are all of them if it is small."""

    name: str
    size: int
    data: bytes
    signature: str


class Omitted(NamedTuple):
    """A file that the source, itself a bundle, has checked and left out."""

    digest: Digest
    size: int
    checksums: Sequence[str]
    code: str
    """The limitation that discloses the omission."""


class Grade(NamedTuple):
    """A file's class, with the ground for it."""

    file_class: str
    ground: str


class Source(ABC):
    """A run's files: in a folder, in an archive, or in an earlier bundle."""

    can_fork = False
    """True if forked workers may read it side by side."""
    hides_records = False
    """True for an edition under today's rules: a record that seems lost may only be omitted, so its classes decide."""

    @abstractmethod
    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        """Find the file that has one of these paths in the run, and should have this checksum. None if it is absent."""

    def read_starts(self, files: Sequence[Sought], limit: int) -> Iterator[Start | None]:
        """Read up to `limit` bytes of each file, and one more if it has them. After None, `open` tells why not."""
        for file in files:
            opened = self.open(file.names, file.checksum)
            if not isinstance(opened, Opened):
                yield None
                continue
            with opened:
                data = Cursor(opened.chunks).take(limit + 1)
            yield Start(opened.name, opened.size, data, opened.signature)

    def grade_of(self, digest: Digest) -> Grade | None:
        """Return the class that an earlier export gave a file. The file's class never falls below it."""
        return None


class RunSource(Source):
    """A run's folder or archive, whose files are found by path."""

    def __init__(self) -> None:
        self.absent: set[str] = set()
        """The paths that were looked for and not found."""

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | None:
        for name in names:
            # A copy between systems may change a name's Unicode form. The digest still decides.
            for spelling in dict.fromkeys((name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))):
                if opened := self._open(spelling):
                    return opened
                self.absent.add(spelling)
        return None

    @abstractmethod
    def _open(self, name: str) -> Opened | None: ...


def _chunks_of(descriptor: int, size: int, name: str) -> Iterator[bytes]:
    """Read at most one byte past `size`, which is enough to show that a file has grown."""
    left = size + 1
    try:
        while left > 0 and (chunk := os.read(descriptor, min(left, CHUNK))):
            left -= len(chunk)
            yield chunk
    except OSError as error:
        raise io_failure(error, f"read {shown(name)}") from None


def _start_of(name: str, descriptor: int, status: os.stat_result, limit: int, opened_at: int) -> Start | None:
    try:
        data = os.read(descriptor, min(status.st_size, limit) + 1)
    except OSError:
        return None
    return Start(name, status.st_size, data, settled_signature(status, opened_at) or "")


class FolderSource(RunSource):
    """A run's folder."""

    can_fork = True

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree = tree

    def _open(self, name: str) -> Opened | None:
        now = time.time_ns()
        if (opened := self._tree.open(name)) is None:
            return None
        descriptor, status = opened
        chunks, signature = _chunks_of(descriptor, status.st_size, name), settled_signature(status, now)
        return Opened(name, status.st_size, chunks, signature or "", lambda: os.close(descriptor))

    def read_starts(self, files: Sequence[Sought], limit: int) -> Iterator[Start | None]:
        """Try only each file's first name, with one read. Most files of a large run are read this way."""
        for first in range(0, len(files), _OPEN_AT_ONCE):
            now, opened = time.time_ns(), list[tuple[str, int, os.stat_result] | None]()
            try:
                for file in files[first : first + _OPEN_AT_ONCE]:
                    found = self._tree.open(file.names[0]) if file.names else None
                    opened.append(found and (file.names[0], *found))
                    if found and sys.platform == "linux":
                        # The disk fetches these side by side. Without it, `medium` takes a quarter longer to read cold.
                        os.posix_fadvise(found[0], 0, limit + 1, os.POSIX_FADV_WILLNEED)
                starts = [each and _start_of(*each, limit, now) for each in opened]
            finally:
                for _, descriptor, _ in filter(None, opened):
                    os.close(descriptor)
            yield from starts


class ArchiveSource(RunSource):
    """A run that is kept as a tar or tar.gz. All its members share the signature of that file."""

    def __init__(self, archive: RunArchive) -> None:
        super().__init__()
        self._archive = archive

    def _open(self, name: str) -> Opened | None:
        if (member := self._archive.members.get(name)) is None:
            return None
        return Opened(name, member.size, self._archive.contents(member), self._archive.signature or "")

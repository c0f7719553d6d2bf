"""Where sealed bytes come from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from evibag.cas.base.digest import Digest


class Opened(NamedTuple):
    name: str
    size: int
    chunks: Iterable[bytes]
    close: Callable[[Digest | None], None]
    """Call it once, with the digest of what was read if all of it was."""


class Omitted(NamedTuple):
    """A file that the earlier gathering checked and left out."""

    digest: Digest
    size: int
    checksums: Sequence[str]
    code: str


class Grade(NamedTuple):
    file_class: str
    ground: str


class Source(ABC):
    @abstractmethod
    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        """Find the file that has one of these run-relative names and should have this checksum."""

    def grade_of(self, digest: Digest) -> Grade | None:
        """The class that an earlier gathering gave a file, below which it does not fall."""
        return None

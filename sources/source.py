"""Where sealed bytes come from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from evibag.cas.base.digest import Digest


class Opened(msgspec.Struct):
    name: str
    size: int
    chunks: Iterable[bytes]
    close: Callable[[Digest | None], None]
    """Call it once, with the digest of what was read if all of it was."""
    signature: str | None = None
    """What would differ if the file changed."""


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
    forks = False
    """Forked workers may read it side by side."""
    hides_records = False
    """It is an edition under today's rules, so a record that seems lost may only be omitted. Its classes decide."""

    @abstractmethod
    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        """Find the file that has one of these run-relative names and should have this checksum."""

    def saw(self, name: str, digest: Digest, signature: str | None) -> None:  # noqa: B027
        """Note a file that was read whole, as closing it does. It is for one that a worker has read."""

    def grade_of(self, digest: Digest) -> Grade | None:
        """The class that an earlier gathering gave a file, below which it does not fall."""
        return None

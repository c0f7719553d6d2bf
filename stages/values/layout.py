"""Reading an archive from its layout. Members stay where they are in the store, so they are written only twice."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from evibag.cas.base.streams import read_range
from evibag.cas.objects import Objects
from evibag.stages.values.rows import Part


def archive_chunks(objects: Objects, parts: Iterable[Part]) -> Iterator[bytes]:
    """The tar's bytes, unchecked: the caller passes them through the verifier, or compares their digest."""
    for part in parts:
        with objects.open_unchecked(part.digest) as file:
            yield from read_range(file.fileno(), part.offset, part.size)

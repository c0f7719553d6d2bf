"""The rows of the `content` table: one for each digest, so that a join on the digest repeats no row.

An omitted file's row holds only what the bundle discloses about that file anyway, and nothing read from its bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from evibag.bundle import paths
from evibag.bundle.metadata.classes import CLASSES
from evibag.bundle.metadata.limitations import Limitation
from evibag.stages.values.rows import SealedFile
from evibag.stages.values.sealed import Sealed

INLINE, UNAVAILABLE = "inline", "unavailable"
AVAILABILITY = {
    None: "stored",
    Limitation.OMITTED.code: "omitted",
    Limitation.WITHHELD_OMITTED.code: "withheld-omitted",
    Limitation.SECRET_OMITTED.code: "secret-omitted",
}
_NAME_WEIGHT = 100


class _Content(msgspec.Struct, gc=False, rename={"file_class": "class"}):
    digest: str
    size: int | None
    availability: str
    referrers: Sequence[str]
    bundle_path: str | None = None
    role: str | None = None
    file_class: str | None = None
    names: Sequence[str] = ()
    sensitivity: str | None = None
    disclosures: Sequence[str] = ()


@dataclass
class _Inline:
    """Content that records hold in their own `payload_summary`."""

    size: int
    file_class: str
    referrers: set[str]


def _of_file(file: SealedFile) -> _Content:
    return _Content(
        file.digest,
        file.size,
        AVAILABILITY[file.omitted],
        file.referrers,
        None if file.omitted else paths.source_path(file.role, file.digest),
        None if file.omitted else file.role,
        file.file_class,
        sorted(file.names),
        file.sensitivity,
        file.disclosures,
    )


class ContentRows:
    """One run's rows of `content`. Iterate over them first; `first_of` then looks content up."""

    def __init__(self, sealed: Sealed) -> None:
        self._sealed = sealed
        self._availability: dict[str, str] = {}
        self._digest_of: dict[str, str] = {}

    def __iter__(self) -> Iterator[tuple[object, int]]:
        """Yield each row with its weight."""
        for row in self._rows():
            self._availability[row.digest] = row.availability
            yield row, _NAME_WEIGHT * (1 + len(row.referrers) + len(row.names))

    def _rows(self) -> Iterator[_Content]:
        inline: dict[str, _Inline] = {}
        for file in self._sealed.files():
            if file.referrers or file.omitted or file.file_class:
                if file.checksums:
                    self._digest_of.update(dict.fromkeys(file.checksums, file.digest))
                yield _of_file(file)
            if file.omitted:
                continue
            for content in file.inline:
                held = inline.setdefault(content.checksum, _Inline(content.size, content.file_class, set()))
                held.file_class = min(held.file_class, content.file_class, key=CLASSES.index)
                held.referrers.add(file.digest)
        for checksum, held in sorted(inline.items()):
            if self._digest_of.get(checksum, checksum) not in self._availability:
                yield _Content(checksum, held.size, INLINE, sorted(held.referrers), file_class=held.file_class)
        for absent in self._sealed.absent():
            if absent.checksum not in inline:
                yield _Content(absent.checksum, absent.size, UNAVAILABLE, absent.referrers, role=absent.role)

    def first_of(self, checksums: Sequence[str | None]) -> tuple[str | None, str]:
        """Return the digest and availability of the first checksum whose content the run has; else `unavailable`."""
        for checksum in filter(None, checksums):
            digest = self._digest_of.get(checksum, checksum)
            if (availability := self._availability.get(digest, UNAVAILABLE)) != UNAVAILABLE:
                return digest, availability
        return checksums[0], UNAVAILABLE

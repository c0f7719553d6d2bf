"""A verified bundle as the source of a run's sealed files."""

from __future__ import annotations

from collections.abc import Iterable

from evibag.bundle import paths
from evibag.bundle.metadata.classes import WITHHELD, Ground
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import Member
from evibag.bundle.profiles.registry import RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.cas.base.digest import Digest
from evibag.sources.source import Grade, Omitted, Opened, Source


class BundleSource(Source):
    """Finds files by checksum, and reports the bundle's omissions and classes.

    `reproduce` sets `proving`, to have each file's class worked out again. The recorded classes then carry over only
    if the bundle omits files, since a class may rest on one of those.
    """

    def __init__(self, bundle: Bundle, proving: bool = False) -> None:
        self._bundle = bundle
        envelope = bundle.verified.envelope
        self._carries_classes = not proving or any(row.code in OMISSIONS for row in envelope.limitations)
        self.hides_records = envelope.rules == RULES and any(total.omitted for total in envelope.classes)

    def grade_of(self, digest: Digest) -> Grade | None:
        row = self._bundle.by_checksum.get(digest) if self._carries_classes else None
        if row and row.file_class and row.ground:
            return Grade(row.file_class, row.ground)
        # Format 1 had no classes, and left out or labelled only what a record withholds.
        if isinstance(row, Member):
            withheld = row.role == paths.CONTENT and WITHHELD in row.disclosures
        else:
            withheld = row is not None and row.code == Limitation.WITHHELD_OMITTED.code
        return Grade(WITHHELD, Ground.RECORD.value) if withheld else None

    def open(self, names: Iterable[str], checksum: str | None) -> Opened | Omitted | None:
        row = self._bundle.by_checksum.get(checksum or "")
        if isinstance(row, Member):
            return Opened(row.path, row.size, self._bundle.stream(row.path))
        return Omitted(row.digest, row.size or 0, row.checksums, row.code) if row and row.digest else None

"""Checking a run's files against the lists that its producer left anywhere in it."""

from __future__ import annotations

from collections.abc import Iterable

from evibag.bundle.seals.codes import SealCode
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import algorithm_of, checksums_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.stages.verify_seal.mismatch import EXPLAINED_UP_TO, accident
from evibag.stages.verify_seal.run_files import RunFiles, source_of


def contradicted(title: str, path: str, how: str, hint: str | None = None) -> EvibagError:
    return SealCode.CONTRADICTED(f"{shown(path)} contradicts {shown(title)}: it {how}.", hint)


def check_listed(files: RunFiles, listings: Iterable[Listing], title: str) -> None:
    """Hash each file that the list at `title` names."""
    source = source_of(files)
    for path, checksum, size, _ in listings:
        assert checksum
        opened = source.open((path,), checksum)
        if opened is None:
            raise contradicted(title, path, "is listed there, but is missing")
        try:
            data = b"".join(opened.chunks) if opened.size <= EXPLAINED_UP_TO else None
            found = checksums_of(opened.chunks if data is None else (data,), (algorithm_of(checksum),))
        finally:
            opened.close(None)
        if found != [checksum] or size not in (None, opened.size):
            cause, hint = accident(checksum, data) or (None, None)
            raise contradicted(title, path, "has other content" + (f", since {cause}" if cause else ""), hint)

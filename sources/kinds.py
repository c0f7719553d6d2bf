"""Telling a run from a bundle, and which seals a run claims. Nothing here is authenticated."""

from __future__ import annotations

import os
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.profiles import limits
from evibag.bundle.seals import marker
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.named_files import read_bounded
from evibag.sources.authenticate import attestation_beside, read_marker
from evibag.sources.run_files import is_run_archive, open_run


def is_sealed_run(path: Path) -> bool:
    return path.is_dir() and (os.path.lexists(path / marker.NAME) or attestation_beside(path).exists())


def is_bundle(path: Path) -> bool:
    """Whether `path` is to be read as a bundle. Any file is, unless it is a run's archive."""
    if not path.is_dir():
        return not is_run_archive(path)
    bags = (path, *(path / name for name in paths.BAGS))
    return not is_sealed_run(path) and any(
        (bag / paths.ENVELOPE).exists() and (bag / paths.BAGIT).exists() for bag in bags
    )


def seal_digests(path: Path, attestation: Path | None = None) -> list[Digest]:
    """The digests of the marker and the attestation of a run's folder or archive. Neither is authenticated."""
    with open_run(path) as files:
        seals = [read_marker(files)]
    for candidate in dict.fromkeys(filter(None, (attestation, attestation_beside(path)))):
        if candidate == attestation or candidate.exists():
            seals.append(read_bounded(candidate, limits.SEAL_BYTES))
    return [digest_of(data) for data in seals if data is not None]

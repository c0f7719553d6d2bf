"""The two kinds of source, a run and a bundle of one, each authenticated and ready to be gathered."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from evibag.bundle import paths
from evibag.bundle.seals import marker
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.streams import Progress
from evibag.cas.base.tree import Tree
from evibag.pipeline.options import Options
from evibag.stages.verify_seal.authenticate import attestation_beside, authenticate
from evibag.stages.verify_seal.origin import Origin

if TYPE_CHECKING:
    pass


def is_sealed_run(path: Path) -> bool:
    return path.is_dir() and (os.path.lexists(path / marker.NAME) or attestation_beside(path).exists())


def is_bundle(path: Path) -> bool:
    if not path.is_dir():
        return True
    bags = (path, path / paths.BAG)
    return not is_sealed_run(path) and any(
        (bag / paths.ENVELOPE).exists() and (bag / paths.BAGIT).exists() for bag in bags
    )


def runs_in(path: Path) -> tuple[list[Path], list[Path]] | None:
    """If `path` is a run store, its sealed children and the others."""
    with attempting(f"list {shown(path)}"):
        if is_bundle(path) or is_sealed_run(path):
            return None
        children = {child: _may_be_sealed(child) for child in sorted(path.iterdir()) if child.is_dir()}
    sealed = [child for child, is_sealed in children.items() if is_sealed]
    return (sealed, [child for child, is_sealed in children.items() if not is_sealed]) if sealed else None


def _may_be_sealed(child: Path) -> bool:
    """A folder that cannot be looked into is tried, so that it is reported as failed and not passed over."""
    return not os.access(child, os.X_OK) or is_sealed_run(child)


@contextmanager
def open_origin(source: Path, trust: Trust, options: Options, progress: Progress) -> Iterator[Origin]:
    attestation = options.attestation
    if not source.exists() and source != Path("-"):
        raise CasCode.NOT_FOUND(f"There is no run or bundle {shown(source)}.")
    if source.name == marker.NAME and source.is_file():
        raise CasCode.USAGE(f"{shown(source)} is a run's marker.", "Give the run's folder.")
    if attestation and (is_bundle(source) or not trust.keys):
        raise CasCode.USAGE("--attestation has a meaning only for a run, with --trust.")
    if is_bundle(source):
        # The verifier is a tenth of a warm export of a run, which does not need it.
        from evibag.api.bundle_origin import bundle_origin
        from evibag.bundle.reader.opening import open_bundle

        trust.require_authentication("Exporting from a bundle")
        with open_bundle(source, trust, progress=progress) as bundle:
            yield bundle_origin(bundle, options.choices, progress)
    else:
        with Tree(source) as tree:
            yield Origin(
                authenticate(tree, trust, attestation or attestation_beside(source)), tree, options.choices, progress
            )

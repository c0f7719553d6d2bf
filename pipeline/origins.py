"""The two kinds of source, a run and a bundle of one, each authenticated and ready to be gathered."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cas.digest import Digest
from cas.errors import CasCode, attempting, shown
from cas.streams import Progress
from cas.tree import Tree
from stages.bundle import marker, paths
from stages.bundle.codes import Code
from stages.bundle.trust import Trust
from stages.verify_seal.authenticate import Seal, attestation_beside, authenticate

if TYPE_CHECKING:
    from stages.bundle.reader import Bundle


@dataclass(frozen=True)
class Origin:
    seal: Seal
    files: Tree | Bundle
    withheld: str | None

    @property
    def replayed(self) -> dict[str, Digest]:
        """A bundle's omissions are inputs of the gathering, and its root covers them."""
        return {} if isinstance(self.files, Tree) else {"bundle/root": self.files.root}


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


def bundle_origin(bundle: Bundle, withheld: str | None = None) -> Origin:
    envelope = bundle.verified.envelope
    if withheld == "include" and envelope.withheld == "omit":
        raise Code.WITHHELD_GONE("The bundle omitted its withheld content, which cannot be asked back.")
    account = envelope.account
    seal = Seal(
        account,
        bundle.read(paths.MARKER) if account.marker else None,
        bundle.read(paths.RUN_ATTESTATION) if account.attestation else None,
    )
    return Origin(seal, bundle, withheld or {"none": None}.get(envelope.withheld, envelope.withheld))


@contextmanager
def open_origin(
    source: Path, trust: Trust, withheld: str | None, attestation: Path | None, progress: Progress
) -> Iterator[Origin]:
    if not source.exists() and source != Path("-"):
        raise CasCode.NOT_FOUND(f"There is no run or bundle {shown(source)}.")
    if source.name == marker.NAME and source.is_file():
        raise CasCode.USAGE(f"{shown(source)} is a run's marker.", "Give the run's folder.")
    if attestation and (is_bundle(source) or not trust.keys):
        raise CasCode.USAGE("--attestation has a meaning only for a run, with --trust.")
    if is_bundle(source):
        from stages.bundle.opening import open_bundle

        trust.require_authentication("Exporting from a bundle")
        with open_bundle(source, trust, progress=progress) as bundle:
            yield bundle_origin(bundle, withheld)
    else:
        with Tree(source) as tree:
            yield Origin(authenticate(tree, trust, attestation or attestation_beside(source)), tree, withheld)

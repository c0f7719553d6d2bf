"""One export, as a value that can be sent to a worker. It holds no private key."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from evibag.bundle.trust.rules import Trust
from evibag.cas.base.digest import Digest, hex_of
from evibag.pipeline.options import Options


def tar_suffix(compressed: bool) -> str:
    return ".tar.zst" if compressed else ".tar"


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    into_folder: bool
    trust: Trust
    options: Options
    tidy: bool = True
    """False where a batch has already cleared the output folder's litter."""

    def destination(self, root: Digest) -> Path:
        """In a folder, a bundle is named by its root, so two runs that share an ID cannot collide."""
        if not self.into_folder:
            return self.output
        return self.output / f"evidence-{hex_of(root)[:32]}{tar_suffix(self.options.compress == 'zstd')}"

    def portable(self) -> Job:
        """For a worker, which has a working folder of its own."""
        options = replace(self.options, store=self.options.store and os.path.abspath(self.options.store))
        return replace(self, source=self.source.absolute(), output=self.output.absolute(), options=options)

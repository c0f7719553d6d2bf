"""One export, as a value that can be sent to a worker. It holds no private key."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from evibag.api.output_paths import Output
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.digest import Digest
from evibag.pipeline.options import Options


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
        return Output(self.output, self.into_folder).path_for(root, self.options.compress == "zstd")

    def portable(self) -> Job:
        """For a worker, which has a working folder of its own."""
        options = replace(self.options, store=self.options.store and os.path.abspath(self.options.store))
        return replace(self, source=self.source.absolute(), output=self.output.absolute(), options=options)

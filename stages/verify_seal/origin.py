"""The source, as the world of `verify-seal`: an authenticated seal, and the run or bundle that holds its files.

A recorded closure is reused only after the run has been compared with its snapshot.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import Progress
from evibag.sources.authenticate import Seal
from evibag.sources.run_files import RunFiles
from evibag.sources.snapshot import recheck
from evibag.stages.values import ports
from evibag.stages.values.rows import encode
from evibag.stages.values.settings import Choices, World
from evibag.stages.values.task import Port, Task

if TYPE_CHECKING:
    from evibag.bundle.reader.bundle import Bundle

SNAPSHOT = "snapshot"


@dataclass(frozen=True)
class Origin(World):
    """An authenticated run or bundle, with the choices of what to leave out of it."""

    seal: Seal
    files: RunFiles | Bundle
    choices: Choices
    progress: Progress
    proving: bool = False
    """The source is a bundle that is being reproduced, so its classes are worked out again where they can be."""
    surveying: bool = False
    """`verify-seal` is to note the run's survey too, which saves a study a second reading of the run."""

    stale = "the run's files changed"

    @property
    def is_novel(self) -> bool:
        """A bundle often comes from this very store."""
        return isinstance(self.files, RunFiles)

    def inputs(self) -> Mapping[Port, bytes]:
        given = {
            ports.ACCOUNT: encode(self.seal.account),
            ports.MARKER: self.seal.marker,
            ports.RUN_ATTESTATION: self.seal.attestation,
            # What a source bundle omits affects this stage's output, so its root, which covers that, is an input.
            ports.SOURCE_ROOT: None
            if isinstance(self.files, RunFiles)
            else f"{self.files.root} {self.proving}".encode(),
        }
        return {port: data for port, data in given.items() if data is not None}

    def still_holds(self, recorded: Task) -> bool:
        if not isinstance(self.files, RunFiles):
            return True
        snapshot = recorded.objects.read(Digest(recorded.notes[SNAPSHOT]))
        now = recheck(snapshot, self.files)
        if now is not None and now != snapshot:
            recorded.notes[SNAPSHOT] = recorded.objects.put(now)
        return now is not None

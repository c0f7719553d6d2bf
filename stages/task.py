"""All that a pure stage is given. Its `run(task)` returns its outputs, as digests by file name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cas.digest import Digest
from cas.objects import Objects

Outputs = dict[str, Digest]


@dataclass(frozen=True)
class Task:
    objects: Objects
    inputs: Mapping[str, Digest]
    """Earlier stages' outputs, as `<stage>/<file name>`."""
    parameters: Mapping[str, str]
    releases: Mapping[str, str]
    """The release of each library that the stage declares."""

    def read(self, name: str) -> bytes:
        return self.objects.read(self.inputs[name])

    def each(self, file_name: str) -> list[str]:
        """The inputs with this file name, from whichever stages, in order."""
        return sorted(name for name in self.inputs if name.endswith("/" + file_name))

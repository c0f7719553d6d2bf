"""The closed registry of projections."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from evibag.bundle.codes import Code
from evibag.cas.base.errors import shown

_NO_CSV = " CSV is left out on purpose: spreadsheets run cells as formulas."


@dataclass(frozen=True, order=True)
class MappingVersion:
    format: str
    version: int
    libraries: tuple[str, ...] = ()
    """Libraries whose release shapes its bytes, and is therefore recorded in the bundle."""

    @property
    def module(self) -> str:
        return f"evibag.stages.project.{self.format}_v{self.version}"

    def __str__(self) -> str:
        return f"{self.format}@{self.version}"


MAPPINGS = (
    MappingVersion("jsonl", 1),
    MappingVersion("ocsf", 1),
    MappingVersion("parquet", 1, ("pyarrow",)),
)


def select(requests: Iterable[str]) -> tuple[MappingVersion, ...]:
    """Resolve `FORMAT[@VERSION]` requests, which may be comma-separated. No version means the newest."""
    known = {name: mapping for mapping in sorted(MAPPINGS) for name in (str(mapping), mapping.format)}
    chosen: dict[str, MappingVersion] = {}
    for request in (part.strip() for listed in requests for part in listed.split(",")):
        mapping = known.get(request.lower().replace("@v", "@"))
        if mapping is None:
            why = _NO_CSV if request.lower().startswith("csv") else ""
            listed = ", ".join(map(str, MAPPINGS))
            raise Code.PROJECTION_UNKNOWN(f"There is no projection {shown(request)}. Known: {listed}.{why}")
        if chosen.setdefault(mapping.format, mapping) != mapping:
            raise Code.PROJECTION_UNKNOWN(f"A bundle holds one version of {mapping.format}.", "Choose one.")
    return tuple(sorted(chosen.values()))

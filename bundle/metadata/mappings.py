"""The registry of projections: every format and version that a bundle may hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from evibag.bundle.codes import Code
from evibag.cas.base.errors import shown

_NO_CSV = " CSV is left out on purpose: spreadsheets run cells as formulas."


@dataclass(frozen=True, order=True)
class MappingVersion:
    """One version of a projection, such as `parquet@2`."""

    format: str
    version: int
    libraries: tuple[str, ...] = ()
    """Libraries whose release shapes its bytes, and is therefore recorded in the bundle."""
    rows_per_run: bool = False
    retired: bool = False
    """Bundles that hold it are read for ever, and nothing writes it."""

    @property
    def module(self) -> str:
        """The module of the stage that writes it."""
        return f"evibag.stages.project.{self.format}_v{self.version}"

    @property
    def rows_module(self) -> str | None:
        """The module of the stage that makes each run's rows for a study, or None if it has no such stage."""
        return f"{self.module}_rows" if self.rows_per_run else None

    def __str__(self) -> str:
        return f"{self.format}@{self.version}"


MAPPINGS = (
    MappingVersion("jsonl", 1),
    MappingVersion("ocsf", 1, retired=True),
    MappingVersion("ocsf", 2, ("pyarrow",)),
    MappingVersion("parquet", 1, ("pyarrow",), retired=True),
    MappingVersion("parquet", 2, ("pyarrow",), rows_per_run=True),
)


def select(requests: Iterable[str]) -> tuple[MappingVersion, ...]:
    """Resolve `FORMAT[@VERSION]` requests, which may be comma-separated. No version means the newest."""
    known = {name: mapping for mapping in sorted(MAPPINGS) for name in (str(mapping), mapping.format)}
    chosen: dict[str, MappingVersion] = {}
    for request in (part.strip() for listed in requests for part in listed.split(",")):
        mapping = known.get(request.lower().replace("@v", "@"))
        if mapping is None:
            why = _NO_CSV if request.lower().startswith("csv") else ""
            listed = ", ".join(str(each) for each in MAPPINGS if not each.retired)
            raise Code.PROJECTION_UNKNOWN(f"There is no projection {shown(request)}. Known: {listed}.{why}")
        if mapping.retired:
            raise Code.PROJECTION_UNKNOWN(
                f"{mapping} is still read, but no longer written.",
                f"Use -p {mapping.format}, which is {known[mapping.format]}.",
            )
        if chosen.setdefault(mapping.format, mapping) != mapping:
            raise Code.PROJECTION_UNKNOWN(f"A bundle holds one version of {mapping.format}.", "Choose one.")
    return tuple(sorted(chosen.values()))

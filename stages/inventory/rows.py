"""Inventory rows: the lines of `contents.jsonl`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec

from cas.digest import Digest
from stages.bundle import paths
from stages.sealed import SealedFile
from stages.values import Annotation, Generated, Row


class InventoryRow(Row, kw_only=True):
    bound_by: list[str] = []
    checksums: list[str] = []
    kind: str = msgspec.field(name="class")
    clock: str | None = None
    contracts: list[str] = []
    digest: Digest
    disclosures: list[str] = []
    limitations: list[str] = []
    mapping: str | None = None
    media_type: str
    path: str
    provenance: list[str] = []
    referrers: list[Digest] = []
    role: str
    sealed_after_run: bool = False
    sensitivity: str | None = None
    size: int
    visibility: str | None = None


_NOTHING = Annotation(Digest(""))


def sealed_row(
    file: SealedFile, annotation: Annotation | None, limitations: Mapping[Digest, Sequence[str]]
) -> InventoryRow:
    annotation = annotation or _NOTHING
    return InventoryRow(
        path=paths.source_path(file.role, file.digest),
        digest=file.digest,
        size=file.size,
        role=file.role,
        kind="canonical",
        media_type=file.media_type,
        bound_by=file.bound_by,
        checksums=file.checksums,
        referrers=file.referrers,
        contracts=file.contracts,
        sealed_after_run=file.sealed_after_run,
        sensitivity=file.sensitivity,
        disclosures=file.disclosures,
        visibility=annotation.visibility,
        clock=annotation.clock,
        provenance=annotation.provenance,
        limitations=sorted(limitations.get(file.digest, ())),
    )


def generated_row(file: Generated, limitations: Mapping[Digest, Sequence[str]]) -> InventoryRow:
    return InventoryRow(
        path=file.path,
        digest=file.digest,
        size=file.size,
        role=file.role,
        kind="canonical" if file.role == "seal" else "derived",
        media_type=file.media_type,
        mapping=file.mapping,
        limitations=sorted(limitations.get(file.digest, ())),
    )

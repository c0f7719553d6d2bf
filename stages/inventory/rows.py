"""Inventory rows: the lines of `contents.jsonl`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec

from cas.digest import Digest
from stages.bundle import paths
from stages.sealed import SealedFile
from stages.values import Annotation, Generated, Row


class InventoryRow(Row, kw_only=True):
    bound_by: tuple[str, ...] = ()
    checksums: tuple[str, ...] = ()
    kind: str = msgspec.field(name="class")
    clock: str | None = None
    contracts: tuple[str, ...] = ()
    digest: Digest
    disclosures: tuple[str, ...] = ()
    limitations: tuple[str, ...] = ()
    mapping: str | None = None
    media_type: str
    path: str
    provenance: list[str] = []
    referrers: tuple[Digest, ...] = ()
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
    codes = limitations.get(file.digest)
    return InventoryRow(
        bound_by=file.bound_by,
        checksums=file.checksums,
        kind="canonical",
        clock=annotation.clock,
        contracts=file.contracts,
        digest=file.digest,
        disclosures=file.disclosures,
        limitations=tuple(sorted(codes)) if codes else (),
        media_type=file.media_type,
        path=paths.source_path(file.role, file.digest),
        provenance=annotation.provenance,
        referrers=file.referrers,
        role=file.role,
        sealed_after_run=file.sealed_after_run,
        sensitivity=file.sensitivity,
        size=file.size,
        visibility=annotation.visibility,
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
        limitations=tuple(sorted(limitations.get(file.digest, ()))),
    )

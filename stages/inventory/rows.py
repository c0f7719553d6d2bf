"""Inventory rows: the lines of `contents.jsonl`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from evibag.bundle import paths
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.rows import Inline
from evibag.cas.base.digest import Digest
from evibag.stages.values.rows import Annotation, InventoryRow, Made, SealedFile

_NOTHING = Annotation(Digest(""))


def _inline(file: SealedFile) -> tuple[Inline, ...]:
    totals = ClassTotals()
    for content in file.inline:
        totals.add(content.file_class, 1, content.size)
    return tuple({"class": total.name, "files": total.files, "size": total.size} for total in totals.totals())


def sealed_row(
    file: SealedFile, annotation: Annotation | None, limitations: Mapping[Digest, Sequence[str]]
) -> InventoryRow:
    annotation = annotation or _NOTHING
    codes = limitations.get(file.digest)
    return InventoryRow(
        bound_by=file.bound_by,
        checksums=file.checksums,
        origin="canonical",
        clock=annotation.clock,
        contracts=file.contracts,
        digest=file.digest,
        disclosures=file.disclosures,
        limitations=tuple(sorted(codes)) if codes else (),
        media_type=file.media_type,
        path=paths.source_path(file.role, file.digest),
        provenance=tuple(annotation.provenance),
        referrers=file.referrers,
        role=file.role,
        sealed_after_run=file.sealed_after_run,
        sensitivity=file.sensitivity,
        size=file.size,
        visibility=file.visibility,
        file_class=file.file_class,
        ground=file.ground,
        inline=_inline(file) if file.inline else (),
    )


def made_row(file: Made, limitations: Mapping[Digest, Sequence[str]]) -> InventoryRow:
    return InventoryRow(
        path=file.path,
        digest=file.digest,
        size=file.size,
        role=file.role,
        origin="canonical" if file.role in ("seal", paths.ABOUT) else "derived",
        media_type=file.media_type,
        mapping=file.mapping,
        limitations=tuple(sorted(limitations.get(file.digest, ()))),
    )

"""The last check on new metadata: nothing in it may look like a credential.

Metadata is built from code-owned words and digests, so this should never fire. Sealed bytes are not
examined here: export is never the first redaction boundary.

Inventory rows: the lines of `contents.jsonl`.

The lines of the inventory and of the manifest. Those of sealed files are made in blocks, on every core.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.archive.order import manifest_line
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.rows import Inline
from evibag.cas.base.digest import Digest
from evibag.cas.base.parallel import in_parallel
from evibag.stages.values import ports
from evibag.stages.values.rows import Annotation, InventoryRow, Made, SealedFile
from evibag.stages.values.task import Task

# Each pattern has a literal that is searched for first, which is many times faster. One rare byte is fastest.
_SHAPES = {
    b"V": rb"PRIVATE KEY-----",
    b"K": rb"AKIA[0-9A-Z]{16}",
    b"ghp_": rb"ghp_[0-9A-Za-z]{30}",
    b"hf_": rb"hf_[0-9A-Za-z]{30}",
    b"xox": rb"xox[abprs]-[0-9A-Za-z-]{10}",
    b"J": rb"eyJ[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]{8,}\.",
    b"B": rb"Bearer [0-9A-Za-z._~+/-]{16}",
    b"@": rb"://[^/\s:@\"]+:[^/\s:@\"]+@",
}


def screened(name: str, data: bytes) -> bytes:
    if any(literal in data and re.search(pattern, data) for literal, pattern in _SHAPES.items()):
        raise Code.METADATA_REFUSED(f"{name} would hold a string that looks like a secret.")
    return data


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


_HELD_BLOCKS = 16
_files_in = msgspec.json.Decoder(SealedFile).decode_lines
_as_lines = msgspec.json.Encoder().encode_lines
_Block = tuple[bytes, dict[Digest, Annotation]]


class Lines(NamedTuple):
    """Of members that have no other between them in the order of paths."""

    first_path: str
    members: int
    sealed_after_run: int
    inventory: bytes
    manifest: bytes


def lines_of(rows: Sequence[InventoryRow]) -> Lines:
    late = sum([row.sealed_after_run for row in rows])
    manifest = b"".join([manifest_line(row.digest, row.path) for row in rows])
    return Lines(rows[0].path, len(rows), late, _as_lines(rows), manifest)


def _blocks(task: Task) -> Iterator[_Block]:
    """Files and annotations are both in the order of their digests."""
    notes = task.rows(ports.ANNOTATIONS)
    note = next(notes, None)
    for block in task.blocks(ports.FILES):
        (last,), own = _files_in(block[block.rfind(b"\n", 0, -1) + 1 :]), {}
        while note and note.digest <= last.digest:
            own[note.digest], note = note, next(notes, None)
        yield block, own


def _of_block(limitations: Mapping[Digest, Sequence[str]], block: _Block) -> list[Lines]:
    """Within one folder of the bundle, the order of digests is the order of paths."""
    (files, notes), folders = block, defaultdict[str, list[InventoryRow]](list)
    for file in _files_in(files):
        if not file.omitted:
            folders[paths.SOURCE_PATHS[file.role]].append(sealed_row(file, notes.get(file.digest), limitations))
    return [lines_of(rows) for rows in folders.values()]


def sealed_lines(task: Task, limitations: Mapping[Digest, Sequence[str]]) -> Iterator[Lines]:
    blocks = _blocks(task)
    while held := list(islice(blocks, _HELD_BLOCKS)):
        for found in in_parallel(partial(_of_block, limitations), held):
            yield from found

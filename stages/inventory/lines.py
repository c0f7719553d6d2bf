"""The lines of the inventory and of the manifest. Those of sealed files are made in blocks, on every core."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.archive.order import manifest_line
from evibag.cas.base.digest import Digest
from evibag.cas.base.forking import in_parallel
from evibag.stages.inventory.rows import sealed_row
from evibag.stages.values import ports
from evibag.stages.values.rows import Annotation, InventoryRow, SealedFile
from evibag.stages.values.task import Task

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

"""The lines of the inventory and of the manifest, and the place of each member's bytes in the store.

The lines of sealed files are made in blocks, on every core. Those of a large run are remembered, so that an export
with another projection only copies them.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

import msgspec
from msgspec.structs import replace

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.archive.order import manifest_line
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.rows import Inline
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.parallel import in_parallel
from evibag.stages.values import ports
from evibag.stages.values.rows import Annotation, InventoryRow, Made, Part, SealedFile, append_part, encode
from evibag.stages.values.task import Task

LimitationCodes = Mapping[Digest, Sequence[str]]
"""The sorted codes of the limitations that concern each file."""

_HELD_BLOCKS = 32
_REMEMBERED_FROM = 1000
_NO_ANNOTATION = Annotation(Digest(""))
_decode_files = msgspec.json.Decoder(SealedFile).decode_lines
_encode_lines = msgspec.json.Encoder().encode_lines

# Each pattern has a literal that is searched for first, which is many times faster. One rare byte is fastest.
_CREDENTIALS = {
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
    """Return new metadata, unless it holds something like a credential.

    Metadata is built from evibag's own words and digests, so this should never refuse. Sealed bytes are not screened.
    """
    if any(literal in data and re.search(pattern, data) for literal, pattern in _CREDENTIALS.items()):
        raise Code.METADATA_REFUSED(f"{name} would hold a string that looks like a secret.")
    return data


class Stretch(msgspec.Struct):
    """Members that are next to each other in the order of paths."""

    first_path: str
    members: int
    sealed_after_run: int
    places: list[Part]
    inventory: bytes
    manifest: bytes


def _stretch(rows: Sequence[InventoryRow], places: list[Part]) -> Stretch:
    late = sum([row.sealed_after_run for row in rows])
    manifest = b"".join([manifest_line(row.digest, row.path) for row in rows])
    return Stretch(rows[0].path, len(rows), late, places, screened(paths.INVENTORY, _encode_lines(rows)), manifest)


def made_stretch(file: Made, limitations: LimitationCodes) -> Stretch:
    """Return the stretch of one file that a stage added to the bundle."""
    row = InventoryRow(
        path=file.path,
        digest=file.digest,
        size=file.size,
        role=file.role,
        origin="canonical" if file.role in ("seal", paths.ABOUT) else "derived",
        media_type=file.media_type,
        mapping=file.mapping,
        limitations=limitations.get(file.digest, ()),
    )
    return _stretch([row], [Part(file.digest, 0, file.size, file.path)])


def _inline_totals(file: SealedFile) -> tuple[Inline, ...]:
    totals = ClassTotals()
    for content in file.inline:
        totals.add(content.file_class, 1, content.size)
    return tuple({"class": total.name, "files": total.files, "size": total.size} for total in totals.totals())


def _sealed_row(file: SealedFile, path: str, annotation: Annotation, limitations: Sequence[str]) -> InventoryRow:
    return InventoryRow(
        bound_by=file.bound_by,
        checksums=file.checksums,
        origin="canonical",
        clock=annotation.clock,
        contracts=file.contracts,
        digest=file.digest,
        disclosures=file.disclosures,
        limitations=limitations,
        media_type=file.media_type,
        path=path,
        provenance=tuple(annotation.provenance),
        referrers=file.referrers,
        role=file.role,
        sealed_after_run=file.sealed_after_run,
        sensitivity=file.sensitivity,
        size=file.size,
        visibility=file.visibility,
        file_class=file.file_class,
        ground=file.ground,
        inline=_inline_totals(file) if file.inline else (),
    )


def _of_block(
    limitations: LimitationCodes, packs: Sequence[Digest], block: tuple[bytes, dict[Digest, Annotation]]
) -> list[Stretch]:
    """Return a stretch for each folder of the bundle. Within a folder, the order of digests is the order of paths."""
    (lines, annotations), folders = block, defaultdict[str, list[SealedFile]](list)
    for file in _decode_files(lines):
        if not file.omitted:
            folders[paths.SOURCE_PATHS[file.role]].append(file)
    stretches = []
    for template, files in folders.items():
        rows, places = [], list[Part]()
        for file in files:
            path, annotation = template % file.digest[7:], annotations.get(file.digest, _NO_ANNOTATION)
            rows.append(_sealed_row(file, path, annotation, limitations.get(file.digest, ())))
            if file.offset is None:
                places.append(Part(file.digest, 0, file.size, path))
            else:
                append_part(places, packs[file.pack], file.offset - ustar.BLOCK, ustar.entry_size(file.size))
        stretches.append(_stretch(rows, places))
    return stretches


def _blocks(task: Task) -> Iterator[tuple[bytes, dict[Digest, Annotation]]]:
    """Yield each block of the file table with its annotations. Both ports are in the order of digests."""
    annotations = task.rows(ports.ANNOTATIONS)
    annotation = next(annotations, None)
    for block in task.blocks(ports.FILES):
        (last,), own = _decode_files(block[block.rfind(b"\n", 0, -1) + 1 :]), {}
        while annotation and annotation.digest <= last.digest:
            own[annotation.digest], annotation = annotation, next(annotations, None)
        yield block, own


class _Index(msgspec.Struct):
    """Where the lines of sealed files lie in the inventory and the manifest of an earlier export."""

    inventory: Digest
    manifest: Digest
    stretches: list[tuple[Stretch | None, int, int]]
    """In order: each stretch without its lines, or None if a stage made it, and the bytes of its lines in each file."""


class SealedLines:
    """The stretches of a run's sealed files, from an earlier export of the same files if there was one."""

    def __init__(self, task: Task, limitations: LimitationCodes) -> None:
        self._task = task
        self._key = digest_of(encode([task.digests(ports.FILES), task.digests(ports.ANNOTATIONS), limitations]))
        recalled = list(self._recall())
        self.stretches = recalled or list(self._make(limitations))
        self._is_new = not recalled

    def _make(self, limitations: LimitationCodes) -> Iterator[Stretch]:
        packs, blocks = [digest for port in ports.PACKS for digest in self._task.digests(port)], _blocks(self._task)
        while held := list(islice(blocks, _HELD_BLOCKS)):
            for stretches in in_parallel(partial(_of_block, limitations, packs), held):
                yield from stretches

    def _recall(self) -> Iterator[Stretch]:
        task, found = self._task, self._task.recall(self._key)
        index = msgspec.msgpack.decode(task.objects.read(found), type=_Index) if found else None
        if index and task.objects.holds(index.inventory) and task.objects.holds(index.manifest):
            with task.objects.open(index.inventory) as inventory, task.objects.open(index.manifest) as manifest:
                for stretch, inventory_size, manifest_size in index.stretches:
                    lines = inventory.read(inventory_size), manifest.read(manifest_size)
                    if stretch:
                        stretch.inventory, stretch.manifest = lines
                        yield stretch

    def remember(self, whole: Sequence[Stretch], inventory: Digest, manifest: Digest) -> None:
        """Note where these stretches lie in the stored inventory and manifest, which hold the lines of `whole`."""
        if self._is_new and sum(each.members for each in self.stretches) >= _REMEMBERED_FROM:
            own = {each.first_path: replace(each, inventory=b"", manifest=b"") for each in self.stretches}
            sizes = [(own.get(each.first_path), len(each.inventory), len(each.manifest)) for each in whole]
            index = msgspec.msgpack.encode(_Index(inventory, manifest, sizes))
            self._task.remember(self._key, self._task.objects.put(index))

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

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.archive.order import manifest_line
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.rows import Inline
from evibag.cas.base.digest import Blob, Digest, digest_of
from evibag.cas.base.parallel import in_parallel
from evibag.stages.values import ports
from evibag.stages.values.rows import Annotation, InventoryRow, Made, Placed, SealedFile, encode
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
    places: list[Placed]
    inventory: bytes
    manifest: bytes


def _stretch(rows: Sequence[InventoryRow], places: list[Placed]) -> Stretch:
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
    return _stretch([row], [Placed(file.digest, file.size, file.path)])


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


def _places(files: Sequence[SealedFile], template: str, packs: Sequence[Digest]) -> list[Placed]:
    """Files that follow each other in a pack share one place."""
    places: list[Placed] = []
    for file in files:
        if file.offset is None:
            places.append(Placed(file.digest, file.size, template % file.digest[7:]))
            continue
        start, size, last = file.offset - ustar.BLOCK, ustar.entry_size(file.size), places[-1] if places else None
        if last and last.path is None and last.digest == packs[file.pack] and last.offset + last.size == start:
            last.size += size
        else:
            places.append(Placed(packs[file.pack], size, offset=start))
    return places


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
        rows = [
            _sealed_row(
                file,
                template % file.digest[7:],
                annotations.get(file.digest, _NO_ANNOTATION),
                limitations.get(file.digest, ()),
            )
            for file in files
        ]
        stretches.append(_stretch(rows, _places(files, template, packs)))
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


class _Remembered(msgspec.Struct):
    """A stretch whose lines are left in the inventory and the manifest of the export that made them."""

    stretch: Stretch
    inventory: tuple[int, int]
    manifest: tuple[int, int]


class SealedLines:
    """The stretches of a run's sealed files, from an earlier export of the same files if there was one."""

    def __init__(self, task: Task, limitations: LimitationCodes) -> None:
        self._task = task
        self._key = digest_of(encode([task.digests(ports.FILES), task.digests(ports.ANNOTATIONS), limitations]))
        recalled = self._recall()
        self.stretches = recalled or list(self._make(limitations))
        self._is_new = not recalled

    def _make(self, limitations: LimitationCodes) -> Iterator[Stretch]:
        packs, blocks = [digest for port in ports.PACKS for digest in self._task.digests(port)], _blocks(self._task)
        while held := list(islice(blocks, _HELD_BLOCKS)):
            for stretches in in_parallel(partial(_of_block, limitations, packs), held):
                yield from stretches

    def _recall(self) -> list[Stretch]:
        task = self._task
        index = task.recall(f"index {self._key}")
        inventory = index and task.recall(f"inventory {self._key}")
        manifest = inventory and task.recall(f"manifest {self._key}")
        if not (index and inventory and manifest):
            return []
        found = msgspec.msgpack.decode(task.objects.read(index), type=list[_Remembered])
        with task.objects.open(inventory) as inventory_file, task.objects.open(manifest) as manifest_file:
            for each in found:
                inventory_file.seek(each.inventory[0]), manifest_file.seek(each.manifest[0])
                each.stretch.inventory = inventory_file.read(each.inventory[1])
                each.stretch.manifest = manifest_file.read(each.manifest[1])
        return [each.stretch for each in found]

    def remember(self, whole: Sequence[Stretch], inventory: Blob, manifest: Blob) -> None:
        """Note where these stretches lie in the stored inventory and manifest, which `whole` has the lines of."""
        if not self._is_new or sum(each.members for each in self.stretches) < _REMEMBERED_FROM:
            return
        own, index, in_inventory, in_manifest = {each.first_path for each in self.stretches}, [], 0, 0
        for each in whole:
            if each.first_path in own:
                bare = msgspec.structs.replace(each, inventory=b"", manifest=b"")
                index.append(_Remembered(bare, (in_inventory, len(each.inventory)), (in_manifest, len(each.manifest))))
            in_inventory, in_manifest = in_inventory + len(each.inventory), in_manifest + len(each.manifest)
        self._task.remember(f"inventory {self._key}", inventory.digest)
        self._task.remember(f"manifest {self._key}", manifest.digest)
        self._task.remember(f"index {self._key}", self._task.objects.put(msgspec.msgpack.encode(index)))

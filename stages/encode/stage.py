"""The `encode` stage. Headers and small members go into one object, the frame, around the large members."""

from __future__ import annotations

from collections.abc import Iterator

from cas.digest import Digest
from stages.bundle import paths, ustar
from stages.encode.layout import LAYOUT, Part, dump_layout
from stages.sealed import PACKED_UP_TO, Sealed
from stages.task import Outputs, Task
from stages.values import Row, load_lines


class _Entry(Row):
    path: str
    digest: Digest
    size: int


def run(task: Task) -> Outputs:
    root, inventory, manifest = (
        task.inputs[f"inventory/{name}"] for name in (paths.ENVELOPE, paths.INVENTORY, paths.MANIFEST)
    )
    signed = f"attest/{paths.ATTESTATION}"
    attestation = task.read(signed) if signed in task.inputs else None
    large: list[tuple[int, _Entry]] = []

    def entries() -> Iterator[_Entry]:
        def stored(path: str, digest: Digest) -> _Entry:
            with task.objects.open(digest) as file:
                return _Entry(path, digest, file.seek(0, 2))

        yield stored(paths.ENVELOPE, root)
        yield stored(paths.INVENTORY, inventory)
        yield from load_lines(task.objects, inventory, _Entry)
        yield stored(paths.MANIFEST, manifest)

    def frame(sealed: Sealed) -> Iterator[bytes]:
        packed = {file.digest: file for file in sealed.files if file.offset is not None}
        block = (ustar.entry(paths.ATTESTATION, attestation) if attestation else b"") + ustar.entry(
            paths.BAGIT, paths.BAGIT_BYTES
        )
        yield block
        written = len(block)
        for entry in entries():
            if entry.size > PACKED_UP_TO:
                block = ustar.header(entry.path, entry.size)
                large.append((written + len(block), entry))
                block += ustar.padding(entry.size)
            else:
                file = packed.get(entry.digest)
                block = ustar.entry(entry.path, sealed.read(file) if file else task.objects.read(entry.digest))
            written += len(block)
            yield block
        yield ustar.entry(paths.TAG_MANIFEST, paths.tag_manifest(attestation, root, inventory, manifest)) + ustar.END

    with Sealed.of(task) as sealed:
        blob = task.objects.add(frame(sealed))
    parts, start = [], 0
    for gap, entry in large:
        parts += [Part(blob.digest, start, gap - start), Part(entry.digest, 0, entry.size)]
        start = gap
    return {LAYOUT: task.objects.put(dump_layout([*parts, Part(blob.digest, start, blob.size - start)]))}

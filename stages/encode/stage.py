"""The `encode` stage.

Sealed files are not encoded again: the small ones are already tar entries in their packs, and the
large ones are objects. What is left, the headers and the small generated files, goes into one new
object, the frame.
"""

from __future__ import annotations

from collections.abc import Iterator

from cas.digest import Digest
from stages.bundle import paths, ustar
from stages.encode.layout import LAYOUT, Part, dump_layout
from stages.sealed import PACKED_UP_TO, PACKS, Sealed
from stages.task import Outputs, Task
from stages.values import Row, load_lines

_FRAME = Digest("the frame")


class _Entry(Row):
    path: str
    digest: Digest
    size: int
    role: str = ""


class _Parts:
    """The archive so far. A range that continues the last one is joined to it."""

    def __init__(self) -> None:
        self.ranges: list[Part] = []
        self._digest, self._start, self._end = _FRAME, 0, 0
        self._framed = 0

    def add(self, digest: Digest, offset: int, size: int) -> None:
        if digest != self._digest or offset != self._end:
            self.ranges.append(Part(self._digest, self._start, self._end - self._start))
            self._digest, self._start = digest, offset
        self._end = offset + size

    def framed(self, data: bytes) -> bytes:
        self.add(_FRAME, self._framed, len(data))
        self._framed += len(data)
        return data

    def finished(self, frame: Digest) -> list[Part]:
        last = Part(self._digest, self._start, self._end - self._start)
        return [
            part._replace(digest=frame) if part.digest == _FRAME else part for part in (*self.ranges, last) if part.size
        ]


def _entries(task: Task) -> Iterator[_Entry]:
    def stored(path: str) -> _Entry:
        with task.objects.open(digest := task.inputs[f"inventory/{path}"]) as file:
            return _Entry(path, digest, file.seek(0, 2))

    yield stored(paths.ENVELOPE)
    yield stored(paths.INVENTORY)
    yield from load_lines(task.objects, task.inputs[f"inventory/{paths.INVENTORY}"], _Entry)
    yield stored(paths.MANIFEST)


def _frame(task: Task, sealed: Sealed, parts: _Parts) -> Iterator[bytes]:
    signed = f"attest/{paths.ATTESTATION}"
    attestation = task.read(signed) if signed in task.inputs else None
    packs = [sealed.outputs[name] for name in PACKS]
    if attestation:
        yield parts.framed(ustar.entry(paths.ATTESTATION, attestation))
    yield parts.framed(ustar.entry(paths.BAGIT, paths.BAGIT_BYTES))
    for entry in _entries(task):
        file = sealed.by_checksum[entry.digest] if entry.role in paths.SOURCE_ROLES else None
        if file and file.offset is not None:
            parts.add(packs[file.pack], file.offset - ustar.BLOCK, ustar.BLOCK + file.size + -file.size % ustar.BLOCK)
        elif entry.size > PACKED_UP_TO:
            yield parts.framed(ustar.header(entry.path, entry.size))
            parts.add(entry.digest, 0, entry.size)
            yield parts.framed(ustar.padding(entry.size))
        else:
            yield parts.framed(ustar.entry(entry.path, task.objects.read(entry.digest)))
    tags = (task.inputs[f"inventory/{name}"] for name in (paths.ENVELOPE, paths.INVENTORY, paths.MANIFEST))
    yield parts.framed(ustar.entry(paths.TAG_MANIFEST, paths.tag_manifest(attestation, *tags)) + ustar.END)


def run(task: Task) -> Outputs:
    parts = _Parts()
    with Sealed.of(task) as sealed:
        frame = task.objects.add(_frame(task, sealed, parts))
    return {LAYOUT: task.objects.put(dump_layout(parts.finished(frame.digest)))}

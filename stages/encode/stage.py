"""The `encode` stage.

Sealed files are not encoded again: the small ones are already tar entries in their packs, and the
large ones are objects. What is left, the headers and the small generated files, goes into one new
object, the frame. A study takes in each run's own layout as it is.
"""

from __future__ import annotations

from collections.abc import Iterator

from evibag.bundle.archive import ustar
from evibag.bundle.archive.order import Entry, TagFiles
from evibag.bundle.metadata.envelope import profile_of
from evibag.cas.base.digest import Digest
from evibag.cas.objects import Blob
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Part, Row
from evibag.stages.values.sealed import PACKED_UP_TO, Sealed
from evibag.stages.values.task import Port, RowsPort, Task

_FRAME = Digest("the frame")


class _Listed(Row):
    """What the layout needs of an inventory row."""

    path: str
    digest: Digest
    size: int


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
        parts = [part for part in (*self.ranges, Part(self._digest, self._start, self._end - self._start)) if part.size]
        return [Part(frame if part.digest == _FRAME else part.digest, part.offset, part.size) for part in parts]


def _tag_files(task: Task) -> TagFiles:
    def stored(port: Port) -> Blob:
        with task.objects.open(digest := task.digest(port)) as file:
            return Blob(digest, file.seek(0, 2))

    attestation = task.read(ports.ATTESTATION) if task.has(ports.ATTESTATION) else None
    return TagFiles(attestation, task.read(ports.ENVELOPE), stored(ports.INVENTORY), stored(ports.MANIFEST))


def _frame(task: Task, sealed: Sealed, parts: _Parts) -> Iterator[bytes]:
    tag_files, packs = _tag_files(task), [digest for port in ports.PACKS for digest in task.digests(port)]
    bag = profile_of(tag_files.envelope).bag
    layouts = {each.tar.digest: each.task(task).digest(ports.LAYOUT) for each in task.rows(study.COLLECTED) if each.tar}
    payload = (Entry(row.path, row.digest, row.size) for row in task.rows(RowsPort(ports.INVENTORY.name, _Listed)))
    for path, digest, size, data in tag_files.around(payload):
        file = sealed.by_checksum.get(digest) if digest[7:] in path else None
        if file and file.offset is not None:
            parts.add(packs[file.pack], file.offset - ustar.BLOCK, ustar.BLOCK + size + -size % ustar.BLOCK)
        elif digest in layouts or (data is None and size > PACKED_UP_TO):
            yield parts.framed(ustar.header(path, size, bag))
            inner = Task(task.objects, {ports.LAYOUT.name: layouts[digest]}) if digest in layouts else None
            for part in inner.rows(ports.LAYOUT) if inner else [Part(digest, 0, size)]:
                parts.add(part.digest, part.offset, part.size)
                task.objects.keep(part.digest)
            yield parts.framed(ustar.padding(size))
        else:
            yield parts.framed(ustar.entry(path, data or task.objects.read(digest), bag))
    yield parts.framed(ustar.END)


def run(task: Task) -> None:
    parts = _Parts()
    with Sealed(task) as sealed:
        frame = task.objects.add(_frame(task, sealed, parts))
    task.put_rows(ports.LAYOUT, parts.finished(frame.digest))

"""The `encode` stage: the archive, as a list of ranges of stored objects.

Sealed files are not encoded again: the small ones are already tar entries in their packs, and the large ones are
objects. What is left, the headers and the small generated files, goes into one new object, the frame. A study takes in
each run's own layout as it is.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from evibag.bundle.archive import ustar
from evibag.bundle.archive.order import Entry, TagFiles
from evibag.bundle.metadata.envelope import profile_of
from evibag.cas.base.digest import Blob, Digest
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Part, append_part
from evibag.stages.values.sealed import PACKED_UP_TO
from evibag.stages.values.task import Port, Task

_FRAME = Digest("the frame, whose digest is not known yet")


class _Layout:
    """Builds the list of ranges while it yields the frame's bytes."""

    def __init__(self, task: Task, bag: str) -> None:
        self.parts: list[Part] = []
        self._task = task
        self._bag = bag
        self._frame_size = 0
        self._runs = {each.tar.digest: each.task(task) for each in task.rows(study.COLLECTED) if each.tar}

    def _in_frame(self, data: bytes) -> bytes:
        append_part(self.parts, _FRAME, self._frame_size, len(data))
        self._frame_size += len(data)
        return data

    def _entries(self, entries: Iterable[Entry]) -> Iterator[bytes]:
        for path, digest, size, data in entries:
            run = self._runs.get(digest)
            if not run and (data is not None or size <= PACKED_UP_TO):
                yield self._in_frame(ustar.entry(path, data or self._task.objects.read(digest), self._bag))
                continue
            yield self._in_frame(ustar.header(path, size, self._bag))
            for part in run.rows(ports.LAYOUT) if run else [Part(digest, 0, size)]:
                append_part(self.parts, part.digest, part.offset, part.size)
            yield self._in_frame(ustar.padding(size))

    def frame(self, tag_files: TagFiles) -> Iterator[bytes]:
        """Yield the frame's bytes, and fill `parts`."""
        yield from self._entries(tag_files.head())
        for place in self._task.rows(ports.PLACES):
            if place.path is None:
                append_part(self.parts, place.digest, place.offset, place.size)
            else:
                yield from self._entries([Entry(place.path, place.digest, place.size)])
        yield from self._entries(tag_files.tail())
        yield self._in_frame(ustar.END)


def _tag_files(task: Task) -> TagFiles:
    def stored(port: Port) -> Blob:
        with task.objects.open(digest := task.digest(port)) as file:
            return Blob(digest, file.seek(0, os.SEEK_END))

    attestation = task.read(ports.ATTESTATION) if task.has(ports.ATTESTATION) else None
    return TagFiles(attestation, task.read(ports.ENVELOPE), stored(ports.INVENTORY), stored(ports.MANIFEST))


def run(task: Task) -> None:
    """Write the port `LAYOUT`."""
    tag_files = _tag_files(task)
    layout = _Layout(task, profile_of(tag_files.envelope).bag)
    frame = task.objects.add(layout.frame(tag_files)).digest
    for part in layout.parts:
        if part.digest == _FRAME:
            part.digest = frame
        task.objects.keep(part.digest)
    task.put_rows(ports.LAYOUT, layout.parts)

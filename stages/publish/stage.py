"""The `publish` stage."""

from __future__ import annotations

from evibag.bundle.archive import zstd
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.writing import write_again, write_bundle, write_then_verify
from evibag.cas.base.streams import reporting
from evibag.stages.publish.destination import ROOT, Destination
from evibag.stages.values import ports
from evibag.stages.values.sealed import archive_chunks
from evibag.stages.values.settings import Encoding
from evibag.stages.values.task import Task

# Where members are this large on average, verifying is mostly hashing, which keeps up with the disk.
_LARGE_MEMBER = 4 << 20


def run(task: Task, destination: Destination) -> None:
    assert destination.path_for
    root, parts = task.digest(ports.ENVELOPE), list(task.rows(ports.LAYOUT))
    path, size = destination.path_for(root), sum(part.size for part in parts)
    chunks = reporting(archive_chunks(task.objects, parts), destination.progress, "Writing", size)
    if compressed := task.settings(Encoding).compress == "zstd":
        chunks = zstd.compress(chunks)
    if task.earlier:
        write_again(chunks, path, blob := task.earlier.value(ports.PUBLISHED), tidy=destination.tidy)
    elif compressed or size > _LARGE_MEMBER * parse_envelope(task.read(ports.ENVELOPE)).members:
        blob, _ = write_bundle(chunks, path, Trust.pinned(root), tidy=destination.tidy)
    else:
        blob = write_then_verify(chunks, path, Trust.pinned(root), destination.progress, tidy=destination.tidy)
    task.put(ports.PUBLISHED, blob)
    task.notes[ROOT] = root

"""The `publish` stage: write the bundle under a private name, verify it, and only then give it its name."""

from __future__ import annotations

from evibag.bundle.archive import zstd
from evibag.bundle.archive.containers import Archive
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.verifier.writing import write_and_hash
from evibag.cas.base.create_once import candidate_for
from evibag.cas.base.streams import read_chunks, reporting
from evibag.stages.publish.destination import ROOT, Destination
from evibag.stages.publish.reuse import not_as_verified, verify_reusing
from evibag.stages.values import ports
from evibag.stages.values.sealed import archive_chunks
from evibag.stages.values.settings import Encoding
from evibag.stages.values.task import Task

# Where members are this large on average, verifying is mostly hashing, which keeps up with the disk.
_LARGE_MEMBER = 4 << 20


def run(task: Task, destination: Destination) -> None:
    """Publish the bundle that the layout describes, and give the file's digest and size."""
    assert destination.path_for
    root, parts = task.digest(ports.ENVELOPE), list(task.rows(ports.LAYOUT))
    size = sum(part.size for part in parts)
    chunks = reporting(archive_chunks(task.objects, parts), destination.progress, "Writing", size)
    if compressed := task.settings(Encoding).compress == "zstd":
        chunks = zstd.compress(chunks)
    with candidate_for(destination.path_for(root), tidy=destination.tidy) as candidate:
        if task.earlier:
            # This very bundle has passed the verifier, so the same digest is enough.
            blob, _ = write_and_hash(chunks, candidate)
            if blob != task.earlier.value(ports.PUBLISHED):
                raise not_as_verified()
        elif compressed or size > _LARGE_MEMBER * parse_envelope(task.read(ports.ENVELOPE)).members:
            blob, _ = write_and_hash(chunks, candidate, lambda archive: verify_reusing(archive, root, task))
        else:
            # Reading the file back costs a copy, and lets every core verify a part of it.
            blob, _ = write_and_hash(chunks, candidate)
            candidate.settle()
            with candidate.path.open("rb") as file:
                extent = file.fileno(), 0, blob.size
                verify_reusing(Archive(read_chunks(file.fileno()), extent, destination.progress), root, task)
        candidate.publish(blob.digest)
    task.put(ports.PUBLISHED, blob)
    task.notes[ROOT] = root

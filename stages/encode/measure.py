"""The `measure` stage: the digest and size of a run's archive, by which a study lists it.

The archive is hashed from its layout, and is not written until the study is.
"""

from __future__ import annotations

from evibag.cas.base.digest import Blob, digest_of_chunks
from evibag.stages.values import ports, study
from evibag.stages.values.sealed import archive_chunks
from evibag.stages.values.task import Task


def run(task: Task) -> None:
    """Write the port `TAR`."""
    parts = list(task.rows(ports.LAYOUT))
    digest = digest_of_chunks(archive_chunks(task.objects, parts, check=True))
    task.put(study.TAR, Blob(digest, sum(part.size for part in parts)))

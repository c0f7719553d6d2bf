"""The `measure` stage. The archive is hashed from its layout, and is not written until the study is."""

from __future__ import annotations

import hashlib
from collections import Counter
from contextlib import ExitStack

from evibag.cas.base.digest import finish
from evibag.cas.base.streams import CHUNK
from evibag.cas.objects import Blob
from evibag.stages.values import ports, study
from evibag.stages.values.task import Task


def run(task: Task) -> None:
    hasher, parts = hashlib.sha256(), list(task.rows(ports.LAYOUT))
    uses = Counter(part.digest for part in parts)
    with ExitStack() as held:
        files = {}
        for part in parts:
            # Opening checks an object, so one that has many parts is kept open until the last.
            if part.digest not in files:
                files[part.digest] = held.enter_context(task.objects.open(part.digest))
            file = files[part.digest]
            file.seek(part.offset)
            for done in range(0, part.size, CHUNK):
                hasher.update(file.read(min(CHUNK, part.size - done)))
            uses[part.digest] -= 1
            if not uses[part.digest]:
                file.close()
    task.put(study.TAR, Blob(finish(hasher), sum(part.size for part in parts)))

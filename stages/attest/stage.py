"""The `attest` stage: a signature over the root. It is never cached, so a key is always needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from evibag.cas.base.digest import Digest
from evibag.stages.values import ports
from evibag.stages.values.settings import SAW, World
from evibag.stages.values.task import Task

Signer = Callable[[Digest], bytes]
"""Takes a root, and returns the bytes of its signed attestation."""


@dataclass(frozen=True)
class Signing(World):
    """The means to sign. No key or part of one enters a stage's key or the store."""

    signer: Signer

    stale = "signing is never cached"


def run(task: Task, signing: Signing) -> None:
    """Sign the digest of the envelope, and store the attestation."""
    task.notes[SAW] = attestation = task.objects.put(signing.signer(task.digest(ports.ENVELOPE)))
    task.give(ports.ATTESTATION, attestation)

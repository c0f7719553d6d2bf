"""The `attest` stage: a signature over the root. It is never cached, so a key is always needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from evibag.cas.base.digest import Digest
from evibag.stages.values import ports
from evibag.stages.values.settings import SAW, World
from evibag.stages.values.task import Task

Signer = Callable[[Digest], bytes]
"""Gives the attestation for a root."""


@dataclass(frozen=True)
class Signing(World):
    signer: Signer

    stale = "signing is never cached"


def run(task: Task, signing: Signing) -> None:
    task.notes[SAW] = attestation = task.objects.put(signing.signer(task.digest(ports.ENVELOPE)))
    task.give(ports.ATTESTATION, attestation)

"""The verifier's entry point: one bounded pass that accounts for every byte of a bundle.

Trust is settled as soon as the head is read. The root binds the inventory, the inventory binds each member, and the
rest of the archive follows from those two and the attestation. A member is parsed only after its digest has been
checked. The verifier needs the standard library alone, and gives the same verdict with or without workers.
"""

from __future__ import annotations

from typing import Any

from evibag.bundle.archive.containers import Container
from evibag.bundle.profiles.registry import BUNDLE_V1, BUNDLE_V2, STUDY_V1, STUDY_V2
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.format_1 import Format1Payload
from evibag.bundle.verifier.head import read_head
from evibag.bundle.verifier.payload import Payload, Verified
from evibag.bundle.verifier.run_payload import RunPayload
from evibag.bundle.verifier.study_payload import StudyPayload

__all__ = ["Verified", "verify_container"]

_RULES_OF_PROFILE: dict[str, type[Payload[Any]]] = {
    BUNDLE_V1.name: Format1Payload,
    BUNDLE_V2.name: RunPayload,
    STUDY_V1.name: StudyPayload,
    STUDY_V2.name: StudyPayload,
}


def verify_container(container: Container, trust: Trust, source_keys: tuple[PublicKey, ...] = ()) -> Verified:
    """Check every byte of a bundle against `trust`, or raise `EvibagError`.

    With `source_keys`, each run's own attestation must also be signed by one of them.
    """
    head = read_head(container, trust)
    return _RULES_OF_PROFILE[head.envelope.profile.name](head, source_keys).verify(container)

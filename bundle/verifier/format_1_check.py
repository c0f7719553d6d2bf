"""What takes the place of classes in format 1, which only labels the content that a record withholds."""

from __future__ import annotations

from collections.abc import Mapping

from evibag.bundle import paths
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import Member
from evibag.bundle.verifier.bindings import refusal
from evibag.bundle.verifier.class_check import undeclared_document
from evibag.bundle.verifier.ledger import Claim, Notes


def label_of(member: Member, envelope: Envelope) -> str | None:
    """What stands for the class in a member's claim."""
    return WITHHELD if WITHHELD in member.disclosures and envelope.withheld == "include" else None


def check_labels(notes: Notes, known: Mapping[str, Claim]) -> None:
    for (digest,) in notes.disguised:
        if known[digest][2] not in (paths.CONTENT, paths.OCSF):
            raise undeclared_document(known[digest])
    captured, withheld = set(), set()
    for checksum, *_, content in notes.pointers:
        if content:
            captured.add(checksum)
            if content[1]:
                withheld.add(checksum)
    for claim in notes.claims:
        digest, _, role, label, *_ = claim
        if role and digest in withheld and not label:
            raise refusal(claim, "is withheld by a record, and the bundle does not say so")
        if role == paths.CONTENT and digest not in captured:
            raise refusal(claim, "does not have the role that the records give it")

"""Checking that the run's seal binds exactly the evidence that the bundle holds, a shelf at a time.

Each row claims what binds it. Every claim must be true and every true binding must be claimed, so
nothing sealed can be dropped in silence and nothing unsealed can pass as evidence. Pointers hold
digests and cannot form a cycle, so each member leads back to the marker or the attestation. For the
same reason, if each file is `sealed_after_run` exactly when its own referrers make it so, all are right.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.verifier.ledger import Claim, Notes
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError


def unbound(digest: Digest, role: str | None, cause: str) -> EvibagError:
    return Code.BUNDLE_UNBOUND(f"{paths.source_path(role, digest) if role else f'The omitted file {digest}'} {cause}.")


def refusal(claim: Claim, cause: str) -> EvibagError:
    return unbound(claim[0], claim[2], cause)


def claims_by_digest(notes: Notes) -> dict[str, Claim]:
    known: dict[str, Claim] = {}
    for claim in notes.claims:
        if known.setdefault(claim[0], claim) is not claim:
            raise refusal(claim, "is accounted for twice")
    return known


def _listed(notes: Notes, known: Mapping[str, Claim]) -> dict[str, set[str]]:
    listed: dict[str, set[str]] = {"marker": set(), "attestation": set()}
    for checksum, size, _, authority in notes.listings:
        claim = known.get(checksum)
        if claim is None:
            raise Code.BUNDLE_UNBOUND(f"The run's {authority} lists {checksum}, which is neither here nor disclosed.")
        if size is not None and size != claim[1]:
            raise refusal(claim, f"does not have the size that the run's {authority} gives it")
        listed[authority].add(checksum)
    return listed


def check_bindings(notes: Notes, known: Mapping[str, Claim]) -> Counter[Digest | None]:
    """Return how many of each document's pointers lead to nothing, which the bundle must disclose."""
    listed, missing = _listed(notes, known), Counter[Digest | None]()
    marked, attested = listed["marker"], listed["attestation"]
    pointed: set[tuple[str, Digest]] = set()
    in_time = set(marked)
    inline = {checksum for checksum, *_, content in notes.pointers if content and content[3]}
    for checksum, size, referrer, referrer_is_late, _, _, content in notes.pointers:
        if (claim := known.get(checksum)) is None:
            if not (content[3] if content else checksum in inline):
                missing[referrer] += 1
            continue
        if size is not None and size != claim[1]:
            raise refusal(claim, "does not have the size that a sealed document gives it")
        pointed.add((checksum, referrer))
        if not referrer_is_late:
            in_time.add(checksum)

    for digest, _, role, _, bound_by, referrers, _ in notes.claims:
        if not bound_by or ("document" in bound_by) != bool(referrers):
            raise unbound(digest, role, "is bound by nothing that the bundle holds")
        if ("marker" in bound_by) != (digest in marked):
            raise unbound(digest, role, "is not bound by the run's marker as its row says")
        if ("attestation" in bound_by) != (digest in attested):
            raise unbound(digest, role, "is not bound by the run's attestation as its row says")
    if wrong := pointed ^ {(claim[0], referrer) for claim in notes.claims for referrer in claim[5]}:
        raise refusal(known[min(wrong)[0]], "is not pointed to by the documents that its row names")
    for digest, _, role, _, _, _, late in notes.claims:
        if role and late == (digest in in_time):
            raise unbound(digest, role, "was not sealed when its row says")
    return missing

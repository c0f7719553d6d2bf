"""The rules under "Bindings" in docs/format.md: the run's seal binds exactly the evidence that the bundle holds.

Each row claims what binds its file. Every claim must be true and every true binding must be claimed, so nothing
sealed can be dropped in silence, and nothing unsealed can pass as evidence. Pointers hold digests and cannot form a
cycle, so each file leads back to the marker or the attestation. For the same reason, `sealed_after_run` is right for
all files if it is right for each file given its direct referrers.

Every function here checks one bucket of the ledger.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.verifier.ledger import Claim, Entries, SealEntry
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError

Claims = Mapping[str, Claim]
"""A bucket's claims, by digest."""


def unbound(claim: Claim, cause: str) -> EvibagError:
    """The error for a sealed file whose row is wrong. `cause` completes a sentence that begins with the file."""
    file = paths.source_path(claim.role, claim.checksum) if claim.role else f"The omitted file {claim.checksum}"
    return Code.BUNDLE_UNBOUND(f"{file} {cause}.")


def claims_by_digest(entries: Entries) -> Claims:
    """Index the claims, and require that each digest occurs once."""
    claims: dict[str, Claim] = {}
    for claim in entries.claims:
        if claims.setdefault(claim.checksum, claim) is not claim:
            raise unbound(claim, "is accounted for twice")
    return claims


def check_bindings(entries: Entries, claims: Claims) -> None:
    """Require that `bound_by`, `referrers` and `sealed_after_run` are what the seal and the documents make them."""
    attested, marked = _listed_by("attestation", entries.attested, claims), _listed_by("marker", entries.marked, claims)
    pointed_to: set[tuple[str, Digest]] = set()
    sealed_with_run = set(marked)
    for reference in entries.references:
        if claim := claims.get(reference.checksum):
            if reference.size is not None and reference.size != claim.size:
                raise unbound(claim, "does not have the size that a sealed document gives it")
            pointed_to.add((reference.checksum, reference.referrer))
            if not reference.referrer_sealed_after_run:
                sealed_with_run.add(reference.checksum)

    for claim in entries.claims:
        digest, bound_by = claim.checksum, claim.bound_by
        if not bound_by or ("document" in bound_by) != bool(claim.referrers):
            raise unbound(claim, "is bound by nothing that the bundle holds")
        if ("marker" in bound_by) != (digest in marked):
            raise unbound(claim, "is not bound by the run's marker as its row says")
        if ("attestation" in bound_by) != (digest in attested):
            raise unbound(claim, "is not bound by the run's attestation as its row says")

    claimed = {(claim.checksum, referrer) for claim in entries.claims for referrer in claim.referrers}
    if claimed != pointed_to:
        wrong, _ = min(claimed ^ pointed_to)
        raise unbound(claims[wrong], "is not pointed to by the documents that its row names")

    for claim in entries.claims:
        if claim.role and claim.sealed_after_run == (claim.checksum in sealed_with_run):
            raise unbound(claim, "was not sealed when its row says")


def _listed_by(authority: str, listed: list[SealEntry], claims: Claims) -> set[str]:
    """The digests that the marker, or the attestation, lists. Each must match some evidence, in size too."""
    for checksum, size, _ in listed:
        if (claim := claims.get(checksum)) is None:
            raise Code.BUNDLE_UNBOUND(f"The run's {authority} lists {checksum}, which is neither here nor disclosed.")
        if size is not None and size != claim.size:
            raise unbound(claim, f"does not have the size that the run's {authority} gives it")
    return {entry.checksum for entry in listed}


def dangling_pointers(entries: Entries, claims: Claims) -> Counter[Digest | None]:
    """For each document, count its pointers that match neither evidence nor inline content. Each must be disclosed.

    A record's pointer to its content is met only by content that this same record holds.
    """
    unmatched = [reference for reference in entries.references if reference.checksum not in claims]
    inline = {reference.checksum for reference in unmatched if reference.inline_checksum}
    return Counter(
        reference.referrer
        for reference in unmatched
        if not (reference.inline_checksum if reference.to_content else reference.checksum in inline)
    )

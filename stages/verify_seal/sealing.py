"""The closure of a run that is about to be sealed, in the form that `sources.sealing` needs."""

from __future__ import annotations

from evibag.bundle.seals.marker import Listing, Marker
from evibag.cas.base.streams import Progress
from evibag.sources.sealing import Missing, Reached
from evibag.sources.source import Source
from evibag.stages.verify_seal.closure.gathering import Closure
from evibag.stages.verify_seal.closure.intake import Intake


def files_to_seal(
    source: Source, marker: Marker | None, added: list[str], progress: Progress
) -> tuple[dict[str, Reached], list[Missing]]:
    """Read and check the marker's files, the added paths and all that they point to.

    Returns those files by path, and the pointers that lead to nothing.
    """
    listings = {"marker": marker.inventory if marker else [], "attestation": [Listing(path, None) for path in added]}
    with Intake(source, None, progress) as intake:
        closure = Closure(intake, listings)
        if marker:
            closure.run_record_of(marker)
        reached = {}
        pointed_to = {file.name: file for file, use in closure.uses.items() if not use.listed_by}
        for path, file in sorted((pointed_to | closure.listed).items()):
            use = closure.uses[file]
            is_secret = not use.producer and closure.is_secret(file)
            reached[path] = Reached(file.digest, file.size, use.producer, bool(use.disclosures), is_secret)
    missing = (
        Missing(file.name, "content" if claim.content else "artifact", min(claim.names, default=None), claim.checksum)
        for file, claim in closure.dangling
    )
    return reached, sorted(dict.fromkeys(missing), key=lambda gap: (gap.kind != "content", gap.referrer))

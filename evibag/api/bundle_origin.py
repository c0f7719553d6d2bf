"""A verified bundle as the source of another."""

from __future__ import annotations

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.reader.bundle import Bundle
from evibag.cas.base.errors import CasCode
from evibag.cas.base.streams import Progress
from evibag.sources.authenticate import Seal
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.origin import Origin


def bundle_origin(bundle: Bundle, choices: Choices, progress: Progress) -> Origin:
    """It keeps the bundle's account of the run, its classes and its omissions."""
    envelope = bundle.verified.envelope
    if envelope.profile.is_study:
        raise CasCode.USAGE(
            "That is a study, not a run's bundle.", "`evibag study STUDY -o NEW` makes another edition of it."
        )
    # Format 1 shipped some files that are withheld now, so its choice does not cover them.
    earlier = envelope.withheld if envelope.profile.classes else None
    if choices.withheld == "include" and earlier == "omit":
        raise Code.WITHHELD_GONE("The bundle omitted its withheld content, which cannot be asked back.")
    account = envelope.account
    seal = Seal(
        account,
        bundle.read(paths.MARKER) if account.marker else None,
        bundle.read(paths.RUN_ATTESTATION) if account.attestation else None,
    )
    return Origin(seal, bundle, choices, progress)

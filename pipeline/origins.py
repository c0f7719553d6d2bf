"""Opening the source of an export, a run or a bundle of one, and authenticating it. This happens on every export."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.seals import marker
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.streams import Progress
from evibag.cas.settings import store_path
from evibag.pipeline.options import Options
from evibag.sources.authenticate import Seal, authenticate, recall_marker, remember_marker
from evibag.sources.codes import UNPACK
from evibag.sources.producer_lists import refuse_container
from evibag.sources.run_archive import RunArchive
from evibag.sources.run_files import attestation_beside, is_bundle, open_run
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.origin import Origin

if TYPE_CHECKING:
    from evibag.bundle.reader.bundle import Bundle


def bundle_origin(bundle: Bundle, choices: Choices, progress: Progress) -> Origin:
    """Use a verified bundle as a source. Its account of the seal, its classes and its omissions carry over."""
    envelope = bundle.verified.envelope
    if envelope.profile.is_study:
        raise CasCode.USAGE(
            "That is a study, not a run's bundle.", "`evibag study STUDY -o NEW` makes another edition of it."
        )
    # Format 1 shipped some files that are now classed as withheld, so its `--withheld` choice is not carried over.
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


@contextmanager
def _hinting_at_runs(source: Path) -> Iterator[None]:
    """Add to "not a bundle" that the file may be a run in an archive format that evibag does not read."""
    try:
        yield
    except EvibagError as error:
        if error.code != Code.NOT_A_BUNDLE.code:
            raise
        raise Code.NOT_A_BUNDLE(
            f"{shown(source)} is no run or bundle. {error.message}", f"{UNPACK} {error.hint}"
        ) from None


@contextmanager
def open_origin(source: Path, trust: Trust, options: Options, progress: Progress) -> Iterator[Origin]:
    """Open a run's folder, a run's archive or a bundle, and check its seal against `trust`."""
    attestation = options.attestation
    if not source.exists() and source != Path("-"):
        raise CasCode.NOT_FOUND(f"There is no run or bundle {shown(source)}.")
    if source.name in marker.NAMES and source.is_file():
        raise CasCode.USAGE(f"{shown(source)} is a run's marker.", "Give the run's folder.")
    if attestation and (is_bundle(source) or not trust.keys):
        raise CasCode.USAGE("--attestation has a meaning only for a run, with --trust.")
    if is_bundle(source):
        # Imported here: loading the verifier would add a tenth to a warm export of a run.
        from evibag.bundle.reader.opening import open_bundle

        trust.require_authentication("Exporting from a bundle")
        with _hinting_at_runs(source):
            bundle = open_bundle(source, trust, progress=progress)
        with bundle:
            yield bundle_origin(bundle, options.choices, progress)
    else:
        with open_run(source) as files:
            if isinstance(files, RunArchive) and not options.recheck:
                recall_marker(files, store_path(options.store))
            seal = authenticate(files, trust, attestation or attestation_beside(source))
            if seal.marker and not seal.attestation and not isinstance(files, RunArchive):
                refuse_container(source, seal.marker)
            yield Origin(seal, files, options.choices, progress)
            if isinstance(files, RunArchive):
                remember_marker(files, seal, store_path(options.store))

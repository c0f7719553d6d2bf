"""The `survey` stage: what a study must know of one run's classes before any run's bytes enter the store.

It reads the run as `verify-seal` does, and records checksums and classes only.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evibag.bundle.evidence.places import tool_of
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import Listing, parse_marker
from evibag.bundle.trust import dsse
from evibag.cas.base.arguments import read_bounded
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import silent
from evibag.cas.base.tree import is_relative_path
from evibag.sources.run_files import RunFiles, attestation_beside, read_marker, source_of
from evibag.stages.values.settings import Choices, Surveying
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.classes.across_runs import SURVEY, Survey
from evibag.stages.verify_seal.classes.edition import Edition
from evibag.stages.verify_seal.closure.gathering import Closure, Listings, in_evaluator
from evibag.stages.verify_seal.closure.intake import Intake
from evibag.stages.verify_seal.gather import ParsedSeal
from evibag.stages.verify_seal.origin import Origin
from evibag.stages.verify_seal.stage import note_snapshot, source_for, store_survey


def _survey(intake: Intake, listings: Listings, asked: Surveying, *, unchecked: bool = False) -> Survey:
    closure = Closure(intake, listings, unchecked=unchecked)
    closure.learn_algorithms(f"{algorithm}:" for algorithm in asked.algorithms)
    return Edition(closure, intake, Choices(omit_paths=asked.omit_paths, shared=True)).survey()


def run(task: Task, origin: Origin) -> None:
    """Survey an authenticated run or bundle."""
    with Intake(source_for(origin), None, silent, defer=True) as intake:
        survey = _survey(intake, ParsedSeal.of(origin.seal).listings, task.settings(Surveying))
        task.give(SURVEY, store_survey(task, survey))
        note_snapshot(task, intake)


def _claimed_files(files: RunFiles, path: Path) -> Iterator[Listing]:
    """Yield what a run's marker and attestation list, as far as they can be parsed. Nothing is authenticated."""
    with suppress(EvibagError):
        if marker := read_marker(files):
            yield from parse_marker(marker).inventory
    with suppress(EvibagError, OSError):
        attestation = dsse.parse_attestation(read_bounded(attestation_beside(path), limits.SEAL_BYTES))
        yield from (Listing(*subject) for subject in attestation.subjects(dsse.RUN_PREDICATE).items())


def survey_unchecked(files: RunFiles, path: Path, asked: Surveying) -> Survey:
    """Survey a run that is unsealed or fails its seal, from every file in it. It can only make classes stricter."""
    found = (name for name, regular in files.walk() if regular and is_relative_path(name))
    names = sorted(name for name in found if in_evaluator(name) or not tool_of(name))
    with Intake(source_of(files), None, silent, defer=True) as intake:
        survey = _survey(intake, {"attestation": [Listing(name, None) for name in names]}, asked, unchecked=True)
    # The run may fail its seal just because one of these files is gone or changed.
    for listed in _claimed_files(files, path):
        if listed.checksum and in_evaluator(listed.path):
            survey.classes[listed.checksum] = WITHHELD
    return survey

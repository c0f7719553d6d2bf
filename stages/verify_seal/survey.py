"""The `survey` stage: what a study must know of one run's classes before any run's bytes enter the store.

It reads the run as `verify-seal` does, and records checksums and classes only.
"""

from __future__ import annotations

from collections.abc import Iterable

from evibag.bundle.evidence.places import tool_of
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.streams import silent
from evibag.cas.base.tree import is_relative_path
from evibag.sources.run_files import RunFiles, source_of
from evibag.stages.values.settings import Choices, Surveying
from evibag.stages.values.task import Task
from evibag.stages.verify_seal.classes.across_runs import SURVEY, Survey
from evibag.stages.verify_seal.classes.edition import Edition
from evibag.stages.verify_seal.closure.gathering import Closure, Listings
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
        task.give(SURVEY, store_survey(task, survey, origin))
        note_snapshot(task, intake)


def survey_unchecked(files: RunFiles, algorithms: Iterable[str]) -> Survey:
    """Survey a run that is unsealed or fails its seal, from every file in it. It can only make classes stricter."""
    names = sorted(name for name, regular in files.walk() if regular and is_relative_path(name) and not tool_of(name))
    listings = {"attestation": [Listing(name, None) for name in names]}
    with Intake(source_of(files), None, silent, defer=True) as intake:
        return _survey(intake, listings, Surveying(tuple(algorithms)), unchecked=True)

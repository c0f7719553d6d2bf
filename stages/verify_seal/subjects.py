"""Choosing what `evibag seal` attests: the marker, its whole closure, and the files that the operator adds.

Everything is read and checked first, so a blob that is lost later makes the export fail. This is
the only place where a run's folder is ever scanned.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.seals import marker as markers
from evibag.bundle.seals.marker import Listing
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.base.streams import Progress
from evibag.cas.base.tree import Tree, is_relative_path
from evibag.stages.verify_seal.authenticate import read_marker
from evibag.stages.verify_seal.closure import Closure
from evibag.stages.verify_seal.gather import run_record_of
from evibag.stages.verify_seal.intake import Intake
from evibag.stages.verify_seal.run_source import RunSource

# A file browser rewrites these whenever the folder is looked at, which would break the seal.
_BROWSER_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Selection:
    subjects: dict[str, Digest]
    added: list[str]
    """The subjects that neither the marker nor its documents bind."""
    passed_over: dict[str, str]
    """Each with its reason."""


def _inside(run: Path, tree: Tree, given: str) -> str:
    """A path inside the run, typed relative to the run or, as a shell completes it, to the working folder."""
    name = os.path.normpath(given)
    if not (is_relative_path(name) and tree.status(name)):
        folder, last = os.path.split(name)
        name = os.path.relpath(os.path.join(os.path.realpath(folder), last), os.path.realpath(run))
    if not (is_relative_path(name) and tree.status(name)):
        raise CasCode.NOT_FOUND(f"There is no file {shown(given)} in the run.", "Give --add a path inside the run.")
    return name


def _scan(tree: Tree, start: str, passed_over: dict[str, str]) -> Iterable[str]:
    """The file `start`, or the files in it if it is a folder."""
    if start and (status := tree.status(start)) and not stat.S_ISDIR(status.st_mode):
        yield start
        return
    for path, regular in tree.walk(start):
        if not regular:
            passed_over[path] = "a link or special file"
        elif path.rpartition("/")[2] in _BROWSER_FILES:
            passed_over[path] = "a file browser's own file"
        elif is_relative_path(path):
            yield path
        else:
            raise Code.SOURCE_NAME(f"{shown(path)} has a name that a seal cannot hold.")


def select(run: Path, add: Iterable[str], everything: bool, progress: Progress) -> Selection:
    passed_over: dict[str, str] = {}
    with Tree(run) as tree, Intake(RunSource(tree), None, progress) as intake:
        data = read_marker(tree)
        marker = None if data is None else markers.parse_marker(data)
        starts = [_inside(run, tree, given) for given in add] + [""] * everything
        chosen = {path for start in starts for path in _scan(tree, start, passed_over)}
        listings = {
            "marker": marker.inventory if marker else [],
            "attestation": [Listing(path, None) for path in sorted(chosen - {markers.NAME})],
        }
        closure = Closure(intake, listings)
        if marker:
            run_record_of(marker, closure)
        secrets = set(filter(closure.is_secret, closure.uses))
    subjects, added = {} if data is None else {markers.NAME: digest_of(data)}, []
    pointed_to = {file.name: file for file, use in closure.uses.items() if not use.listed_by}
    for path, file in sorted((pointed_to | closure.listed).items()):
        if file in secrets:
            passed_over[path] = "a private key or .env file"
            continue
        subjects[path] = file.digest
        added += [path] * (not closure.uses[file].producer)
    if not subjects:
        cause = "holds nothing to seal" if everything or add else f"has no {markers.NAME}, and no files were chosen"
        raise Code.SEAL_EMPTY(f"{shown(run)} {cause}.")
    return Selection(subjects, added, {path: why for path, why in sorted(passed_over.items()) if path not in subjects})

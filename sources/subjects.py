"""What `evibag seal` attests: the marker, its whole closure, and the files that the operator chooses.

Everything is read and checked first, against the producer's own lists too, so a blob that is lost later makes the
export fail. What is lost already is reported, and so is what the run holds and the attestation does not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evibag.bundle.codes import Code
from evibag.bundle.seals.marker import NAMES, Marker, parse_marker
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import shown
from evibag.cas.base.streams import Progress
from evibag.sources.choosing import SECRET, choose, refuse_stand_in, unsealed_files
from evibag.sources.producer_lists import check_lists
from evibag.sources.run_files import find_marker, open_run, source_of
from evibag.sources.source import Source


@dataclass(frozen=True)
class Missing:
    """Bytes that a sealed file points to, and that are not in the run."""

    referrer: str
    kind: str
    """`content` for a record's own, else `artifact`."""
    path: str | None
    """Where they should be. A pointer to anywhere but the run is not repeated, since a URL may hold a token."""
    checksum: str | None


@dataclass(frozen=True)
class Selection:
    subjects: dict[str, Digest]
    marker: Digest | None
    added: list[str]
    """The subjects that neither the marker nor its documents bind."""
    passed_over: dict[str, str]
    """Each with a word for its reason."""
    missing: list[Missing]
    unchecked: list[str]
    """The producer's lists that are empty, or in a form that is not known."""
    unsealed: list[str]
    """Every file of the run that is no subject, whether it was passed over or never chosen."""


class Reached(NamedTuple):
    """A file that the marker or the operator lists, or that a listed document points to."""

    digest: Digest
    size: int
    by_producer: bool
    """The marker binds it, directly or through documents."""
    captured: bool
    """It is a record's content."""
    secret: bool
    """It is a private key or a `.env` file that the marker does not bind."""


Trace = Callable[[Source, Marker | None, list[str], Progress], tuple[dict[str, Reached], list[Missing]]]
"""Follows a marker and added paths to their closure. The `verify-seal` stage owns that rule, and supplies this."""


def select(
    trace: Trace, run: Path, add: Iterable[str], everything: bool, progress: Progress, *, if_present: bool
) -> Selection:
    """Read and check a run, and return what to attest. With `if_present`, it need not have the paths in `add`."""
    with open_run(run) as files:
        name, data = find_marker(files) or ("", b"")
        marker = parse_marker(data, name) if name else None
        chosen = choose(run, files, add, everything, if_present=if_present)
        reached, missing = trace(source_of(files), marker, sorted(chosen.paths - {name}), progress)
        added = []
        for path, file in reached.items():
            # A secret that the producer binds stays a subject: the bundle then leaves it out, and discloses that.
            if file.by_producer:
                continue
            if file.secret:
                chosen.passed_over[path] = SECRET
            else:
                refuse_stand_in(files, path, file.size)
                added.append(path)
        signed = {
            path: (file.digest, file.size) for path, file in reached.items() if chosen.passed_over.get(path) != SECRET
        }
        if marker:
            signed[name] = digest_of(data), len(data)
        if not signed:
            cause = (
                "holds nothing to seal"
                if everything or (add and not if_present)
                else f"has no {' or '.join(NAMES)}, and no files were chosen"
            )
            raise Code.SEAL_EMPTY(f"{shown(run)} {cause}.")
        # A list that a record captured describes some other place.
        captured = {path for path, file in reached.items() if file.captured}
        unchecked = check_lists(files, signed, captured | {name})
        unsealed = unsealed_files(run, files, signed)
    subjects = {path: digest for path, (digest, _) in signed.items()}
    passed_over = {path: why for path, why in sorted(chosen.passed_over.items()) if path not in subjects}
    return Selection(subjects, subjects.get(name), added, passed_over, missing, unchecked, unsealed)

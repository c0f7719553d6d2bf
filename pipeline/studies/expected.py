"""The runs that a study expects: those that its sources hold, and those that they only name.

A source is a run, a folder of runs, an archive, a bundle or another study. A run may be named without being there
by a container, a stray attestation, a pin or a source study. The RAES study's names are matched by `validate-study`.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.profiles.registry import RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline.options import Options
from evibag.pipeline.origins import bundle_origin, open_origin
from evibag.sources.discovery import Discovered, Found, Pins, peek, require_distinct_labels
from evibag.sources.producer_lists import claimed_run_id
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.origin import Origin

_UNSEALED = (Code.SEAL_ABSENT.code, Code.TRUST_UNSIGNED.code)


class Run(NamedTuple):
    """A run that can be read."""

    label: str
    open: Callable[[], AbstractContextManager[Origin]] | None
    """Authenticates it. None if that is already known to fail."""
    path: Path | None = None
    """None if it is open in this process, inside a study or from a pipe, so that it cannot be sent to a worker."""


class Lacking(NamedTuple):
    """A run that the study cannot include."""

    row: RunRow
    error: EvibagError | None = None
    path: Path | None = None
    """Where it lies. What it withholds still counts for the other runs."""


@dataclass(frozen=True)
class Expected:
    """Every run that the sources hold or name."""

    runs: Sequence[Run]
    lacking: Sequence[Lacking]
    disclosed: frozenset[str]
    """The labels of the runs that a source study was already published without."""
    classed_together: bool
    """True if the runs are those of one study, whose classes already take each other into account."""


def refused(label: str, path: Path | None, error: EvibagError, state: str | None = None) -> Lacking:
    """Describe a run that cannot be used. Its row has its ID, so that the RAES study does not also call it absent."""
    state = state or ("unsealed" if error.code in _UNSEALED else "refused")
    return Lacking(RunRow(label, state, claimed_run_id(path) if path else None, reason=error.code), error, path)


def lacking_from(*studies: Bundle) -> tuple[list[Lacking], frozenset[str]]:
    """Return the runs that these studies were published without, and all their labels.

    A run that only the RAES study names has just its label here, because `validate-study` gives it its row again.
    """
    rows = [row for study in studies for row in study.runs() if not row.root]
    carried = [Lacking(replace(row, role=None, condition=None)) for row in rows if row.reason != "study"]
    return carried, frozenset(row.label for row in rows)


def about_files(*studies: Bundle) -> dict[str, bytes]:
    """Read the files that were added to these studies, by name."""
    files: dict[str, bytes] = {}
    for study in studies:
        for member in study.verified.deposited:
            if member.role == paths.ABOUT:
                name, data = member.path.rpartition("/")[2], study.read(member.path)
                if files.setdefault(name, data) != data:
                    raise CasCode.USAGE(
                        f"Two studies among the sources hold different files named {name}.", "Give their runs instead."
                    )
    return files


def open_sources(
    discovered: Discovered, trust: Trust, options: Options, held: ExitStack, progress: Progress, *, portable: bool
) -> tuple[Expected, list[Bundle]]:
    """List the expected runs, and return them with the source studies, which are verified and kept open by `held`.

    With `portable`, paths are made absolute, for workers that have another working folder.
    """
    pins, runs, studies, present = Pins(trust, discovered), list[Run](), list[Bundle](), list[Found]()
    for found in discovered.found:
        own = pins.trust_for(found)
        if not found.marker and (head := peek(found.path)) and head.envelope.profile.is_study:
            trust.require_authentication("Making a study from a study")
            try:
                studies.append(study := held.enter_context(open_bundle(found.path, own, progress=progress)))
            except EvibagError as refusal:
                raise refusal.about(shown(found.path)) from None
            for row in study.runs():
                present.append(Found(found.path / row.label, row.label))
                if row.root:
                    runs.append(Run(row.label, partial(_open_inner_run, study, row.label, options.choices)))
        else:
            present.append(found := _normalized(found))
            path = found.path.absolute() if portable else found.path
            runs.append(_run_at(path, found.label, own, options, held))
    carried, disclosed = lacking_from(*studies)
    lacking = [*carried, *_named_but_unusable(discovered, present, pins)]
    one_study = len(discovered.found) == len(studies) == 1 and studies[0].envelope.rules == RULES
    return Expected(runs, lacking, disclosed, one_study and not any(each.path for each in lacking)), studies


def _named_but_unusable(discovered: Discovered, present: Sequence[Found], pins: Pins) -> Iterator[Lacking]:
    """Yield each run that a folder, a container, an attestation or a pin names, and that is none of `present`."""
    unusable = [_normalized(found) for found in (*discovered.expected, *discovered.unsealed)]
    require_distinct_labels(known := [*present, *unusable])
    for found in unusable:
        error = found.error or Code.SEAL_ABSENT("It has no marker and no attestation.")
        yield refused(found.label, found.path, error, None if found.path.exists() else "absent")
    labels, markers = {found.label for found in known}, {found.marker for found in known if found.marker}
    for found in map(_normalized, discovered.orphaned):
        if found.label not in labels and found.marker not in markers:
            labels.add(found.label)
            pins.match([found.marker])
            error = Code.SOURCE_ABSENT(
                "Its attestation is there, and the run is not.", "Restore the run, or move its attestation away."
            )
            yield refused(found.label, None, error, "absent")
    yield from (Lacking(RunRow(pin, "absent", reason="pin")) for pin in pins.unmatched if pin not in labels)


def _normalized(found: Found) -> Found:
    """Put the label in Unicode's NFC, so that it is the same on a system that stores names decomposed."""
    if not found.label.isprintable():
        raise CasCode.USAGE(
            f"The name of {shown(found.path)} is not printable UTF-8 text, so it cannot be a label.", "Rename it."
        )
    return replace(found, label=unicodedata.normalize("NFC", found.label))


def _run_at(path: Path, label: str, trust: Trust, options: Options, held: ExitStack) -> Run:
    """A run may be opened twice, to survey and to export it. A pipe can be read only once, so it is kept open."""
    opener = partial(open_origin, path, trust, options, silent)
    if path.is_fifo() or path == Path("-"):
        origin = held.enter_context(opener())
        return Run(label, lambda: nullcontext(origin))
    return Run(label, opener, path)


@contextmanager
def _open_inner_run(study: Bundle, label: str, choices: Choices) -> Iterator[Origin]:
    with study.run(label) as run:
        yield bundle_origin(run, choices, silent)

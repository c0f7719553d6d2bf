"""What a study's sources hold: runs, folders of them, archives, bundles, and other studies."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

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
from evibag.pipeline.studies.collecting import Expectation, Wanted
from evibag.sources.discovery import Discovered, Found, Pins, peek, require_distinct_labels
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.origin import Origin


def about_files(study: Bundle) -> dict[str, bytes]:
    members = (member for member in study.verified.deposited if member.role == paths.ABOUT)
    return {member.path.rpartition("/")[2]: study.read(member.path) for member in members}


def replay_lacking(study: Bundle, expected: Expectation) -> None:
    """The runs that a study was published without. Those that its RAES study names are found again."""
    for row in study.runs():
        if not row.root:
            expected.disclosed.add(row.label)
            if row.reason != "study":
                expected.lacking.append(replace(row, role=None, condition=None))


@contextmanager
def _inner_origin(study: Bundle, label: str, choices: Choices) -> Iterator[Origin]:
    with study.run(label) as run:
        yield bundle_origin(run, choices, silent)


def _label(found: Found) -> Found:
    """The same on a system that stores names decomposed."""
    if not found.label.isprintable():
        raise CasCode.USAGE(
            f"The name of {shown(found.path)} is not printable UTF-8 text, so it cannot be a label.", "Rename it."
        )
    return replace(found, label=unicodedata.normalize("NFC", found.label))


class Sources:
    """`held` keeps the studies among them open."""

    def __init__(
        self,
        discovered: Discovered,
        trust: Trust,
        options: Options,
        held: ExitStack,
        progress: Progress,
        *,
        portable: bool,
    ) -> None:
        self.expected = Expectation()
        self.about: dict[str, bytes] = {}
        pins, labelled = Pins(trust, discovered), list[Found]()
        for found in discovered.found:
            own = pins.trust_for(found)
            if not found.marker and (head := peek(found.path)) and head.envelope.profile.is_study:
                trust.require_authentication("Making a study from a study")
                try:
                    study = held.enter_context(open_bundle(found.path, own, progress=progress))
                except EvibagError as refusal:
                    raise refusal.about(shown(found.path)) from None
                self._add_study(study, options.choices)
                self.expected.classed_together = study.envelope.rules == RULES and len(discovered.found) == 1
                labelled += (Found(found.path / row.label, row.label) for row in study.runs())
            else:
                found = _label(found)
                labelled.append(found)
                path = found.path.absolute() if portable else found.path
                self._add_run(Wanted(found.label, partial(open_origin, path, own, options, silent), path), held)
        for found in map(_label, (*discovered.expected, *discovered.unsealed)):
            labelled.append(found)
            error = found.error or Code.SEAL_ABSENT("It has no marker and no attestation.")
            self.expected.refuse(found.label, found.path, error, None if found.path.exists() else "absent")
        require_distinct_labels(labelled)
        self.expected.classed_together &= not self.expected.unusable
        labels, markers = {found.label for found in labelled}, {found.marker for found in labelled if found.marker}
        for found in map(_label, discovered.orphaned):
            if found.label not in labels and found.marker not in markers:
                labels.add(found.label)
                pins.match([found.marker])
                error = Code.SOURCE_ABSENT(
                    "Its attestation is there, and the run is not.", "Restore the run, or move its attestation away."
                )
                self.expected.refuse(found.label, None, error, "absent")
        self.expected.lacking += (RunRow(pin, "absent", reason="pin") for pin in pins.unmatched if pin not in labels)

    def _add_run(self, run: Wanted, held: ExitStack) -> None:
        """A run is opened twice, to survey and to export it. A pipe can be read only once, so that is kept open."""
        if run.path and (run.path.is_fifo() or run.path == Path("-")):
            origin = held.enter_context(run.opener())
            run = Wanted(run.label, lambda: nullcontext(origin))
        self.expected.wanted.append(run)

    def _add_study(self, study: Bundle, choices: Choices) -> None:
        for name, data in about_files(study).items():
            if self.about.setdefault(name, data) != data:
                raise CasCode.USAGE(
                    f"Two studies among the sources hold different files named {name}.", "Give their runs instead."
                )
        replay_lacking(study, self.expected)
        labels = (row.label for row in study.runs() if row.root)
        self.expected.wanted += (Wanted(label, partial(_inner_origin, study, label, choices)) for label in labels)

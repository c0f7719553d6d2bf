"""The runs that a study expects: those that its sources hold, those that they only name, and those that it withdraws.

A source is a run, a folder of runs, an archive, a bundle or another study. This module lists every mention of a run (a
`Sighting`), and chooses the runs to export. `sources/matching.py` makes the rows from them.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.rows import REPEATED, WITHDRAWN, RunRow
from evibag.bundle.profiles.registry import RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline.options import Options
from evibag.pipeline.origins import bundle_origin, open_origin
from evibag.pipeline.studies import earlier
from evibag.sources.discovery import Discovered, Found, Pins, claimed_seals, own_name, peek, require_distinct_labels
from evibag.sources.matching import ABSENT, ATTESTATIONS, FOUND, Sighting, pinned
from evibag.sources.producer_lists import claimed_run_id
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.origin import Origin

_UNSEALED = (Code.SEAL_ABSENT.code, Code.TRUST_UNSIGNED.code)
_WITHDRAWALS = "withdrawals"


class Run(NamedTuple):
    """A run that can be read."""

    label: str
    open: Callable[[], AbstractContextManager[Origin]] | None
    """Opens and authenticates the run. None if that is already known to fail."""
    path: Path | None = None
    """None if it is open in this process, inside a study or from a pipe, so that it cannot be sent to a worker."""
    root: Digest | None = None
    """The root of the bundle that it comes from, which a pin may name."""
    study: Digest | None = None
    """The root of the source study that it lies in."""


class Lacking(NamedTuple):
    """A run that the study cannot include."""

    sighting: Sighting
    error: EvibagError | None = None
    path: Path | None = None
    """The run's files, if any. Content that they mark as withheld is withheld in the other runs too."""


@dataclass
class Expected:
    """Every run that the sources hold or name, and what the study keeps of earlier studies."""

    runs: list[Run] = field(default_factory=list)
    lacking: list[Lacking] = field(default_factory=list)
    carried: list[Sighting] = field(default_factory=list)
    """The rows of the source studies and of the previous version, which have already disclosed their missing runs."""
    withdrawn: set[Digest] = field(default_factory=set)
    """The seals of the withdrawn runs."""
    unplaced: list[str] = field(default_factory=list)
    """The `--withdraw` labels that match no source or earlier row. Each must name a member of the RAES study."""
    earlier: list[Bundle] = field(default_factory=list)
    """The earlier studies with runs that are not taken from them. Their file classes still apply to this study."""
    classed_together: bool = False
    """True if every run comes from one source study, in which the runs' classes were already compared."""
    previous: tuple[Digest, ...] = ()
    files_at: str | None = None


def refused(label: str, path: Path | None, error: EvibagError, state: str | None = None) -> Lacking:
    """Describe a run that cannot be used, with the ID and the seal that its own files claim."""
    state = state or ("unsealed" if error.code in _UNSEALED else "refused")
    seals, run_id = (claimed_seals(path), claimed_run_id(path)) if path else ((), None)
    # A marker that matches no pin may be a pinned marker that was altered. Record no seal, so that the pin can match.
    seal = seals[0] if seals and error.code != Code.TRUST_PIN.code else None
    return Lacking(Sighting(RunRow(label, state, run_id, seal=seal, reason=error.code), FOUND, seals), error, path)


def no_such_label(label: str) -> EvibagError:
    """The error for withdrawing a run that the study does not know."""
    return CasCode.USAGE(
        f"--withdraw {shown(label)}: the study has no run with that label.",
        "A label is a run's path from the folder that you named. `evibag ls STUDY` lists those of a study.",
    )


@dataclass
class Sources:
    """The sources of a study, with those that are studies verified and open. Make one with `Sources.open`."""

    discovered: Discovered
    pins: Pins
    found: list[tuple[Found, Trust, Digest | None]]
    """Each source that is not a study, with the keys and pins that apply to it, and its root if it is a bundle."""
    studies: dict[Bundle, Found]

    @classmethod
    def open(cls, discovered: Discovered, trust: Trust, held: ExitStack, progress: Progress) -> Sources:
        """Verify each source that is a study. `held` keeps them open."""
        sources = cls(discovered, Pins(trust, discovered), [], {})
        for found in discovered.found:
            own, head = sources.pins.trust_for(found), None if found.marker else peek(found.path)
            if head and head.envelope.profile.is_study:
                trust.require_authentication("Making a study from a study")
                try:
                    sources.studies[held.enter_context(open_bundle(found.path, own, progress=progress))] = found
                except EvibagError as refusal:
                    raise refusal.about(shown(found.path)) from None
            else:
                sources.found.append((_normalized(found), own, head.root if head else None))
        return sources

    def expected(
        self, old: Bundle | None, withdraw: Mapping[str, str], options: Options, held: ExitStack, *, portable: bool
    ) -> Expected:
        """List the runs of the version after `old`, if given, less those to `withdraw`: a reason for each label.

        With `portable`, paths are made absolute, for workers that have another working folder.
        """
        expected = Expected(carried=list(earlier.rows_of_previous(old)) if old else [])
        replaced = {each.row.seal for each in expected.carried if each.row.seal and each.row.label in withdraw}
        prefixes = {study: f"{self._name_of(study)}/" for study in earlier.colliding(list(self.studies), replaced)}
        only = next(iter(self.studies)) if len(self.studies) == 1 else None
        for study in self.studies:
            expected.carried += earlier.rows_of_source(
                study, prefixes.get(study, ""), keep_history=bool(only and not old)
            )
        if old:
            expected.previous = (old.root, *old.envelope.previous)
        elif only:
            expected.previous = only.envelope.previous
        expected.files_at = only.envelope.files_at if only else None
        expected.lacking += self._unusable(old)
        self._withdraw(expected, withdraw)
        places = [Found(each.path, each.sighting.row.label) for each in expected.lacking if each.path]
        supplied = self._add_found(expected, places, options, held, portable)
        _refuse_to_withdraw_a_copy(expected, withdraw)
        for study in self.studies:
            self._add_runs_of(study, prefixes.get(study, ""), expected, places, supplied, options.choices)
        require_distinct_labels(places)
        if old and all(old.root != study.root for study in self.studies):
            expected.earlier.append(old)
        is_alone = len(self.discovered.found) == 1 and not any(each.path for each in expected.lacking)
        expected.classed_together = bool(is_alone and only and only.envelope.rules == RULES)
        if expected.classed_together:
            expected.earlier = [study for study in expected.earlier if study is not only]
        return expected

    def _name_of(self, study: Bundle) -> str:
        """A source study's file name, or its folder's name in a deposit, where every study's file has the same name."""
        found = self.studies[study]
        is_deposit = found.path.name == paths.DEPOSITED and "/" not in found.label
        return _normalized(replace(found, label=own_name(found.path.parent)) if is_deposit else found).label

    def _unusable(self, old: Bundle | None) -> Iterator[Lacking]:
        """Yield each run that is missing or unusable, though a folder, container, attestation, link or pin names it."""
        for found in map(_normalized, (*self.discovered.expected, *self.discovered.unsealed)):
            error = found.error or Code.SEAL_ABSENT("It has no marker and no attestation.")
            yield refused(found.label, found.path, error, None if found.path.exists() else ABSENT)
        for found in map(_normalized, self.discovered.lost):
            assert found.error
            row = RunRow(found.label, ABSENT, seal=found.marker, reason=found.error.code)
            yield Lacking(Sighting(row, ATTESTATIONS), found.error)
        for study in (*self.studies, *filter(None, [old])):
            self.pins.match([study.root, *study.envelope.previous])
        yield from (Lacking(pinned(pin)) for pin in self.pins.unmatched)

    def _withdraw(self, expected: Expected, withdraw: Mapping[str, str]) -> None:
        """Add a sighting for each withdrawal. A label names an earlier study's sealed run before any source."""
        named = [*expected.carried, *(each.sighting for each in expected.lacking)]
        by_label = {each.row.label: each for each in sorted(named, key=lambda each: not each.row.seal)[::-1]}
        by_seal = {each.row.seal: each.row for each in reversed(expected.carried) if each.row.seal}
        found = {each.label: each.path for each, _, _ in self.found}
        carried = {each.row.label for each in expected.carried if each.row.seal}
        for label, reason in withdraw.items():
            row, _, digests = by_label.get(label, (None, "", ()))
            if row and row.state == REPEATED:
                raise _is_a_copy(label)
            seal = row.seal if row and row.seal not in row.names else None
            if label in found and not (row and row.state == WITHDRAWN) and not (seal and label in carried):
                seal = next(iter(claimed_seals(found[label])), None)
                if seal in by_seal:  # An earlier study had this run under another label.
                    row, digests = by_seal[seal], ()
            elif not row:
                expected.unplaced.append(label)
            if not (row and row.state == WITHDRAWN):
                withdrawal = RunRow(label, WITHDRAWN, seal=seal, note=reason)
                expected.lacking.append(Lacking(Sighting(withdrawal, _WITHDRAWALS, digests)))
            elif row.note != reason:
                raise CasCode.USAGE(
                    f"{shown(label)} was withdrawn in an earlier version, for the reason {shown(row.note or '')}.",
                    "That reason stays. Leave out this --withdraw.",
                )
        for each in (*expected.carried, *(each.sighting for each in expected.lacking)):
            if each.row.state == WITHDRAWN and each.row.seal:
                expected.withdrawn.add(each.row.seal)

    def _add_found(
        self, expected: Expected, places: list[Found], options: Options, held: ExitStack, portable: bool
    ) -> set[Digest]:
        """Add the sources that are not studies. Return their seals, which only a source study or withdrawal needs."""
        supplied = set[Digest]()
        sightings = (*expected.carried, *(each.sighting for each in expected.lacking))
        withdrawn_labels = {each.row.label for each in sightings if each.row.state == WITHDRAWN and not each.row.seal}
        for found, trust, root in self.found:
            seals: Sequence[Digest] = ()
            if expected.withdrawn or self.studies or found.label in withdrawn_labels:
                seals = [found.marker] if found.marker else claimed_seals(found.path)
            if not expected.withdrawn.isdisjoint(seals) or (found.label in withdrawn_labels and not seals):
                row = RunRow(found.label, ABSENT, claimed_run_id(found.path), seal=next(iter(seals), None))
                expected.lacking.append(Lacking(Sighting(row, FOUND, tuple(seals)), None, found.path))
            else:
                supplied.update(seals)
                places.append(found)
                path = found.path.absolute() if portable else found.path
                expected.runs.append(_run_at(path, found.label, trust, options, held)._replace(root=root))
        return supplied

    def _add_runs_of(
        self,
        study: Bundle,
        prefix: str,
        expected: Expected,
        places: list[Found],
        supplied: set[Digest],
        choices: Choices,
    ) -> None:
        """Add the runs of a source study, but for those that are withdrawn or that another source has `supplied`."""
        included = [row for row in study.runs() if row.root]
        taken = [row for row in included if row.seal not in supplied and row.seal not in expected.withdrawn]
        for row in taken:
            places.append(Found(self.studies[study].path / row.label, prefix + row.label))
            opener = partial(_open_inner_run, study, row.label, choices)
            expected.runs.append(Run(prefix + row.label, opener, study=study.root))
        supplied.update(row.seal for row in taken if row.seal)
        if len(taken) < len(included):
            expected.earlier.append(study)


def _is_a_copy(label: str) -> EvibagError:
    return CasCode.USAGE(
        f"{shown(label)} is a copy of a run, which would be withdrawn with it.", "Remove the copy, or withdraw the run."
    )


def _refuse_to_withdraw_a_copy(expected: Expected, withdraw: Mapping[str, str]) -> None:
    """Of the sources with one seal, the run is the one that an earlier study names, or else the first by label."""
    known, runs = {each.row.label for each in expected.carried}, dict[Digest, str]()
    rows = (each.sighting.row for each in expected.lacking if each.path)
    for row in sorted(rows, key=lambda row: (row.label not in known, row.label)):
        if row.seal and runs.setdefault(row.seal, row.label) not in withdraw and row.label in withdraw:
            raise _is_a_copy(row.label)


def _normalized(found: Found) -> Found:
    """Put the label in Unicode's NFC, so that it is the same on a system that stores names decomposed."""
    if not found.label.isprintable():
        raise CasCode.USAGE(
            f"The name of {shown(found.path)} is not printable UTF-8 text, so it cannot be a label.", "Rename it."
        )
    return replace(found, label=unicodedata.normalize("NFC", found.label))


def _run_at(path: Path, label: str, trust: Trust, options: Options, held: ExitStack) -> Run:
    """Return the run at `path`. A pipe is opened now and kept open, since the survey and the export both read it."""
    opener = partial(open_origin, path, trust, options, silent)
    if path.is_fifo() or path == Path("-"):
        origin = held.enter_context(opener())
        return Run(label, lambda: nullcontext(origin))
    return Run(label, opener, path)


@contextmanager
def _open_inner_run(study: Bundle, label: str, choices: Choices) -> Iterator[Origin]:
    with study.run(label) as run:
        yield bundle_origin(run, choices, silent)

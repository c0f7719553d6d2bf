"""Deciding which mentions of runs are the same run, so that a study has one row for each. `match` is a pure function.

A sighting is one mention of a run in one list, such as the sources or the pins. Two sightings are the same run if:

1. they share a digest, such as that of a marker, which only one run can have;
2. or they come from different lists, and share a label or a run ID without having different seals.

A pin that is left over is assumed to be a missing run that has no seal, if there is one, and a member of the RAES study
to be one that has no run ID. That gives the fewest runs that explain every sighting. The assumed pin or ID is also put
in the row's `names`, which marks it as unproved, so that a later `match` can undo the assumption.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from evibag.bundle.metadata.history import replaced_label, was_counted, yielded_label
from evibag.bundle.metadata.rows import INCLUDED, REPEATED, WITHDRAWN, RunRow
from evibag.cas.base.digest import Digest

ABSENT = "absent"
FOUND, ATTESTATIONS, PINS, MEMBERS = "found", "attestations", "pins", "members"
"""Values of `Sighting.source`: the runs that the sources hold or list, attestations whose run is gone, unmatched pins,
and the RAES study's members that match no included run. An earlier study's rows are a list of their own."""

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_RANK = {state: rank for rank, state in enumerate((WITHDRAWN, INCLUDED, "refused", "unsealed", ABSENT, REPEATED))}


class Sighting(NamedTuple):
    """What one list says of one run."""

    row: RunRow
    source: str
    """The name of the list. Its entries are different runs, unless they share a digest."""
    digests: tuple[Digest, ...] = ()
    """Digests besides `row.seal` that identify the run: of its attestation, its bundle's root or its sealed files."""

    @property
    def is_placed(self) -> bool:
        """True if the label says where the run is or was among the sources. False if it is only a pin or a run ID."""
        return self.row.reason not in ("pin", "study")


class Match(NamedTuple):
    """A row of the study, and the sightings that it explains."""

    row: RunRow
    sightings: Sequence[Sighting]


def pinned(pin: str) -> Sighting:
    """Return the sighting for a pinned digest that matches no source."""
    return Sighting(RunRow(pin, ABSENT, seal=Digest(pin), reason="pin"), PINS)


def _without_assumptions(sighting: Sighting) -> Iterator[Sighting]:
    """Undo an earlier match's assumptions: yield each assumed pin or run ID as a sighting, and the row without them."""
    row = sighting.row
    if row.reason == "pin":
        row = replace(row, seal=Digest(row.label))  # Format 1 records a pin only as the label.
    for pin in filter(_DIGEST.fullmatch, row.names):
        yield pinned(pin)._replace(source=sighting.source)
        names = tuple(name for name in row.names if name != pin)
        row = replace(row, seal=None if row.seal == pin else row.seal, names=names)
    if row.run_id in row.names and row.state != WITHDRAWN:
        member = RunRow("", ABSENT, row.run_id, reason="study", role=row.role, condition=row.condition)
        yield Sighting(member, sighting.source)
        names = tuple(name for name in row.names if name != row.run_id)
        row = replace(row, run_id=None, role=None, condition=None, names=names)
    yield sighting._replace(row=row)


def _precedence(sighting: Sighting) -> tuple[object, ...]:
    """Sort first the sighting that decides a run's state and label. What is found now outranks an earlier refusal."""
    row = sighting.row
    is_current = row.state == WITHDRAWN or (sighting.source == FOUND and row.state != ABSENT)
    return not is_current, not sighting.is_placed, _RANK[row.state], sighting.source == MEMBERS, not row.label


class _Run:
    """The sightings that have been matched as one run, in order of precedence."""

    def __init__(self, sightings: list[Sighting]) -> None:
        self.sightings: list[Sighting] = []
        self.assumed: list[Sighting] = []
        """The pin and the RAES member that were counted as this run without proof."""
        self._add(sightings)

    def _add(self, more: list[Sighting]) -> None:
        self.sightings = sorted([*self.sightings, *more], key=_precedence)
        self.first = self.sightings[0].row
        self.seal = next((each.row.seal for each in self.sightings if each.row.seal), None)
        self.run_id = next((each.row.run_id for each in self.sightings if each.row.run_id), None)
        self.is_placed = self.sightings[0].is_placed

    def join(self, other: _Run) -> None:
        self._add(other.sightings)

    def assume(self, other: _Run) -> None:
        self.assumed += other.sightings

    def labels(self) -> list[str]:
        return [each.row.label for each in self.sightings if each.row.label]

    def _entries(self) -> set[tuple[str, str]]:
        """Each (list, kind of name) that the run has. In format 1, a run's label, seal and ID may each have a row."""
        return {
            (each.source, kind)
            for each in self.sightings
            for kind, given in (("label", each.is_placed), ("seal", each.row.seal), ("id", each.row.run_id))
            if given
        }

    def _is_sure_of_its_seal(self) -> bool:
        """True if the run has a seal that is final. Mending or sealing a refused run may change it."""
        return any(each.row.seal and each.row.state not in ("refused", "unsealed") for each in self.sightings)

    def may_be(self, other: _Run) -> bool:
        """True if nothing tells the two apart, given that they share a label or a run ID."""
        states, seals = {self.first.state, other.first.state}, {self.seal, other.seal}
        if REPEATED in states or not self._entries().isdisjoint(other._entries()):
            return False
        if not (self.is_placed and other.is_placed) and len({self.run_id, other.run_id} - {None}) > 1:
            return False
        if WITHDRAWN in states:  # A run found at a withdrawn run's label, without its seal, is a rerun.
            return INCLUDED not in states and (seals == {None} or (None in seals and ABSENT in states))
        return not (self._is_sure_of_its_seal() and other._is_sure_of_its_seal())

    def matches(self) -> Iterator[Match]:
        """Yield the run's row, and a `repeated` row for each copy of it among the sources."""
        first, *others = self.sightings
        copies = {
            each.row.label: each
            for each in reversed(others if first.row.state != WITHDRAWN else ())
            if each.row.label != first.row.label and _is_a_copy(each)
        }
        own = [first, *(each for each in others if not (each.row.label in copies and _is_a_copy(each)))]
        yield Match(self._row(own), [*own, *self.assumed])
        for copy in copies.values():
            yield Match(replace(copy.row, state=REPEATED, root=None, shipped=None), [copy])

    def _row(self, own: Sequence[Sighting]) -> RunRow:
        row, every = self.first, [each.row for each in (*own, *self.assumed)]
        label = row.label or self.run_id or ""
        names = {name for each in own if each.is_placed for name in (each.row.label, *each.row.names)}
        names -= {self.run_id} if row.state != WITHDRAWN else {yielded_label(row)}
        names |= {each.row.seal or each.row.run_id or "" for each in self.assumed}
        was = sorted({former for each in every for former in each.was}, key=lambda former: former.label)
        row = replace(row, label=label, names=tuple(sorted(names - {label})), was=tuple(was))
        if row.state in (INCLUDED, REPEATED):
            return row
        # No later version can change a withdrawn row's seal, so an assumed pin must not become that seal.
        sealed = [each.row for each in own] if row.state == WITHDRAWN else every
        placed = next((each for each in every if each.role or each.condition), row)
        ended = next((each for each in every if each.status), row)
        return replace(
            row,
            seal=next((each.seal for each in sealed if each.seal), None),
            run_id=ended.run_id or next((each.run_id for each in every if each.run_id), None),
            status=ended.status,
            outcome=ended.outcome,
            role=placed.role,
            condition=placed.condition,
        )


def _is_a_copy(sighting: Sighting) -> bool:
    """True if the sighting can be a `repeated` row: its files are in the sources, or a source study lists a copy."""
    row = sighting.row
    return not row.was and (row.state == REPEATED or (sighting.source == FOUND and row.state != ABSENT))


def _by_digest(sightings: Iterable[Sighting]) -> list[_Run]:
    """Group the sightings that share a digest, directly or through others."""
    parents: dict[object, object] = {}

    def top(key: object) -> object:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key], key = parents[parent], parent
        return key

    numbered = list(enumerate(sightings))
    for number, each in numbered:
        for digest in filter(None, (each.row.seal, each.row.root, *each.digests)):
            parents[top(number)] = top(digest)
    groups = defaultdict(list)
    for number, each in numbered:
        groups[top(number)].append(each)
    return [_Run(group) for group in groups.values()]


def _pair(
    seekers: Sequence[_Run],
    holders: Sequence[_Run],
    keys: Callable[[_Run], Iterable[object]],
    fits: Callable[[_Run, _Run], bool],
) -> dict[_Run, _Run]:
    """Pair each of `seekers` with the first unpaired run in `holders` that shares a key with it and `fits` it."""
    waiting: dict[object, dict[_Run, None]] = defaultdict(dict)
    for holder in holders if seekers else ():
        for key in keys(holder):
            waiting[key][holder] = None
    pairs = {}
    for seeker in seekers:
        if found := next((run for key in keys(seeker) for run in waiting[key] if fits(run, seeker)), None):
            pairs[seeker] = found
            for key in keys(found):
                waiting[key].pop(found, None)
    return pairs


def _joined(seekers: Sequence[_Run], holders: Sequence[_Run], keys: Callable[[_Run], Iterable[object]]) -> list[_Run]:
    """Join each seeker to a holder that shares a key with it and may be the same run. Return the other seekers."""
    pairs = _pair(seekers, holders, keys, _Run.may_be)
    for seeker, holder in pairs.items():
        holder.join(seeker)
    return [run for run in seekers if run not in pairs]


def _opened(seekers: Sequence[_Run], holders: Sequence[_Run]) -> list[_Run]:
    """Join each folder that an earlier study could not read to the first run now found in it. Return the others."""
    folders = {run: run.labels() for run in seekers if not (run.seal or run.run_id or run.first.note)}
    return _joined(seekers, holders, lambda run: folders.get(run) or _folders_above(run)) if folders else list(seekers)


def _folders_above(run: _Run) -> list[str]:
    parts = run.first.label.split("/") if run.sightings[0].source == FOUND else []
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


def _by_name(runs: Sequence[_Run]) -> list[_Run]:
    """Merge the runs of each list into those of the lists before it, matching by label and then by run ID."""
    by_source = defaultdict(list)
    for run in runs:
        by_source[run.sightings[0].source].append(run)
    known: list[_Run] = []
    for source in sorted(by_source, key=lambda source: (source != FOUND, source == MEMBERS)):
        holders = [run for run in known if source != MEMBERS or run.first.state != INCLUDED]
        left = _joined(by_source[source], holders, _Run.labels)
        left = left if source == ATTESTATIONS else _opened(left, holders)
        # Replicates may share an ID, so a labelled run is matched by ID only if just one known run has that ID.
        sharing = Counter(run.run_id for run in holders)
        vague = {run for run in left if run.seal or not run.run_id or (run.is_placed and sharing[run.run_id] > 1)}
        unknown = {*vague, *_joined([run for run in left if run not in vague], holders, lambda run: [run.run_id])}
        known += (run for run in left if run in unknown)
    return known


def _ending(run: _Run, words: int) -> list[object]:
    """The last words of a run's label or ID, so that the folder `low-tide/3` goes with the member `low-tide-3`."""
    name = run.first.label if run.is_placed else run.run_id or ""
    return [tuple(re.findall(r"[^\W_]+", name.lower())[::-1][:words])]


def _by_count(runs: Sequence[_Run]) -> list[_Run]:
    """Assume that each unmatched RAES member is a missing run with no ID, and each unmatched pin one with no seal."""
    lacking = [run for run in runs if run.first.state not in (INCLUDED, REPEATED)]
    lacking.sort(key=lambda run: (run.first.state != ABSENT, run.first.label or run.run_id))
    members = [run for run in lacking if not run.is_placed and not run.seal]
    nameless = [run for run in lacking if run.is_placed and not run.run_id]
    pairs: dict[_Run, _Run] = {}
    for words in (3, 2, 1, 0):
        taken = set(pairs.values())
        seekers, holders = [run for run in members if run not in pairs], [run for run in nameless if run not in taken]
        pairs |= _pair(seekers, holders, partial(_ending, words=words), lambda *_: True)
    pins = [run for run in lacking if not run.is_placed and not run.run_id]
    pairs |= zip(pins, [run for run in lacking if not run.seal and run not in pairs], strict=False)
    for seeker, holder in pairs.items():
        holder.assume(seeker)
    return [run for run in runs if run not in pairs]


def _is_rerun(holder: RunRow, of: RunRow) -> bool:
    """False if the previous version counted the row that has the label as a run of its own, or `of` had another."""
    return not was_counted(holder) and (not of.was or any(before.label == of.label for before in of.was))


def _with_distinct_labels(matches: Iterable[Match]) -> list[Match]:
    """Make labels unique. An included run keeps its own, a replaced one becomes `LABEL@DIGITS`, others `LABEL#2`."""
    by_label: dict[str, Match] = {}
    displaced = []
    for each in sorted(matches, key=lambda each: (each.row.state == WITHDRAWN, _RANK[each.row.state])):
        if by_label.setdefault(each.row.label, each) is not each:
            displaced.append(each)
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    for row, sightings in displaced:
        is_replaced = row.state == WITHDRAWN and _is_rerun(by_label[row.label].row, of=row)
        label = replaced_label(row) if is_replaced else row.label
        while label in by_label:
            label = f"{row.label}#{next(numbers[row.label])}"
        by_label[label] = Match(replace(row, label=label), sightings)
    return [by_label[label] for label in sorted(by_label)]


def match(sightings: Iterable[Sighting]) -> list[Match]:
    """Return one row for each run, and one for each copy of a run, by label. Matching those again changes nothing.

    Of two included copies of a run, the one that is given first stays included.
    """
    proved = (part for each in sightings for part in _without_assumptions(each))
    runs = _by_count(_by_name(_by_digest(proved)))
    return _with_distinct_labels(each for run in runs for each in run.matches())

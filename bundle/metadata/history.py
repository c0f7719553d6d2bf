"""What changed since a study's previous version, and the rules for it. A row's `was` holds the run's previous rows.

`check_rows` needs only the study itself. `check_follows` shows that each row's `was` is true. Together they prove
that no run of the previous version was dropped or replaced. The rules are under "Versions" in docs/format.md.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import RunCount
from evibag.bundle.metadata.rows import INCLUDED, REPEATED, WITHDRAWN, FormerRow, RunRow
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import first_few, shown

_REPLACED = re.compile(r"(.*)@([0-9a-f]{8})", re.DOTALL)


class Changes(NamedTuple):
    """The labels of the runs that differ from the previous version of a study. A first version has none."""

    added: tuple[str, ...] = ()
    """Included now, and not before."""
    withdrawn: tuple[str, ...] = ()
    """Withdrawn now, and not before."""
    changed: tuple[str, ...] = ()
    """Included in both with the same seal, but with another label, another condition or other sealed files shipped."""

    def as_json(self) -> dict[str, list[str]]:
        """The three lists, as `--json` prints them."""
        return {kind: list(labels) for kind, labels in self._asdict().items()}


def shipped_digest(sealed_files: Iterable[Digest]) -> Digest:
    """Return a row's `shipped`, given the digest of each sealed file that the run's bundle ships."""
    return digest_of("".join([f"{digest}\n" for digest in sorted(set(sealed_files))]).encode())


def former(row: RunRow) -> FormerRow:
    """Return what the next version records of this row."""
    return FormerRow(row.label, row.state, row.seal, row.condition, row.shipped, row.note)


def replaced_label(row: RunRow) -> str:
    """Return `LABEL@<8 hex digits>`, the new label of a withdrawn row whose label has passed to a rerun."""
    return f"{row.label}@{(row.seal or digest_of(row.encode()))[7:15]}"


def yielded_label(row: RunRow | FormerRow) -> str | None:
    """For a withdrawn row named `LABEL@<8 digits of its seal>`, return LABEL. For any other row, None."""
    named = _REPLACED.fullmatch(row.label) if row.state == WITHDRAWN else None
    return named[1] if named and (row.seal is None or row.seal[7:15] == named[2]) else None


def run_count(rows: Sequence[RunRow]) -> RunCount:
    """Count a study's runs. `repeated` rows do not count, and a withdrawn run and its rerun count as one."""
    runs = [row for row in rows if row.state != REPEATED]
    taken = {name for row in runs if yielded_label(row) is None for name in (row.label, *row.names)}
    expected = sum(yielded_label(row) not in taken for row in runs)
    return RunCount(expected, sum(row.state == INCLUDED for row in rows))


def was_counted(row: RunRow) -> bool:
    """True if the previous version counted this row as a run, so that it cannot be a new attempt at another."""
    return any(before.state != REPEATED for before in row.was)


def change_of(row: RunRow) -> str | None:
    """Return the field of `Changes` that lists this row of a later version, or None if it is in none."""
    if row.state not in (INCLUDED, WITHDRAWN):
        return None
    if all(before.state != row.state for before in row.was):
        return "added" if row.state == INCLUDED else "withdrawn"
    # A former `repeated` row was a copy of the run, so its different label does not mean that the run was renamed.
    others = {before for before in row.was if before.state != REPEATED} - {former(row)}
    return "changed" if row.state == INCLUDED and others else None


def main_former(row: RunRow) -> FormerRow:
    """Return the entry of `row.was` that was included or withdrawn, or else the first entry."""
    return min(row.was, key=lambda before: before.state not in (INCLUDED, WITHDRAWN))


def changes_of(rows: Iterable[RunRow], previous: Sequence[Digest]) -> Changes:
    """Work out what changed since the previous version, from a study's rows and its envelope's `previous`."""
    kinds = [(change_of(row), row.label) for row in rows] if previous else []
    return Changes(*(tuple(label for kind, label in kinds if kind == wanted) for wanted in Changes._fields))


def check_rows(rows: Sequence[RunRow], previous: Sequence[Digest]) -> None:
    """Raise `bundle.malformed` if the rows of a study contradict each other, their own `was`, or `previous`."""
    if len(set(previous)) != len(previous) or bool(previous) != any(row.was for row in rows):
        raise Code.BUNDLE_MALFORMED(f"The earlier versions in {paths.ENVELOPE} do not agree with {paths.RUNS}.")
    seals = Counter(row.seal for row in rows if row.seal and row.state in (INCLUDED, WITHDRAWN))
    continued = Counter(before.label for row in rows for before in row.was)
    new_labels = {row.label for row in rows if row.state != REPEATED and not was_counted(row)}
    for row in rows:
        if fault := _fault_in(row, seals, continued) or _false_rerun(row, new_labels):
            raise Code.BUNDLE_MALFORMED(f"In {paths.RUNS}, the run {shown(row.label)} {fault}.")


def _fault_in(row: RunRow, seals: Counter[Digest], continued: Counter[str]) -> str | None:
    """Return the first rule that a row breaks, as the end of a sentence that begins "the run LABEL"."""
    if row.state == WITHDRAWN and not (row.note or "").strip():
        return "is withdrawn without a reason"
    if (row.state != WITHDRAWN and row.note is not None) or (row.state != INCLUDED and row.shipped):
        return f"has a field that no {row.state} run has"
    if row.seal and row.state in (INCLUDED, WITHDRAWN) and seals[row.seal] > 1:
        return "has the same seal as another run"
    for before in row.was:
        if continued[before.label] > 1:
            return f"is not the only one that was {shown(before.label)}"
        if before.state == INCLUDED and row.state not in (INCLUDED, WITHDRAWN):
            return "was included, and is now neither included nor withdrawn"
        if before.state == WITHDRAWN and (row.state, row.note) != (WITHDRAWN, before.note):
            return "was withdrawn, and is no longer withdrawn for that reason"
        if before.seal != row.seal and (before.state == INCLUDED or (before.state == WITHDRAWN and before.seal)):
            return "had another seal in the previous version"
    if row.state == REPEATED and was_counted(row):
        return "was a run, and is now said to be a copy"
    return None


def _false_rerun(row: RunRow, new_labels: Container[str]) -> str | None:
    """Return the fault if a row is newly named `LABEL@…` but never had LABEL, or has no rerun: that can hide a run."""
    yielded, had = yielded_label(row), {before.label for before in row.was}
    if yielded is None or not had or row.label in had:
        return None
    if yielded not in had:
        return f"never had the label {shown(yielded)}"
    return None if yielded in new_labels else f"gave up the label {shown(yielded)}, which no new run has taken"


def check_follows(rows: Sequence[RunRow], old_rows: Sequence[RunRow]) -> None:
    """Raise `history.misstated` unless the `was` of `rows` are exactly `old_rows`, the rows of the previous version."""
    claims = {before.label: (before, row) for row in rows for before in row.was}
    faults, placed = [], dict[str, RunRow]()
    for old in old_rows:
        before, row = claims.pop(old.label, (None, None))
        if before is None or row is None:
            faults.append(f"{shown(old.label)} was {old.state} there, and no row accounts for it")
        elif fields := _misstated(old, before, row):
            faults.append(f"{shown(old.label)} had another {' and '.join(fields)} there")
        elif old.state != REPEATED and old.reason not in ("pin", "study"):
            # Only their seals can prove that two places among the sources held one run.
            other = placed.setdefault(row.label, old)
            if other is not old and not (old.seal and other.seal):
                faults.append(f"{shown(other.label)} and {shown(old.label)} were two runs there, and now have one row")
    faults += (f"{shown(label)} is said to have been there, and was not" for label in claims)
    if faults:
        raise Code.HISTORY_FALSE("\n  ".join(["The study misstates its previous version:", *first_few(faults)]))


def _misstated(old: RunRow, before: FormerRow, row: RunRow) -> list[str]:
    """Return the fields of `old` that `row` gets wrong. A withdrawn row must also keep its ID, status and outcome."""
    fields = [name for name, claimed in vars(before).items() if claimed != getattr(old, name)]
    if row.state == WITHDRAWN and old.state in (INCLUDED, WITHDRAWN):
        fields += (
            name for name in ("run_id", "status", "outcome") if getattr(old, name) not in (None, getattr(row, name))
        )
    return fields

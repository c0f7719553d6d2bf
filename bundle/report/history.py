"""A study's history in words and in JSON, for the terminal, the page and the dataset card.

Labels and reasons are people's text. They are escaped here for a terminal, and each other medium escapes them again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from evibag.bundle.metadata.history import change_of, changes_of, main_former
from evibag.bundle.metadata.rows import INCLUDED, WITHDRAWN, RunRow
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import escaped, first_few, printable, shown
from evibag.cas.base.strict_json import Json

_EARLIER = "withdrawn earlier"
_KINDS = ("withdrawn", _EARLIER, "changed", "added", "relisted")


class Event(NamedTuple):
    """One thing that happened to a run. The `detail` of a withdrawal is the publisher's reason."""

    kind: str
    label: str
    detail: str


def _differences(row: RunRow) -> list[str]:
    """Say how a run's row differs from its rows in the previous version, which are in `row.was`."""
    if not row.was:
        return []
    before, found = main_former(row), []
    if before.label != row.label:
        found.append(f"was labelled {shown(before.label)}")
    if before.state != row.state:
        found.append(f"was {before.state}")
    elif row.state == INCLUDED:
        if before.condition != row.condition:
            found.append(f"its condition was {shown(before.condition)}" if before.condition else "had no condition")
        if before.shipped != row.shipped:
            found.append("other sealed files ship")
    return found + [f"was also listed as {shown(each.label)} ({each.state})" for each in row.was if each != before]


def events_of(rows: Sequence[RunRow], previous: Sequence[Digest]) -> list[Event]:
    """List every withdrawal, and each other difference from the previous version. Withdrawals come first."""
    events = []
    for row in rows:
        label, change = printable(row.label), change_of(row) if previous else None
        if row.state == WITHDRAWN:
            events.append(Event("withdrawn" if change or not previous else _EARLIER, label, escaped(row.note or "")))
        elif change:
            events.append(Event(change, label, "; ".join(_differences(row))))
        # "relisted" covers merged rows and any other difference that `Changes` omits. It may alter the expected count.
        if (len(row.was) > 1 and change not in ("added", "changed")) or (not change and _differences(row)):
            events.append(Event("relisted", label, "; ".join([f"is {row.state}", *_differences(row)])))
    return sorted(events, key=lambda event: _KINDS.index(event.kind))


def history_lines(rows: Sequence[RunRow], previous: Sequence[Digest], *, proved: bool = False) -> list[str]:
    """The earlier versions and the events, for a terminal. A first version without withdrawals has no lines."""
    events = events_of(rows, previous)
    if not previous and not events:
        return []
    if not previous:
        lines = ["History: a first version"]
    else:
        ground = "proved against the previous version" if proved else "as stated (`verify --follows` proves it)"
        lines = [f"History, {ground}", f"  {'follows':<12}{previous[0]}"]
        lines += (f"  {'before that':<12}{root}" for root in first_few(previous[1:], 5))
        if all(event.kind == _EARLIER for event in events):
            lines.append(f"  {'':<12}no run was added, withdrawn or changed")
    for kind in _KINDS:
        word, _, when = kind.partition(" ")
        texts = [_event_text(event, when) for event in events if event.kind == kind]
        lines += (f"  {word:<12}{text}" for text in first_few(texts))
    return lines


def _event_text(event: Event, when: str) -> str:
    return f"'{event.label}'" + (f" ({when})" if when else "") + (f": {event.detail}" if event.detail else "")


def history_json(rows: Sequence[RunRow], previous: Sequence[Digest]) -> dict[str, Json]:
    """The keys `previous` and `changes` of a study's `--json`."""
    return {"previous": list(previous), "changes": changes_of(rows, previous).as_json()}

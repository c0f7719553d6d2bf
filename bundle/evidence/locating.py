"""Saying where something is in a sealed document, without quoting the document."""

from __future__ import annotations

import pkgutil
from collections.abc import Container, Iterable

from evibag.bundle.evidence.documents import Steps
from evibag.cas.base.strict_json import Json

_FIELD_NAMES = frozenset(
    (pkgutil.get_data("evibag.bundle.evidence", "data/locating.field-names.txt") or b"").decode().split()
)


def steps_to(value: Json, parts: Iterable[Json]) -> list[Steps]:
    """Find where each of these objects is in the value, by identity. It is slow, so it is for reporting only."""
    wanted: dict[int, Steps] = dict.fromkeys(map(id, parts), ())
    pending: list[tuple[Steps, Json]] = [((), value)]
    while pending:
        steps, part = pending.pop()
        if id(part) in wanted:
            wanted[id(part)] = steps
        children = part.items() if type(part) is dict else enumerate(part)
        pending += (((*steps, key), child) for key, child in children if type(child) in (dict, list))
    return list(wanted.values())


def holds(value: Json, step: str | int) -> bool:
    """True if the value has this key, or this array index."""
    if type(value) is dict:
        return step in value
    return type(value) is list and type(step) is int and 0 <= step < len(value)


def is_quotable(steps: Steps) -> bool:
    """True if every step is an array index or a known field name, so that a pointer may quote them all."""
    return all(type(step) is int or step in _FIELD_NAMES for step in steps)


class Locator:
    """Makes JSON Pointers into one value. A key that is not a known field name is written `*N`, for the Nth key."""

    def __init__(self, value: Json) -> None:
        self.value = value
        self._positions: dict[int, dict[str, int]] = {}

    def __call__(self, steps: Steps, names: Container[str] = ()) -> str:
        """The pointer to the place at `steps`, as far as it exists. `names` are more keys that may be quoted."""
        value, at = self.value, ""
        for step in steps:
            known = step in _FIELD_NAMES or step in names
            if not holds(value, step):
                return f"{at}/{step}" if known else at
            if known or type(step) is int:
                at += f"/{step}"
            else:
                if id(value) not in self._positions:
                    self._positions[id(value)] = {key: position for position, key in enumerate(value)}
                at += f"/*{self._positions[id(value)][str(step)]}"
            value = value[step]
        return at

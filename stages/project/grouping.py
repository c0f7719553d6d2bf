"""Cutting a stream into bounded groups, whose bounds follow from the data and never from the number of cores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

ITEMS = 1024
WEIGHT = 1 << 20


def grouped(weighed: Iterable[tuple[Item, int]], limit: int) -> Iterator[tuple[list[Item], int]]:
    """Each group, and its weight. An item that is over the limit is a group of its own."""
    group: list[Item] = []
    total = 0
    for item, weight in weighed:
        if group and (len(group) == ITEMS or total + weight > limit):
            yield group, total
            group, total = [], 0
        group.append(item)
        total += weight
    if group:
        yield group, total

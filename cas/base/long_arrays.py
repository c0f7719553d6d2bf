"""Reading a JSON object that is mostly one long array of objects, without holding all of that array's items.

The text is cut where an item seems to end, and each piece is parsed alone. A cut in a wrong place gives
a piece that is not JSON, so if every piece parses, they are together exactly what the whole would give.
If anything fails, the whole is parsed, and that decides.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TypeVar

from evibag.cas.base.errors import EvibagError
from evibag.cas.base.strict_json import Json, JsonError, parse

Value = TypeVar("Value")

PIECE = 256 << 10
_BETWEEN_OBJECTS = re.compile(rb"\}[ \t\r\n]*+(,)[ \t\r\n]*+\{")


class LongArray:
    """Items that are parsed each time that they are gone through."""

    def __init__(self, data: bytes, pieces: list[slice], last_items: list[Json]) -> None:
        self.parsed = False
        self._data = data
        self._pieces = pieces
        self._last_items = last_items

    def __iter__(self) -> Iterator[Json]:
        for piece in self._pieces:
            # Two brackets, so that the items are as deep as they are in the whole.
            (items,) = parse(b"[[%b]]" % self._data[piece])
            yield from items
        self.parsed = True
        yield from self._last_items


def _read_in_pieces(data: bytes, opening: re.Match[bytes], read: Callable[[Json], Value]) -> Value:
    name, head, start = opening[1].decode(), data[: opening.end()], opening.end()
    if list(parse(head + b"]}"))[-1] != name:
        raise JsonError("has that array elsewhere")
    pieces = []
    while cut := _BETWEEN_OBJECTS.search(data, start + PIECE):
        pieces.append(slice(start, cut.start(1)))
        start = cut.end(1)
    value = parse(head + data[start:])
    array = value[name] = LongArray(data, pieces, value[name])
    result = read(value)
    if not array.parsed:
        deque(array, 0)
    return result


def read_long(data: bytes, names: Collection[str], read: Callable[[Json], Value]) -> Value:
    """`read(parse(data))`, where an array under one of `names` may come as a `LongArray`. `read` may run twice."""
    if len(data) > PIECE and (opening := re.search(rb'"(%b)"\s*+:\s*+\[' % "|".join(names).encode(), data)):
        with suppress(ValueError, EvibagError):
            return _read_in_pieces(data, opening, read)
    return read(parse(data))

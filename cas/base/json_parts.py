"""Splitting JSON text into smaller JSON texts, without changing a byte of any value.

A long array of objects is cut into pieces, so that only one piece is in memory as parsed values. If every piece
parses, the pieces together hold exactly the items of the whole; if the whole is not JSON, some piece is not either.
"""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TypeVar

from evibag.cas.base.errors import EvibagError
from evibag.cas.base.strict_json import Json, JsonError, brackets_in, parse, parse_flawed

Value = TypeVar("Value")

PIECE = 256 << 10
_ARRAY_START = re.compile(rb"(?:%b)?[ \t\r\n]*+\[" % BOM_UTF8)
_BETWEEN_OBJECTS = re.compile(rb"\}[ \t\r\n]*+(,)[ \t\r\n]*+\{")
_SEPARATORS = re.compile(r"[ \t\r\n,:]*")
_decode_at = json.JSONDecoder().raw_decode


def _cut(data: bytes, start: int) -> Iterator[slice]:
    """Cut the array whose first item is at `start` into runs of whole items, each of at least `PIECE` bytes.

    The last slice runs to the end of `data`, so it also holds the array's closing bracket and whatever follows.
    """
    scanned, depth, in_string, search_from = start, 0, False, start + PIECE
    while match := _BETWEEN_OBJECTS.search(data, search_from):
        comma = match.start(1)
        brackets, in_string = brackets_in(b'"' * in_string + data[scanned:comma])
        scanned, depth = comma, depth + brackets.count(b"[") - brackets.count(b"]")
        if depth or in_string:
            # This comma is inside an item. The steps grow, so that a huge item takes few of them.
            search_from = comma + (comma - start - PIECE) // 32
        else:
            yield slice(start, comma)
            start, search_from = comma + 1, comma + 1 + PIECE
    yield slice(start, None)


def pieces_of(data: bytes) -> Iterator[bytes]:
    """Yield a long array of objects as several shorter arrays. Yield any other text whole."""
    opening = _ARRAY_START.match(data) if len(data) > PIECE else None
    *pieces, last = _cut(data, opening.end()) if opening else [slice(None)]
    for piece in pieces:
        yield b"[%b]" % data[piece]
    yield b"[" + data[last] if pieces else data


class LongArray:
    """An array inside an object. Iterating over it parses its items, a piece at a time."""

    def __init__(self, data: bytes, pieces: list[slice], last_items: list[Json]) -> None:
        self.parsed = False
        self._data = data
        self._pieces = pieces
        self._last_items = last_items

    def __iter__(self) -> Iterator[Json]:
        for piece in self._pieces:
            # Two brackets, so that the items are nested as deep as they are in the whole text.
            (items,) = parse(b"[[%b]]" % self._data[piece])
            yield from items
        self.parsed = True
        yield from self._last_items


def _read_in_pieces(data: bytes, opening: re.Match[bytes], read: Callable[[Json], Value]) -> Value:
    name, head = opening[1].decode(), data[: opening.end()]
    if list(parse(head + b"]}"))[-1] != name:
        raise JsonError("has that array elsewhere")
    *pieces, last = _cut(data, opening.end())
    value = parse(head + data[last])
    array = value[name] = LongArray(data, pieces, value[name])
    result = read(value)
    if not array.parsed:
        deque(array, 0)  # A flaw counts even in an array that `read` ignored.
    return result


def read_long(data: bytes, names: Collection[str], read: Callable[[Json], Value]) -> Value:
    """Return `read(parse(data))`, where a top-level member named in `names` may reach `read` as a `LongArray`.

    If anything fails, the text is parsed whole and `read` runs again, so an error is that of the whole text.
    """
    if len(data) > PIECE and (opening := re.search(rb'"(%b)"\s*+:\s*+\[' % "|".join(names).encode(), data)):
        with suppress(ValueError, EvibagError):
            return _read_in_pieces(data, opening, read)
    return read(parse(data))


def parts_of(container: bytes) -> Iterator[bytes]:
    """Yield the exact text of an array's items, or of an object's keys and values in turn.

    The text must be known to parse. It may have flaws, so a caller can keep the parts that have none.
    """
    text, end = container.removeprefix(BOM_UTF8).decode().strip()[1:-1], 0
    while (gap := _SEPARATORS.match(text, end)) and gap.end() < len(text):
        _, end = _decode_at(text, gap.end())
        yield text[gap.end() : end].encode()


def flaw_in(text: bytes) -> str | None:
    """Name the first flaw in `text`: a duplicate key, a number that is not finite, or a lone surrogate."""
    return parse_flawed(text)[1]

"""Checking and indexing the rows of an OCSF-aligned log, a block of whole lines at a time.

A row is indexed only if `strict_json` accepts it, and a block's index does not depend on any other block.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.strict_json import Json

CLASSIFIED_BY = ("time", "category_uid", "class_uid", "activity_id", "type_uid", "severity_id")
TOOL_CALL = ("tool_name", "agent_name", "session_id")


class Block(NamedTuple):
    line: int
    offset: int
    text: bytes | None
    """Whole lines. None stands for one line that is past the limit."""


class Index(NamedTuple):
    text: bytes
    rows: int
    faults: Counter[str]
    first: dict[str, int]
    """The line of each fault's first row."""


def blocks(chunks: Iterable[bytes]) -> Iterator[Block]:
    """A line that is far past the limit is never held whole."""
    line, offset, length, pending = 1, 0, 0, b""
    for chunk in chunks:
        if length > limits.OCSF_ROW_BYTES and (end := chunk.find(b"\n") + 1):
            yield Block(line, offset, None)
            line, offset, length, pending, chunk = line + 1, offset + length + end, 0, b"", chunk[end:]
        if end := chunk.rfind(b"\n") + 1:
            yield Block(line, offset, pending + chunk[: end - 1])
            line, offset, length, pending = line + chunk.count(b"\n"), offset + length + end, 0, b""
            limits.require(line - 1, limits.OCSF_ROWS, "The number of OCSF rows")
        length += len(chunk) - end
        pending = pending + chunk[end:] if length <= limits.OCSF_ROW_BYTES else b""
    if length:
        limits.require(line, limits.OCSF_ROWS, "The number of OCSF rows")
        yield Block(line, offset, pending if length <= limits.OCSF_ROW_BYTES else None)


def _event(line: bytes) -> tuple[Json, str | None]:
    """The row's value, and why it cannot be indexed if it cannot."""
    if len(line) > limits.OCSF_ROW_BYTES:
        return None, "row-too-long"
    if not line.strip():
        return None, None
    try:
        event = strict_json.parse(line)
    except strict_json.JsonError:
        return None, "not-json"
    classified = type(event) is dict and all(type(event.get(name)) is int for name in CLASSIFIED_BY)
    return (event, None) if classified else (None, "not-classified")


@lru_cache(maxsize=256)
def _call_cells(*names: str | None) -> bytes:
    return b",".join(
        b'"%b":%b' % (key.encode(), canonical_json(name)) for key, name in zip(TOOL_CALL, names, strict=True)
    )


def index(opening: bytes, block: Block) -> Index:
    if block.text is None:
        return Index(b"", 0, Counter(["row-too-long"]), {"row-too-long": block.line})
    rows, faults, offset = [], Counter[str](), block.offset
    first: dict[str, int] = {}
    for number, line in enumerate(block.text.split(b"\n"), block.line):
        event, fault = _event(line)
        if fault:
            faults[fault] += 1
            first.setdefault(fault, number)
        elif event:
            call = event["aptl"] if type(event.get("aptl")) is dict else {}
            cells = _call_cells(*[call[name] if type(call.get(name)) is str else None for name in TOOL_CALL])
            rows.append(b'%b"line":%d,"offset":%d,"time":%d,%b}\n' % (opening, number, offset, event["time"], cells))
        offset += len(line) + 1
    return Index(b"".join(rows), len(rows), faults, first)

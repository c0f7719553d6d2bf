"""Checking and indexing the rows of an OCSF-aligned log, a block of whole lines at a time.

A row is indexed only if `strict_json` accepts it, and a block's index does not depend on any other block.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import count
from operator import itemgetter
from typing import NamedTuple

from evibag.bundle.profiles import limits
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.strict_json import Json
from evibag.stages.project.log_values import NoValue, values_of

CLASSIFIED_BY = ("time", "category_uid", "class_uid", "activity_id", "type_uid", "severity_id")
_classifiers = itemgetter(*CLASSIFIED_BY)


Read = Callable[[int, int], bytes]
"""Takes a size and an offset in the log, as `os.pread` does."""


class Block(NamedTuple):
    """Whole lines, less the last newline. A line that is past the limit and spans chunks is a block of its own."""

    line: int
    offset: int
    size: int
    too_long: bool


class Index(NamedTuple):
    text: bytes
    rows: int
    faults: Counter[str]
    first: dict[str, int]
    """The line of each fault's first row."""


def blocks(chunks: Iterable[bytes]) -> Iterator[Block]:
    line, start, seen = 1, 0, 0
    for chunk in chunks:
        lines = chunk.count(b"\n")
        if lines and seen - start > limits.OCSF_ROW_BYTES:
            end = seen + chunk.index(b"\n")
            yield Block(line, start, end - start, too_long=True)
            line, start, lines = line + 1, end + 1, lines - 1
        if lines:
            end = seen + chunk.rindex(b"\n")
            yield Block(line, start, end - start, too_long=False)
            line, start = line + lines, end + 1
        seen += len(chunk)
        limits.require(line if seen > start else line - 1, limits.OCSF_ROWS, "The number of OCSF rows")
    if seen > start:
        yield Block(line, start, seen - start, too_long=seen - start > limits.OCSF_ROW_BYTES)


@lru_cache(maxsize=256)
def _call_cells(tool: str | None, agent: str | None, session: str | None) -> bytes:
    return b'"tool_name":%b,"agent_name":%b,"session_id":%b' % tuple(map(canonical_json, (tool, agent, session)))


def _call_of(event: Json) -> bytes:
    call = event.get("aptl")
    if type(call) is not dict:
        return _call_cells(None, None, None)
    tool, agent, session = call.get("tool_name"), call.get("agent_name"), call.get("session_id")
    return _call_cells(
        tool if type(tool) is str else None,
        agent if type(agent) is str else None,
        session if type(session) is str else None,
    )


def index(opening: bytes, read: Read, block: Block) -> Index:
    lines = [b""] if block.too_long else read(block.size, block.offset).split(b"\n")
    values: Iterable[Json] = [NoValue.TOO_LONG] if block.too_long else values_of(lines)
    rows, faults, offset = [], Counter[str](), block.offset
    first: dict[str, int] = {}
    for number, line, event in zip(count(block.line), lines, values):
        try:
            time, category, kind, activity, type_uid, severity = _classifiers(event)
            classified = type(time) is type(category) is type(kind) is type(activity) is int
            classified = classified and type(type_uid) is type(severity) is int
        except (KeyError, TypeError):
            classified = False
        if classified:
            rows.append(b'%b"line":%d,"offset":%d,"time":%d,%b}\n' % (opening, number, offset, time, _call_of(event)))
        elif event is not NoValue.BLANK:
            fault = event.value if type(event) is NoValue else "not-classified"
            faults[fault] += 1
            first.setdefault(fault, number)
        offset += len(line) + 1
    return Index(b"".join(rows), len(rows), faults, first)

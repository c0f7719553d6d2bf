"""YAML as text, lists and mappings, each with its line.

No scalar is given a type, so `1.10` and `No` stay as they were typed. Aliases count at their full size
against the limit, and a repeated key is a problem.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from evibag.cas.base.errors import shown
from evibag.stages.catalogue.problems import MAX_BYTES, Problems

MAX_DEPTH = 16
_MAX_EXPANDED = 4 * MAX_BYTES
_OWN_TAGS = "tag:yaml.org,2002:"
_ODD_SPACE = re.compile(r"^[ -]*(?:[a-z][a-z-]*:)?\xa0", re.MULTILINE)
_NULLS = ("", "~", "null")


class Node(NamedTuple):
    line: int
    """For a mapping's value, the line of its key."""
    value: str | list[Node] | dict[str, Node] | None


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], problems: Problems) -> None:
        self._events = events
        self._problems = problems
        self._anchors: dict[str | None, tuple[Node, int]] = {}
        self._size = 0

    def documents(self) -> list[Node]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._node(next(self._events), 0) for _ in starts]

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, children: Iterator[Node]) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        for key in children:
            value = next(children).value
            if not isinstance(key.value, str):
                self._problems.add(key.line, "a field has no plain name. Quote text that begins with { or [.")
            elif key.value in fields:
                self._problems.add(key.line, f"{shown(key.value)} is also on line {fields[key.value].line}. Keep one.")
            else:
                fields[key.value] = Node(key.line, value)
        return fields

    def _grow(self, line: int, size: int) -> None:
        self._size += size
        if self._size > _MAX_EXPANDED:
            raise self._problems.fatal(line, f"its aliases expand to more than {_MAX_EXPANDED >> 10} KiB.")

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        line, before = event.start_mark.line + 1, self._size
        if depth > MAX_DEPTH:
            raise self._problems.fatal(line, f"it is nested more than {MAX_DEPTH} deep.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._problems.fatal(line, "an alias has no anchor before it. Quote text that begins with *.")
            node, size = self._anchors[event.anchor]
            self._grow(line, size)
            return node
        self._grow(line, 2)
        # YAML would drop the word without a sign.
        if not (getattr(event, "tag", None) or _OWN_TAGS).startswith(_OWN_TAGS):
            self._problems.add(line, "a value begins with !. Quote it.")
        if isinstance(event, yaml.ScalarEvent):
            self._grow(line, len(event.value))
            node = Node(line, None if not event.style and event.value in _NULLS else event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(line, list(self._children(depth)))
        else:
            node = Node(line, self._mapping(self._children(depth)))
        self._anchors[event.anchor] = node, self._size - before
        return node


def _syntax(error: yaml.MarkedYAMLError, text: str) -> tuple[int | None, str]:
    if found := _ODD_SPACE.search(text):
        return text.count("\n", 0, found.start()) + 1, "it has a no-break space. YAML needs a plain one there."
    if text.lstrip().startswith("```"):
        return None, "it is inside a Markdown fence. Remove the lines of ```."
    mark = error.problem_mark
    if mark and text[mark.index : mark.index + 1] == "\t":
        return mark.line + 1, "it has a tab. YAML needs spaces there."
    begun = error.context_mark
    if begun and "scanning" in (error.context or ""):
        mark = begun
    remedy = "Check the indentation and the quotes, and quote any text that holds a colon."
    return mark.line + 1 if mark else None, f"it is not valid YAML. {remedy}"


def read_yaml(data: bytes, problems: Problems) -> Node:
    """The one document in `data`."""
    text = problems.decoded(data)
    try:
        documents = _Builder(yaml.parse(text, yaml.BaseLoader), problems).documents()
    except yaml.MarkedYAMLError as error:
        raise problems.fatal(*_syntax(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise problems.fatal(line, "it holds a control character. Remove it, and save the file as UTF-8.") from None
    except (OverflowError, ValueError):
        raise problems.fatal(None, "it holds an escape or a number that YAML does not allow.") from None
    filled = [document for document in documents if document.value is not None]
    if len(filled) > 1:
        raise problems.fatal(filled[1].line, "a second YAML document begins. Remove the --- before it.")
    return filled[0] if filled else Node(1, None)

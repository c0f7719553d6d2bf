"""Reading the fields of one YAML mapping. A wrong one is noted and reads as absent, so that reading goes on."""

from __future__ import annotations

from collections.abc import Callable, Collection

from evibag.cas.base.errors import shown
from evibag.stages.catalogue.problems import Problems
from evibag.stages.catalogue.yaml_tree import Node

Form = Callable[[str], str]
"""Gives a value's usual spelling, or raises `ValueError` with what the value should be."""


def one_line(text: str) -> str:
    return " ".join(filter(None, text.split("\n")))


class Fields:
    def __init__(self, fields: dict[str, Node], problems: Problems, owner: str = "", line: int | None = None) -> None:
        self._fields = fields
        self._owner = owner
        self._line = line
        self.problems = problems

    def _name(self, key: str) -> str:
        return f"{self._owner}.{key}" if self._owner else key

    def has(self, key: str) -> bool:
        value = self._fields[key].value if key in self._fields else None
        return bool(value.strip(" \t\r\n\x85\xa0\u2028\u2029\ufeff") if isinstance(value, str) else value)

    def allow(self, keys: Collection[str]) -> None:
        for key, node in self._fields.items():
            if key not in keys:
                self.problems.unknown(node.line, key, f"a field of {self._owner or 'CFF 1.2.0'}", keys)

    def require(self, *keys: str, remedy: str = "") -> None:
        """One of `keys` must be given."""
        if not any(map(self.has, keys)):
            line = self._fields[keys[0]].line if keys[0] in self._fields else self._line
            self.problems.add(line, f"{self._name(keys[0])} is missing. {remedy}".rstrip())

    def _text(self, name: str, node: Node, form: Form) -> str | None:
        if not isinstance(node.value, str):
            self.problems.add(node.line, f"{name} must be one piece of text. Quote it if it holds a colon or brackets.")
            return None
        text = self.problems.prose(node.line, name, node.value)
        try:
            return form(text) or None
        except ValueError as error:
            self.problems.add(node.line, f"{name} is {shown(text)}, which is not {error}")
            return None

    def text(self, key: str, form: Form = one_line) -> str | None:
        return self._text(self._name(key), self._fields[key], form) if self.has(key) else None

    def items(self, key: str) -> list[Node]:
        """The items of a list. One value alone is a list of one."""
        if not self.has(key):
            return []
        node = self._fields[key]
        return node.value if isinstance(node.value, list) else [node]

    def texts(self, key: str, form: Form = one_line) -> tuple[str, ...]:
        found = (self._text(self._name(key), item, form) for item in self.items(key) if item.value is not None)
        return tuple(dict.fromkeys(filter(None, found)))

    def mappings(self, key: str, example: str) -> list[Fields]:
        found = []
        for number, item in enumerate(self.items(key), 1):
            name = self._name(f"{key}[{number}]" if isinstance(self._fields[key].value, list) else key)
            if isinstance(item.value, dict):
                found.append(Fields(item.value, self.problems, name, item.line))
            else:
                self.problems.add(item.line, f"{name} must have fields, such as {example}.")
        return found

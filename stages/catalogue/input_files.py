"""Parsing a YAML or JSON file that a person typed, and checking it against a JSON Schema in `data/`.

Problems are collected with their line numbers, so that one error can name them all. The schemas are draft 2020-12,
with three conventions:

- A field whose value is null counts as absent.
- `errorMessage` ends the sentence about a value that fails the subschema, or gives the remedy for a missing field.
- `format` names a function in `_FORMATS`.
"""

from __future__ import annotations

import json
import pkgutil
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache
from typing import Any

import yaml

from evibag.cas.base import strict_json
from evibag.cas.base.errors import Codes, Exit, first_few, shown
from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue import identifiers


class CatalogueCode(Codes):
    """The diagnostic about CITATION.cff and rai.json."""

    INVALID = (
        "catalogue.invalid",
        Exit.USAGE,
        "Correct each, and try again. docs/catalogue.md lists the fields and has an example.",
    )


MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_PROBLEMS = 50
_MAX_EXPANDED = 4 * MAX_BYTES

Place = tuple[str | int, ...]
"""The keys and list indexes that lead to a value."""

# Listed here, since `str.isprintable` changes with Python's release.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LINE_END = re.compile("\r\n|[\r\x85\u2028\u2029]")
_BLANKS = re.compile("[ \t\ufeff]+")
_NO_BREAK_SPACE = re.compile(r"^[ -]*(?:[a-z][a-z-]*:)?\xa0", re.MULTILINE)
_JSON_STRING_OR_LINE_END = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?|\n')


def tidy(text: str) -> str:
    """Normalise line ends, collapse runs of spaces, and strip each line and the whole text."""
    lines = _LINE_END.sub("\n", text).split("\n")
    return "\n".join(_BLANKS.sub(" ", line).strip(" \xa0") for line in lines).strip("\n")


def _printable(text: str) -> str:
    if found := _CONTROL.search(text):
        raise ValueError(f"holds the control character U+{ord(found[0]):04X}. Remove it.")
    return text


_FORMATS: dict[str, Callable[[str], str]] = {
    "text": _printable,
    "day": identifiers.day,
    "doi": identifiers.doi,
    "orcid": identifiers.orcid,
    "url": identifiers.url,
    "spdx": identifiers.licence,
}


@cache
def load_schema(name: str) -> Json:
    """Return the JSON Schema in `data/<name>.schema.json`."""
    return json.loads(pkgutil.get_data("evibag.stages.catalogue", f"data/{name}.schema.json") or b"")


@cache
def _validator(name: str) -> Any:
    import jsonschema  # Here, so that only a study with a catalogue pays for the import.

    standard = jsonschema.Draft202012Validator

    def ignoring_nulls(keyword: str) -> Any:
        def check(validator: Any, rule: Json, value: Json, schema: Json) -> Any:
            if isinstance(value, dict):
                value = {key: item for key, item in value.items() if item is not None}
            return standard.VALIDATORS[keyword](validator, rule, value, schema)

        return check

    def conforms(parse: Callable[[str], str]) -> Callable[[object], bool]:
        return lambda value: not isinstance(value, str) or not value or bool(parse(value))

    formats = jsonschema.FormatChecker(())
    for format_name, parse in _FORMATS.items():
        formats.checks(format_name, raises=ValueError)(conforms(parse))
    keywords = {keyword: ignoring_nulls(keyword) for keyword in ("required", "properties")}
    extended = jsonschema.validators.extend(standard, keywords)  # type: ignore[no-untyped-call]
    return extended(load_schema(name), format_checker=formats)


def _dotted(place: Place) -> str:
    """Spell a place as `authors[1].orcid`, counting from 1."""
    return "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")


class _Unreadable(Exception):
    """The file cannot be parsed, so it cannot be checked further. The arguments are the line and the problem."""


class InputFile:
    """A typed file, parsed and checked against the named schema. Use `fields` only after `raise_problems`."""

    def __init__(self, name: str, data: bytes, parse: Callable[[InputFile], Json], schema_name: str) -> None:
        self.name = name
        self.data = data
        self.lines: dict[Place, int] = {}
        self._problems: dict[tuple[int, str], None] = {}
        try:
            self.fields = parse(self)
            self._validate(schema_name)
        except _Unreadable as error:
            self.report(*error.args)

    def report(self, line: int | None, problem: str) -> None:
        """Record a problem. `line` is None for one that concerns the whole file."""
        self._problems[line or 0, problem] = None

    def report_unknown(self, line: int | None, name: str, expected: str, known: Iterable[str]) -> None:
        """Record that `name` is not in `known`, and suggest the closest name that is."""
        # The search is slow, so it stops once the message is full.
        by_lower = {each.lower(): each for each in known} if len(self._problems) < MAX_PROBLEMS else {}
        near = get_close_matches(name[:80].lower(), by_lower, 1)
        self.report(line, f"{shown(name)} is not {expected}." + (f" Did you mean {by_lower[near[0]]}?" if near else ""))

    def problems(self) -> list[str]:
        """Return the first `MAX_PROBLEMS` problems, in line order, each with the file's name and its line."""
        ordered = sorted(self._problems, key=lambda problem: problem[0])
        lines = [f"{self.name}, line {line}: {text}" if line else f"{self.name}: {text}" for line, text in ordered]
        return first_few(lines, MAX_PROBLEMS)

    def text(self) -> str:
        """Decode the file as UTF-8, without any byte-order mark."""
        if len(self.data) > MAX_BYTES:
            raise _Unreadable(None, f"it is larger than {MAX_BYTES >> 10} KiB.")
        try:
            return self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise _Unreadable(line, "it is not UTF-8 text. Save it as UTF-8.") from None

    def _validate(self, schema_name: str) -> None:
        """Record a problem for each way in which the fields fail the named schema."""
        for error in _validator(schema_name).iter_errors(self.fields):
            place: Place = tuple(error.absolute_path)
            line = self.lines.get(place) or self.lines.get(place[:1])  # JSON has lines for its top-level keys only.
            name, message = _dotted(place), error.schema.get("errorMessage", "")
            match error.validator, error.validator_value:
                case "required", [key]:
                    field = (*place, key)
                    self.report(self.lines.get(field, line), f"{_dotted(field)} is missing. {message}".rstrip())
                case "additionalProperties", _:
                    known, expected = error.schema["properties"], f"a field of {name or error.schema['title']}"
                    for key in error.instance:
                        if key not in known:
                            self.report_unknown(self.lines.get((*place, key)), key, expected, known)
                case "format", "spdx" if len(several := identifiers.licences_among(error.instance)) > 1:
                    self.report(
                        line,
                        f"{name} names several licences in one text. If any one of them applies, give a list: "
                        f"license: [{', '.join(several)}]. If they apply together, give a license-url instead.",
                    )
                case "format", "spdx":
                    self.report_unknown(line, error.instance, str(error.cause), identifiers.spdx_licences().values())
                case "format", "text":
                    self.report(line, f"{name} {error.cause}")
                case "format" | "enum" | "pattern", _:
                    self.report(line, f"{name} is {shown(str(error.instance))}, which is not {error.cause or message}")
                case _:
                    self.report(line, f"{name or 'it'} {message}")


def raise_problems(*files: InputFile) -> None:
    """Raise one `catalogue.invalid` error that lists the problems of all the files, if there are any."""
    if lines := [line for file in files for line in file.problems()]:
        raise CatalogueCode.INVALID("\n    ".join(["The catalogue cannot be made:", *lines]))


def parse_json(file: InputFile) -> Json:
    """Return the file's JSON value, and record the line on which each key first appears."""
    text, line = file.text(), 1
    try:
        value = strict_json.parse(file.data)
    except strict_json.JsonError as error:
        raise _Unreadable(None, f"it {error}.") from None
    for match in _JSON_STRING_OR_LINE_END.finditer(text):
        if match[2]:
            file.lines.setdefault((match[1],), line)
        line += match[0].count("\n")
    return value


class _Loader(yaml.BaseLoader):
    """Reads every scalar as text, so that `1.10` and `No` stay as they were typed."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Let a later anchor take the name of an earlier one, which YAML allows and PyYAML does not."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


_NO_ANCHOR = "an alias has no anchor before it. Quote text that begins with *."
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep."


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _plain_values(top: yaml.Node, text: str, file: InputFile) -> Json:
    """Turn YAML nodes into dicts, lists, tidied strings and None. An alias counts at its full size."""
    size = 0

    def convert(node: yaml.Node, place: Place, parents: tuple[yaml.Node, ...]) -> Json:
        nonlocal size
        line = node.start_mark.line + 1
        size += 2 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if size > _MAX_EXPANDED:
            raise _Unreadable(line, f"its aliases expand to more than {_MAX_EXPANDED >> 10} KiB.")
        if node in parents:
            raise _Unreadable(line, _NO_ANCHOR)
        if len(parents) > MAX_DEPTH:
            raise _Unreadable(line, _TOO_DEEP)
        # YAML reads `!word` as a tag, and would silently drop it from the text.
        if not node.tag.startswith("tag:yaml.org,2002:") or text.startswith("! ", node.start_mark.index):
            file.report(line, "a value begins with !. Quote it.")
        if place:
            file.lines.setdefault(place, line)
        if isinstance(node, yaml.ScalarNode):
            return None if _is_null(node) else tidy(node.value)
        parents = (*parents, node)
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*place, index), parents) for index, item in enumerate(node.value)]
        fields = {}
        for key_node, item in node.value:
            key, key_line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(convert(key_node, (), parents), str):
                file.report(key_line, "a field has no plain name. Quote text that begins with { or [.")
            elif key in fields:
                file.report(key_line, f"{shown(key)} is also on line {file.lines[(*place, key)]}. Keep one.")
            else:
                file.lines[(*place, key)] = key_line
                fields[key] = convert(item, (*place, key), parents) or None
        return fields

    return convert(top, (), ())


def _explain_syntax(error: yaml.MarkedYAMLError, text: str) -> tuple[int | None, str]:
    """Return the line and the likely cause of a YAML error. PyYAML's own message would quote the file."""
    mark = error.problem_mark
    if found := _NO_BREAK_SPACE.search(text):
        return text.count("\n", 0, found.start()) + 1, "it has a no-break space. YAML needs a plain one there."
    if text.lstrip().startswith("```"):
        return None, "it is inside a Markdown fence. Remove the lines of ```."
    if mark and text.startswith("\t", mark.index):
        return mark.line + 1, "it has a tab. YAML needs spaces there."
    if mark and isinstance(error, yaml.composer.ComposerError):
        return mark.line + 1, _NO_ANCHOR
    if "scanning" in (error.context or ""):
        mark = error.context_mark or mark  # Where the unclosed quote began.
    remedy = "Check the indentation and the quotes, and quote any text that holds a colon."
    return mark.line + 1 if mark else None, f"it is not valid YAML. {remedy}"


def parse_yaml(file: InputFile) -> Json:
    """Return the file's one YAML document, and record its lines. Scalars are text, and an empty field is None."""
    text = file.text()
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        raise _Unreadable(*_explain_syntax(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _Unreadable(line, "it holds a control character. Remove it, and save the file as UTF-8.") from None
    except (OverflowError, ValueError):
        raise _Unreadable(None, "it holds an escape or a number that YAML does not allow.") from None
    except RecursionError:
        raise _Unreadable(None, _TOO_DEEP) from None
    if len(documents) > 1:
        raise _Unreadable(documents[1].start_mark.line + 1, "a second YAML document begins. Remove the --- before it.")
    return _plain_values(documents[0], text, file) if documents else {}

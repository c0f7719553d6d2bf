"""Reading rai.json: the authors' own statements, under the names of Croissant's Responsible AI vocabulary.

`data/rai.schema.json` lists the fields. A key may be in any letter case, with or without its prefix.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue import identifiers
from evibag.stages.catalogue.input_files import InputFile, Unreadable, load_schema, parse_json, raise_problems, tidy

RAI = "rai.json"
YES, NO = "Yes.", "No."

_NORMAL_FORMS = {"#/$defs/days": identifiers.day, "#/$defs/urls": identifiers.url}


@dataclass(frozen=True)
class Statement:
    """What the authors wrote in one field. `name` has its prefix, and a boolean is the text `YES` or `NO`."""

    name: str
    heading: str
    texts: tuple[str, ...]


def _tidied(value: Json) -> Json:
    """Tidy each text, spell integers as text, and drop nulls from lists."""
    if isinstance(value, list):
        return [_tidied(item) for item in value if item is not None]
    return tidy(str(value)) if type(value) in (str, int) else value


def _by_full_name(given: Json, file: InputFile) -> Json:
    """Rename each key to the schema's spelling, and report those that are unknown or repeated."""
    names = {key: name for name in load_schema("rai")["properties"] for key in (name, name.partition(":")[2])}
    by_lower = {key.lower(): name for key, name in names.items()}
    fields = {}
    for key, value in given.items():
        name, line = by_lower.get(key.lower()), file.lines.get((key,), 0)
        if name is None:
            file.report_unknown(line, key, "a Responsible AI field", names)
        elif name in fields:
            file.report(line, f"{name} is given twice. Keep one.")
        else:
            fields[name], file.lines[(name,)] = _tidied(value), line
    return fields


def check_rai(file: InputFile) -> Json:
    """Record the file's problems in `file`. Return its fields, which can be used only if there is no problem."""
    with suppress(Unreadable):
        given = parse_json(file)
        fields = _by_full_name(given, file) if isinstance(given, dict) else given
        file.validate(fields, "rai")
        return fields


def read_rai(data: bytes) -> tuple[Statement, ...]:
    """Return the statements that are not empty, in the schema's order, or raise `catalogue.invalid`."""
    fields = check_rai(file := InputFile(RAI, data))
    raise_problems(file)
    statements = []
    for name, rule in load_schema("rai")["properties"].items():
        value, normalise = fields.get(name), _NORMAL_FORMS.get(rule["$ref"], str)
        items = [item for item in (value if isinstance(value, list) else [value]) if item not in (None, "")]
        if texts := tuple(YES if item is True else NO if item is False else normalise(item) for item in items):
            statements.append(Statement(name, rule["title"], texts))
    return tuple(statements)

"""Derive a Parquet mapping's fields, with what RAES says of them, from the schemas of several RAES releases.

    python -m tools.derive_fields CORPUS... > stages/project/data/fields.raes.json

Each CORPUS is a release's `raes_contracts.corpus.corpus_root()`, newest first. A released
declaration never changes: a RAES release with new fields needs a new mapping version.
"""

from __future__ import annotations

import json
import sys
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from evibag.bundle import paths

CONTRACTS = (paths.RECORD, paths.RUN, paths.MEASURE)
_LEAVES = {"string": "text", "integer": "integer", "number": "scalar", "boolean": "boolean"}
_SCALARS = {*_LEAVES.values(), "timestamp"}


class Leaf(NamedTuple):
    kind: str
    values: frozenset[str] = frozenset()
    """The strings that it may be, if the schema lists them."""


class Nested(NamedTuple):
    """A list, a map or a structure. A list or a map has the one field `*`."""

    form: str
    fields: dict[str, Nested | Leaf]
    title: str = ""
    about: str = ""


class Structure(NamedTuple):
    fields: dict[str, str]
    about: str
    values: dict[str, list[str]]


JSON = Leaf("json")


def _merged_leaf(one: Leaf, other: Leaf) -> Leaf:
    kinds = {one.kind, other.kind}
    if len(kinds) == 1:
        return Leaf(one.kind, one.values | other.values if one.values and other.values else frozenset())
    if kinds == {"text", "timestamp"}:
        return Leaf("timestamp")
    return Leaf("scalar") if kinds <= _SCALARS else JSON


def merge(one: Nested | Leaf, other: Nested | Leaf) -> Nested | Leaf:
    """The narrowest type that holds both. One model's description is not true of another, so a mixture has none."""
    if isinstance(one, Leaf) and isinstance(other, Leaf):
        return _merged_leaf(one, other)
    if isinstance(one, Leaf) or isinstance(other, Leaf) or one.form != other.form:
        return JSON
    shared = {name: merge(kind, other.fields[name]) for name, kind in one.fields.items() if name in other.fields}
    return one._replace(fields=one.fields | other.fields | shared, about=one.about if one.title == other.title else "")


def _about(schema: dict[str, Any]) -> str:
    """The first paragraph of a model's description, as one line of ASCII."""
    paragraph = schema.get("description", "").partition("\n\n")[0].replace("``", "")
    return " ".join(paragraph.encode("ascii", "ignore").decode().split())


def _leaf(schema: dict[str, Any]) -> Leaf:
    if schema.get("format") == "date-time":
        return Leaf("timestamp")
    kind = _LEAVES.get(str(schema.get("type")), "json")
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return Leaf(kind, frozenset(values if kind == "text" else ()))


def type_of(schema: Any, definitions: dict[str, Any], open_refs: frozenset[str] = frozenset()) -> Nested | Leaf:
    if not isinstance(schema, dict):
        return JSON
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return JSON if name in open_refs else type_of(definitions[name], definitions, open_refs | {name})
    if "properties" in schema and schema.get("additionalProperties") is False:
        fields = {name: type_of(field, definitions, open_refs) for name, field in schema["properties"].items()}
        return Nested("structure", fields, schema["title"].removesuffix("Model"), _about(schema))
    choices = [choice for choice in schema.get("anyOf", schema.get("oneOf", ())) if choice.get("type") != "null"]
    if choices and "type" not in schema:
        return reduce(merge, (type_of(choice, definitions, open_refs) for choice in choices))
    if schema.get("type") == "array" and "prefixItems" not in schema:
        return Nested("list", {"*": type_of(schema.get("items"), definitions, open_refs)})
    if schema.get("type") == "object" and "properties" not in schema:
        values = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
        typed = [type_of(value, definitions, open_refs) for value in values if isinstance(value, dict) and value]
        return Nested("map", {"*": reduce(merge, typed)}) if typed else JSON
    return _leaf(schema)


def name_of(kind: Nested | Leaf, structures: dict[str, Structure]) -> str:
    """Spell a type, adding its structures to `structures`. Equal structures share a name."""
    if isinstance(kind, Leaf):
        return kind.kind
    if kind.form != "structure":
        # An item has no room for a second column beside it.
        item = name_of(kind.fields["*"], structures)
        item = {"integer": "scalar", "timestamp": "text"}.get(item, item)
        return f"[{item}]" if kind.form == "list" else f"{{{item}}}"
    fields = sorted(kind.fields.items())
    structure = Structure(
        {name: name_of(field, structures) for name, field in fields},
        kind.about,
        {name: sorted(field.values) for name, field in fields if isinstance(field, Leaf) and field.values},
    )
    names = (f"{kind.title}{number or ''}" for number in count())
    return next(name for name in names if structures.setdefault(name, structure) == structure)


def schema_type(corpus: Path, contract: str) -> Nested | Leaf:
    schema = json.loads(next(corpus.glob(f"schemas/*/{contract.replace('/', '-')}.json")).read_bytes())
    return type_of(schema, schema.get("$defs", {}))


def _section(title: str, entries: dict[str, Any]) -> str:
    lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(entries.items()) if entry]
    return f'"{title}": {{\n' + ",\n".join(lines) + "\n}"


def main(corpora: list[Path]) -> None:
    structures: dict[str, Structure] = {}
    merged = {contract: reduce(merge, (schema_type(corpus, contract) for corpus in corpora)) for contract in CONTRACTS}
    sections = [
        _section("contracts", {contract: name_of(kind, structures) for contract, kind in merged.items()}),
        _section("structures", {name: structure.fields for name, structure in structures.items()}),
        _section("about", {name: structure.about for name, structure in structures.items()}),
        _section("values", {name: structure.values for name, structure in structures.items()}),
    ]
    print("{" + ",\n".join(sections) + "}")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])

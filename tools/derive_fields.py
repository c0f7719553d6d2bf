"""Derive a Parquet mapping's field declaration from the schemas of several RAES releases.

    python -m tools.derive_fields CORPUS... > stages/project/data/parquet_tables.fields.json

Each CORPUS is a release's `raes_contracts.corpus.corpus_root()`, newest first. A released
declaration never changes: a RAES release with new fields needs a new mapping version.
"""

from __future__ import annotations

import json
import sys
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from evibag.bundle import paths

CONTRACTS = (paths.RECORD, paths.RUN, paths.MEASURE)
_LEAVES = {"string": "text", "integer": "integer", "number": "scalar", "boolean": "boolean"}
_SCALARS = {*_LEAVES.values(), "timestamp"}


class Nested(NamedTuple):
    """A list, a map or a structure. A list or a map has the one field `*`."""

    form: str
    fields: dict[str, Nested | str]
    title: str = ""


def merge(one: Nested | str, other: Nested | str) -> Nested | str:
    """The narrowest type that holds both."""
    if isinstance(one, str) and isinstance(other, str):
        if {one, other} == {"text", "timestamp"}:
            return "timestamp"
        return one if one == other else "scalar" if {one, other} <= _SCALARS else "json"
    if isinstance(one, str) or isinstance(other, str) or one.form != other.form:
        return "json"
    shared = {name: merge(kind, other.fields[name]) for name, kind in one.fields.items() if name in other.fields}
    return one._replace(fields=one.fields | other.fields | shared)


def type_of(schema: Any, definitions: dict[str, Any], open_refs: frozenset[str] = frozenset()) -> Nested | str:
    if not isinstance(schema, dict):
        return "json"
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return "json" if name in open_refs else type_of(definitions[name], definitions, open_refs | {name})
    if "properties" in schema and schema.get("additionalProperties") is False:
        fields = {name: type_of(field, definitions, open_refs) for name, field in schema["properties"].items()}
        return Nested("structure", fields, schema["title"].removesuffix("Model"))
    choices = [choice for choice in schema.get("anyOf", schema.get("oneOf", ())) if choice.get("type") != "null"]
    if choices and "type" not in schema:
        return reduce(merge, (type_of(choice, definitions, open_refs) for choice in choices))
    if schema.get("type") == "array" and "prefixItems" not in schema:
        return Nested("list", {"*": type_of(schema.get("items"), definitions, open_refs)})
    if schema.get("type") == "object" and "properties" not in schema:
        values = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
        typed = [type_of(value, definitions, open_refs) for value in values if isinstance(value, dict) and value]
        return Nested("map", {"*": reduce(merge, typed)}) if typed else "json"
    return "timestamp" if schema.get("format") == "date-time" else _LEAVES.get(str(schema.get("type")), "json")


def name_of(kind: Nested | str, structures: dict[str, dict[str, str]]) -> str:
    """Spell a type, adding its structures to `structures`. Equal structures share a name."""
    if isinstance(kind, str):
        return kind
    if kind.form != "structure":
        # An item has no room for a second column beside it.
        item = name_of(kind.fields["*"], structures)
        item = {"integer": "scalar", "timestamp": "text"}.get(item, item)
        return f"[{item}]" if kind.form == "list" else f"{{{item}}}"
    fields = {name: name_of(field, structures) for name, field in sorted(kind.fields.items())}
    name = next((name for name, known in structures.items() if known == fields), None)
    if name is None:
        name = next(name for n in range(99) if (name := f"{kind.title}{n or ''}") not in structures)
        structures[name] = fields
    return name


def schema_type(corpus: Path, contract: str) -> Nested | str:
    schema = json.loads(next(corpus.glob(f"schemas/*/{contract.replace('/', '-')}.json")).read_bytes())
    return type_of(schema, schema.get("$defs", {}))


def main(corpora: list[Path]) -> None:
    structures: dict[str, dict[str, str]] = {}
    merged = {contract: reduce(merge, (schema_type(corpus, contract) for corpus in corpora)) for contract in CONTRACTS}
    contracts = {contract: name_of(kind, structures) for contract, kind in merged.items()}
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(fields)}" for name, fields in sorted(structures.items()))
    print(f'{{"contracts": {json.dumps(contracts)},\n"structures": {{\n{lines}\n}}}}')


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])

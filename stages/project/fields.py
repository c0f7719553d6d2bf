"""The fields of the three contracts that have Parquet tables, and the dictionary's entry for each of their columns.

The fields are those of every supported RAES release together, so that a table has one schema. `tools/derive_fields.py`
derives them. A field's type, called its kind, is `text`, `boolean`, `integer`, `timestamp`, `scalar`, `json`, a list
`[kind]`, a map `{kind}`, or the name of a structure.
"""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Iterator, Mapping

from evibag.bundle import paths
from evibag.stages.project.declaration import Column

FIELDS = json.loads(pkgutil.get_data("evibag.stages.project", "data/fields.raes.json") or b"")
STRUCTURES: dict[str, dict[str, str]] = FIELDS["structures"]
_MEANINGS = json.loads(pkgutil.get_data("evibag.stages.project", "data/meanings.json") or b"")
_MOST_VALUES_LISTED = 9

DETAILS = {
    paths.RECORD: ("typed_description",),
    paths.RUN: (
        *("augmentation_disclosures", "difficulty_provenance", "evidence_requirement_relations"),
        *("materialization_attestations", "participant_implementation_provenance", "realized_bindings"),
        *("realized_form_disclosures", "realized_time_model", "stochastic_draws", "trial_provenance"),
        "validation_basis_disclosures",
    ),
}
"""The large optional fields of a contract, which few runs use. A table of their own keeps the main table narrow."""

LEAF_TYPES = {
    "text": "string",
    "timestamp": "string",
    "utc": "timestamp[us, tz=UTC]",
    "boolean": "bool",
    "integer": "int64",
    "number": "double",
    "json": "string",
}
"""Arrow's name for the type of each kind that is one column."""

SCALAR_PARTS = {"json": "json", "text": "text", "integer": "integer", "number": "number", "boolean": "boolean"}
"""The columns of a `scalar`, with their kinds."""
_SCALAR_WORDS = {
    "text": "a string",
    "integer": "an integer of 64 bits",
    "number": "a number, as a double",
    "boolean": "a boolean",
}

COMPANIONS = {"timestamp": "utc", "integer": "json"}
"""A field of these kinds has a second column, its companion. `size_bytes` has `size_bytes_json`, of the kind `json`."""
_COMPANION_MEANINGS = {"utc": "The instant of {}, in UTC.", "json": "The exact digits of {}."}


def with_companions(kinds: Mapping[str, str]) -> dict[str, str]:
    """Return the fields' kinds by name, with each companion column after its field."""
    found = {}
    for name, kind in kinds.items():
        found[name] = kind
        if companion := COMPANIONS.get(kind):
            found[f"{name}_{companion}"] = companion
    return found


def _meaning(structure: str, name: str) -> str:
    """Describe a field in one line of ASCII, and list the values that RAES allows if they are few.

    RAES's schemas describe models and no fields, so the line is ours, or else the field's name and its model's text.
    """
    words = _MEANINGS["fields"].get(f"{structure}.{name}") or _MEANINGS["fields"].get(name)
    about = FIELDS["about"].get(structure) or _MEANINGS["about"][structure]
    meaning: str = (words or f"The {name.replace('_', ' ')} in: {{about}}").format(about=about)
    values = FIELDS["values"].get(structure, {}).get(name, ())
    return f"{meaning} RAES allows: {', '.join(values)}." if 0 < len(values) <= _MOST_VALUES_LISTED else meaning


def leaf_columns(kind: str, column: str, source: str, meaning: str) -> Iterator[Column]:
    """Yield the dictionary's entry for each leaf column of a value of this kind. `[]` in a name is any list item."""
    if kind == "scalar":
        yield Column(f"{column}.json", "string", kind, meaning, source)
        for part, what in _SCALAR_WORDS.items():
            yield Column(f"{column}.{part}", LEAF_TYPES[part], kind, f"The value in json, if it is {what}.", source)
    elif kind in LEAF_TYPES:
        yield Column(column, LEAF_TYPES[kind], kind, meaning, source)
    elif kind[0] == "[":
        yield from leaf_columns(kind[1:-1], f"{column}[]", f"{source}/*", meaning)
    elif kind[0] == "{":
        key_meaning = f"An entry's name in {column.rpartition('.')[2]}."
        yield Column(f"{column}[].key", "string", "key", key_meaning, f"{source}/*")
        yield from leaf_columns(kind[1:-1], f"{column}[].value", f"{source}/*", meaning)
    else:
        for name in STRUCTURES[kind]:
            yield from field_columns(kind, name, f"{column}.", source)


def field_columns(structure: str, name: str, prefix: str = "", source: str = "") -> Iterator[Column]:
    """Yield the dictionary's entries for one field of a structure, and for its companion column."""
    kind, column, source = STRUCTURES[structure][name], prefix + name, f"{source}/{name}"
    yield from leaf_columns(kind, column, source, _meaning(structure, name))
    if companion := COMPANIONS.get(kind):
        yield from leaf_columns(companion, f"{column}_{companion}", source, _COMPANION_MEANINGS[companion].format(name))

"""Every field that the three tabled contracts have in any supported RAES release, so that a table has one schema.

`tools/derive_fields.py` derives the data. A type is `text`, `boolean`, `integer`, `timestamp`, `scalar`, `json`,
`[item]`, `{value}`, or the name of a structure.

What each field of a document means, in one line of ASCII.

RAES's schemas describe models and list values, and describe no field. So a meaning is our words for the field, or
else its name with the description of its model, and then the values that RAES allows if they are few.
"""

from __future__ import annotations

import json
import pkgutil
from functools import cache

from evibag.bundle import paths

FIELDS = json.loads(pkgutil.get_data("evibag.stages.project", "data/fields.raes.json") or b"")
STRUCTURES: dict[str, dict[str, str]] = FIELDS["structures"]

SUFFIXES = {"timestamp": "_utc", "integer": "_json"}
"""A field of these types has a second column beside its own."""

DETAILS = {
    paths.RECORD: ("typed_description",),
    paths.RUN: (
        *("augmentation_disclosures", "difficulty_provenance", "evidence_requirement_relations"),
        *("materialization_attestations", "participant_implementation_provenance", "realized_bindings"),
        *("realized_form_disclosures", "realized_time_model", "stochastic_draws", "trial_provenance"),
        "validation_basis_disclosures",
    ),
    paths.MEASURE: (),
}
"""The large optional parts of each contract, which few runs use. A table of their own keeps the main one narrow."""


_OURS = json.loads(pkgutil.get_data("evibag.stages.project", "data/meanings.json") or b"")
_MOST_VALUES = 9


@cache
def meaning_of(structure: str, name: str) -> str:
    words = _OURS["fields"].get(f"{structure}.{name}") or _OURS["fields"].get(name)
    about = FIELDS["about"].get(structure) or _OURS["about"][structure]
    meaning: str = (words or f"The {name.replace('_', ' ')} in: {{about}}").format(about=about)
    values = FIELDS["values"].get(structure, {}).get(name, ())
    if not 0 < len(values) <= _MOST_VALUES:
        return meaning
    return f"{meaning} RAES allows: {', '.join(values)}."

"""Every field that the three tabled contracts have in any supported RAES release, so that a table has one schema.

`tools/derive_fields.py` derives the data. A type is `text`, `boolean`, `integer`, `timestamp`, `scalar`, `json`,
`[item]`, `{value}`, or the name of a structure.
"""

from __future__ import annotations

import json
import pkgutil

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

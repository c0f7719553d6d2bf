"""The declaration of `parquet@1`: its tables and their columns.

`data/parquet_tables.fields.json` declares every field that the three contracts have in any supported
RAES release, so each table has one schema whichever release wrote the run. The large optional parts
of a contract, which few runs use, go in a `_details` table; that keeps the main one narrow.
"""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from evibag.bundle import paths
from evibag.stages.project import declaration
from evibag.stages.project.columns import ENCODINGS, Types
from evibag.stages.project.declaration import DOCUMENT_ORDER, Column, Declaration

FIELDS = json.loads(pkgutil.get_data("evibag.stages.project", "data/parquet_tables.fields.json") or b"")
TYPES = Types(FIELDS["structures"])

DETAILS = {
    paths.RECORD: frozenset({"typed_description"}),
    paths.RUN: frozenset(
        {
            *("augmentation_disclosures", "difficulty_provenance", "evidence_requirement_relations"),
            *("materialization_attestations", "participant_implementation_provenance", "realized_bindings"),
            *("realized_form_disclosures", "realized_time_model", "stochastic_draws", "trial_provenance"),
            "validation_basis_disclosures",
        }
    ),
    paths.MEASURE: frozenset[str](),
}

DECLARATION = Declaration(
    "parquet",
    1,
    target="Apache Parquet 2.6, Snappy-compressed, with one file for each table.",
    null_rules=[
        "A field that was sealed as null is null, and its JSON Pointer is in the nulls column of the document's row.",
        "A field that was missing is null, and is not in nulls.",
        "A null item of a list or a map is null.",
        "The details column names the document's fields that are in its _details table. If it names some and the "
        "document has no row there, they are all empty lists.",
        "Withheld and redacted values keep the source's own redaction_state, redaction and value_status.",
        "Content that is unavailable, or was left out, says so in content_availability and in the content table.",
    ],
    references="References stay typed structures in their rows, and each is also a row of the references table.",
    encodings=ENCODINGS,
    losses=[
        "No value. Only whitespace, the order of a structure's keys, string escapes and the sign of the integer -0.",
        "Documents of other contracts have no table; their references do.",
    ],
)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    derived: Mapping[str, tuple[str, str]]
    """Columns that the export adds: each one's type and meaning."""
    contract: str | None = None
    row_order: str = DOCUMENT_ORDER

    def _holds(self, column: str) -> bool:
        field = column.partition(".")[0].partition("[")[0]
        return (field in DETAILS[self.contract or ""]) == self.name.endswith("_details")

    @cached_property
    def row_type(self) -> pa.StructType:
        own = (
            [field for field in TYPES.arrow(FIELDS["contracts"][self.contract]) if self._holds(field.name)]
            if self.contract
            else []
        )
        return pa.struct([*(pa.field(name, TYPES.arrow(kind)) for name, (kind, _) in self.derived.items()), *own])

    @cached_property
    def columns(self) -> list[Column]:
        leaves = ((next(TYPES.columns(kind, name)), meaning) for name, (kind, meaning) in self.derived.items())
        own = TYPES.columns(FIELDS["contracts"][self.contract]) if self.contract else ()
        added = [Column(leaf.column, leaf.type, "derived", meaning=meaning) for leaf, meaning in leaves]
        return added + [column for column in own if self._holds(column.column)]


_SOURCE = {"source_digest": ("text", declaration.SOURCE_DIGEST)}
_RUN = {"run_id": ("text", declaration.RUN_ID)} | _SOURCE
_PLACE = {"document_digest": ("text", declaration.DOCUMENT_DIGEST), "position": ("integer", declaration.POSITION)}
_DOCUMENT = _PLACE | {
    "conforms": ("boolean", declaration.CONFORMS),
    "nulls": ("[text]", "The JSON Pointers of the fields that were sealed as null."),
}
_DETAILS = {"details": ("[text]", "The fields that it has in the _details table.")}
_AVAILABILITY = "stored, withheld-omitted, secret-omitted or unavailable"
_OWN_CONTENT = {
    "content_digest": ("text", "The digest of the record's content, as in the content table."),
    "content_availability": ("text", f"{_AVAILABILITY}; null if the record points to no content."),
}

DOCUMENT_TABLES = (
    (
        Table("evidence_records", _RUN | _DOCUMENT | _DETAILS | _OWN_CONTENT, paths.RECORD),
        Table("evidence_record_details", _RUN | _PLACE, paths.RECORD),
    ),
    # A run's row has its own run_id.
    (Table("runs", _SOURCE | _DOCUMENT | _DETAILS, paths.RUN), Table("run_details", _RUN | _PLACE, paths.RUN)),
    (Table("derived_measures", _RUN | _DOCUMENT, paths.MEASURE), None),
)
CONTENT = Table(
    "content",
    _RUN
    | {
        "digest": ("text", "Its SHA-256. For unavailable content, the checksum that was declared."),
        "size": ("integer", "Its size in bytes, if that is known."),
        "bundle_path": ("text", "Where it is in the bag, if it is stored."),
        "availability": ("text", _AVAILABILITY),
        "role": ("text", "Its role in the inventory."),
        "sensitivity": ("text", "The strictest that a sealed document declares for it."),
        "disclosures": ("[text]", "What its records disclose: loss, redacted, withheld."),
        "referrers": ("[text]", "The digests of the sealed files that point to it."),
    },
    row_order="Stored and omitted content by digest, then unavailable content by checksum.",
)
REFERENCES = Table(
    "references",
    _RUN
    | _PLACE
    | {
        "from_contract": ("text", "The schema_version of the document that refers."),
        "from_id": ("text", "That document's own ID."),
        "at": ("text", "The JSON Pointer of the reference in that document."),
        "to_kind": ("text", "The reference's ref_kind."),
        "to_id": ("text", "The reference's ref_id."),
        "to_version": ("text", "The reference's ref_version."),
        "to_digest": ("text", "The reference's ref_digest, in lowercase."),
        "resolved": ("boolean", "Whether a sealed document is or declares the target."),
        "status": ("text", "resolved, mismatch, unresolved or external."),
        "target_digest": ("text", "The digest of the sealed file that holds the target."),
    },
    row_order="By document_digest, then position, then the order in the document.",
)

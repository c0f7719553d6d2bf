"""The declaration of `parquet@2`: its tables and their columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from evibag.bundle import paths
from evibag.stages.project import declaration, parquet_v2_rows, runs
from evibag.stages.project.columns import ENCODINGS, arrow_fields, arrow_type, columns, field_columns
from evibag.stages.project.declaration import DOCUMENT_ORDER, LABEL, RUN_ID, SOURCE, Column, Declaration
from evibag.stages.project.fields import DETAILS, FIELDS, STRUCTURES
from evibag.stages.project.parquet_v2_rows import DETAILS_TABLES
from evibag.stages.project.tabled_documents import MAIN_TABLES

DECLARATION = Declaration(
    "parquet",
    2,
    target="Apache Parquet 2.6, Snappy-compressed, with one file for each table.",
    null_rules=[
        "A field that was sealed as null is null, and its JSON Pointer is in the nulls column of the document's row.",
        "A field that was missing is null, and is not in nulls.",
        "A null item of a list or a map is null.",
        "The details column names the document's fields that are in its _details table. If it names some and the "
        "document has no row there, they are all empty lists.",
        "Withheld and redacted values keep the source's own redaction_state, redaction and value_status.",
        "Content that is unavailable, inline or left out says so in content_availability and in the content table.",
    ],
    references="References stay typed structures in their rows, and each is also a row of the references table.",
    encodings=ENCODINGS,
    losses=[
        "No value. Only whitespace, the order of a structure's keys, string escapes and the sign of the integer -0.",
        "Documents of other contracts have no table; their references do.",
    ],
)

# A bundle's dictionary has these only if they apply to it, so that other bundles keep the bytes of earlier releases.
OTHER_FIELDS_RULE = (
    "A value that has no column, or not its column's type, or on which JSON parsers disagree, is null and is not in "
    "nulls. The other_fields table has it, under its JSON Pointer."
)
POSITION_WITH_NESTED = (
    f"{declaration.POSITION} Documents nested in that file's own are numbered in sealed order, on from the array's "
    "end or else from 0. Their references are listed under the document that holds them."
)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    derived: Mapping[str, tuple[str, str]]
    """Columns that the export adds: each one's type and meaning."""
    row_order: str = DOCUMENT_ORDER
    leading: Sequence[Column] = (RUN_ID, SOURCE)
    contract: str | None = None
    fields: Sequence[str] = ()
    """Those of the contract that it holds."""

    @cached_property
    def schema(self) -> pa.Schema:
        fields = [pa.field(column.column, pa.string()) for column in self.leading]
        fields += [pa.field(name, arrow_type(kind)) for name, (kind, _) in self.derived.items()]
        if self.contract:
            fields += [
                field for name in self.fields for field in arrow_fields(FIELDS["contracts"][self.contract], name)
            ]
        return pa.schema(fields)

    @cached_property
    def columns(self) -> list[Column]:
        found = list(self.leading)
        for name, (kind, meaning) in self.derived.items():
            found += [
                Column(leaf.column, leaf.type, "derived", leaf.meaning) for leaf in columns(kind, name, "", meaning)
            ]
        if self.contract:
            found += [
                column for name in self.fields for column in field_columns(FIELDS["contracts"][self.contract], name)
            ]
        return found

    def over(self, covered: runs.Runs) -> Table:
        if not covered.in_study:
            return self
        return replace(self, leading=covered.leading(self.leading), row_order=covered.order(self.row_order))


_PLACE = {"document_digest": ("text", declaration.DOCUMENT_DIGEST), "position": ("integer", declaration.POSITION)}
_DOCUMENT = _PLACE | {
    "conforms": ("boolean", declaration.CONFORMS),
    "nulls": ("[text]", "The JSON Pointers of the fields that were sealed as null."),
}
_DETAILS = {"details": ("[text]", "The fields that it has in the _details table.")}
_AVAILABILITY = (
    "stored, inline (in a record's payload_summary), omitted, withheld-omitted, secret-omitted or unavailable"
)
_OWN_CONTENT = {
    "content_digest": ("text", "The digest of the record's content, as in the content table."),
    "content_availability": ("text", f"One of {_AVAILABILITY}; null if the record points to no content."),
}


def _main(contract: str, derived: Mapping[str, tuple[str, str]]) -> Table:
    fields = [name for name in STRUCTURES[FIELDS["contracts"][contract]] if name not in DETAILS[contract]]
    return Table(MAIN_TABLES[contract], derived, contract=contract, fields=fields)


def _details(contract: str) -> Table:
    return Table(DETAILS_TABLES[contract], _PLACE, contract=contract, fields=DETAILS[contract])


CONTENT = Table(
    parquet_v2_rows.CONTENT,
    {
        "digest": ("text", "Its SHA-256. For inline or unavailable content, the checksum that was declared."),
        "size": ("integer", "Its size in bytes, if that is known."),
        "bundle_path": ("text", "Where it is in the run's bag, if it is stored."),
        "availability": ("text", f"One of {_AVAILABILITY}."),
        "role": ("text", "Its role in the inventory, or for unavailable content the role that it would have."),
        "class": ("text", "Who may see it: withheld, restricted, redacted, internal, public or undeclared."),
        "names": ("[text]", "Its paths in the run, sorted."),
        "sensitivity": ("text", "The strictest that a sealed document declares for it."),
        "disclosures": ("[text]", "What its records disclose: loss, redacted, withheld."),
        "referrers": ("[text]", "The digests of the sealed files that point to it."),
    },
    row_order="Stored and omitted files by digest, then inline content, then unavailable content, each by checksum.",
)
REFERENCES = Table(
    "references",
    _PLACE
    | {
        "from_contract": ("text", "The schema_version of the document that refers."),
        "from_id": ("text", "That document's own ID."),
        "at": ("text", "The JSON Pointer of the reference in that document."),
        "to_kind": ("text", "The reference's ref_kind."),
        "to_id": ("text", "The reference's ref_id."),
        "to_version": ("text", "The reference's ref_version."),
        "to_digest": ("text", "The reference's ref_digest, in lowercase."),
        "resolved": ("boolean", "Whether a sealed document is or declares the target."),
        "status": ("text", "resolved, ambiguous, mismatch, unresolved or external."),
        "target_digest": ("text", "The digest of the sealed file that holds the target."),
    },
    row_order="By document_digest, then position, then the order in the document.",
)
TABLES = (
    _main(paths.RECORD, _DOCUMENT | _DETAILS | _OWN_CONTENT),
    _details(paths.RECORD),
    # A run's row has its own run_id.
    replace(_main(paths.RUN, _DOCUMENT | _DETAILS), leading=(SOURCE,)),
    _details(paths.RUN),
    _main(paths.MEASURE, _DOCUMENT),
    CONTENT,
)
"""Those that every bundle has, and whose rows `parquet_v2_rows` makes."""
OTHER_FIELDS = Table(
    parquet_v2_rows.OTHER_FIELDS,
    _PLACE
    | {
        "contract": ("text", "The document's contract, which says which table has its row."),
        "pointer": ("text", "The JSON Pointer of the value in that document. A repeated key has a row for each value."),
        "value": ("text", "The value as exact JSON text. NaN, an infinity or a lone surrogate is spelled as sealed."),
    },
    row_order="By document_digest, then position, then the order in the document.",
)
"""Written only if it has rows."""
STUDY_RUNS = Table(
    "study_runs",
    {
        "label": ("text", LABEL.meaning),
        "state": ("text", "Whether its bundle is here: included, or else absent, refused, repeated or unsealed."),
        "run_id": ("text", "Its own ID, which other runs may share."),
        "status": ("text", "Its own run_status."),
        "outcome": ("text", "Its own outcome_status."),
        "seal": ("text", "The digest of its marker, or else of its attestation: source_digest in the other tables."),
        "root": ("text", "The root of its bundle, data/runs/<hex>.tar."),
        "reason": ("text", "The code of the refusal, or what expected an absent run."),
        "role": ("text", "Its role in the RAES study; null if no study gives one without ambiguity."),
        "condition": ("text", "Its condition in the RAES study; null if no study gives one without ambiguity."),
        "factor_levels": ("{text}", "The level of that factor in the run's condition."),
    },
    row_order="By label.",
    leading=(),
)

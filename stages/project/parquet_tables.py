"""The declaration of `parquet@2`: its tables, their columns, and the rules that the dictionary states for them.

A contract's fields are those of every supported RAES release together, so that a table has one schema.
`tools/derive_fields.py` derives them. A field's type, called its kind, is `text`, `boolean`, `integer`, `timestamp`,
`scalar`, `json`, a list `[kind]`, a map `{kind}`, or the name of a structure.
"""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from evibag.bundle import paths
from evibag.cas.base.digest import Blob
from evibag.stages.project import declaration
from evibag.stages.project.declaration import LABEL, RUN_ID, SOURCE, Column, Declaration, Runs, Written
from evibag.stages.values.rows import media_type_of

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


def _leaf_columns(kind: str, column: str, source: str, meaning: str) -> Iterator[Column]:
    """Yield the dictionary's entry for each leaf column of a value of this kind. `[]` in a name is any list item."""
    if kind == "scalar":
        yield Column(f"{column}.json", "string", kind, meaning, source)
        for part, what in _SCALAR_WORDS.items():
            yield Column(f"{column}.{part}", LEAF_TYPES[part], kind, f"The value in json, if it is {what}.", source)
    elif kind in LEAF_TYPES:
        yield Column(column, LEAF_TYPES[kind], kind, meaning, source)
    elif kind[0] == "[":
        yield from _leaf_columns(kind[1:-1], f"{column}[]", f"{source}/*", meaning)
    elif kind[0] == "{":
        key_meaning = f"An entry's name in {column.rpartition('.')[2]}."
        yield Column(f"{column}[].key", "string", "key", key_meaning, f"{source}/*")
        yield from _leaf_columns(kind[1:-1], f"{column}[].value", f"{source}/*", meaning)
    else:
        for name in STRUCTURES[kind]:
            yield from _field_columns(kind, name, f"{column}.", source)


def _field_columns(structure: str, name: str, prefix: str = "", source: str = "") -> Iterator[Column]:
    """Yield the dictionary's entries for one field of a structure, and for its companion column."""
    kind, column, source = STRUCTURES[structure][name], prefix + name, f"{source}/{name}"
    yield from _leaf_columns(kind, column, source, _meaning(structure, name))
    if companion := COMPANIONS.get(kind):
        yield from _leaf_columns(
            companion, f"{column}_{companion}", source, _COMPANION_MEANINGS[companion].format(name)
        )


MAIN_TABLES = {paths.RECORD: "evidence_records", paths.RUN: "runs", paths.MEASURE: "derived_measures"}
DETAILS_TABLES = {paths.RECORD: "evidence_record_details", paths.RUN: "run_details"}

ENCODINGS = {
    "text": "The string, unchanged. A digit-shaped ID stays a string.",
    "boolean": "The boolean, unchanged.",
    "integer": "The integer if it fits in 64 bits; otherwise null. The _json column beside it has its digits.",
    "timestamp": "The timestamp's text, unchanged, with its offset and precision.",
    "utc": "The same instant in UTC, cut to microseconds. Null for a leap second, a year outside 1678 to 2261, or "
    "text that is not RFC 3339.",
    "scalar": "A value that may be a string, number or boolean. json is its exact JSON, and each of text, integer, "
    "number and boolean that can hold it is set too. number is an integer that a double holds exactly, or the double "
    "nearest to a number written with a fraction or an exponent.",
    "json": "Exact JSON text, for what the contract leaves open or defines recursively. Numbers keep their spelling, "
    "and strings are escaped as in RFC 8785.",
    "key": "The key of a map, which is stored as a list of key and value pairs in the sealed order.",
    "derived": "Made by the export; see the column's meaning.",
}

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

# These two texts are in a dictionary only if they apply, so that other bundles keep the bytes of earlier releases.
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
    """One Parquet table. Its columns are the leading ones, then the derived ones, then the contract's fields."""

    name: str
    derived: Mapping[str, tuple[str, str]]
    """The kind and meaning of each column that the export adds."""
    row_order: str = declaration.DOCUMENT_ORDER
    leading: Sequence[Column] = (RUN_ID, SOURCE)
    """The columns that have one value in all of a run's rows."""
    contract: str | None = None
    fields: Sequence[str] = ()
    """The fields of the contract that this table holds."""

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The kind of each top-level column after the leading ones, in order."""
        kinds = {name: kind for name, (kind, _) in self.derived.items()}
        return kinds | with_companions({name: STRUCTURES[self._structure][name] for name in self.fields})

    @cached_property
    def columns(self) -> list[Column]:
        """The dictionary's entry for each leaf column."""
        found = list(self.leading)
        for name, (kind, meaning) in self.derived.items():
            leaves = _leaf_columns(kind, name, "", meaning)
            found += [Column(leaf.column, leaf.type, "derived", leaf.meaning) for leaf in leaves]
        return found + [column for name in self.fields for column in _field_columns(self._structure, name)]

    @property
    def _structure(self) -> str:
        return str(FIELDS["contracts"][self.contract])

    def over(self, runs: Runs) -> Table:
        """Return the table as it is for these runs. In a study it starts with `label`, and is ordered by it."""
        if not (runs.in_study and self.leading):
            return self
        return replace(self, leading=runs.leading(self.leading), row_order=runs.order(self.row_order))

    def written(self, blob: Blob, rows: int, source: str | None, changed: Mapping[str, Mapping[str, str]]) -> Written:
        """Pair the table's file with its dictionary entry. `changed` has other values for some columns' entries."""
        columns = [structs.replace(each, **changed.get(each.column, {})) for each in self.columns]
        name = f"{self.name}.parquet"
        return Written(name, media_type_of(name), blob, rows, self.row_order, [source] if source else [], columns)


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


def _main_table(contract: str, derived: Mapping[str, tuple[str, str]]) -> Table:
    fields = [name for name in STRUCTURES[FIELDS["contracts"][contract]] if name not in DETAILS.get(contract, ())]
    return Table(MAIN_TABLES[contract], derived, contract=contract, fields=fields)


def _details_table(contract: str) -> Table:
    return Table(DETAILS_TABLES[contract], _PLACE, contract=contract, fields=DETAILS[contract])


CONTENT = Table(
    "content",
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
FROM_SEALED_FILES = (
    _main_table(paths.RECORD, _DOCUMENT | _DETAILS | _OWN_CONTENT),
    _details_table(paths.RECORD),
    # A run's row has its own run_id.
    replace(_main_table(paths.RUN, _DOCUMENT | _DETAILS), leading=(SOURCE,)),
    _details_table(paths.RUN),
    _main_table(paths.MEASURE, _DOCUMENT),
    CONTENT,
)
"""The tables that every bundle has, and whose rows `parquet_v2_rows` makes."""
OTHER_FIELDS = Table(
    "other_fields",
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
        "state": (
            "text",
            "included if its bundle is here, or else absent, refused, repeated, unsealed or withdrawn.",
        ),
        "run_id": ("text", "Its own ID, which other runs may share."),
        "status": ("text", "Its own run_status."),
        "outcome": ("text", "Its own outcome_status."),
        "seal": ("text", "The digest of its marker, or else of its attestation: source_digest in the other tables."),
        "root": ("text", "The root of its bundle, data/runs/<hex>.tar."),
        "reason": ("text", "The code of the refusal, or what expected an absent run."),
        "role": ("text", "Its role in the RAES study; null if no study gives one without ambiguity."),
        "condition": ("text", "Its condition in the RAES study; null if no study gives one without ambiguity."),
        "factor_levels": ("{text}", "The level of that factor in the run's condition."),
        "note": ("text", "Why it was withdrawn, in the publisher's words."),
        "change": ("text", "Since the previous version: added, withdrawn or changed. Otherwise null."),
        "previous_label": ("text", "Its label in the previous version, if it had a row there."),
    },
    row_order="By label.",
    leading=(),
)
BY_NAME = {table.name: table for table in (*FROM_SEALED_FILES, REFERENCES, OTHER_FIELDS, STUDY_RUNS)}
"""Every table, in the dictionary's order."""

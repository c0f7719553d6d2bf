"""What follows from a declared type: its Arrow type, and its columns' entries in the dictionary.

The declaration of `parquet@2`: its tables and their columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import pyarrow as pa

from evibag.bundle import paths
from evibag.stages.project import declaration, parquet_v2_rows
from evibag.stages.project.declaration import DOCUMENT_ORDER, LABEL, RUN_ID, SOURCE, Column, Declaration
from evibag.stages.project.fields import DETAILS, FIELDS, STRUCTURES, SUFFIXES, meaning_of
from evibag.stages.project.parquet_v2_rows import DETAILS_TABLES, MAIN_TABLES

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

_SCALAR_PARTS = {
    "text": (pa.string(), "a string"),
    "integer": (pa.int64(), "an integer of 64 bits"),
    "number": (pa.float64(), "a number, as a double"),
    "boolean": (pa.bool_(), "a boolean"),
}
_LEAVES = {
    "text": pa.string(),
    "timestamp": pa.string(),
    "utc": pa.timestamp("us", "UTC"),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "json": pa.string(),
    "scalar": pa.struct({"json": pa.string()} | {part: arrow for part, (arrow, _) in _SCALAR_PARTS.items()}),
}
_BESIDE = {"timestamp": ("utc", "The instant of {}, in UTC."), "integer": ("json", "The exact digits of {}.")}


@cache
def arrow_type(kind: str) -> pa.DataType:
    if kind in _LEAVES:
        return _LEAVES[kind]
    if kind[0] == "[":
        return pa.list_(arrow_type(kind[1:-1]))
    if kind[0] == "{":
        return pa.list_(pa.struct({"key": pa.string(), "value": arrow_type(kind[1:-1])}))
    return pa.struct([field for name in STRUCTURES[kind] for field in arrow_fields(kind, name)])


def arrow_fields(structure: str, name: str) -> Iterator[pa.Field]:
    kind = STRUCTURES[structure][name]
    yield pa.field(name, arrow_type(kind))
    if kind in _BESIDE:
        yield pa.field(name + SUFFIXES[kind], arrow_type(_BESIDE[kind][0]))


def columns(kind: str, column: str, source: str, meaning: str) -> Iterator[Column]:
    """An entry for every leaf column. `[]` in a name is any item of a list."""
    if kind == "scalar":
        yield Column(f"{column}.json", "string", kind, meaning, source)
        for part, (arrow, what) in _SCALAR_PARTS.items():
            yield Column(f"{column}.{part}", str(arrow), kind, f"The value in json, if it is {what}.", source)
    elif kind in _LEAVES:
        yield Column(column, str(_LEAVES[kind]), kind, meaning, source)
    elif kind[0] == "[":
        yield from columns(kind[1:-1], f"{column}[]", f"{source}/*", meaning)
    elif kind[0] == "{":
        yield Column(
            f"{column}[].key", "string", "key", f"An entry's name in {column.rpartition('.')[2]}.", f"{source}/*"
        )
        yield from columns(kind[1:-1], f"{column}[].value", f"{source}/*", meaning)
    else:
        for name in STRUCTURES[kind]:
            yield from field_columns(kind, name, f"{column}.", source)


def field_columns(structure: str, name: str, prefix: str = "", source: str = "") -> Iterator[Column]:
    kind, column, source = STRUCTURES[structure][name], prefix + name, f"{source}/{name}"
    yield from columns(kind, column, source, meaning_of(structure, name))
    if kind in _BESIDE:
        encoding, meaning = _BESIDE[kind]
        yield from columns(encoding, column + SUFFIXES[kind], source, meaning.format(name))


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

    def over(self, covered: declaration.Runs) -> Table:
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

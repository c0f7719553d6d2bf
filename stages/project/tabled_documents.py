"""The documents that get a row in a Parquet table: each run, evidence record and measure, nested ones included.

Only shipped RAES documents are searched, and never a record's `raw_content`, so captured content yields no row.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from evibag.bundle import paths
from evibag.bundle.evidence.documents import contracts_named
from evibag.cas.base.strict_json import Json
from evibag.stages.project import exact_json
from evibag.stages.values.sealed import Sealed, SealedDocument

MAIN_TABLES = {paths.RECORD: "evidence_records", paths.RUN: "runs", paths.MEASURE: "derived_measures"}


def is_nested(document: SealedDocument) -> bool:
    """A nested document's position lies past the items of its file."""
    return document.position is not None and document.position >= len(document.file.items or ())


def _children(value: Json) -> list[Json]:
    if type(value) is dict:
        return [each for key, field in value.items() if key != "raw_content" for each in exact_json.values_of(field)]
    return value if type(value) is list else []


def _nested_in(value: Json, unversioned: str | None) -> Iterator[tuple[str, Json]]:
    """Each contract and document, in sealed order. `unversioned` is the contract of a bare holder of `raw_content`."""
    for child in _children(value):
        if type(child) is dict:
            stated = child.get("schema_version", unversioned if "raw_content" in child else None)
            contract = exact_json.values_of(stated)[-1]  # Of a repeated key the last counts, as for a file's own.
            if type(contract) is str and contract in MAIN_TABLES:
                yield contract, child
        yield from _nested_in(child, unversioned)


def _may_nest(document: SealedDocument) -> bool:
    """Judged from the text, which spares an ordinary document a second parse."""
    text, is_tabled = document.text, document.contract in MAIN_TABLES
    if not is_tabled and b'"raw_content"' in text:
        return True
    if text.count(b'"schema_version"') < 2:
        return False
    return sum(name in MAIN_TABLES for name in contracts_named(text)) > (1 if is_tabled else 0)


def tabled_documents(sealed: Sealed) -> Iterator[SealedDocument]:
    """By file digest and then position. A file's nested documents are numbered on from its items, or from 0."""
    for file, documents in sealed.documents_by_file():
        holders = []
        for document in documents:
            if document.contract in MAIN_TABLES:
                yield document
            if _may_nest(document):
                holders.append(document)
        positions = count(len(file.items or ()))
        for holder in holders:
            # The closure follows such a record's content, so it is evidence. In a tabled document it is an open value.
            unversioned = None if holder.contract in MAIN_TABLES else paths.RECORD
            for contract, value in _nested_in(exact_json.decode(holder.text, holder.flaw), unversioned):
                yield SealedDocument(file, next(positions), contract, exact_json.spell(value).encode(), holder.flaw)

"""Reading from a sealed file what the closure and the classes need: its kind, its pointers and its records.

The file need not conform to RAES. It is parsed once here, and its value is not kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import Pointer, RunRecord, contracts_named, run_records
from evibag.bundle.evidence.places import paths_of
from evibag.bundle.metadata.classes import HIDDEN, SENSITIVITIES, WITHHELD
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.json_parts import pieces_of
from evibag.cas.base.strict_json import Json
from evibag.stages.verify_seal.closure.loose_records import (
    NO_POINTER,
    Disclosure,
    Loose,
    anything_named_in,
    disclosure_of,
    may_hide,
    read_records,
    record_id_of,
)


class Claim(msgspec.Struct, gc=False):
    """One pointer in a document, with all that the document declares about the bytes that it points to."""

    checksum: str | None
    uri: str | None
    names: tuple[str, ...]
    """The paths in the run that its URI may mean."""
    size: int | None
    media_type: str | None
    sensitivity: str | None
    content: Disclosure | None
    """Set if the pointer is a record's own content, which is opaque."""
    inline: int | None
    """The content's size, if the record holds it in itself."""


class Facts(msgspec.Struct, gc=False):
    """What one file says. Without `contracts` it is no document, though it looks like one."""

    role: str
    contracts: tuple[str, ...]
    items: list[str | None] | None = None
    """For an array, the contract of each item."""
    flaw: str | None = None
    claims: Sequence[Claim] = ()
    runs: Sequence[tuple[int | None, str]] = ()
    """The run that each document says it belongs to, by position."""
    disclosures: tuple[Disclosure, ...] = ()
    unread: str | None = None
    """Why something in it that looks like a document could not be read as one."""
    also_withholds: Sequence[Pointer] = ()
    """What a document withholds without a pointer that can be followed."""
    loose: Sequence[Loose] = ()
    """The records in it whose content is not reached by following a pointer."""
    loose_record_ids: Sequence[str | None] = ()
    nests_plan: bool = False
    """It holds a capture plan that may hide something, in a place where plans are not read."""
    record_ids: Sequence[str | None] = ()
    """The ID of each evidence record in it."""
    record_versions: Sequence[str] = ()
    """The version of each of those records, or an empty string."""
    named_records: Sequence[str] = ()
    """The record IDs that a run or a measure in it refers to, once for each version."""
    named_versions: Sequence[str] = ()
    """The version that each of those references asks for, or an empty string."""
    planned: Mapping[str, str] | None = None
    """For a capture plan whose meaning is plain, each requirement's visibility."""
    run_records: Sequence[RunRecord] = ()
    """Its RAES run records. Their `file` is empty."""


# Gives one copy of a value that a hundred thousand records have in common.
_shared = lru_cache(maxsize=1024, typed=True)(lambda value: value)


def stricter_sensitivity(one: str | None, other: str | None) -> str | None:
    """Return the stricter of two sensitivities, either of which may be absent."""
    if one is None or other is None or one is other:
        return one or other
    return max(one, other, key=SENSITIVITIES.index)


def _run_of(contract: str, document: Json) -> str | None:
    """Return the ID of the run that a document says it belongs to."""
    if contract == paths.RECORD:
        reference = document.get("run_ref")
        run_id = reference.get("ref_id") if type(reference) is dict else None
    else:
        run_id = document.get("run_id") if contract == paths.RUN or contract not in documents.RAES_CONTRACTS else None
    return run_id if type(run_id) is str else None


def _records_named_by(document: Json) -> Iterator[tuple[str, str]]:
    """The ID and version of each evidence record that a run or a derived measure lists."""
    traceability = document.get("traceability")
    traced = traceability.get("evidence_record_refs") if type(traceability) is dict else None
    references = traced or document.get("source_evidence_refs")
    for each in references if type(references) is list else ():
        is_named = type(each) is dict and type(each.get("ref_id")) is str
        if is_named and (traced or each.get("ref_kind") == "evidence-record"):
            yield each["ref_id"], str(each.get("ref_version") or "")


class _Reading:
    """Collects the facts of the RAES documents in one file."""

    def __init__(self) -> None:
        self.claims: list[Claim] = []
        self.contracts: set[str] = set()
        self.disclosures: dict[Disclosure, None] = {}
        self.also_withholds: list[Pointer] = []
        self.loose: list[Loose] = []
        self.record_ids: list[str | None] = []
        self.record_versions: list[str] = []
        self.named_records: dict[tuple[str, str], None] = {}
        self.run_records: list[RunRecord] = []
        self.runs: list[tuple[int | None, str]] = []

    def add(self, position: int | None, contract: str, document: Json) -> None:
        self.contracts.add(contract)
        if run_id := _run_of(contract, document):
            self.runs.append((position, _shared(run_id)))
        if contract == paths.RUN:
            self.run_records += run_records(Digest(""), document)
        if contract in (paths.RUN, paths.MEASURE):
            self.named_records.update(dict.fromkeys(_records_named_by(document)))
        holders, owners = documents.holders_in(document), {}
        for record in documents.records_in(contract, document):
            self.record_ids.append(record_id_of(record))
            self.record_versions.append(_shared(str(record.get("record_version") or "")))
            self.disclosures[disclosure := disclosure_of(record)] = None
            raw = record.get("raw_content")
            own = holders if len(holders) == 1 and holders[0] is raw else documents.holders_in(raw)
            if not own:
                self.loose.append(Loose(disclosure, NO_POINTER, inline=False))
            for holder in own:
                owners[id(holder)] = record, disclosure
            if WITHHELD in disclosure.labels and not (own and all(documents.pointer_in(each).checksum for each in own)):
                self.also_withholds += anything_named_in(record)
        for holder in holders:
            checksum, uri, size = documents.pointer_in(holder)
            media_type, sensitivity = (
                documents.media_type_in(holder.get("media_type")),
                documents.sensitivity_in(holder),
            )
            claim = Claim(checksum, uri, tuple(dict.fromkeys(paths_of(uri))), size, media_type, sensitivity, None, None)
            if owner := owners.get(id(holder)):
                claim.content, claim.inline = owner[1], documents.inline_size(owner[0], checksum)
                if checksum is None:
                    self.loose.append(Loose(owner[1], Pointer(None, uri, size), inline=False))
            self.claims.append(claim)

    def facts(self, items: list[str | None] | None) -> Facts:
        role, contracts = _kind(frozenset(self.contracts))
        return Facts(
            role,
            contracts,
            items,
            claims=tuple(self.claims),
            runs=_shared(tuple(self.runs)) if len(self.runs) == 1 else self.runs,
            disclosures=_shared(tuple(self.disclosures)),
            also_withholds=tuple(self.also_withholds),
            loose=tuple(self.loose),
            record_ids=tuple(self.record_ids),
            record_versions=_shared(tuple(self.record_versions)),
            named_records=tuple(name for name, _ in self.named_records),
            named_versions=tuple(_shared(version) for _, version in self.named_records),
            run_records=tuple(self.run_records),
        )


@lru_cache(maxsize=1024)
def _kind(contracts: frozenset[str]) -> tuple[str, tuple[str, ...]]:
    return documents.role_of(sorted(contracts)), tuple(sorted(contracts))


def _backend_facts(value: Json, data: bytes, flaw: str | None) -> Facts:
    name = documents.contract_of(value)
    if name is None:
        return Facts(paths.BACKEND_FILE, ())
    run_id = _run_of(name, value)
    facts = Facts(paths.ROLE_OF_CONTRACT[name], (name,), runs=[(None, run_id)] if run_id else ())
    if name == paths.CAPTURE_PLAN and not flaw:
        planned = documents.planned_visibility(value)
        # If the text names a hidden visibility and no binding was found to have one, the plan was not understood.
        if not (HIDDEN.isdisjoint(planned.values()) and any(f'"{word}"'.encode() in data.lower() for word in HIDDEN)):
            facts.planned = planned
    return facts


def _is_of_unknown_contract(item: Json) -> bool:
    name = item.get("schema_version") if type(item) is dict else None
    return type(name) is str and name not in documents.RAES_CONTRACTS and name.startswith("experiment-")


def _nests_a_record(data: bytes, records: int) -> bool:
    """True if the text names the evidence record contract more often than the `records` that were found."""
    if data.count(b'"schema_version"') <= records:
        return False
    return sum(name.startswith("experiment-evidence-record/") for name in contracts_named(data)) > records


def _parsed_facts(data: bytes) -> Facts:
    reading, items, flaw, unknown, value = _Reading(), list[str | None](), None, False, None
    for piece in pieces_of(data):
        value, found = strict_json.parse_flawed(piece)
        # As in a file that is parsed whole, a lone surrogate is named only if there is no other flaw.
        flaw = found or flaw if flaw in (None, "lone-surrogate") else flaw
        is_array = type(value) is list
        for item in value if is_array else (value,):
            contract = documents.contract_of(item)
            if contract and contract in documents.RAES_CONTRACTS:
                reading.add(len(items) if is_array else None, contract, item)
                items.append(_shared(contract) if is_array else contract)
            else:
                unknown = unknown or _is_of_unknown_contract(item)
                items.append(None)
    if reading.contracts:
        facts = reading.facts(items if type(value) is list else None)
    else:
        facts = _backend_facts(value, data, flaw)
    facts.flaw = flaw
    if unknown:
        facts.unread = "unknown-contract"
    elif _nests_a_record(data, len(reading.record_ids)):
        facts.unread = "nested-record"
    return facts


def _add_what_was_not_read(facts: Facts, data: bytes) -> None:
    """Add the records and capture plans that lie in parts of a file that were not read as documents."""
    is_backends = facts.contracts[0] not in documents.RAES_CONTRACTS
    in_part = facts.flaw or facts.unread or (facts.items and None in facts.items)
    if in_part or (is_backends and b'"raw_content"' in data):
        found, read = read_records(data), {(claim.content, claim.checksum) for claim in facts.claims}
        facts.loose_record_ids = found.ids
        facts.also_withholds = (*facts.also_withholds, *found.withheld)
        facts.loose = (*facts.loose, *(e for e in found.loose if (e.disclosure, e.pointer.checksum) not in read))
    if (in_part or is_backends) and paths.CAPTURE_PLAN not in facts.contracts:
        facts.nests_plan = b'"visibility_class"' in data and paths.CAPTURE_PLAN.encode() in data and may_hide(data)


def read_facts(data: bytes) -> Facts | None:
    """Parse a file that may be a document. Return None if it is JSON with no sign of a known contract."""
    try:
        facts = _parsed_facts(data)
    except strict_json.JsonError:
        return Facts(paths.BACKEND_FILE, (), unread="not-json")
    if facts.contracts:
        _add_what_was_not_read(facts, data)
    return facts if facts.contracts or facts.unread else None

"""What a sealed file says, as far as the closure needs to know. It need not conform to say it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.evidence.places import paths_of
from evibag.bundle.evidence.run_records import RunRecord, run_records
from evibag.bundle.evidence.sniffing import contracts_named
from evibag.bundle.metadata.classes import HIDDEN, SENSITIVITIES, WITHHELD
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.verify_seal.pieces import pieces_of
from evibag.stages.verify_seal.unreadable import anything_named_in, read_records


class Disclosure(NamedTuple):
    """What an evidence record says about its content."""

    sensitivity: str
    labels: tuple[str, ...]
    requirement: str | None


class Claim(msgspec.Struct, gc=False):
    """One pointer of a file, and what its document says of the bytes."""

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
    role: str
    contracts: tuple[str, ...]
    items: list[str | None] | None = None
    flaw: str | None = None
    claims: Sequence[Claim] = ()
    runs: Sequence[tuple[int | None, str]] = ()
    """The run that each document says it belongs to, by position."""
    disclosures: tuple[Disclosure, ...] = ()
    unread: str | None = None
    """Why something in it that looks like a document could not be read as one."""
    also_withholds: Sequence[Pointer] = ()
    """What a document withholds without a pointer that can be followed."""
    planned: Mapping[str, str] | None = None
    """For a capture plan whose meaning is plain, each requirement's visibility."""
    run_records: Sequence[RunRecord] = ()
    """Its RAES run records, which do not yet name their file."""


# Gives one copy of a value that a hundred thousand records have in common.
_shared = lru_cache(maxsize=1024, typed=True)(lambda value: value)


def strictest(one: str | None, other: str | None) -> str | None:
    if one is None or other is None or one is other:
        return one or other
    return max(one, other, key=SENSITIVITIES.index)


def _disclosure(record: Json) -> Disclosure:
    content, requirement = record.get("raw_content"), record.get("capture_requirement_ref")
    labels: tuple[str, ...] = ("loss",) if type(content) is dict and content.get("loss_disclosure") else ()
    if record.get("redaction_state") != "none":
        if documents.withholds(record):
            labels += (WITHHELD,)
        elif documents.state_in(record["redaction_state"]) == "redacted":
            labels += ("redacted",)
    sensitivity = documents.sensitivity_in(record) or SENSITIVITIES[-1]
    disclosure: Disclosure = _shared(Disclosure(sensitivity, labels, requirement if type(requirement) is str else None))
    return disclosure


def _run_of(contract: str, document: Json) -> str | None:
    if contract == paths.RECORD:
        reference = document.get("run_ref")
        run_id = reference.get("ref_id") if type(reference) is dict else None
    else:
        run_id = document.get("run_id") if contract == paths.RUN or contract not in documents.RAES_CONTRACTS else None
    return run_id if type(run_id) is str else None


class _Reading:
    """The RAES documents of one file."""

    __slots__ = ("also_withholds", "claims", "contracts", "disclosures", "records", "run_records", "runs")

    def __init__(self) -> None:
        self.claims: list[Claim] = []
        self.contracts: set[str] = set()
        self.disclosures: dict[Disclosure, None] = {}
        self.also_withholds: list[Pointer] = []
        self.records = 0
        self.run_records: list[RunRecord] = []
        self.runs: list[tuple[int | None, str]] = []

    def add(self, position: int | None, contract: str, document: Json) -> None:
        self.contracts.add(contract)
        if run_id := _run_of(contract, document):
            self.runs.append((position, _shared(run_id)))
        if contract == paths.RUN:
            self.run_records += run_records(Digest(""), document)
        holders, owners = documents.holders_in(document), {}
        for record in documents.records_in(contract, document):
            self.records += 1
            self.disclosures[disclosure := _disclosure(record)] = None
            raw = record.get("raw_content")
            own = holders if len(holders) == 1 and holders[0] is raw else documents.holders_in(raw)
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
        # A plan that speaks of hiding something, and of which nothing hidden was read, was not understood.
        if not (HIDDEN.isdisjoint(planned.values()) and any(f'"{word}"'.encode() in data for word in HIDDEN)):
            facts.planned = planned
    return facts


def _is_of_unknown_contract(item: Json) -> bool:
    name = item.get("schema_version") if type(item) is dict else None
    return type(name) is str and name not in documents.RAES_CONTRACTS and name.startswith("experiment-")


def _nests_a_record(data: bytes, records: int) -> bool:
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
    facts.unread = (
        "unknown-contract" if unknown else "nested-record" if _nests_a_record(data, reading.records) else None
    )
    return facts


def read_facts(data: bytes) -> Facts | None:
    """Return None for a file that is no document of a known kind."""
    try:
        facts = _parsed_facts(data)
    except strict_json.JsonError:
        return Facts(paths.BACKEND_FILE, (), unread="not-json")
    if facts.contracts and (facts.flaw or facts.unread or (facts.items and None in facts.items)):
        facts.also_withholds = (*facts.also_withholds, *read_records(data).withheld)
    return facts if facts.contracts or facts.unread else None

"""What a sealed file says, as far as the closure needs to know. It need not conform to say it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import Pointer, Steps
from evibag.bundle.evidence.sniffing import contracts_named
from evibag.bundle.metadata.classes import HIDDEN, SENSITIVITIES, WITHHELD
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json
from evibag.stages.verify_seal.unreadable import anything_named_in, read_records


class Disclosure(NamedTuple):
    """What an evidence record says about its content."""

    sensitivity: str
    labels: tuple[str, ...]
    requirement: str | None


class Claim(NamedTuple):
    """One pointer of a file, and what its document says of the bytes."""

    checksum: str | None
    uri: str | None
    size: int | None
    media_type: str | None
    sensitivity: str | None
    content: Disclosure | None
    """Set if the pointer is a record's own content, which is opaque."""
    inline: int | None
    """The content's size, if the record holds it in itself."""


@dataclass(slots=True)
class Facts:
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

    __slots__ = ("also_withholds", "claims", "disclosures", "records")

    def __init__(self) -> None:
        self.claims: list[Claim] = []
        self.disclosures: dict[Disclosure, None] = {}
        self.also_withholds: list[Pointer] = []
        self.records = 0

    def add(self, contract: str, document: Json) -> None:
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
            pointer = documents.pointer_in(holder)
            declared = documents.media_type_in(holder.get("media_type")), documents.sensitivity_in(holder)
            if owner := owners.get(id(holder)):
                self.claims.append(Claim(*pointer, *declared, owner[1], documents.inline_size(owner[0], pointer[0])))
            else:
                self.claims.append(Claim(*pointer, *declared, None, None))


def _raes_facts(value: Json, found: list[tuple[Steps, str, Json]]) -> tuple[Facts, int]:
    """The facts, and how many records they account for."""
    contracts, reading, runs = sorted({contract for _, contract, _ in found}), _Reading(), []
    for at, contract, document in found:
        reading.add(contract, document)
        if run_id := _run_of(contract, document):
            runs.append((int(at[0]) if at else None, _shared(run_id)))
    facts = Facts(documents.role_of(contracts), _shared(tuple(contracts)))
    facts.claims, facts.also_withholds = tuple(reading.claims), tuple(reading.also_withholds)
    facts.runs = _shared(tuple(runs)) if len(runs) == 1 else runs
    facts.disclosures = _shared(tuple(reading.disclosures))
    if type(value) is list:
        facts.items = [None] * len(value)
        for at, contract, _ in found:
            facts.items[int(at[0])] = contract
    return facts, reading.records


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


def _unread(data: bytes, value: Json, records: int) -> str | None:
    for item in value if type(value) is list else (value,):
        name = item.get("schema_version") if type(item) is dict else None
        if type(name) is str and name not in documents.RAES_CONTRACTS and name.startswith("experiment-"):
            return "unknown-contract"
    if data.count(b'"schema_version"') <= records:
        return None
    named = sum(name.startswith("experiment-evidence-record/") for name in contracts_named(data))
    return "nested-record" if named > records else None


def read_facts(data: bytes) -> Facts | None:
    """Return None for a file that is no document of a known kind."""
    try:
        value, flaw = strict_json.parse_flawed(data)
    except strict_json.JsonError:
        return Facts(paths.BACKEND_FILE, (), unread="not-json")
    found = documents.raes_documents(value)
    facts, records = _raes_facts(value, found) if found else (_backend_facts(value, data, flaw), 0)
    facts.flaw, facts.unread = flaw, _unread(data, value, records)
    if facts.contracts and (flaw or facts.unread or (facts.items and None in facts.items)):
        facts.also_withholds = (*facts.also_withholds, *read_records(data).withheld)
    return facts if facts.contracts or facts.unread else None

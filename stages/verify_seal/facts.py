"""What a sealed file says, as far as the closure needs to know. It need not conform to say it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import Pointer, Steps
from evibag.bundle.evidence.sniffing import contracts_named
from evibag.bundle.metadata.classes import SENSITIVITIES
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json
from evibag.stages.verify_seal.withholding import withheld_by


class Disclosure(NamedTuple):
    """What an evidence record says about its content."""

    sensitivity: str | None
    labels: tuple[str, ...]


class Claim(NamedTuple):
    """One pointer of a file, and what its document says of the bytes."""

    checksum: str | None
    uri: str | None
    size: int | None
    media_type: str | None
    sensitivity: str | None
    content: Disclosure | None
    """Set if the pointer is a record's own content, which is opaque."""


@dataclass(slots=True)
class Facts:
    role: str
    contracts: tuple[str, ...]
    items: list[str | None] | None = None
    flaw: str | None = None
    claims: Sequence[Claim] = ()
    runs: Sequence[tuple[int | None, str]] = ()
    """The run that each document says it belongs to, by position."""
    sensitivity: str | None = None
    labels: tuple[str, ...] = ()
    unread: str | None = None
    """Why something in it that looks like a document could not be read as one."""
    also_withholds: Sequence[Pointer] = ()


# Gives one copy of a value that a hundred thousand records have in common.
_shared = lru_cache(maxsize=1024, typed=True)(lambda value: value)


def strictest(one: str | None, other: str | None) -> str | None:
    if one is None or other is None or one is other:
        return one or other
    return max(one, other, key=SENSITIVITIES.index)


def _disclosure(record: Json) -> Disclosure:
    state, content = documents.state_in(record.get("redaction_state")), record.get("raw_content")
    lossy = type(content) is dict and bool(content.get("loss_disclosure"))
    labels = ("loss",) * lossy + ("redacted",) * (state == "redacted") + ("withheld",) * (state == "withheld")
    disclosure: Disclosure = _shared(Disclosure(documents.sensitivity_in(record), labels))
    return disclosure


def _run_of(contract: str, document: Json) -> str | None:
    if contract == paths.RECORD:
        reference = document.get("run_ref")
        run_id = reference.get("ref_id") if type(reference) is dict else None
    else:
        run_id = document.get("run_id") if contract == paths.RUN or contract not in documents.RAES_CONTRACTS else None
    return run_id if type(run_id) is str else None


def _raes_facts(found: list[tuple[Steps, str, Json]]) -> Facts:
    contracts = sorted({contract for _, contract, _ in found})
    claims, runs, labels, sensitivity = [], [], set[str](), None
    for at, contract, document in found:
        content = _disclosure(document) if contract == paths.RECORD else None
        holders, raw = documents.holders_in(document), document.get("raw_content") if content else None
        own = set(map(id, holders if len(holders) == 1 and holders[0] is raw else documents.holders_in(raw)))
        for holder in holders:
            declared = (documents.media_type_in(holder.get("media_type")), documents.sensitivity_in(holder))
            claims.append(Claim(*documents.pointer_in(holder), *declared, content if id(holder) in own else None))
        if content:
            sensitivity = strictest(sensitivity, content.sensitivity)
            labels.update(content.labels)
        if run_id := _run_of(contract, document):
            runs.append((int(at[0]) if at else None, _shared(run_id)))
    role = documents.role_of(contracts)
    return Facts(
        role,
        _shared(tuple(contracts)),
        None,
        None,
        tuple(claims),
        _shared(tuple(runs)) if len(runs) == 1 else runs,
        sensitivity,
        _shared(tuple(sorted(labels))),
    )


def _recognised(value: Json, found: list[tuple[Steps, str, Json]]) -> Facts:
    if found:
        facts = _raes_facts(found)
        if type(value) is list:
            facts.items = [None] * len(value)
            for at, contract, _ in found:
                facts.items[int(at[0])] = contract
        return facts
    if name := documents.contract_of(value):
        run_id = _run_of(name, value)
        return Facts(paths.ROLE_OF_CONTRACT[name], (name,), runs=[(None, run_id)] if run_id else ())
    return Facts(paths.BACKEND_FILE, ())


def _unread(data: bytes, value: Json, found: list[tuple[Steps, str, Json]]) -> str | None:
    items = (item.get("schema_version") for item in (value if type(value) is list else [value]) if type(item) is dict)
    if any(
        type(name) is str and name.startswith("experiment-") and name not in documents.RAES_CONTRACTS for name in items
    ):
        return "unknown-contract"
    named = sum(name.startswith("experiment-evidence-record/") for name in contracts_named(data))
    return "nested-record" if named > sum(contract == paths.RECORD for _, contract, _ in found) else None


def read_facts(data: bytes) -> Facts | None:
    """Return None for a file that is no document of a known kind."""
    try:
        value, flaw = strict_json.parse_flawed(data)
    except strict_json.JsonError:
        return Facts(paths.BACKEND_FILE, (), unread="not-json", also_withholds=withheld_by(data))
    facts = _recognised(value, found := documents.raes_documents(value))
    facts.flaw, facts.unread = flaw, _unread(data, value, found)
    if flaw or facts.unread:
        facts.also_withholds = withheld_by(data)
    return facts if facts.contracts or facts.unread else None

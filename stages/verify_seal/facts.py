"""What a sealed file says, as far as the closure needs to know. It need not conform to say it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from cas import strict_json
from cas.strict_json import Json
from stages.bundle import documents, paths
from stages.bundle.documents import Steps
from stages.bundle.packaging import SENSITIVITIES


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
    maybe_withheld: Sequence[str] = ()
    """For a file that cannot be read: the hex digests in it, if it speaks of withholding at all."""

    @property
    def unreadable(self) -> bool:
        return not self.contracts and self.flaw is not None


# Gives one copy of a value that a hundred thousand records have in common.
_shared = lru_cache(maxsize=1024, typed=True)(lambda value: value)


def strictest(one: str | None, other: str | None) -> str | None:
    if one is None or other is None or one is other:
        return one or other
    return max(one, other, key=SENSITIVITIES.index)


def _disclosure(record: Json, doubtful: bool) -> Disclosure:
    state, content = record.get("redaction_state"), record.get("raw_content")
    state = state.strip().lower() if type(state) is str else None
    lossy = type(content) is dict and bool(content.get("loss_disclosure"))
    labels = (
        ("loss",) * lossy + ("redacted",) * (state == "redacted") + ("withheld",) * (state == "withheld" or doubtful)
    )
    disclosure: Disclosure = _shared(Disclosure(documents.sensitivity_in(record), labels))
    return disclosure


def _run_of(contract: str, document: Json) -> str | None:
    if contract == paths.RECORD:
        reference = document.get("run_ref")
        run_id = reference.get("ref_id") if type(reference) is dict else None
    else:
        run_id = document.get("run_id") if contract == paths.RUN or contract not in documents.RAES_CONTRACTS else None
    return run_id if type(run_id) is str else None


def _unreadable(data: bytes, flaw: str) -> Facts:
    digits = re.findall(rb'"([0-9a-f]{64})"', data.lower()) if b'"withheld"' in data else []
    return Facts(paths.BACKEND_FILE, (), flaw=flaw, maybe_withheld=[found.decode() for found in digits])


def _raes_facts(found: list[tuple[Steps, str, Json]], doubtful: bool) -> Facts:
    contracts = sorted({contract for _, contract, _ in found})
    claims, runs, labels, sensitivity = [], [], set[str](), None
    for at, contract, document in found:
        content = _disclosure(document, doubtful) if contract == paths.RECORD else None
        own = set(map(id, documents.holders_in(document.get("raw_content")))) if content else set()
        for holder in documents.holders_in(document):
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


def read_facts(data: bytes) -> Facts | None:
    """Return None for a file that is no document of a known kind."""
    try:
        value, flaw = strict_json.parse_flawed(data)
    except strict_json.JsonError:
        return _unreadable(data, "not-json")
    if found := documents.raes_documents(value):
        # Parsers disagree on which of two keys counts, so either one may withhold.
        facts = _raes_facts(found, doubtful=flaw is not None and b'"withheld"' in data)
        facts.flaw = flaw
        if type(value) is list:
            facts.items = [None] * len(value)
            for at, contract, _ in found:
                facts.items[int(at[0])] = contract
        return facts
    if contract_name := documents.contract_of(value):
        run_id = _run_of(contract_name, value)
        return Facts(
            paths.ROLE_OF_CONTRACT[contract_name], (contract_name,), flaw=flaw, runs=[(None, run_id)] if run_id else ()
        )
    versions = (
        item.get("schema_version") for item in (value if type(value) is list else [value]) if type(item) is dict
    )
    if any(type(version) is str and version.startswith("experiment-") for version in versions):
        return _unreadable(data, "unknown-contract")
    return None

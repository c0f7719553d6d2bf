"""Recognising sealed documents and the content that they point to, without RAES.

A document is known by its own `schema_version`, never by its name or role. Nothing here assumes
that it conforms, and nothing here returns free text that could reach new metadata, except a URI.

Telling from a file's bytes, without parsing them, whether it may be a document.

Which sealed file is the record of the run. The exporter and the verifier share this rule.
"""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.metadata.classes import SENSITIVITIES, VISIBILITIES
from evibag.bundle.paths import ROLE_OF_CONTRACT
from evibag.bundle.profiles.registry import WRITTEN
from evibag.cas.base.digest import HEX_LENGTH, Digest, algorithm_of, checksums_of, digest_of
from evibag.cas.base.strict_json import Json

RAES_CONTRACTS = WRITTEN.contracts
_MEDIA_TYPES = {name: name for name in WRITTEN.media_types}
_CONTAINERS = frozenset({dict, list})
_HEX = re.compile("[0-9a-fA-F]+")

Steps = tuple[str | int, ...]


class Pointer(NamedTuple):
    """A place where a document names bytes. A record's content may lack a usable checksum."""

    checksum: str | None
    uri: str | None
    size: int | None


def checksum_in(value: Json) -> str | None:
    """Read an `{algorithm, value}` object as `algorithm:hex`, in lowercase."""
    try:
        algorithm, digits = value["algorithm"].lower(), value["value"]
        valid = len(digits) == HEX_LENGTH[algorithm] and _HEX.fullmatch(digits)
    except (AttributeError, KeyError, TypeError):
        return None
    return f"{algorithm}:{digits.lower()}" if valid else None


def media_type_in(value: Json) -> str | None:
    """A declared media type, if it is a well-known one: any other is free text."""
    if type(value) is not str:
        return None
    return _MEDIA_TYPES.get(value) or _MEDIA_TYPES.get(value.partition(";")[0].strip().lower())


def sensitivity_in(holder: Json) -> str | None:
    """A declared sensitivity. One that RAES does not define counts as the strictest."""
    value = holder.get("sensitivity")
    if value is None:
        return None
    return SENSITIVITIES[SENSITIVITIES.index(value) if value in SENSITIVITIES else -1]


def state_in(value: Json) -> str | None:
    """A record's `redaction_state`, however it is spelled."""
    return value.strip().lower() if type(value) is str else None


def contract_of(value: Json) -> str | None:
    version = value.get("schema_version") if type(value) is dict else None
    known = type(version) is str and (version in RAES_CONTRACTS or version in paths.ROLE_OF_CONTRACT)
    return version if known else None


def raes_documents(value: Json, contracts: Container[str | None] = RAES_CONTRACTS) -> list[tuple[Steps, str, Json]]:
    """Each RAES document in a file's value, with its place and its contract."""
    if type(value) is not list:
        return [((), value["schema_version"], value)] if contract_of(value) in contracts else []
    return [((at,), item["schema_version"], item) for at, item in enumerate(value) if contract_of(item) in contracts]


def role_of(contracts: list[str]) -> str:
    return (
        paths.ROLE_OF_CONTRACT.get(contracts[0], paths.OTHER_DOCUMENT) if len(contracts) == 1 else paths.OTHER_DOCUMENT
    )


def _points(part: Json) -> bool:
    return bool(("checksum" in part and "uri" in part) or part.get("content_checksum") or part.get("content_uri"))


def holders_in(value: Json) -> list[Json]:
    """Every artifact reference and content pointer, wherever it is in the value, outermost first."""
    found = []
    pending = [value] if type(value) in _CONTAINERS else []
    for part in pending:
        if type(part) is dict:
            if ("uri" in part or "content_checksum" in part or "content_uri" in part) and _points(part):
                found.append(part)
            part = part.values()
        for child in part:
            if type(child) is not str and type(child) in _CONTAINERS:
                pending.append(child)
    return found


def pointer_in(holder: Json) -> Pointer:
    if "checksum" in holder and "uri" in holder:
        checksum, uri = holder["checksum"], holder["uri"]
    else:
        checksum, uri = holder.get("content_checksum"), holder.get("content_uri")
    size = holder.get("size_bytes")
    return Pointer(checksum_in(checksum), uri if type(uri) is str else None, size if type(size) is int else None)


def content_checksums(record: Json) -> list[str | None]:
    """The checksum of each pointer to an evidence record's own content."""
    return [pointer_in(holder).checksum for holder in holders_in(record.get("raw_content"))]


def records_in(contract: str, document: Json) -> list[Json]:
    """The document if it is an evidence record; else whatever in it has a record's content, at any depth."""
    if contract == paths.RECORD:
        return [document]
    found, pending = [], [document]
    for part in pending:
        if type(part) is dict and "raw_content" in part:
            found.append(part)
        pending += (child for child in (part.values() if type(part) is dict else part) if type(child) in _CONTAINERS)
    return found


def withholds(record: Json) -> bool:
    """A state that is absent or unknown does not show the content to be harmless."""
    return (state := record.get("redaction_state")) != "none" and state_in(state) not in ("none", "redacted")


def inline_size(record: Json, checksum: str | None) -> int | None:
    """The size of the record's `payload_summary`, if that is the content which has this checksum."""
    content = record.get("raw_content")
    summary = content.get("payload_summary") if type(content) is dict else None
    if checksum is None or type(summary) is not str:
        return None
    data = summary.encode(errors="surrogatepass")
    found = digest_of(data) if checksum.startswith("sha256:") else checksums_of((data,), (algorithm_of(checksum),))[0]
    return len(data) if found == checksum else None


def planned_visibility(plan: Json) -> dict[str, str]:
    """What a capture plan gives each requirement. A visibility that is absent or unknown counts as the strictest."""
    planned: dict[str, str] = {}
    bindings = plan.get("bindings")
    if type(bindings) is not list:
        return planned
    for binding in bindings:
        if type(binding) is dict and type(demand := binding.get("demand")) is dict:
            declared = state_in(binding.get("visibility_class"))
            visibility = declared if declared and declared in VISIBILITIES else VISIBILITIES[-1]
            for name in (demand.get("demand_id"), demand.get("capture_requirement_ref")):
                if name and type(name) is str:
                    planned[name] = max(planned.get(name, visibility), visibility, key=VISIBILITIES.index)
    return planned


HEAD = 64 << 10
_OVERLAP = 1024
JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]")
_VERSION = re.compile(rb'"schema_version"\s{0,200}:\s{0,200}("[^"]{1,600}")')


def contracts_named(data: bytes) -> list[str]:
    """Each `schema_version` in the bytes, at any depth, that is ours to read or is a later version of one."""
    found = []
    for quoted in _VERSION.findall(data):
        with suppress(ValueError):
            version = json.loads(quoted) if b"\\" in quoted else quoted[1:-1].decode()
            if version in RAES_CONTRACTS or version in ROLE_OF_CONTRACT or version.startswith("experiment-"):
                found.append(version)
    return found


def may_be_document(data: bytes) -> bool:
    return bool(JSON_START.match(data, 0, HEAD) and contracts_named(data))


class Sniffer:
    """The same question, for a file that arrives in chunks."""

    def __init__(self) -> None:
        self.head = b""
        self._tail = b""
        self._names_contract = False

    def update(self, chunk: bytes) -> None:
        if len(self.head) < HEAD:
            self.head += chunk[: HEAD - len(self.head)]
        if not self._names_contract and (JSON_START.match(self.head) or len(self.head) < HEAD):
            self._names_contract = bool(contracts_named(self._tail + chunk[:_OVERLAP]) or contracts_named(chunk))
            self._tail = (self._tail + chunk[-_OVERLAP:])[-_OVERLAP:]

    @property
    def may_be_document(self) -> bool:
        return self._names_contract and bool(JSON_START.match(self.head))


_RUN_STATUSES = ("sealed", "completed", "failed", "aborted", "invalidated", "superseded")
_OUTCOMES = ("succeeded", "failed", "partial", "inconclusive", "not-evaluated")


class RunStatus(NamedTuple):
    """The run's own words, or "unrecognised" for any that RAES does not define."""

    run_status: str
    outcome_status: str


class RunRecord(NamedTuple):
    file: Digest
    run_id: str | None
    status: RunStatus
    written_with: str | None
    """The RAES release that it names as its processor."""


def _release_in(run: Json) -> str | None:
    with suppress(AttributeError, KeyError, TypeError):
        for component in run["apparatus_context"]["components"].values():
            if component["component_kind"] == "processor" and "raes" in component["identity"]["name"].lower():
                version: str = component["identity"]["version"]
                return version if re.fullmatch(r"[0-9]{1,4}(?:\.[0-9]{1,4}){1,3}", version) else None
    return None


def run_records(file: Digest, value: Json) -> list[RunRecord]:
    found = []
    for _, contract, run in raes_documents(value):
        if contract == paths.RUN:
            run_id, status, outcome = run.get("run_id"), run.get("run_status"), run.get("outcome_status")
            known = RunStatus(
                status if status in _RUN_STATUSES else "unrecognised",
                outcome if outcome in _OUTCOMES else "unrecognised",
            )
            found.append(RunRecord(file, run_id if type(run_id) is str else None, known, _release_in(run)))
    return found


def the_run(records: Sequence[RunRecord], marked_file: str | None, marked_id: str | None) -> RunRecord | None:
    """The record in the file that the marker names, else the one with its ID. Without a marker, the only one."""
    in_file = [record for record in records if record.file == marked_file]
    if len(in_file) == 1:
        return in_file[0]
    named = [record for record in in_file or records if marked_id is None or record.run_id == marked_id]
    return named[0] if len(named) == 1 else None


def run_ids(records: Sequence[RunRecord], marked_id: str | None, backend_ids: Iterable[str]) -> set[str]:
    """The IDs that a run goes by: its marker's, else those of its RAES records, else those of the backend's."""
    if marked_id is not None:
        return {marked_id}
    return {record.run_id for record in records if record.run_id} or set(backend_ids)


def only_id(ids: set[str]) -> str | None:
    return min(ids).encode(errors="replace").decode() if len(ids) == 1 else None

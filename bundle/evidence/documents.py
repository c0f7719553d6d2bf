"""Reading sealed documents without RAES: which files are documents, what they point to, and which is the run's record.

The exporter and the verifier share these rules. A document is known by its own `schema_version`, its contract, and
never by its name or role. Nothing here assumes that a document conforms to its contract. Nothing here returns free
text from a document, except URIs and IDs.
"""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.metadata.classes import SENSITIVITIES, VISIBILITIES
from evibag.bundle.profiles.registry import WRITTEN
from evibag.cas.base.digest import HEX_LENGTH, Digest, algorithm_of, checksums_of, digest_of
from evibag.cas.base.strict_json import Json

RAES_CONTRACTS = WRITTEN.contracts
_MEDIA_TYPES = {name: name for name in WRITTEN.media_types}
_CONTAINERS = frozenset({dict, list})
_CONTENT_KEYS = ("content_checksum", "content_uri")

Steps = tuple[str | int, ...]
"""A place in a JSON value: the keys and array indexes that lead to it."""


class Pointer(NamedTuple):
    """A document's reference to a file's bytes. A field is None if it is absent or unusable."""

    checksum: str | None
    uri: str | None
    size: int | None


def checksum_in(value: Json) -> str | None:
    """Read an `{algorithm, value}` object as `algorithm:hex`, in lowercase. Return None if it is not a valid one."""
    try:
        algorithm, digits = value["algorithm"].lower(), value["value"]
        lowercase = bytes.fromhex(digits).hex()
        return f"{algorithm}:{lowercase}" if len(digits) == len(lowercase) == HEX_LENGTH[algorithm] else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def media_type_in(value: Json) -> str | None:
    """Return a declared media type without its parameters, or None if the profile does not list it."""
    if type(value) is not str:
        return None
    return _MEDIA_TYPES.get(value) or _MEDIA_TYPES.get(value.partition(";")[0].strip().lower())


def sensitivity_in(holder: Json) -> str | None:
    """Return an object's `sensitivity`, if it has one. A value that RAES does not define counts as the strictest."""
    value = holder.get("sensitivity")
    if value is None:
        return None
    return SENSITIVITIES[SENSITIVITIES.index(value) if value in SENSITIVITIES else -1]


def state_in(value: Json) -> str | None:
    """Return a declared state, such as a `redaction_state`, trimmed and in lowercase. None if it is not a string."""
    return value.strip().lower() if type(value) is str else None


def contract_of(value: Json) -> str | None:
    """Return an object's `schema_version`, if that is a contract of RAES or of a known backend."""
    version = value.get("schema_version") if type(value) is dict else None
    known = type(version) is str and (version in RAES_CONTRACTS or version in paths.ROLE_OF_CONTRACT)
    return version if known else None


def raes_documents(value: Json, contracts: Container[str | None] = RAES_CONTRACTS) -> list[tuple[Steps, str, Json]]:
    """The place, contract and value of each RAES document in a parsed file, which is one document or an array."""
    if type(value) is not list:
        return [((), value["schema_version"], value)] if contract_of(value) in contracts else []
    return [((at,), item["schema_version"], item) for at, item in enumerate(value) if contract_of(item) in contracts]


def role_of(contracts: list[str]) -> str:
    """The role of a file whose documents have these distinct contracts."""
    if len(contracts) != 1:
        return paths.OTHER_DOCUMENT
    return paths.ROLE_OF_CONTRACT.get(contracts[0], paths.OTHER_DOCUMENT)


def holders_in(value: Json) -> list[Json]:
    """Every object in the value that holds a pointer, at any depth, outermost first.

    It has both `uri` and `checksum`, or else a `content_checksum` or a `content_uri` that is not empty.
    """
    found = []
    pending = [value] if type(value) in _CONTAINERS else []
    for part in pending:
        if type(part) is dict:
            has_content = "content_checksum" in part or "content_uri" in part  # Rare; `in` is faster than `get`.
            if ("uri" in part and "checksum" in part) or (has_content and any(map(part.get, _CONTENT_KEYS))):
                found.append(part)
            part = part.values()
        for child in part:
            if type(child) is not str and type(child) in _CONTAINERS:
                pending.append(child)
    return found


def pointer_in(holder: Json) -> Pointer:
    """Read the pointer in one of the objects that `holders_in` returns."""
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
    """The records in a RAES document: itself if it is an evidence record, else each object with `raw_content`."""
    if contract == paths.RECORD:
        return [document]
    found, pending = [], [document]
    for part in pending:
        if type(part) is dict and "raw_content" in part:
            found.append(part)
        pending += (child for child in (part.values() if type(part) is dict else part) if type(child) in _CONTAINERS)
    return found


def withholds(record: Json) -> bool:
    """True if a record withholds its content: its `redaction_state` is anything but `none` or `redacted`."""
    return (state := record.get("redaction_state")) != "none" and state_in(state) not in ("none", "redacted")


def inline_size(record: Json, checksum: str | None) -> int | None:
    """The size of the record's `payload_summary` if that has this checksum, and so is the content itself; else None."""
    content = record.get("raw_content")
    summary = content.get("payload_summary") if type(content) is dict else None
    if checksum is None or type(summary) is not str:
        return None
    data = summary.encode(errors="surrogatepass")
    found = digest_of(data) if checksum.startswith("sha256:") else checksums_of((data,), (algorithm_of(checksum),))[0]
    return len(data) if found == checksum else None


def planned_visibility(plan: Json) -> dict[str, str]:
    """The visibility that a capture plan gives each requirement. An absent or unknown one counts as the strictest."""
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


# Telling from unparsed bytes whether a file may be a document.

HEAD = 64 << 10
_OVERLAP = 1024
JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]")
_VERSION = re.compile(rb'"schema_version"\s{0,200}:\s{0,200}("[^"]{1,600}")')


def _known_contract(quoted: bytes) -> str | None:
    try:
        version: str = json.loads(quoted) if b"\\" in quoted else quoted[1:-1].decode()
    except ValueError:
        return None
    known = version in RAES_CONTRACTS or version in paths.ROLE_OF_CONTRACT or version.startswith("experiment-")
    return version if known else None


def contracts_named(data: bytes) -> list[str]:
    """Search unparsed bytes for each `schema_version` that is a known contract, or may be a later version of one."""
    return list(filter(None, map(_known_contract, _VERSION.findall(data))))


def _names_a_contract(data: bytes) -> bool:
    return any(_known_contract(match[1]) for match in _VERSION.finditer(data))


def may_be_document(data: bytes) -> bool:
    """True if the bytes begin as a JSON object or array does, and name a contract. Nothing is parsed."""
    return bool(JSON_START.match(data, 0, HEAD)) and _names_a_contract(data)


class Sniffer:
    """`may_be_document`, for a file that is read in chunks."""

    def __init__(self) -> None:
        self.head = b""
        self._tail = b""
        self._names_contract = False

    def update(self, chunk: bytes) -> None:
        """Take the file's next chunk. `head` keeps its first bytes."""
        if len(self.head) < HEAD:
            self.head += chunk[: HEAD - len(self.head)]
        if not self._names_contract and (JSON_START.match(self.head) or len(self.head) < HEAD):
            self._names_contract = _names_a_contract(self._tail + chunk[:_OVERLAP]) or _names_a_contract(chunk)
            self._tail = (self._tail + chunk[-_OVERLAP:])[-_OVERLAP:]

    @property
    def may_be_document(self) -> bool:
        """The answer for the chunks so far."""
        return self._names_contract and bool(JSON_START.match(self.head))


# The record of the run.

_RUN_STATUSES = ("sealed", "completed", "failed", "aborted", "invalidated", "superseded")
_OUTCOMES = ("succeeded", "failed", "partial", "inconclusive", "not-evaluated")


class RunStatus(NamedTuple):
    """A run's status and outcome, as its record gives them. A value that RAES does not define is "unrecognised"."""

    run_status: str
    outcome_status: str


class RunRecord(NamedTuple):
    """A RAES run document, and the file that holds it."""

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
    """The RAES run documents in a parsed file."""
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
    """Choose the run's record: the one in the file that the marker names, else the only one with the marker's ID.

    Without a marker, it is the only record. Return None if there is not exactly one.
    """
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
    """The run's ID if it has exactly one, with any lone surrogate replaced so that it can be encoded."""
    return min(ids).encode(errors="replace").decode() if len(ids) == 1 else None

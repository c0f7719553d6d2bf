"""Reading the IDs that a RAES document declares, and the references that it makes. The document need not conform."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence.documents import Steps
from evibag.cas.base.strict_json import Json

IDENTITIES = {
    paths.RUN: ("run", "run_id", "run_version"),
    paths.TASK: ("task", "task_id", "task_version"),
    paths.RECORD: ("evidence-record", "evidence_record_id", "record_version"),
    paths.MEASURE: ("derived-measure", "derived_measure_id", "measure_version"),
    paths.CAPTURE_SPEC: ("capture-spec", "capture_spec_id", "spec_version"),
    paths.AUTHORING_INPUT: ("authoring-input", "spec_id", "spec_version"),
    paths.APPARATUS: ("apparatus-context", "apparatus_context_id", "context_version"),
    paths.STUDY: ("study", "study_id", "study_version"),
}
DOCUMENT_KINDS = frozenset(kind for kind, _, _ in IDENTITIES.values())
REQUIREMENT = "capture requirement"
"""A kind that RAES lacks: a task names a capture requirement as `evidence`, as a run names an artifact."""


class Reference(NamedTuple):
    """A `{ref_kind, ref_id}` object, with its optional version, digest and path."""

    kind: str
    id: str
    version: str | None = None
    digest: str | None = None
    path: str | None = None


class Part(NamedTuple):
    """An object inside a document that a reference can name, such as a task's protocol. `steps` is its location."""

    kind: str | None
    id: str | None
    version: str | None
    steps: Steps


class Outline(NamedTuple):
    """What resolving references needs from a document, apart from its ID. Most records of a run have equal outlines."""

    contract: str
    version: str | None
    parts: tuple[Part, ...]
    references: Iterable[tuple[Steps, Reference]]
    """Each reference that the document makes, with its location."""


def text_at(value: Json, *steps: str) -> str | None:
    """The string at a path of keys, or None if no string is there."""
    for step in steps:
        value = value.get(step) if type(value) is dict else None
    return value if type(value) is str else None


def parts_at(value: Json, *steps: str) -> list[tuple[str | int, Json]]:
    """The (key or index, item) pairs of the object or array at a path of keys. Empty if neither is there."""
    for step in steps:
        value = value.get(step) if type(value) is dict else None
    if type(value) is dict:
        return list(value.items())
    return list(enumerate(value)) if type(value) is list else []


def reference_in(value: Json) -> Reference | None:
    """Read a JSON value as a reference. None if it is not one."""
    if type(value) is not dict:
        return None
    get = value.get
    kind, name, version = get("ref_kind"), get("ref_id"), get("ref_version")
    if type(kind) is not str or type(name) is not str:
        return None
    digest, path = get("ref_digest"), get("ref_path")
    return Reference(
        kind,
        name,
        version if type(version) is str else None,
        digest.lower() if type(digest) is str else None,
        posixpath.normpath(path) if type(path) is str else None,
    )


def _apparatus_parts(value: Json, at: Steps) -> Iterator[Part]:
    for key, part in parts_at(value, "components"):
        name, version = text_at(part, "identity", "name"), text_at(part, "identity", "version")
        yield Part(text_at(part, "component_kind"), name, version, (*at, "components", key))
    for key, part in parts_at(value, "measurement_channels"):
        name, version = text_at(part, "ref_id"), text_at(part, "ref_version")
        yield Part("measurement-channel", name, version, (*at, "measurement_channels", key))


def _parts(contract: str, value: Json) -> Iterator[Part]:
    """The objects inside a document that references can name."""
    if contract == paths.RUN:
        apparatus, (kind, id_field, version_field) = value.get("apparatus_context"), IDENTITIES[paths.APPARATUS]
        yield Part(kind, text_at(apparatus, id_field), text_at(apparatus, version_field), ("apparatus_context",))
        yield from _apparatus_parts(apparatus, ("apparatus_context",))
        for key, artifact in parts_at(value, "evidence_artifacts"):
            yield Part("evidence", text_at(artifact, "artifact_id"), None, ("evidence_artifacts", key))
        for key, _ in parts_at(value, "result_summaries"):
            yield Part("result", str(key), None, ("result_summaries", key))
    elif contract == paths.APPARATUS:
        yield from _apparatus_parts(value, ())
    elif contract == paths.TASK:
        at = "evaluation_protocol"
        yield Part("protocol", text_at(value, at, "protocol_id"), text_at(value, at, "protocol_version"), (at,))
        for key, part in parts_at(value, at, "metric_definitions"):
            name, version = text_at(part, "metric_id"), text_at(part, "metric_version")
            yield Part("metric-definition", name, version, (at, "metric_definitions", key))
    elif contract == paths.CAPTURE_SPEC:
        for key, _ in parts_at(value, "capture_requirements"):
            yield Part(REQUIREMENT, str(key), None, ("capture_requirements", key))
    elif "manifest/" in contract:
        yield Part("manifest", text_at(value, "identity", "name"), contract, ())


def _collect(value: Json, steps: Steps, found: list[tuple[Steps, Reference]]) -> None:
    """Append every reference at any depth of `value` to `found`."""
    if type(value) is list:
        children: Json = enumerate(value)
    else:
        children = value.items()
        if "ref_id" in value and (reference := reference_in(value)):
            found.append((steps, reference))
    for key, child in children:
        if type(child) is not str and child and (type(child) is dict or type(child) is list):
            _collect(child, (*steps, key), found)


def id_of(contract: str, value: Json) -> str | None:
    """The ID that a document declares. None if it lacks one, or if its contract has none."""
    name = value.get(IDENTITIES[contract][1]) if contract in IDENTITIES else None
    return name if type(name) is str else None


def outline_of(contract: str, value: Json, *, flawed: bool) -> Outline:
    """Outline a document. Parsers disagree on the value of `flawed` JSON, so its references are not read."""
    found: list[tuple[Steps, Reference]] = []
    if not flawed:
        _collect(value, (), found)
    version = text_at(value, IDENTITIES[contract][2]) if contract in IDENTITIES else None
    return Outline(contract, version, tuple(_parts(contract, value)), tuple(found))

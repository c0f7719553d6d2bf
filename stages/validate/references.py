"""Reference closure: what each `{ref_kind, ref_id}` leads to among the sealed documents, and nowhere else.

Documents need not conform to take part. A missing target is disclosed once, at the first place
that names it, with the number of places.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import rfc8785

from evibag.bundle import paths
from evibag.bundle.evidence.documents import Steps
from evibag.bundle.evidence.locating import Locator
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.digest import HEX_LENGTH, Digest, algorithm_of, checksums_of
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.tally import Tally
from evibag.stages.values.rows import Finding, Link, SealedFile, finding, in_places
from evibag.stages.values.sealed import SealedDocument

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
_DOCUMENT_KINDS = frozenset(kind for kind, _, _ in IDENTITIES.values())
_KINDS = _DOCUMENT_KINDS | {
    *("analysis-artifact", "backend", "capability", "evidence", "manifest", "materialization-attestation"),
    *("measurement-channel", "metric-definition", "participant-implementation", "processor", "profile"),
    *("protocol", "result", "scenario", "scenario-snapshot"),
}
_LIMITATIONS = {
    "mismatch": Limitation.REFERENCE_MISMATCH,
    "unresolved": Limitation.REFERENCE_UNRESOLVED,
    "external": Limitation.REFERENCE_EXTERNAL,
}


class Reference(NamedTuple):
    kind: str
    id: str
    version: str | None = None
    digest: str | None = None


class Target(NamedTuple):
    file: SealedFile
    steps: Steps
    version: str | None


def text_at(value: Json, *steps: str) -> str | None:
    for step in steps:
        value = value.get(step) if type(value) is dict else None
    return value if type(value) is str else None


def parts_at(value: Json, *steps: str) -> list[tuple[str | int, Json]]:
    """The items of the list or map at `steps`, with their keys."""
    for step in steps:
        value = value.get(step) if type(value) is dict else None
    return list(value.items() if type(value) is dict else enumerate(value) if type(value) is list else ())


def reference_in(value: Json) -> Reference | None:
    if type(value) is not dict:
        return None
    kind, name, version, digest = (
        value.get("ref_kind"),
        value.get("ref_id"),
        value.get("ref_version"),
        value.get("ref_digest"),
    )
    if type(kind) is not str or type(name) is not str:
        return None
    return Reference(
        kind, name, version if type(version) is str else None, digest.lower() if type(digest) is str else None
    )


def _declared(contract: str, value: Json) -> Iterator[tuple[str | None, str | None, str | None, Steps]]:
    """What a document declares, that a reference can name: kind, ID, version and place."""
    if contract in IDENTITIES:
        kind, id_field, version_field = IDENTITIES[contract]
        yield kind, text_at(value, id_field), text_at(value, version_field), ()
    if contract == paths.RUN:
        for *identity, steps in _declared(paths.APPARATUS, value.get("apparatus_context")):
            yield identity[0], identity[1], identity[2], ("apparatus_context", *steps)
        for key, artifact in parts_at(value, "evidence_artifacts"):
            yield "evidence", text_at(artifact, "artifact_id"), None, ("evidence_artifacts", key)
        for key, _ in parts_at(value, "result_summaries"):
            yield "result", str(key), None, ("result_summaries", key)
    elif contract == paths.APPARATUS:
        for key, part in parts_at(value, "components"):
            name, version = text_at(part, "identity", "name"), text_at(part, "identity", "version")
            yield text_at(part, "component_kind"), name, version, ("components", key)
        for key, part in parts_at(value, "measurement_channels"):
            yield (
                "measurement-channel",
                text_at(part, "ref_id"),
                text_at(part, "ref_version"),
                ("measurement_channels", key),
            )
    elif contract == paths.TASK:
        at = "evaluation_protocol"
        yield "protocol", text_at(value, at, "protocol_id"), text_at(value, at, "protocol_version"), (at,)
        for key, part in parts_at(value, at, "metric_definitions"):
            yield (
                "metric-definition",
                text_at(part, "metric_id"),
                text_at(part, "metric_version"),
                (at, "metric_definitions", key),
            )
    elif "manifest/" in contract:
        yield "manifest", text_at(value, "identity", "name"), contract, ()


class _Holder(NamedTuple):
    document: SealedDocument
    id: str | None
    references: list[tuple[Steps, Reference]]


class References:
    def __init__(self, load: Callable[[SealedFile], Json], tally: Tally) -> None:
        self._load = load
        self._tally = tally
        self._targets: dict[tuple[str, str], list[Target]] = defaultdict(list)
        self._holders: list[_Holder] = []
        self._shared: dict[object, Json] = {}
        self._resolved: dict[Reference, tuple[str, Target | None]] = {}
        self._locator: tuple[Digest | None, Locator] = (None, Locator(None))

    def add(self, document: SealedDocument, value: Json) -> None:
        at: Steps = () if document.position is None else (document.position,)
        for kind, name, version, steps in _declared(document.contract, value):
            if kind and name:
                self._targets[kind, name].append(Target(document.file, at + steps, version))
        if not document.file.flaw:
            own_id = text_at(value, IDENTITIES[document.contract][1]) if document.contract in IDENTITIES else None
            self._holders.append(holder := _Holder(document._replace(text=None), own_id, []))
            self._collect(value, (), holder.references)

    def _collect(self, value: Json, steps: Steps, found: list[tuple[Steps, Reference]]) -> None:
        if "ref_id" in value and (reference := reference_in(value)):
            # A hundred thousand records make the same few references, from the same few places.
            pair = (steps, reference)
            found.append(self._shared.setdefault(pair, pair) if len(steps) < 3 else pair)
        for key, child in value.items() if type(value) is dict else enumerate(value):
            if type(child) is not str and child and (type(child) is dict or type(child) is list):
                self._collect(child, (*steps, key), found)

    def _locate(self, file: SealedFile) -> Locator:
        if self._locator[0] != file.digest:
            self._locator = (file.digest, Locator(self._load(file)))
        return self._locator[1]

    @cached_property
    def _canonical_checksums(self) -> dict[tuple[Digest, Steps], set[str]]:
        """The checksums of the RFC 8785 form of each document that is named by digest. Each file is read once."""
        wanted: dict[tuple[Digest, Steps], tuple[Target, set[str]]] = {}
        pinned = {
            (each.kind, each.id, algorithm_of(each.digest))
            for holder in self._holders
            for _, each in holder.references
            if each.digest
        }
        for kind, name, algorithm in pinned:
            for target in (
                self._targets.get((kind, name), ()) if kind in _DOCUMENT_KINDS and algorithm in HEX_LENGTH else ()
            ):
                wanted.setdefault((target.file.digest, target.steps), (target, set()))[1].add(algorithm)
        found = {}
        for place, (target, algorithms) in sorted(wanted.items(), key=lambda pair: pair[0][0]):
            value = self._locate(target.file).value
            for step in target.steps:
                value = value[step]
            with suppress(ValueError):
                found[place] = set(checksums_of([rfc8785.dumps(value)], algorithms))
        return found

    def _has_digest(self, target: Target, digest: str) -> bool:
        """A reference may give the digest of the sealed bytes, or of the document's RFC 8785 form."""
        if digest in (target.file.digest, *target.file.checksums):
            return True
        return digest in self._canonical_checksums.get((target.file.digest, target.steps), ())

    def resolve(self, reference: Reference) -> tuple[str, Target | None]:
        known = self._resolved.get(reference)
        if known is None:
            known = self._resolved[reference] = self._search(reference)
        return known

    def _search(self, reference: Reference) -> tuple[str, Target | None]:
        candidates = self._targets.get((reference.kind, reference.id), ())
        is_document = reference.kind in _DOCUMENT_KINDS
        for target in candidates:
            same_version = None in (reference.version, target.version) or reference.version == target.version
            if same_version and not (
                is_document and reference.digest and not self._has_digest(target, reference.digest)
            ):
                return "resolved", target
        return "mismatch" if candidates else "unresolved" if is_document else "external", None

    def links(self) -> Iterator[Link]:
        """Resolve every reference, and tally the outcome."""
        gaps: dict[tuple[str, str, str], Finding] = {}
        places = Counter[tuple[str, str, str]]()
        pointers: dict[Steps, str] = {}
        for (file, position, contract, _), own_id, references in self._holders:
            for steps, reference in references:
                status, target = self.resolve(reference)
                if reference.kind in _DOCUMENT_KINDS:
                    self._tally.count("references", target is not None)
                if target is None:
                    places[key := (status, reference.kind, reference.id)] += 1
                    if key not in gaps:
                        at = self._locate(file)(steps if position is None else (position, *steps))
                        kind = reference.kind if reference.kind in _KINDS else "other"
                        gaps[key] = finding(_LIMITATIONS[status], file.digest, at, "references", kind)
                pointer = pointers.get(steps) or "".join(
                    f"/{str(step).replace('~', '~0').replace('/', '~1')}" for step in steps
                )
                if len(steps) < 3:
                    pointers[steps] = pointer
                yield Link(
                    file.digest,
                    position,
                    contract,
                    own_id,
                    pointer,
                    *reference,
                    bool(target),
                    status,
                    target and target.file.digest,
                )
        self._tally.findings += (in_places(gap, places[key]) for key, gap in gaps.items())

"""What the picture shows: a node for each role, so its size does not depend on the number of records.

References are resolved by the code that `validate` uses, from the documents alone, so no
projection is needed. Every word in a node is code-owned.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.metadata.limitations import BY_CODE, OMISSIONS, Limitation
from evibag.bundle.reader.members import Bundle, Document
from evibag.bundle.reader.summary import Holding
from evibag.bundle.report.words import counted
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.stages.validate.references import IDENTITIES, References
from evibag.stages.validate.tally import Tally
from evibag.stages.values.rows import Link, SealedFile
from evibag.stages.values.sealed import SealedDocument

_OMITTED = "omitted"
_TITLES = {
    "raes/study": "Study",
    "raes/authoring-input": "Authoring input",
    "raes/task": "Task",
    "raes/run": "Run",
    "raes/apparatus-context": "Apparatus context",
    "raes/capture-spec": "Capture spec",
    "raes/derived-measure": "Derived measures",
    "raes/evidence-record": "Evidence records",
    paths.CONTENT: "Captured content",
    _OMITTED: "Files left out",
    "raes/artifact-manifest": "Artifact manifest",
    paths.OTHER_DOCUMENT: "Other RAES documents",
    paths.ARTIFACT: "Artifacts",
    "backend/provenance": "Provenance",
    "backend/run-record": "Backend run record (not RAES)",
    paths.OCSF: "OCSF log",
    paths.BACKEND_FILE: "Other files",
}
_ORDER = (*_TITLES, *sorted(paths.SOURCE_ROLES - set(_TITLES)))
_ABSENT = {
    Limitation.NO_RUN: "raes/run",
    Limitation.NO_TASK: "raes/task",
    Limitation.NO_AUTHORING_INPUT: "raes/authoring-input",
    Limitation.NO_CAPTURE_SPEC: "raes/capture-spec",
    Limitation.NO_PROVENANCE: "backend/provenance",
}
_DOCUMENT_KINDS = {kind: kind.replace("-", " ") for kind, _, _ in IDENTITIES.values()}


class _Fault(NamedTuple):
    mark: str
    noun: str
    rest: str = ""


_FAULTS = {
    Limitation.CONTENT_MISSING: _Fault("missing", "pointer", "to content"),
    Limitation.ARTIFACT_MISSING: _Fault("missing", "pointer", "to an artifact"),
    Limitation.WITHHELD_OMITTED: _Fault("omitted", "withheld file"),
    Limitation.SECRET_OMITTED: _Fault("omitted", "key or .env file"),
    Limitation.NONCONFORMING: _Fault("nonconforming", "document"),
    Limitation.UNREADABLE: _Fault("unreadable", "file"),
    Limitation.OTHER_RUN: _Fault("other run", "document"),
    Limitation.CHECK_FAILED: _Fault("failed", "cross-document check"),
    Limitation.NOT_VALIDATED: _Fault("not validated", "document"),
}
_BY_STATUS = {
    "unresolved": Limitation.REFERENCE_UNRESOLVED,
    "mismatch": Limitation.REFERENCE_MISMATCH,
    "ambiguous": Limitation.REFERENCE_AMBIGUOUS,
    "external": Limitation.REFERENCE_EXTERNAL,
}


@dataclass(frozen=True)
class Gap:
    code: str
    mark: str
    text: str


@dataclass
class Node:
    role: str
    title: str
    files: int = 0
    size: int = 0
    documents: int = 0
    arrows: list[tuple[str, int]] = field(default_factory=list)
    """Each role that it refers or points to, and how many times."""
    gaps: list[Gap] = field(default_factory=list)


def _unfollowed(link: Link) -> _Fault:
    kind = _DOCUMENT_KINDS.get(link.to_kind)
    return _Fault(link.status, f"{kind} reference" if kind else "reference")


class Picture:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._roles = {member.digest: member.role for member in bundle.members() if member.role in paths.SOURCE_ROLES}
        self._flaws = {row.source: row.reason for row in bundle.limitations() if row.check == "json"}
        self._references = References(
            lambda file: strict_json.parse_lenient(bundle.read(paths.source_path(file.role, file.digest))), Tally()
        )
        self._documents = Counter[str]()
        self._arrows: dict[str, Counter[str]] = defaultdict(Counter)
        self._faults: dict[str, Counter[tuple[str, _Fault]]] = defaultdict(Counter)

    def add(self, document: Document) -> None:
        member = document.member
        file = SealedFile(
            digest=member.digest,
            size=member.size,
            role=member.role,
            media_type=member.media_type,
            bound_by=tuple(member.bound_by),
            checksums=tuple(member.checksums),
            flaw=self._flaws.get(member.digest),
        )
        self._references.add(SealedDocument(file, document.position, document.contract, None), document.value)
        self._documents[member.role] += 1

    def _point(self, referrers: Iterable[Digest], role: str) -> None:
        for referrer in referrers:
            if referrer in self._roles:
                self._arrows[self._roles[referrer]][role] += 1

    def _follow_references(self) -> None:
        for link in self._references.links():
            if link.target_digest is None:
                code = _BY_STATUS[link.status].code
                self._faults[self._roles[link.document_digest]][code, _unfollowed(link)] += 1
            elif link.target_digest != link.document_digest:
                self._point([link.document_digest], self._roles[link.target_digest])

    def _follow_pointers(self) -> None:
        for member in self._bundle.members():
            if member.role in paths.SOURCE_ROLES:
                self._point(member.referrers, member.role)

    def _mark_limitations(self) -> None:
        for row in self._bundle.limitations():
            role = self._roles.get(row.source) if row.source else None
            if row.code in OMISSIONS:
                self._point(row.referrers, role := _OMITTED)
            if role and (fault := _FAULTS.get(BY_CODE[row.code])):
                self._faults[role][row.code, fault] += row.places

    def _node(self, role: str) -> Node:
        node = Node(role, _TITLES.get(role) or role.rpartition("/")[2].replace("-", " ").capitalize())
        node.documents = self._documents[role]
        node.arrows = [(target, self._arrows[role][target]) for target in _ORDER if self._arrows[role][target]]
        for (code, fault), count in sorted(
            self._faults[role].items(), key=lambda item: list(BY_CODE).index(item[0][0])
        ):
            node.gaps.append(Gap(code, fault.mark, f"{counted(count, fault.noun)} {fault.rest}".rstrip()))
        return node

    def nodes(self, holdings: Iterable[Holding]) -> list[Node]:
        """Call it once, after the last `add`. A role is drawn if it has a file or a gap."""
        self._follow_references()
        self._follow_pointers()
        self._mark_limitations()
        nodes = {role: self._node(role) for role in _ORDER}
        for held in holdings:
            if held.role in nodes:
                nodes[held.role].files, nodes[held.role].size = held.files, held.size
        for limitation in self._bundle.verified.envelope.limitations:
            if role := _ABSENT.get(BY_CODE[limitation.code]):
                nodes[role].gaps.append(Gap(limitation.code, "missing", "expected of a run"))
        return [node for node in nodes.values() if node.files or node.gaps]

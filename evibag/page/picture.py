"""The page's diagram: a node for each role of file, with arrows for references and marks for limitations.

Its size does not depend on the number of records, and it has no text from the run. References are resolved from the
documents by the code that `validate` uses, so no projection is needed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence.references import Outline, id_of, outline_of
from evibag.bundle.evidence.targets import Closure, Entry, Targets, pointer_to
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import Member
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.contents import Document
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest
from evibag.page.files import OMITTED, Inventory, Section
from evibag.page.limitations import Limitations, Place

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
    OMITTED: "Files left out",
    "raes/artifact-manifest": "Artifact manifest",
    paths.OTHER_DOCUMENT: "Other RAES documents",
    paths.ARTIFACT: "Artifacts",
    "backend/provenance": "Provenance",
    "backend/run-record": "Backend run record (not RAES)",
    paths.OCSF: "OCSF log",
    paths.BACKEND_FILE: "Other files",
}
_ORDER = (*_TITLES, *sorted(paths.SOURCE_ROLES - set(_TITLES)))
# Missing content and artifacts come first among a node's gaps.
_MARKED = sorted((each for each in Limitation if each.mark), key=lambda each: each.unit != "pointer")


def _gap(limitation: Limitation, mark: str, count: int) -> Section:
    """A limitation's mark on a node. `count` is its rows that concern the role, or 0 if the role itself is missing."""
    return {"code": limitation.code, "mark": mark, "count": count}


def _by_role(places: Iterable[Place], roles: Sequence[str]) -> Counter[str]:
    """Count limitation rows by role. A missing file counts for the role of every file that refers to it."""
    counts = Counter[str]()
    for place in places:
        if place.file is not None:
            own = roles[place.file]
            counts.update({own} if own == OMITTED else {own, *(roles[number] for number in place.referrers)})
    return counts


class _File(NamedTuple):
    """A member as the resolver sees it. Without `names`, a reference's path is not compared."""

    digest: Digest
    checksums: Sequence[str]
    path: str
    names: Sequence[str] = ()


class Picture:
    """Builds the diagram of one run."""

    def __init__(self, bundle: Bundle, inventory: Inventory) -> None:
        self._bundle, self._listed = bundle, inventory.files
        self._roles = {member.digest: member.role for member in bundle.members() if member.role in paths.SOURCE_ROLES}
        self._flawed = {
            (row.source, row.at or "") for row in bundle.limitations() if row.check == "json" and row.reason
        }
        self._files: dict[Digest, _File] = {}
        self._entries: list[Entry] = []
        self._outlines: dict[Outline, Outline] = {}
        self._documents = Counter[str]()
        self._arrows: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, document: Document) -> None:
        """Count a document, and note its ID and references."""
        member = document.member
        self._files[member.digest] = _File(member.digest, member.checksums, member.path)
        flawed = (member.digest, pointer_to(document.position)) in self._flawed
        outline = outline_of(document.contract, document.value, flawed=flawed)
        outline = self._outlines.setdefault(outline, outline)  # Most records have equal outlines: hold one.
        self._entries.append(((member.digest, document.position), id_of(document.contract, document.value), outline))
        self._documents[member.role] += 1

    def _point(self, referrers: Iterable[Digest], role: str) -> None:
        """Count an arrow to `role` from the role of each referrer."""
        for referrer in referrers:
            if referrer in self._roles:
                self._arrows[self._roles[referrer]][role] += 1

    def _follow(self) -> None:
        """Count the arrows for every reference that resolves to another file."""

        def load(digest: Digest) -> strict_json.Json:
            return strict_json.parse_lenient(self._bundle.read(self._files[digest].path))

        self._entries.sort(key=lambda entry: entry[0])
        targets = Targets(Closure(self._files.__getitem__, load), self._entries)
        for (digest, position), _, outline in self._entries:
            for _, reference in outline.references:
                _, target = targets.resolve(reference, (digest, position))
                if target and target.digest != digest:
                    self._point([digest], self._roles[target.digest])

    def nodes(self, limitations: Limitations) -> list[Section]:
        """The nodes that have a file or a gap. Call it once, after the last `add`."""
        self._follow()
        roles = [file.role if isinstance(file, Member) else OMITTED for file in self._listed]
        files, sizes, gaps = Counter(roles), Counter[str](), defaultdict[str, list[Section]](list)
        for role, file in zip(roles, self._listed, strict=True):
            sizes[role] += file.size or 0
            self._point(file.referrers, role)
        for limitation in _MARKED:
            for role, count in _by_role(limitations.places.get(limitation.code, ()), roles).items():
                gaps[role].append(_gap(limitation, limitation.mark, count))
        for limitation in Limitation:
            if limitation.missing_role and limitation.code in limitations.places:
                gaps[limitation.missing_role].append(_gap(limitation, "missing", 0))
        return [
            {
                "role": role,
                "title": _TITLES.get(role) or role.rpartition("/")[2].replace("-", " ").capitalize(),
                "files": files[role],
                "size": sizes[role],
                "documents": self._documents[role],
                "arrows": [(target, self._arrows[role][target]) for target in _ORDER if self._arrows[role][target]],
                "gaps": gaps[role],
            }
            for role in _ORDER
            if files[role] or gaps[role]
        ]

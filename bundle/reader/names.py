"""What the run called its files and documents, taken from the seal and the documents only when it is asked for.

A name is source text, as it was sealed. It is matched and displayed, through `shown` or as a page's text, and never
becomes a path on disk.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.places import paths_of
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import Marker, parse_marker
from evibag.bundle.trust import dsse
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json

if TYPE_CHECKING:
    from evibag.bundle.reader.bundle import Bundle

_IDENTITIES = {
    paths.RUN: ("run", "run_id"),
    paths.TASK: ("task", "task_id"),
    paths.RECORD: ("record", "evidence_record_id"),
    paths.MEASURE: ("measure", "derived_measure_id"),
    paths.CAPTURE_SPEC: ("capture spec", "capture_spec_id"),
    paths.AUTHORING_INPUT: ("authoring input", "spec_id"),
    paths.APPARATUS: ("apparatus context", "apparatus_context_id"),
    paths.STUDY: ("study", "study_id"),
}
_UNSEALED = ("seal", paths.ABOUT, paths.INNER_BUNDLE)


class Identity(NamedTuple):
    kind: str
    """A noun: `record`, `capture spec`."""
    id: str


class _Said(NamedTuple):
    """What one file of documents says of names."""

    identities: tuple[Identity, ...]
    pointed: dict[str, list[str]]
    """The paths in its pointers, by their checksum."""


def identity_of(document: Json) -> Identity | None:
    kind, field = _IDENTITIES.get(documents.contract_of(document) or "", ("", ""))
    return Identity(kind, document[field]) if kind and type(document.get(field)) is str else None


class Names:
    """Each method takes a digest, or any other checksum that binds the file. The file may be an omitted one."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._said: dict[str, _Said] = {}
        self.value = lru_cache(4)(self._value)
        """A file's JSON, or None if it is omitted or is not JSON."""

    @cached_property
    def _unsealed(self) -> dict[str, Member]:
        """The seal itself, and a study's added files and runs."""
        return {member.digest: member for member in self._bundle.members(*_UNSEALED)}

    def file(self, checksum: str | None) -> Member | LimitationRow | None:
        """A file's row: in the inventory or, if it was omitted, among the limitations."""
        return self._unsealed.get(checksum or "") or self._bundle.by_checksum.get(checksum or "")

    def _value(self, checksum: str | None) -> Json:
        file = self.file(checksum)
        return self.json(file) if isinstance(file, Member) and file.role != paths.INNER_BUNDLE else None

    def json(self, file: Member) -> Json:
        """Parse a member as JSON. Return None if it is not JSON, or is past the size limit."""
        if file.size > (limits.SEAL_BYTES if file.role == "seal" else limits.DOCUMENT_BYTES):
            return None
        try:
            return strict_json.parse_lenient(self._bundle.read(file.path))
        except strict_json.JsonError:
            return None

    @cached_property
    def marker(self) -> Marker | None:
        return parse_marker(self._seal(paths.MARKER)) if self._bundle.envelope.account.marker else None

    def _seal(self, path: str) -> bytes:
        limits.require(self._bundle.member(path).size, limits.SEAL_BYTES, f"The size of {path}")
        return self._bundle.read(path)

    @cached_property
    def listed(self) -> dict[str, list[str]]:
        """The names that the seal gives, by checksum. In a study, a run's bundle goes by its label."""
        listed: dict[str, list[str]] = defaultdict(list)
        labels = {paths.inner_path(row.root): row.label for row in self._bundle.runs() if row.root}
        for member in self._bundle.members(*_UNSEALED):
            if member.path == paths.MARKER and (marker := self.marker):
                listed[member.digest].append(marker.name)
                for listing in marker.inventory:
                    listed[listing.checksum or ""].append(listing.path)
            elif member.path == paths.RUN_ATTESTATION:
                subjects = dsse.parse_attestation(self._seal(member.path)).subjects(dsse.RUN_PREDICATE)
                for name, digest in subjects.items():
                    listed[digest].append(name)
            else:
                listed[member.digest].append(labels.get(member.path) or member.path.rpartition("/")[2])
        return dict(listed)

    def _read(self, digest: str) -> _Said:
        if digest not in self._said:
            identities, pointed = list[Identity](), defaultdict[str, list[str]](list)
            for _, contract, document in documents.raes_documents(self.value(digest)):
                nested = () if contract == paths.RECORD else documents.records_in(contract, document)
                identities += filter(None, map(identity_of, (document, *nested)))
                for checksum, uri, _ in map(documents.pointer_in, documents.holders_in(document)):
                    pointed[checksum or ""] += paths_of(uri)
            self._said[digest] = _Said(tuple(identities), dict(pointed))
        return self._said[digest]

    def ids(self, checksum: str) -> tuple[Identity, ...]:
        """The kind and ID of each RAES document in a file that has one, in order."""
        file = self.file(checksum)
        return self._read(file.digest).identities if isinstance(file, Member) and file.contracts else ()

    def of(self, file: Member | LimitationRow, *, pointed: bool = True) -> list[str]:
        """A file's paths in the run: those that the seal lists, and then those in pointers to it."""
        checksums = (file.digest or "", *file.checksums)
        found = sorted(name for checksum in checksums for name in self.listed.get(checksum, ()))
        if pointed or not found:
            said = [self._read(referrer).pointed for referrer in file.referrers]
            found += sorted(name for each in said for checksum in checksums for name in each.get(checksum, ()))
        return list(dict.fromkeys(found))

    def title(self, checksum: str) -> str:
        """The one name to call a file by: a path in the run, or else its path in the bundle, or else its digest."""
        file = self.file(checksum)
        if file and (found := self.of(file, pointed=False)):
            return found[0]
        return file.path if isinstance(file, Member) else checksum

"""What takes the place of classes in format 1."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import Pointer
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.verifier.bindings import Bindings
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json


class Format1Check:
    """Format 1 has no classes. It labels what a record withholds, and says what was done with that."""

    def __init__(self, envelope: Envelope) -> None:
        self._choice = envelope.withheld
        self._omitted = False
        self._unlabelled: set[Digest] = set()
        self._content: set[Digest] = set()
        self._pointed_to: dict[str | None, bool] = defaultdict(bool)
        """Each record's content, and whether any withholds it."""

    def add_member(self, member: Member) -> None:
        if WITHHELD not in member.disclosures or self._choice != "include":
            self._unlabelled.add(member.digest)
        if member.role == paths.CONTENT:
            self._content.add(member.digest)

    def add_limitation(self, row: LimitationRow) -> None:
        self._omitted |= row.code == Limitation.WITHHELD_OMITTED.code

    def add_opaque_document(self, member: Member) -> None:
        if member.role not in (paths.CONTENT, paths.OCSF):
            raise Code.BUNDLE_MALFORMED(f"{member.path} is a document, and its row does not say so.")

    def read_plan(self, plan: Json) -> None:
        pass

    def add_paths(self, listed: Iterable[tuple[str, str | None]]) -> None:
        pass

    def read(
        self, member: Member, contract: str, document: Json, holders: list[Json], pointers: list[Pointer]
    ) -> Container[str | None]:
        if contract == paths.RECORD:
            for checksum in documents.content_checksums(document):
                self._pointed_to[checksum] |= documents.state_in(document.get("redaction_state")) == WITHHELD
        return ()

    def finish(self, bindings: Bindings) -> None:
        if self._omitted != (self._choice == "omit"):
            raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} does not agree with {paths.ENVELOPE}.")
        for checksum, withheld in self._pointed_to.items():
            if digest := bindings.digest_of(checksum):
                self._content.discard(digest)
                if withheld and digest in self._unlabelled:
                    raise bindings.unbound(digest, "is withheld by a record, and the bundle does not say so")
        if self._content:
            raise bindings.unbound(min(self._content), "does not have the role that the records give it")

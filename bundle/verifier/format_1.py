"""The rules under "What differs in format 1" in docs/format.md, for bundles that evibag 1.0.0 wrote.

Format 1 has no classes. It only marks the content that a record withholds.
"""

from __future__ import annotations

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.verifier.bindings import Claims, unbound
from evibag.bundle.verifier.class_check import InlineContent, undeclared_document
from evibag.bundle.verifier.ledger import Entries
from evibag.bundle.verifier.payload import disagreement
from evibag.bundle.verifier.run_block import RunBlock
from evibag.bundle.verifier.run_payload import RunOutcome, RunPayload
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json


class _Format1Block(RunBlock):
    def _claimed_class(self, member: Member) -> str | None:
        return WITHHELD if WITHHELD in member.disclosures and self._envelope.withheld == "include" else None

    def _check_omitted_class(self, digest: Digest, row: LimitationRow) -> None:
        """An omitted file has no class."""

    @staticmethod
    def _records_in(contract: str, document: Json) -> list[Json]:
        return [document] if contract == paths.RECORD else []

    @staticmethod
    def _withholds(record: Json) -> bool:
        return documents.state_in(record.get("redaction_state")) == WITHHELD

    @staticmethod
    def _inline_size(record: Json, checksum: str | None) -> None:
        """No content is inline."""


class Format1Payload(RunPayload):
    """The verification of one run's bundle in `evibag.bundle/v1`."""

    block_type = _Format1Block

    def check_evidence(self) -> RunOutcome:
        """Also require that the envelope says `omit` exactly when a limitation discloses omitted content."""
        if (Limitation.WITHHELD_OMITTED.code in self.limitation_counts) != (self.envelope.withheld == "omit"):
            raise disagreement(paths.LIMITATIONS)
        return super().check_evidence()

    def _check_classes(self, entries: Entries, claims: Claims) -> list[InlineContent]:
        content = {reference.checksum for reference in entries.references if reference.to_content}
        withheld = {reference.checksum for reference in entries.references if reference.record_withholds}
        for claim in entries.claims:
            if claim.reads_as_document and claim.role not in (paths.CONTENT, paths.OCSF):
                raise undeclared_document(claim)
        for claim in entries.claims:
            if claim.role and claim.checksum in withheld and claim.file_class != WITHHELD:
                raise unbound(claim, "is withheld by a record, and the bundle does not say so")
            if claim.role == paths.CONTENT and claim.checksum not in content:
                raise unbound(claim, "does not have the role that the records give it")
        return []

"""Step 6 of "Verifying" in docs/format.md, for a run's bundle: the checks that need every block.

These are what binds each sealed file, its role and its class, and which document is the record of the run.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive.containers import Container
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.verifier.bindings import Claims, check_bindings, claims_by_digest, dangling_pointers, unbound
from evibag.bundle.verifier.class_check import InlineContent, check_roles_and_classes, holds_as_claimed
from evibag.bundle.verifier.head import Head
from evibag.bundle.verifier.ledger import Claim, Entries, Ledger, bucket_count
from evibag.bundle.verifier.payload import Payload, Verified, disagreement
from evibag.bundle.verifier.run_block import RunBlock, RunFindings
from evibag.cas.base.digest import Digest
from evibag.cas.base.parallel import in_parallel
from evibag.cas.base.spool import Spool


class RunOutcome(NamedTuple):
    """What a run's sealed files were found to say, once they had passed every check."""

    classes: tuple[ClassTotal, ...]
    status: documents.RunStatus | None
    run_id: str | None


class RunPayload(Payload[RunFindings]):
    """The verification of one run's bundle in `evibag.bundle/v2`."""

    block_type = RunBlock

    def __init__(self, head: Head, source_keys: tuple[PublicKey, ...] = ()) -> None:
        super().__init__(head, source_keys)
        if source_keys and not self.envelope.account.attestation:
            raise Code.TRUST_UNSIGNED("The bundle holds no attestation of its run.", "Leave out --trust-source.")
        self._spool = Spool()
        self._ledger = Ledger(self._spool, bucket_count(self.envelope.members))
        self._digest_by_checksum: dict[str, Digest] = {}
        self._found = RunFindings()

    def verify(self, container: Container) -> Verified:
        """Check all that follows the head, and then free the ledger's temporary file."""
        with self._spool:
            return super().verify(container)

    def check_items(self, container: Container, items: Iterator[Member | LimitationRow]) -> RunFindings:
        """Check one block."""
        return self.block_type(container, self.envelope, self.source_keys).check(items)

    def add_findings(self, block: RunFindings) -> None:
        """Add a block's findings to those of the blocks before it."""
        for batch in block.ledger_batches:
            self._ledger.add(batch)
        for checksum, claim in block.other_checksums:
            if self._digest_by_checksum.setdefault(checksum, claim.checksum) != claim.checksum:
                raise unbound(claim, "is accounted for twice")
        found = self._found
        found.totals.add_all(block.totals.totals())
        found.facts.update(block.facts)
        found.disclosed_missing.update(block.disclosed_missing)
        found.claimed_inline |= block.claimed_inline
        found.run_records += block.run_records
        found.backend_run_ids += block.backend_run_ids
        found.source_signers += block.source_signers
        if block.marker_run_record is not None or block.marker_run_id is not None:
            found.marker_run_record, found.marker_run_id = block.marker_run_record, block.marker_run_id

    def conclude(self, verified: Verified) -> Verified:
        """Check the evidence as a whole, and add the run's status and ID to `verified`."""
        discloses_unauthenticated = Limitation.UNAUTHENTICATED.code in self.limitation_counts
        if discloses_unauthenticated == bool(self.envelope.account.authenticated_by):
            raise disagreement(paths.LIMITATIONS)
        outcome = self.check_evidence()
        self.check_class_totals(outcome.classes)
        return replace(
            verified, source_signers=self._found.source_signers, status=outcome.status, run_id=outcome.run_id
        )

    def check_evidence(self) -> RunOutcome:
        """Check every bucket of the ledger, and then that the envelope names the right run record."""
        found = self._found
        self._ledger.resolve(self._digest_by_checksum)
        dangling = Counter[Digest | None]()
        inline = defaultdict[Digest, list[InlineContent]](list)
        for bucket_dangling, bucket_inline in in_parallel(self._check_bucket, range(self._ledger.buckets)):
            dangling.update(bucket_dangling)
            for content in bucket_inline:
                inline[content.record_file].append(content)
        for source in dangling - found.disclosed_missing:
            raise unbound(self._claim_of(source), "points to something that is neither here nor disclosed as missing")
        for digest in sorted({*inline, *found.claimed_inline}):
            if not holds_as_claimed(found.claimed_inline.get(digest, ()), inline[digest]):
                raise unbound(self._claim_of(digest), "holds other content in its records than its row says")

        marked = found.marker_run_record
        run = documents.the_run(
            found.run_records, self._digest_by_checksum.get(marked or "", marked), found.marker_run_id
        )
        if (run and run.file) != self.envelope.run:
            raise Code.BUNDLE_UNBOUND(f"{paths.ENVELOPE} does not name the run record that the seal does.")
        run_ids = documents.run_ids(found.run_records, found.marker_run_id, found.backend_run_ids)
        return RunOutcome(found.totals.totals(), run.status if run else None, documents.only_id(run_ids))

    def _check_bucket(self, number: int) -> tuple[Counter[Digest | None], list[InlineContent]]:
        entries = self._ledger.bucket(number)
        claims = claims_by_digest(entries)
        check_bindings(entries, claims)
        return dangling_pointers(entries, claims), self._check_classes(entries, claims)

    def _check_classes(self, entries: Entries, claims: Claims) -> list[InlineContent]:
        return check_roles_and_classes(entries, claims, self._found.facts)

    def _claim_of(self, digest: Digest | None) -> Claim:
        """Search the whole ledger for a file's claim, to name the file in an error."""
        buckets = map(self._ledger.bucket, range(self._ledger.buckets))
        return next(claim for entries in buckets for claim in entries.claims if claim.checksum == digest)

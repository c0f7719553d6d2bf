"""The payload of a run's bundle: once every block is checked, what binds each file, its role and its class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from evibag.bundle import paths
from evibag.bundle.archive.containers import Container
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import RunStatus, only_id, run_ids, the_run
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.verifier.bindings import check_bindings, claims_by_digest, refusal, unbound
from evibag.bundle.verifier.class_check import Held, check_classes, holds_as_claimed
from evibag.bundle.verifier.format_1_check import check_labels
from evibag.bundle.verifier.ledger import Ledger, shelves_for
from evibag.bundle.verifier.payload import Payload, disagreement
from evibag.bundle.verifier.run_block import RunBlock, RunFindings
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.parallel import in_parallel
from evibag.cas.base.spool import Spool


class RunPayload(Payload[RunFindings]):
    def __init__(self, envelope: Envelope, source_keys: tuple[PublicKey, ...], spool: Spool) -> None:
        super().__init__(envelope)
        self.source_signers: tuple[str, ...] = ()
        self.status: RunStatus | None = None
        self.run_id: str | None = None
        self._source_keys = source_keys
        self._ledger = Ledger(spool, shelves_for(envelope.members))
        self._digests: dict[str, Digest] = {}
        """By checksums other than SHA-256."""
        self._all = RunFindings()

    def block_check(self, container: Container) -> RunBlock:
        return RunBlock(container, self.envelope, self._source_keys)

    def take(self, found: RunFindings) -> None:
        for pieces in found.shelved:
            self._ledger.add(pieces)
        for checksum, digest, role in found.other_checksums:
            if self._digests.setdefault(checksum, digest) != digest:
                raise unbound(digest, role, "is accounted for twice")
        self.totals.add_all(found.totals.totals())
        self.source_signers += found.source_signers
        whole = self._all
        whole.wide.hidden |= found.wide.hidden
        whole.wide.withheld_paths |= found.wide.withheld_paths
        whole.wide.is_edition |= found.wide.is_edition
        whole.missing.update(found.missing)
        whole.inline |= found.inline
        whole.runs += found.runs
        whole.backend_ids += found.backend_ids
        whole.marked = whole.marked or found.marked

    def _judge(self, shelf: int) -> tuple[Counter[Digest | None], list[Held]]:
        notes = self._ledger.shelf(shelf)
        known = claims_by_digest(notes)
        missing = check_bindings(notes, known)
        if self.envelope.profile.classes:
            return missing, check_classes(notes, known, self._all.wide)
        check_labels(notes, known)
        return missing, []

    def _refusal(self, digest: Digest | None, cause: str) -> EvibagError:
        shelves = map(self._ledger.shelf, range(self._ledger.shelves))
        return refusal(next(claim for notes in shelves for claim in notes.claims if claim[0] == digest), cause)

    def _check_inline(self, held: Mapping[Digest, Sequence[Held]]) -> None:
        for digest in sorted({*held, *self._all.inline}):
            if not holds_as_claimed(self._all.inline.get(digest, ()), held.get(digest, ())):
                raise self._refusal(digest, "holds other content in its records than its row says")

    def _check_files(self) -> None:
        self._ledger.resolve(self._digests)
        missing, held = Counter[Digest | None](), defaultdict[Digest, list[Held]](list)
        for lacking, contents in in_parallel(self._judge, range(self._ledger.shelves)):
            missing.update(lacking)
            for content in contents:
                held[content[0]].append(content)
        if undisclosed := missing - self._all.missing:
            cause = "points to something that is neither here nor disclosed as missing"
            raise self._refusal(next(iter(undisclosed)), cause)
        self._check_inline(held)

    def finish(self) -> None:
        envelope, runs, (marked, marked_id) = self.envelope, self._all.runs, self._all.marked or (None, None)
        if (Limitation.UNAUTHENTICATED.code in self.limitations) == bool(envelope.account.authenticated_by):
            raise disagreement(paths.LIMITATIONS)
        omits_withheld = Limitation.WITHHELD_OMITTED.code in self.limitations
        if not envelope.profile.classes and omits_withheld != (envelope.withheld == "omit"):
            raise disagreement(paths.LIMITATIONS)
        self._check_files()
        run = the_run(runs, self._digests.get(marked or "", marked), marked_id)
        if (run and run.file) != envelope.run:
            raise Code.BUNDLE_UNBOUND(f"{paths.ENVELOPE} does not name the run record that the seal does.")
        self.status = run.status if run else None
        self.run_id = only_id(run_ids(runs, marked_id, self._all.backend_ids))

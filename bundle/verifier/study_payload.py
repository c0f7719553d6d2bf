"""The rules under "A study" in docs/format.md: each run's bundle verifies whole, and agrees with its row.

A process holds one run's state at a time, and keeps only a summary of each run.
"""

from __future__ import annotations

import hashlib
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Container, changed
from evibag.bundle.codes import Code
from evibag.bundle.metadata import history
from evibag.bundle.metadata.classes import ClassTotal, ClassTotals
from evibag.bundle.metadata.envelope import RunCount
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.metadata.rows import LIMITATION_OF_STATE, LimitationRow, Member, RunRow, parse_runs
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.deposit_check import is_deposited
from evibag.bundle.verifier.head import Head, read_head
from evibag.bundle.verifier.members import Block, check_bytes, checked_chunks
from evibag.bundle.verifier.payload import Payload, Verified
from evibag.bundle.verifier.run_payload import RunPayload
from evibag.cas.base.digest import Digest, finish
from evibag.cas.base.errors import EvibagError, Exit, shown
from evibag.cas.base.spool import Spool
from evibag.cas.base.streams import passing_to


class RunSummary(NamedTuple):
    """What a verified run's bundle says, as far as the study must agree with it."""

    row: RunRow
    """The row that the study must have for the run, without its label and what else only the study knows."""
    classes: tuple[ClassTotal, ...]
    limitations: tuple[LimitationCount, ...]
    source_signers: tuple[str, ...]


@dataclass(eq=False, repr=False)
class StudyFindings:
    """What one block gives to the checks of the whole study."""

    rows: tuple[RunRow, ...] = ()
    """The rows of `data/runs.jsonl`, if that file is in this block."""
    runs: list[tuple[Member, RunSummary | EvibagError]] = field(default_factory=list)
    """Each run's bundle in the block. An error is raised later, when the run's label can be added to it."""


class InnerRun(RunPayload):
    """The verification of a run's bundle inside a study. It is read from a stream, and so wholly in this process."""

    def __init__(self, head: Head, source_keys: tuple[PublicKey, ...]) -> None:
        super().__init__(head, source_keys)
        self.sealed_files: list[Digest] = []

    def members_in(self, inventory: Spool, block: Block) -> list[Member]:
        """Parse and check a block's rows, and note the sealed files among them."""
        members = super().members_in(inventory, block)
        self.sealed_files += [member.digest for member in members if member.role in paths.SOURCE_ROLES]
        return members


class StudyPayload(Payload[StudyFindings]):
    """The verification of a study, in either format."""

    def __init__(self, head: Head, source_keys: tuple[PublicKey, ...] = ()) -> None:
        super().__init__(head, source_keys)
        self._rows: dict[str, RunRow] = {}
        self._unmatched_rows: dict[str, RunRow] = {}
        """The rows of included runs whose bundles have not been seen yet, by the bundle's path."""
        self._totals = ClassTotals()
        self._source_signers: set[str] = set()
        self._run_limitations: dict[str, tuple[LimitationCount, ...]] = {}
        self._distinct_limitations: dict[tuple[LimitationCount, ...], tuple[LimitationCount, ...]] = {}
        """Most runs have the same limitations, so one copy of each list is kept."""

    def check_items(self, container: Container, items: Iterator[Member | LimitationRow]) -> StudyFindings:
        """Check one block, as far as its first faulty run. A study's own limitations bind no file."""
        found = StudyFindings()
        for member in (item for item in items if isinstance(item, Member)):
            if member.path == paths.RUNS:
                found.rows = tuple(parse_runs(checked_chunks(container, member), self.envelope.profile))
            elif member.role != paths.INNER_BUNDLE:
                check_bytes(container, member)
            else:
                try:
                    found.runs.append((member, self.verify_run(container, member)))
                except EvibagError as error:
                    found.runs.append((member, error))
                    break
        return found

    def verify_run(self, container: Container, member: Member) -> RunSummary:
        """Verify the next member, which is a run's bundle, against its digest and against the root in its name."""
        hasher = hashlib.sha256()
        chunks = passing_to(map(bytes, container.stream(member.path, member.size)), hasher.update)
        try:
            summary = self._verify_inner(Archive(chunks), paths.inner_root(member.path))
        except EvibagError as error:
            # If these are not the bytes that the study lists, then that damage is the cause.
            deque(chunks, 0)
            if error.exit_code != Exit.ENVIRONMENT and finish(hasher) != member.digest:
                cause = f" {error.message}" if error.exit_code == Exit.REFUSED else ""
                raise Code.BUNDLE_DAMAGED(changed(member.path).message + cause) from None
            if error.code == Code.TRUST_PIN.code:
                raise Code.BUNDLE_UNBOUND(f"{member.path} has another root than its name.") from None
            raise
        if finish(hasher) != member.digest:
            raise changed(member.path)
        return summary

    def _verify_inner(self, archive: Archive, root: str) -> RunSummary:
        head = read_head(archive, Trust.pinned(Digest(root)))
        inner, study = head.envelope, self.envelope
        same_releases = inner.rules == study.rules and inner.libraries.get("raes") == study.libraries.get("raes")
        if inner.runs or inner.projections or head.signatures or not same_releases:
            raise Code.BUNDLE_MALFORMED(
                "Its bundle is not an unsigned one, without projections, under the study's releases."
            )
        payload = InnerRun(head, self.source_keys)
        verified = payload.verify(archive)
        row = replace(verified.as_row(""), shipped=history.shipped_digest(payload.sealed_files))
        return RunSummary(row, inner.classes, inner.limitations, verified.source_signers)

    def add_findings(self, block: StudyFindings) -> None:
        """Match each run's bundle in a block with its row. `data/runs.jsonl` sorts before the bundles."""
        if block.rows:
            self._rows = {row.label: row for row in block.rows}
            self._unmatched_rows = {paths.inner_path(row.root): row for row in block.rows if row.root}
        for member, run in block.runs:
            row = self._unmatched_rows.pop(member.path, None)
            if row is None:
                raise Code.BUNDLE_UNBOUND(f"{member.path} is the bundle of no run in {paths.RUNS}.")
            if isinstance(run, EvibagError):
                raise EvibagError(run.code, f"The run {shown(row.label)}: {run.message}", run.hint, run.exit_code)
            if not self.envelope.profile.has_history:
                # Format 1 does not record `shipped`. Fill it in, to compare with the `was` of the study's next version.
                row = self._rows[row.label] = replace(row, shipped=run.row.shipped)
            if run.row != replace(row, label="", role=None, condition=None, note=None, names=(), was=()):
                raise Code.BUNDLE_UNBOUND(
                    f"The run {shown(row.label)}: Its row in {paths.RUNS} does not say what its bundle does."
                )
            self._totals.add_all(run.classes)
            self._source_signers.update(run.source_signers)
            self._run_limitations[row.label] = self._distinct_limitations.setdefault(run.limitations, run.limitations)

    def conclude(self, verified: Verified) -> Verified:
        """Require that every expected run is included or disclosed, and add the runs to `verified`."""
        if self._unmatched_rows:
            path, row = min(self._unmatched_rows.items())
            raise Code.BUNDLE_UNBOUND(f"The run {shown(row.label)} is in {paths.RUNS}, but {path} is not in the study.")
        rows = tuple(self._rows.values())
        has_history = self.envelope.profile.has_history
        counted = history.run_count(rows) if has_history else RunCount(len(rows), len(self._run_limitations))
        lacking = Counter(LIMITATION_OF_STATE[row.state].code for row in rows if not row.root)
        if (
            paths.RUNS not in self.other_members
            or any(self.limitation_counts[each.code] != lacking[each.code] for each in LIMITATION_OF_STATE.values())
            or len(self._run_limitations) + lacking.total() != len(rows)
            or counted != self.envelope.runs
        ):
            raise Code.BUNDLE_MALFORMED(f"{paths.RUNS} does not agree with {paths.ENVELOPE} and {paths.LIMITATIONS}.")
        if has_history:
            history.check_rows(rows, self.envelope.previous)
        self.check_class_totals(self._totals.totals())
        return replace(
            verified,
            source_signers=tuple(sorted(self._source_signers)),
            runs=rows,
            run_limitations=self._run_limitations,
            deposited=tuple(filter(is_deposited, self.other_members.values())),
        )

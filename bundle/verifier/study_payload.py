"""The payload of a study: each run's bundle, verified whole, against the study's row for it.

A worker holds one run's state at a time, and keeps only what the study's row must agree with.
"""

from __future__ import annotations

import hashlib
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Container, changed
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.envelope import Envelope, RunCount
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.metadata.rows import LIMITATION_OF_STATE, LimitationRow, Member, RunRow, parse_runs
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.head import Head, read_head
from evibag.bundle.verifier.member_bytes import check_bytes, checked_chunks
from evibag.bundle.verifier.payload import BlockCheck, Payload
from evibag.cas.base.digest import Digest, finish
from evibag.cas.base.errors import EvibagError, Exit, shown
from evibag.cas.base.streams import passing_to

if TYPE_CHECKING:
    from evibag.bundle.verifier.one_pass import Verified

VerifyRest = Callable[[Container, Head, Trust], "Verified"]


class _Inner(NamedTuple):
    row: RunRow
    """Without its label."""
    classes: tuple[ClassTotal, ...]
    limitations: tuple[LimitationCount, ...]
    source_signers: tuple[str, ...]


@dataclass(eq=False, repr=False)
class StudyFindings:
    runs: tuple[RunRow, ...] = ()
    inner: list[tuple[str, _Inner | EvibagError]] = field(default_factory=list)
    """By path. A failure waits here for its run's label, which another block has."""


class _StudyBlock(BlockCheck[StudyFindings]):
    def __init__(self, container: Container, envelope: Envelope, verify_rest: VerifyRest) -> None:
        self._container = container
        self._envelope = envelope
        self._verify_rest = verify_rest
        self._found = StudyFindings()
        self._failed = False

    def findings(self) -> StudyFindings:
        return self._found

    def take_limitation(self, row: LimitationRow) -> None:
        """A study's own rows bind nothing."""

    def take(self, member: Member) -> None:
        if self._failed:
            return
        if member.path == paths.RUNS:
            self._found.runs = tuple(parse_runs(checked_chunks(self._container, member), self._envelope.profile))
        elif member.role != paths.INNER_BUNDLE:
            check_bytes(self._container, member)
        else:
            try:
                self._found.inner.append((member.path, self._inner(member)))
            except EvibagError as error:
                self._found.inner.append((member.path, error))
                self._failed = True

    def _verified(self, archive: Archive, root: Digest) -> Verified:
        head, study = read_head(archive, trust := Trust.pinned(root)), self._envelope
        inner = head.envelope
        same_rules = (inner.rules, inner.libraries.get("raes")) == (study.rules, study.libraries.get("raes"))
        if inner.runs or inner.projections or head.signatures or not same_rules:
            raise Code.BUNDLE_MALFORMED(
                "Its bundle is not an unsigned one, without projections, under the study's releases."
            )
        return self._verify_rest(archive, head, trust)

    def _inner(self, member: Member) -> _Inner:
        hasher = hashlib.sha256()
        chunks = passing_to(map(bytes, self._container.stream(member.path, member.size)), hasher.update)
        try:
            verified = self._verified(Archive(chunks), Digest("sha256:" + member.path[-68:-4]))
        except EvibagError as error:
            # The study vouches for these bytes, so if they are others, that is the cause.
            deque(chunks, 0)
            if error.exit_code != Exit.ENVIRONMENT and finish(hasher) != member.digest:
                cause = f" {error.message}" if error.exit_code == Exit.REFUSED else ""
                raise Code.BUNDLE_DAMAGED(changed(member.path).message + cause) from None
            if error.code == Code.TRUST_PIN.code:
                raise Code.BUNDLE_UNBOUND(f"{member.path} has another root than its name.") from None
            raise
        if finish(hasher) != member.digest:
            raise changed(member.path)
        return _Inner(
            verified.as_row(""), verified.envelope.classes, verified.envelope.limitations, verified.source_signers
        )


class StudyPayload(Payload[StudyFindings]):
    def __init__(self, envelope: Envelope, verify_rest: VerifyRest) -> None:
        super().__init__(envelope)
        self.runs: tuple[RunRow, ...] = ()
        self.run_limitations: dict[str, tuple[LimitationCount, ...]] = {}
        self.source_signers: set[str] = set()
        self._verify_rest = verify_rest
        self._awaited: dict[str, RunRow] = {}
        self._shared: dict[tuple[LimitationCount, ...], tuple[LimitationCount, ...]] = {}

    def block_check(self, container: Container) -> _StudyBlock:
        return _StudyBlock(container, self.envelope, self._verify_rest)

    def take(self, found: StudyFindings) -> None:
        if found.runs:
            self.runs = found.runs
            self._awaited = {paths.inner_path(row.root): row for row in self.runs if row.root}
        for path, inner in found.inner:
            if (row := self._awaited.pop(path, None)) is None:
                raise Code.BUNDLE_UNBOUND(f"{path} is the bundle of no run in {paths.RUNS}.")
            if isinstance(inner, EvibagError):
                raise EvibagError(
                    inner.code, f"The run {shown(row.label)}: {inner.message}", inner.hint, inner.exit_code
                )
            if inner.row != replace(row, label="", role=None, condition=None):
                raise Code.BUNDLE_UNBOUND(
                    f"The run {shown(row.label)}: Its row in {paths.RUNS} does not say what its bundle does."
                )
            self.totals.add_all(inner.classes)
            self.source_signers.update(inner.source_signers)
            self.run_limitations[row.label] = self._shared.setdefault(inner.limitations, inner.limitations)

    def finish(self) -> None:
        if self._awaited:
            path, row = min(self._awaited.items())
            raise Code.BUNDLE_UNBOUND(f"The run {shown(row.label)} is in {paths.RUNS}, but {path} is not in the study.")
        lacking = Counter(LIMITATION_OF_STATE[row.state].code for row in self.runs if not row.root)
        disclosed = all(self.limitations[each.code] == lacking[each.code] for each in LIMITATION_OF_STATE.values())
        counted = RunCount(len(self.runs), len(self.run_limitations))
        whole = counted.included + lacking.total() == counted.expected
        if not (paths.RUNS in self.others and disclosed and whole and counted == self.envelope.runs):
            raise Code.BUNDLE_MALFORMED(f"{paths.RUNS} does not agree with {paths.ENVELOPE} and {paths.LIMITATIONS}.")

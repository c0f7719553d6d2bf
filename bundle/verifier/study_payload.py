"""The payload of a study: each run's bundle, verified whole and one at a time, against the study's row for it."""

from __future__ import annotations

import hashlib
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Container, changed
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Envelope, RunCount
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.metadata.rows import LIMITATION_OF_STATE, LimitationRow, Member, RunRow, parse_runs
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.payload import Payload
from evibag.cas.base.digest import finish
from evibag.cas.base.errors import EvibagError, Exit, shown
from evibag.cas.base.streams import file_chunks, passing_to

if TYPE_CHECKING:
    from evibag.bundle.verifier.one_pass import Verified


class StudyPayload(Payload):
    def __init__(
        self, container: Container, envelope: Envelope, verify: Callable[[Container, Trust], Verified]
    ) -> None:
        super().__init__(container, envelope)
        self.runs: tuple[RunRow, ...] = ()
        self.run_limitations: dict[str, tuple[LimitationCount, ...]] = {}
        self.source_signers: set[str] = set()
        self._verify = verify
        self._awaited: dict[str, RunRow] = {}
        self._shared: dict[tuple[LimitationCount, ...], tuple[LimitationCount, ...]] = {}

    def take_limitation(self, row: LimitationRow) -> None:
        """A study's own rows bind nothing."""

    def take(self, member: Member) -> None:
        if member.path == paths.RUNS:
            with self.spool(member) as spool:
                self.runs = tuple(parse_runs(file_chunks(spool), self.envelope.profile))
            self._awaited = {paths.inner_path(row.root): row for row in self.runs if row.root}
        elif member.role != paths.INNER_BUNDLE:
            self.hash(member)
        elif row := self._awaited.pop(member.path, None):
            self._inner(member, row)
        else:
            raise Code.BUNDLE_UNBOUND(f"{member.path} is the bundle of no run in {paths.RUNS}.")

    def _inner(self, member: Member, row: RunRow) -> None:
        hasher = hashlib.sha256()
        chunks = passing_to(map(bytes, self.container.stream(member.path, member.size)), hasher.update)
        try:
            try:
                verified = self._verify(Archive(chunks), Trust.of(pin=row.root or ""))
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
            self._compare_with_row(verified, row)
        except EvibagError as error:
            raise EvibagError(
                error.code, f"The run {shown(row.label)}: {error.message}", error.hint, error.exit_code
            ) from None
        self.totals.add_all(verified.envelope.classes)
        self.source_signers.update(verified.source_signers)
        limitations = verified.envelope.limitations
        self.run_limitations[row.label] = self._shared.setdefault(limitations, limitations)

    def _compare_with_row(self, verified: Verified, row: RunRow) -> None:
        inner, study = verified.envelope, self.envelope
        same_rules = (inner.rules, inner.libraries.get("raes")) == (study.rules, study.libraries.get("raes"))
        if inner.runs or inner.projections or verified.signatures or not same_rules:
            raise Code.BUNDLE_MALFORMED(
                "Its bundle is not an unsigned one, without projections, under the study's releases."
            )
        if verified.as_row(row.label) != replace(row, role=None, condition=None):
            raise Code.BUNDLE_UNBOUND(f"Its row in {paths.RUNS} does not say what its bundle does.")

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

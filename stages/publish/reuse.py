"""Verifying a bundle on its way out, without repeating what this same verifier code found for an earlier bundle.

Adding a projection to a run leaves its evidence as it was, and adding a run to a study leaves the other runs' bundles
as they were. The findings for those members are kept in the store. The members are still read and hashed, so every
published byte has either passed the verifier now, or hashes to bytes that did. `evibag verify` never uses the store.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import msgspec

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Container
from evibag.bundle.codes import Code
from evibag.bundle.metadata.rows import Member, whole_lines
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.head import Head, read_head
from evibag.bundle.verifier.members import Block, check_bytes, cut_into_blocks
from evibag.bundle.verifier.payload import Tally, Verified
from evibag.bundle.verifier.run_block import RunFindings
from evibag.bundle.verifier.run_payload import RunOutcome, RunPayload
from evibag.bundle.verifier.study_payload import RunSummary, StudyPayload
from evibag.cas.base.digest import Digest, digest_of, digest_of_chunks, finish
from evibag.cas.base.errors import CasCode, EvibagError
from evibag.cas.base.spool import Spool
from evibag.stages.values.task import Task

Kind = TypeVar("Kind")

FEWEST_MEMBERS = 1000
"""A run with fewer members is verified in about the time that keeping its findings would take."""

_LARGE_MEMBER = 64 << 10
_CUT_AT = re.compile(rb'"path":"data/(dictionary\.json"|limitations\.jsonl"|projections/)')


def not_as_verified() -> EvibagError:
    """The error for bytes from the store that do not hash to those that passed the verifier."""
    return Code.BUNDLE_DAMAGED(
        "The bundle's bytes are not the ones that were verified before.", CasCode.STORE_DAMAGED.remedy
    )


def verify_reusing(archive: Archive, root: Digest, task: Task) -> Verified:
    """Verify a bundle that is being published against its root, reusing and keeping findings in `task`'s store."""
    head = read_head(archive, Trust.pinned(root))
    if head.envelope.profile.is_study:
        return _ReusingStudy(head, task).verify(archive)
    if head.envelope.members < FEWEST_MEMBERS:
        return RunPayload(head).verify(archive)
    return _ReusingRun(head, task).verify(archive)


def _recall(task: Task, key: str, kind: type[Kind]) -> Kind | None:
    digest = task.recall(key)
    return None if digest is None else msgspec.msgpack.decode(task.objects.read(digest), type=kind)


def _remember(task: Task, key: str, value: object) -> None:
    task.remember(key, task.objects.put(msgspec.msgpack.encode(value)))


class _ReusingStudy(StudyPayload):
    """A study in which a run's bundle that has been verified before is only hashed."""

    def __init__(self, head: Head, task: Task) -> None:
        super().__init__(head)
        self._task = task

    def verify_run(self, container: Container, member: Member) -> RunSummary:
        key = f"{member.digest} {member.path} {self.envelope.rules} {self.envelope.libraries.get('raes')}"
        if summary := _recall(self._task, key, RunSummary):
            check_bytes(container, member)
        else:
            summary = super().verify_run(container, member)
            _remember(self._task, key, summary)
        return summary


class _Stretch(NamedTuple):
    """Consecutive rows of the inventory, by their offsets."""

    start: int
    end: int
    depends_on_projections: bool


def _stretches(inventory: Spool) -> Iterator[_Stretch]:
    """Cut the inventory around the rows of the dictionary and of each projection.

    The limitations sort between those, and are cut out too, so that the other stretches are the same in either case.
    """
    start = offset = 0
    for lines in whole_lines(inventory.chunks(), paths.INVENTORY):
        for match in _CUT_AT.finditer(lines):
            row_start, row_end = lines.rfind(b"\n", 0, match.start()) + 1, lines.index(b"\n", match.end()) + 1
            yield _Stretch(start, offset + row_start, False)
            yield _Stretch(offset + row_start, start := offset + row_end, not match[1].startswith(b"limit"))
        offset += len(lines)
    yield _Stretch(start, offset, False)


class _PassedBlock(NamedTuple):
    tally: Tally
    tar_digest: Digest | None
    """The digest of the block's part of the tar. None for large members, whose own digests serve as well."""


class _ReusingRun(RunPayload):
    """A run whose members are only hashed if, but for its projections, it is a bundle that has been verified before.

    One key covers all those members together, because the bindings and the classes depend on all of them.
    """

    def __init__(self, head: Head, task: Task) -> None:
        super().__init__(head)
        self._task = task
        self._key = ""
        self._outcome: RunOutcome | None = None
        self._numbers: dict[Block, int] = {}
        """The number of each block among those that do not depend on the projections."""

    def blocks(self, inventory: Spool) -> Iterator[Block]:
        rows, hasher = 0, hashlib.sha256()
        for start, end, depends_on_projections in _stretches(inventory):
            for block in cut_into_blocks(inventory, start, end, rows):
                rows += block.rows
                if not depends_on_projections:
                    self._numbers[block] = len(self._numbers)
                    hasher.update(b"%d %b" % (block.size, inventory.read(block.offset, block.size)))
                yield block
        # The key is the envelope without the fields that projections change, plus the digest of the rows hashed above.
        digest = finish(hasher)
        envelope = replace(
            self.envelope, projections=(), libraries={}, members=0, inventory=digest, inventory_size=0, manifest=digest
        )
        self._key = digest_of(repr(envelope).encode())
        self._outcome = _recall(self._task, self._key, RunOutcome)

    def check_block(self, inventory: Spool, container: Container, block: Block) -> tuple[Tally, RunFindings]:
        assert isinstance(container, Archive)
        if block not in self._numbers:
            return super().check_block(inventory, container, block)
        key = f"{self._key} {self._numbers[block]}"
        if self._outcome and (passed := _recall(self._task, key, _PassedBlock)):
            if passed.tar_digest is None:
                for member in self.members_in(inventory, block):
                    check_bytes(container, member)
            elif digest_of_chunks(container.next_bytes(block.tar_size)) != passed.tar_digest:
                raise not_as_verified()
            return passed.tally, RunFindings()
        hasher, is_large = hashlib.sha256(), block.tar_size > block.rows * _LARGE_MEMBER
        archive = container if is_large else container.tapped(block.tar_size, hasher.update)
        tally, findings = super().check_block(inventory, archive, block)
        _remember(self._task, key, _PassedBlock(tally, None if is_large else finish(hasher)))
        return tally, findings

    def check_evidence(self) -> RunOutcome:
        if self._outcome is None:
            self._outcome = super().check_evidence()
            _remember(self._task, self._key, self._outcome)
        return self._outcome

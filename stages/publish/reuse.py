"""Verifying a bundle on its way out, without repeating what this same verifier code found for an earlier bundle.

Adding a projection to a run leaves its evidence as it was, and adding a run to a study leaves the other runs' bundles
as they were. The findings for those members are kept in the store. The members are still read and hashed, so every
published byte has either passed the verifier now, or hashes to bytes that did. `evibag verify` never uses the store.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    block: Block
    tally: Tally
    tar_digest: Digest | None
    """The digest of the block's part of the tar. None for large members, whose own digests serve as well."""


class _PassedRun(NamedTuple):
    """What was found for all of a run's members but the dictionary and the projections."""

    blocks: list[_PassedBlock]
    outcome: RunOutcome


@dataclass(eq=False, repr=False)
class _HashedFindings(RunFindings):
    tar_digest: Digest | None = None


class _ReusingRun(RunPayload):
    """A run whose members are only hashed if, but for its projections, it is a bundle that has been verified before.

    The findings are kept for all those members together, because the bindings and the classes depend on all of them.
    """

    def __init__(self, head: Head, task: Task) -> None:
        super().__init__(head)
        self._task = task
        self._key = ""
        self._earlier: _PassedRun | None = None
        self._reused: dict[Block, _PassedBlock] = {}
        self._blocks: list[Block] = []
        self._projection_blocks: set[Block] = set()
        self._tar_digests: list[Digest | None] = []

    def _key_for(self, inventory: Spool, stretches: list[_Stretch]) -> str:
        """A digest of these rows, and of all in the envelope that a projection does not change."""
        rows = [digest_of_chunks(inventory.chunks(start, end - start)) for start, end, _ in stretches]
        blank = Digest("")
        envelope = replace(
            self.envelope, projections=(), libraries={}, members=0, inventory=blank, inventory_size=0, manifest=blank
        )
        return digest_of(repr((envelope, rows)).encode())

    def blocks(self, inventory: Spool) -> list[Block]:
        stretches = [stretch for stretch in _stretches(inventory) if stretch.start < stretch.end]
        self._key = self._key_for(inventory, [each for each in stretches if not each.depends_on_projections])
        self._earlier = _recall(self._task, self._key, _PassedRun)
        earlier_blocks = iter(self._earlier.blocks if self._earlier else ())
        rows = 0
        for offset, end, depends_on_projections in stretches:
            if depends_on_projections or not self._earlier:
                blocks = list(cut_into_blocks(inventory, offset, end, rows))
                self._projection_blocks.update(blocks if depends_on_projections else ())
                self._blocks += blocks
                rows += sum(block.rows for block in blocks)
                continue
            while offset < end:
                passed = next(earlier_blocks)
                block = passed.block._replace(offset=offset, rows_before=rows)
                self._reused[block] = passed
                self._blocks.append(block)
                offset, rows = offset + block.size, rows + block.rows
        return self._blocks

    def check_block(self, inventory: Spool, container: Container, block: Block) -> tuple[Tally, RunFindings]:
        assert isinstance(container, Archive)
        if passed := self._reused.get(block):
            if passed.tar_digest is None:
                for member in self.members_in(inventory, block):
                    check_bytes(container, member)
            elif digest_of_chunks(container.next_bytes(block.tar_size)) != passed.tar_digest:
                raise not_as_verified()
            return passed.tally, _HashedFindings()
        if block.tar_size > block.rows * _LARGE_MEMBER:
            tally, findings = super().check_block(inventory, container, block)
            return tally, _HashedFindings(**vars(findings))
        hasher = hashlib.sha256()
        tally, findings = super().check_block(inventory, container.tapped(block.tar_size, hasher.update), block)
        return tally, _HashedFindings(**vars(findings), tar_digest=finish(hasher))

    def add_findings(self, block: RunFindings) -> None:
        assert isinstance(block, _HashedFindings)
        self._tar_digests.append(block.tar_digest)
        super().add_findings(block)

    def check_evidence(self) -> RunOutcome:
        if self._earlier:
            return self._earlier.outcome
        outcome = super().check_evidence()
        checked = map(_PassedBlock, self._blocks, self.tallies, self._tar_digests)
        kept = [passed for passed in checked if passed.block not in self._projection_blocks]
        _remember(self._task, self._key, _PassedRun(kept, outcome))
        return outcome

"""The pass over `data/`, as far as a run's bundle and a study share it.

Each block of members is checked alone, perhaps in a worker, and gives its findings. The payload takes
those in, in the order of the inventory, and at the end makes the checks that need every member.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from evibag.bundle import paths
from evibag.bundle.archive.containers import Container
from evibag.bundle.archive.order import manifest_line
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import LimitationRow, Member, out_of_order, parse_limitations, parse_members
from evibag.bundle.profiles import limits
from evibag.bundle.verifier.blocks import Block, blocks_of
from evibag.bundle.verifier.declared_files import check_declared_files
from evibag.bundle.verifier.member_bytes import checked_bytes, checked_chunks
from evibag.cas.base.digest import finish
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.spool import Spool

Found = TypeVar("Found")


def disagreement(path: str) -> EvibagError:
    return Code.BUNDLE_MALFORMED(f"{path} does not agree with {paths.ENVELOPE}.")


class BlockCheck(ABC, Generic[Found]):
    """What is particular to a kind of bundle, in the check of one block."""

    @abstractmethod
    def take(self, member: Member) -> None:
        """Check the next member."""

    @abstractmethod
    def take_limitation(self, row: LimitationRow) -> None: ...

    @abstractmethod
    def findings(self) -> Found: ...


@dataclass(eq=False, repr=False)
class _Tally:
    """What any block gives."""

    first: str = ""
    last: str = ""
    members: int = 0
    size: int = 0
    late: int = 0
    manifest: bytes = b""
    dictionary: bytes = b""
    others: list[Member] = field(default_factory=list)
    limitations: Counter[str] = field(default_factory=Counter)


class Payload(ABC, Generic[Found]):
    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope
        self.manifest_size = 0
        self.totals = ClassTotals()
        self.others: dict[str, Member] = {}
        """The members that are not a run's sealed files."""
        self.limitations = Counter[str]()

    @abstractmethod
    def block_check(self, container: Container) -> BlockCheck[Found]: ...

    @abstractmethod
    def take(self, found: Found) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Make the checks that need every member."""

    def _check_block(self, container: Container, members: Iterable[Member]) -> tuple[_Tally, Found]:
        tally, check, lines = _Tally(), self.block_check(container), []
        for member in members:
            tally.first, tally.last = tally.first or member.path, member.path
            tally.size += member.size
            tally.late += member.sealed_after_run
            lines.append(manifest_line(member.digest, member.path))
            if member.role in paths.SOURCE_ROLES:
                check.take(member)
                continue
            tally.others.append(member)
            if member.path == paths.LIMITATIONS:
                for row in parse_limitations(checked_chunks(container, member), self.envelope.profile):
                    tally.limitations[row.code] += 1
                    check.take_limitation(row)
            elif member.path == paths.DICTIONARY:
                tally.dictionary = checked_bytes(container, member, limits.DOCUMENT_BYTES)
            else:
                check.take(member)
        tally.members, tally.manifest = len(lines), b"".join(lines)
        return tally, check.findings()

    def check(self, container: Container, inventory: Spool) -> None:
        envelope, manifest, whole = self.envelope, hashlib.sha256(), _Tally()

        def check_block(part: Container, block: Block) -> tuple[_Tally, Found]:
            rows = inventory.read(block.offset, block.size)
            return self._check_block(part, parse_members([rows], envelope.profile, block.rows_before))

        blocks = []
        for block in blocks_of(inventory):
            if block.rows_before + block.rows > envelope.members:
                raise disagreement(paths.INVENTORY)
            blocks.append((block, block.length))
        with container.in_parts(check_block, blocks) as checked:
            for tally, found in checked:
                if tally.first <= whole.last:
                    raise out_of_order(tally.first)
                whole.last, whole.dictionary = tally.last, whole.dictionary or tally.dictionary
                whole.members += tally.members
                whole.late += tally.late
                whole.size += tally.size
                limits.require(whole.size, limits.TOTAL_BYTES, "The size of all members")
                manifest.update(tally.manifest)
                self.manifest_size += len(tally.manifest)
                self.others.update((member.path, member) for member in tally.others)
                self.limitations.update(tally.limitations)
                self.take(found)

        stated = envelope.members, envelope.sealed_after_run, envelope.manifest
        if (whole.members, whole.late, finish(manifest)) != stated:
            raise disagreement(paths.INVENTORY)
        check_declared_files(self.others, whole.dictionary, envelope)
        if sorted(self.limitations.items()) != sorted((each.code, each.count) for each in envelope.limitations):
            raise disagreement(paths.LIMITATIONS)
        self.finish()
        if self.totals.totals() != envelope.classes:
            raise Code.BUNDLE_MALFORMED(f"What ships of each class is not what {paths.ENVELOPE} says.")

"""Steps 2 to 5 of "Verifying" in docs/format.md, which every profile shares: all that follows a bundle's head.

The members are checked in blocks, each perhaps in a worker process. The findings of the blocks are added up in the
order of the inventory. A subclass of `Payload` supplies what is particular to its profile, which is step 6.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from evibag.bundle import paths
from evibag.bundle.archive import order
from evibag.bundle.archive.containers import Container, changed
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata import rows
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.history import Changes, changes_of
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.metadata.rows import LimitationRow, Member, RunRow
from evibag.bundle.profiles import limits
from evibag.bundle.trust.keys import PublicKey
from evibag.bundle.verifier.head import Head
from evibag.bundle.verifier.members import (
    Block,
    check_chunks,
    checked_bytes,
    checked_chunks,
    checked_spool,
    cut_into_blocks,
)
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Blob, Digest, digest_of, digest_of_chunks, finish
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.spool import Spool
from evibag.cas.base.streams import Cursor, passing_to

Findings = TypeVar("Findings")

_REQUIRED = (paths.README, paths.DICTIONARY, paths.LIMITATIONS, paths.VALIDATION)


@dataclass(frozen=True)
class Verified:
    """What `verify` established about a bundle or a study."""

    root: Digest
    envelope: Envelope
    tag_files: order.TagFiles = field(repr=False)
    signatures: int
    """How many signatures the bundle carries, checked or not."""
    signers: tuple[str, ...]
    """The trusted keys whose signatures over the root verified."""
    pinned: bool
    """True if the root matched a pin."""
    source_signers: tuple[str, ...] = ()
    """The keys whose signatures over the run were checked again here."""
    status: RunStatus | None = None
    """The run's status and outcome, if the bundle holds the run's record."""
    run_id: str | None = None
    runs: tuple[RunRow, ...] = ()
    """For a study, a row for each run that was expected."""
    run_limitations: Mapping[str, tuple[LimitationCount, ...]] = field(default_factory=dict, repr=False)
    """For a study, each included run's own limitations, by label."""
    deposited: tuple[Member, ...] = field(default=(), repr=False)
    """For a study, the members that a deposit holds copies of."""
    follows: Digest | None = None
    """For a study, the root of the previous version, if its history was checked against that version."""
    deep: int | None = None
    """How many documents were checked against the bundle's schemas, if that was asked for."""
    not_checked: tuple[str, ...] = ()
    """For a folder, the additions that passed unchecked, such as `.git/`. A folder's name ends in a slash."""

    @property
    def authenticated(self) -> bool:
        """True if a pin or a trusted key vouches for the root."""
        return self.pinned or bool(self.signers)

    @property
    def is_study(self) -> bool:
        """True for a study, and False for one run's bundle."""
        return self.envelope.profile.is_study

    @property
    def previous(self) -> tuple[Digest, ...]:
        """For a study, the roots of its earlier versions, newest first."""
        return self.envelope.previous

    @property
    def changes(self) -> Changes:
        """For a study, the labels of the runs that were added, withdrawn and changed since the previous version."""
        return changes_of(self.runs, self.previous)

    def as_row(self, label: str) -> RunRow:
        """Return the row that a study would have for this run's bundle, under `label`."""
        status, outcome = self.status or (None, None)
        return RunRow(label, rows.INCLUDED, self.run_id, status, outcome, self.envelope.account.origin[0], self.root)


def disagreement(path: str) -> EvibagError:
    """The error for a file that is intact, but contradicts the envelope."""
    return Code.BUNDLE_MALFORMED(f"{path} does not agree with {paths.ENVELOPE}.")


@dataclass(eq=False, repr=False)
class Tally:
    """What a checked block gives to the checks that every profile shares."""

    first_path: str
    last_path: str
    members: int
    size: int
    sealed_after_run: int
    manifest_lines: Blob
    """The digest and length of the block's lines in the manifest."""
    other_members: list[Member]
    """The members that are not a run's sealed files."""
    limitation_counts: dict[str, int]
    dictionary: bytes = b""


class Payload(ABC, Generic[Findings]):
    """The verification of one bundle whose head has been read and trusted."""

    def __init__(self, head: Head, source_keys: tuple[PublicKey, ...] = ()) -> None:
        self.head = head
        self.envelope = head.envelope
        self.source_keys = source_keys
        self.other_members: dict[str, Member] = {}
        """The members that are not a run's sealed files, by path."""
        self.limitation_counts = Counter[str]()
        self.tallies: list[Tally] = []

    @abstractmethod
    def check_items(self, container: Container, items: Iterator[Member | LimitationRow]) -> Findings:
        """Read and check each member of one block, and its limitation rows. Return what `add_findings` needs."""

    @abstractmethod
    def add_findings(self, block: Findings) -> None:
        """Add a block's findings to those of the blocks before it."""

    @abstractmethod
    def conclude(self, verified: Verified) -> Verified:
        """Make the profile's checks that need every member, and return `verified` with what they found."""

    def verify(self, container: Container) -> Verified:
        """Check every byte after the head, or raise `EvibagError`."""
        head, envelope = self.head, self.envelope
        chunks = container.stream(paths.INVENTORY, envelope.inventory_size)
        with checked_spool(chunks, paths.INVENTORY, envelope.inventory) as inventory:
            try:
                self._check_blocks(container, inventory)
                self._check_against_envelope()
                manifest = Blob(envelope.manifest, sum(tally.manifest_lines.size for tally in self.tallies))
                listed = Blob(envelope.inventory, envelope.inventory_size)
                tag_files = order.TagFiles(head.attestation, head.data, listed, manifest)
                verified = self.conclude(
                    Verified(head.root, envelope, tag_files, head.signatures, head.signers, head.pinned)
                )
            except EvibagError as failure:
                raise container.explain(failure, rows.parse_members(inventory.chunks(), envelope.profile)) from None

        _check_manifest(container, manifest, self.tallies)
        _, tag_manifest = tag_files.tail()
        suspects = f"{paths.ATTESTATION} or {paths.TAG_MANIFEST}" if head.attestation else paths.TAG_MANIFEST
        check_chunks(container.stream(paths.TAG_MANIFEST, tag_manifest.size), suspects, tag_manifest.digest)
        container.finish()
        return verified

    def blocks(self, inventory: Spool) -> Iterator[Block]:
        """Cut the inventory into blocks."""
        return cut_into_blocks(inventory, 0, inventory.size)

    def members_in(self, inventory: Spool, block: Block) -> list[Member]:
        """Parse and check a block's rows."""
        lines = inventory.read(block.offset, block.size)
        return list(rows.parse_members([lines], self.envelope.profile, block.rows_before))

    def check_block(self, inventory: Spool, container: Container, block: Block) -> tuple[Tally, Findings]:
        """Check the members of one block. This may run in a worker, so it changes nothing in `self`."""
        members = self.members_in(inventory, block)
        manifest_lines = b"".join([order.manifest_line(member.digest, member.path) for member in members])
        tally = Tally(
            first_path=members[0].path,
            last_path=members[-1].path,
            members=len(members),
            size=sum([member.size for member in members]),
            sealed_after_run=sum([member.sealed_after_run for member in members]),
            manifest_lines=Blob(digest_of(manifest_lines), len(manifest_lines)),
            other_members=[member for member in members if member.role not in paths.SOURCE_ROLES],
            limitation_counts={},
        )
        return tally, self.check_items(container, self._items(container, members, tally))

    def _items(self, container: Container, members: list[Member], tally: Tally) -> Iterator[Member | LimitationRow]:
        """Yield the members, except two that are read here: the dictionary, and the limitations, which yield rows."""
        for member in members:
            if member.path == paths.LIMITATIONS:
                for row in rows.parse_limitations(checked_chunks(container, member), self.envelope.profile):
                    tally.limitation_counts[row.code] = tally.limitation_counts.get(row.code, 0) + 1
                    yield row
            elif member.path == paths.DICTIONARY:
                tally.dictionary = checked_bytes(container, member, limits.DOCUMENT_BYTES)
            else:
                yield member

    def _check_blocks(self, container: Container, inventory: Spool) -> None:
        tallies, total_size, parts = self.tallies, 0, []
        for block in self.blocks(inventory):
            if block.rows_before + block.rows > self.envelope.members:
                raise disagreement(paths.INVENTORY)
            parts.append((block, block.tar_size))
        with closing(container.in_parts(partial(self.check_block, inventory), parts)) as checked:
            for tally, findings in checked:
                if tallies and tally.first_path <= tallies[-1].last_path:
                    raise rows.out_of_order(tally.first_path)
                total_size += tally.size
                limits.require(total_size, limits.TOTAL_BYTES, "The size of all members")
                tallies.append(tally)
                self.other_members.update((member.path, member) for member in tally.other_members)
                self.limitation_counts.update(tally.limitation_counts)
                self.add_findings(findings)

    def _check_against_envelope(self) -> None:
        """Step 5: the envelope's counts are right, and the export's own files are those that it declares."""
        envelope, others, tallies = self.envelope, self.other_members, self.tallies
        members, late = sum(tally.members for tally in tallies), sum(tally.sealed_after_run for tally in tallies)
        if members != envelope.members or late != envelope.sealed_after_run:
            raise disagreement(paths.INVENTORY)
        for path in (*_REQUIRED, *(paths.schema_path("packaging", name) for name in envelope.profile.schemas)):
            if path not in others:
                raise Code.BUNDLE_MALFORMED(f"The inventory lacks {path}.")
        seal = {paths.MARKER: envelope.account.marker, paths.RUN_ATTESTATION: envelope.account.attestation}
        for path, digest in seal.items():
            if (others[path].digest if path in others else None) != digest:
                raise Code.BUNDLE_UNBOUND(f"{path} is not the one that {paths.ENVELOPE} names.")
        if not _matches_dictionary(others, b"".join(tally.dictionary for tally in tallies), envelope):
            raise Code.BUNDLE_MALFORMED(
                f"The bundle's schemas and projections are not those that {paths.DICTIONARY} and {paths.ENVELOPE} "
                "declare."
            )
        if sorted(self.limitation_counts.items()) != sorted((each.code, each.count) for each in envelope.limitations):
            raise disagreement(paths.LIMITATIONS)

    def check_class_totals(self, totals: tuple[ClassTotal, ...]) -> None:
        """Require that the envelope's `classes` are these totals, which were counted from the members."""
        if totals != self.envelope.classes:
            raise Code.BUNDLE_MALFORMED(f"What ships of each class is not what {paths.ENVELOPE} says.")


def _matches_dictionary(members: Mapping[str, Member], dictionary: bytes, envelope: Envelope) -> bool:
    """True if the dictionary's schemas are here, and its tables are exactly the projections that are here."""
    try:
        value = strict_json.parse_lenient(dictionary)
        for contract in value["contracts"]:
            if members[contract["schema"]].digest != contract["digest"]:
                return False
            if "publication" in contract and contract["publication"] not in members:
                return False
        mappings = tuple(projection["mapping"] for projection in value["projections"])
        declared = {table["path"]: each["mapping"] for each in value["projections"] for table in each["tables"]}
        present = {path: file.mapping for path, file in members.items() if file.mapping or file.role == "projection"}
        in_own_folders = all(
            path.startswith(paths.projection_path(mapping.partition("@")[0], "")) for path, mapping in declared.items()
        )
    except (AttributeError, KeyError, TypeError, strict_json.JsonError):
        return False
    return mappings == envelope.projections and declared == present and in_own_folders


def _check_manifest(container: Container, manifest: Blob, tallies: Sequence[Tally]) -> None:
    """Require that the manifest is each block's lines in turn, and that it has the digest in the envelope."""
    whole = hashlib.sha256()
    cursor = Cursor(passing_to(map(bytes, container.stream(paths.MANIFEST, manifest.size)), whole.update))
    expected = [tally.manifest_lines for tally in tallies]
    found = [Blob(digest_of_chunks(cursor.pieces(lines.size)), lines.size) for lines in expected]
    cursor.take(1)  # Reading past the last byte makes the container check the padding.
    matches_inventory, matches_envelope = found == expected, finish(whole) == manifest.digest
    if not (matches_inventory or matches_envelope):
        raise changed(paths.MANIFEST)
    if not (matches_inventory and matches_envelope):
        raise disagreement(paths.INVENTORY)

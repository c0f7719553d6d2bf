"""The ledger: everything that a run's bundle says about each of its files, grouped by the file's digest.

A file is described in several places: its inventory row, the pointers in documents, and the seal. Each of these
becomes an entry here. Entries go into buckets by the last digits of the checksum that they are about, so all the
entries for one file share a bucket. Each bucket is checked alone, and only one need be in memory.
"""

from __future__ import annotations

import pickle
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar, cast

from evibag.cas.base.digest import Digest
from evibag.cas.base.spool import Spool

FILES_PER_BUCKET = 400
"""Few enough that most of a bucket's objects are freed before the garbage collector has looked at them twice."""
_MOST_BUCKETS = 64
_NUMBER_OF_ENDING = {"": 0} | {f"{number:02x}": number for number in range(256)}


class Claim(NamedTuple):
    """What the bundle says about a sealed file: its inventory row, or the limitation that discloses its omission."""

    checksum: Digest
    size: int
    role: str | None
    """None if the file was omitted."""
    file_class: str | None
    bound_by: Sequence[str]
    referrers: Sequence[Digest]
    sealed_after_run: bool = False
    reads_as_document: bool = False
    """True if the file has an opaque role, although its bytes are a document."""


class Reference(NamedTuple):
    """A pointer in a sealed document. The fields from `to_content` on are what the pointer's record says."""

    checksum: str
    """Empty if the pointer has no usable checksum."""
    size: int | None
    uri: str | None
    sensitivity: str | None
    referrer: Digest
    referrer_sealed_after_run: bool
    to_content: bool = False
    """True if the pointer is under a record's `raw_content`."""
    record_withholds: bool = False
    record_sensitivity: str | None = None
    requirement: str | None = None
    inline_checksum: str | None = None
    """If the record holds the content in itself, the pointer's checksum as written."""
    inline_size: int = 0


class SealEntry(NamedTuple):
    """A file that the seal lists."""

    checksum: str
    size: int | None
    path: str


class Entries(NamedTuple):
    """Some of the ledger's entries, by kind."""

    claims: list[Claim]
    references: list[Reference]
    marked: list[SealEntry]
    """The files that the run's marker lists."""
    attested: list[SealEntry]


Entry = TypeVar("Entry", Reference, SealEntry)


def bucket_count(members: int) -> int:
    """The number of buckets for a bundle of this many members."""
    return min(members // FILES_PER_BUCKET, _MOST_BUCKETS) or 1


def encode_buckets(entries: Entries, buckets: int, *, resolved: bool = False) -> list[bytes]:
    """Sort entries into buckets, and return each bucket's share as bytes, for `Ledger.add`.

    One more share comes last: the entries whose checksum is not a SHA-256, which wait for `Ledger.resolve`.
    """
    shares: list[list[list[tuple[object, ...]]]] = [[[], [], [], []] for _ in range(buckets + 1)]
    kinds = cast("Iterable[Sequence[Claim | Reference | SealEntry]]", entries)
    for kind, of_kind in enumerate(kinds):
        for entry in of_kind:
            is_known = resolved or entry.checksum.startswith("sha256:")
            bucket = _NUMBER_OF_ENDING[entry.checksum[-2:]] % buckets if is_known else buckets
            shares[bucket][kind].append(entry[:])  # A plain tuple pickles several times faster than a named one.
    return [pickle.dumps(share) if any(share) else b"" for share in shares]


class Ledger:
    """The entries of a whole bundle, kept in a spool."""

    def __init__(self, spool: Spool, buckets: int) -> None:
        self.buckets = buckets
        self._spool = spool
        self._batches: list[array[int]] = []
        """For each call of `add`, the offsets in the spool where its shares begin and end."""

    def add(self, shares: list[bytes]) -> None:
        """Store what `encode_buckets` returned."""
        self._batches.append(array("Q", accumulate(map(len, shares), initial=self._spool.size)))
        self._spool.append(b"".join(shares))

    def bucket(self, bucket: int, batches: Sequence[Sequence[int]] = ()) -> Entries:
        """Load one bucket's entries from these batches, or from all."""
        entries = Entries([], [], [], [])
        for offsets in batches or self._batches:
            if size := offsets[bucket + 1] - offsets[bucket]:
                claims, references, marked, attested = pickle.loads(self._spool.read(offsets[bucket], size))
                entries.claims.extend(map(Claim._make, claims))
                entries.references.extend(map(Reference._make, references))
                entries.marked.extend(map(SealEntry._make, marked))
                entries.attested.extend(map(SealEntry._make, attested))
        return entries

    def resolve(self, digests: Mapping[str, Digest]) -> None:
        """Put the waiting entries into buckets. `digests` gives the SHA-256 of each file, by its other checksums.

        Claims and attested files never wait, because they are always named by their SHA-256.
        """

        def by_digest(entries: list[Entry]) -> list[Entry]:
            return [
                entry._replace(checksum=digests[entry.checksum]) if entry.checksum in digests else entry
                for entry in entries
            ]

        for offsets in list(self._batches):
            waiting = self.bucket(self.buckets, [offsets])
            if any(waiting):
                renamed = Entries([], by_digest(waiting.references), by_digest(waiting.marked), [])
                self.add(encode_buckets(renamed, self.buckets, resolved=True))

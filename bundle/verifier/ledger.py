"""All that a run's bundle says about each of its files, sorted onto shelves by the file's digest.

Whatever bears on one file lies on one shelf. So each shelf is judged alone, and only one need be in
memory. The notes are plain tuples, because `marshal` stores those several times faster than `pickle`
does named ones. It loads only what this process and its workers stored.
"""

from __future__ import annotations

import marshal
from array import array
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from evibag.cas.base.digest import Digest
from evibag.cas.base.spool import Spool

FILES_A_SHELF = 1024
_MOST_SHELVES = 64

Claim = tuple[Digest, int, str | None, str | None, Sequence[str], Sequence[Digest], bool]
"""A row: its digest, size, role (None if it was left out), class, `bound_by`, `referrers` and `sealed_after_run`."""

Content = tuple[str | None, bool, str | None, tuple[str, int] | None]
"""What a record says of its content: its sensitivity, whether it is withheld, the capture requirement,
and the checksum and size if the record holds the content in itself."""

Pointing = tuple[str, int | None, Digest, bool, str | None, str | None, Content | None]
"""A pointer: its checksum or "", its size, its document and whether that is `sealed_after_run`, its URI
and sensitivity, and what the record says, if it is to a record's content."""

Listed = tuple[str, int | None, str, str]
"""An entry of the seal: its checksum, size and path, and `marker` or `attestation`."""

Disguised = tuple[Digest]
"""An opaque file that reads as a document."""


class Notes(NamedTuple):
    """Each note begins with the checksum of the file that it is about."""

    claims: list[Claim]
    pointers: list[Pointing]
    listings: list[Listed]
    disguised: list[Disguised]

    @classmethod
    def blank(cls) -> Notes:
        return cls([], [], [], [])


def shelves_for(members: int) -> int:
    return min(members // FILES_A_SHELF + 1, _MOST_SHELVES)


@cache
def _shelves_by_ending(shelves: int) -> dict[str, int]:
    return {"": 0} | {f"{ending:02x}": ending % shelves for ending in range(256)}


def shelved(notes: Notes, shelves: int, *, resolved: bool = False) -> list[bytes]:
    """A piece for each shelf, and a last one for the notes that wait to be `resolved`, as they name no SHA-256."""
    pieces: list[tuple[list[Any], ...]] = [([], [], [], []) for _ in range(shelves + 1)]
    shelf_of = _shelves_by_ending(shelves)
    for kind, of_kind in enumerate(notes):
        for note in of_kind:  # type: ignore[attr-defined]
            checksum = note[0]
            shelf = shelf_of[checksum[-2:]] if resolved or checksum[:7] == "sha256:" else shelves
            pieces[shelf][kind].append(note)
    return [marshal.dumps(piece) if any(piece) else b"" for piece in pieces]


class Ledger:
    def __init__(self, spool: Spool, shelves: int) -> None:
        self.shelves = shelves
        self._spool = spool
        self._bounds: list[array[int]] = []

    def add(self, pieces: list[bytes]) -> None:
        self._bounds.append(array("Q", accumulate(map(len, pieces), initial=self._spool.size)))
        self._spool.append(b"".join(pieces))

    def _load(self, shelf: int, bounds: Sequence[Sequence[int]]) -> Notes:
        notes = Notes.blank()
        for each in bounds:
            if size := each[shelf + 1] - each[shelf]:
                for of_kind, more in zip(notes, marshal.loads(self._spool.read(each[shelf], size)), strict=True):
                    of_kind.extend(more)  # type: ignore[attr-defined]
        return notes

    def resolve(self, digests: Mapping[str, Digest]) -> None:
        """Shelve the notes that wait, given the digest of each file that has another checksum."""
        for bounds in list(self._bounds):
            notes = self._load(self.shelves, [bounds])
            if any(notes):
                notes.pointers[:] = [(digests.get(note[0], note[0]), *note[1:]) for note in notes.pointers]
                notes.listings[:] = [(digests.get(note[0], note[0]), *note[1:]) for note in notes.listings]
                self.add(shelved(notes, self.shelves, resolved=True))

    def shelf(self, number: int) -> Notes:
        return self._load(number, self._bounds)

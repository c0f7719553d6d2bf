"""A run's sealed files, shipped or omitted, by every checksum that binds them. Finding one parses few rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from evibag.bundle import paths
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.reader.inventory import Inventory

File = Member | LimitationRow
"""Its row in the inventory or, if it was omitted, among the limitations."""

_COMMONEST = (paths.CONTENT, paths.ROLE_OF_CONTRACT[paths.RECORD])
_TEMPLATES = tuple(dict.fromkeys(paths.SOURCE_PATHS[role] for role in (*_COMMONEST, *paths.SOURCE_PATHS)))


class SealedFiles(Mapping[str, File]):
    def __init__(self, inventory: Inventory, omitted: Callable[[], Iterable[LimitationRow]]) -> None:
        self._inventory = inventory
        self._omitted_rows = omitted

    @cached_property
    def _omitted(self) -> dict[str, LimitationRow]:
        return {checksum: row for row in self._omitted_rows() for checksum in (row.digest, *row.checksums) if checksum}

    @cached_property
    def _by_other_checksum(self) -> dict[str, Member]:
        return {checksum: member for member, _ in self._inventory.near('"checksums"') for checksum in member.checksums}

    def __getitem__(self, checksum: str) -> File:
        if checksum.startswith("sha256:"):
            for template in _TEMPLATES:
                if placed := self._inventory.get(template % checksum[7:]):
                    return placed.member
        elif checksum in self._by_other_checksum:
            return self._by_other_checksum[checksum]
        return self._omitted[checksum]

    def __iter__(self) -> Iterator[str]:
        for member, _ in self._inventory.near():
            if member.role in paths.SOURCE_ROLES:
                yield from (member.digest, *member.checksums)
        yield from self._omitted

    def __len__(self) -> int:
        return sum(1 for _ in self)

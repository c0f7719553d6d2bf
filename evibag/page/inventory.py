"""The page's inventory: a short row for each member, with what rows share written once.

Names in the run and document IDs are the only source text on the page. Each is cut to a bounded
length, and characters that hide or reorder text are spelled out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.metadata.rows import Member
from evibag.bundle.reader.members import Bundle, Document
from evibag.bundle.seals import marker
from evibag.bundle.trust import dsse
from evibag.cas.base.digest import Digest, hex_of
from evibag.cas.base.errors import shown
from evibag.stages.validate.references import IDENTITIES, text_at


class Traits(NamedTuple):
    """What many members have in common. In `path`, a `*` stands for the digits of the member's digest."""

    path: str
    role: str
    media_type: str
    canonical: bool
    labels: tuple[str, ...]
    limitations: tuple[str, ...]
    bound_by: tuple[str, ...]
    contracts: tuple[str, ...]
    mapping: str | None


class Row(NamedTuple):
    digits: str
    size: int
    traits: int
    ids: Sequence[str]
    names: Sequence[str]
    referrers: Sequence[int]
    checksums: Sequence[str]


@dataclass(frozen=True)
class Table:
    traits: list[Traits]
    rows: list[Row]


def _visible(text: str) -> str:
    return text if len(text) <= 400 and text.isprintable() else shown(text)[1:-1]


def _traits(member: Member) -> Traits:
    labels = (
        member.sensitivity,
        member.visibility,
        *member.disclosures,
        "after the run" if member.sealed_after_run else None,
    )
    return Traits(
        member.path.replace(hex_of(member.digest), "*"),
        member.role,
        member.media_type,
        member.canonical,
        tuple(dict.fromkeys(filter(None, labels))),
        tuple(member.limitations),
        tuple(member.bound_by),
        tuple(member.contracts),
        member.mapping,
    )


def _listed(bundle: Bundle) -> Iterator[tuple[str, str | None]]:
    """Each name that the run's marker or attestation lists, with its checksum."""
    account = bundle.verified.envelope.account
    if account.marker:
        yield from (listing[:2] for listing in marker.parse_marker(bundle.read(paths.MARKER)).inventory)
    if account.attestation:
        yield from dsse.parse_attestation(bundle.read(paths.RUN_ATTESTATION)).subjects(dsse.RUN_PREDICATE).items()


class Inventory:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._ids: dict[str, list[str]] = defaultdict(list)
        self.numbers: dict[Digest, int] = {}
        """Each digest's row. Where a generated file has the same bytes as an original, the original's."""
        for number, member in enumerate(bundle.members()):
            if member.canonical or member.digest not in self.numbers:
                self.numbers[member.digest] = number

    def add(self, document: Document) -> None:
        if document.contract in IDENTITIES and (name := text_at(document.value, IDENTITIES[document.contract][1])):
            self._ids[document.member.path].append(_visible(name))

    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, checksum in _listed(self._bundle):
            if isinstance(member := self._bundle.by_checksum.get(checksum or ""), Member):
                names[member.path].append(_visible(name))
        return names

    def table(self) -> Table:
        names, shared = self._names(), dict[Traits, int]()
        rows = [
            Row(
                hex_of(member.digest),
                member.size,
                shared.setdefault(_traits(member), len(shared)),
                self._ids.get(member.path, ()),
                tuple(dict.fromkeys(names.get(member.path, ()))),
                [self.numbers[digest] for digest in member.referrers if digest in self.numbers],
                member.checksums,
            )
            for member in self._bundle.members()
        ]
        return Table(list(shared), rows)

"""The page's files: a short row for each member and each omitted file, with what rows share written once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle.metadata.remedies import GROUND_WORDS
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.reader.bundle import Bundle, Document
from evibag.bundle.reader.names import identity_of
from evibag.cas.base.digest import hex_of
from evibag.cas.base.errors import printable

OMITTED = "omitted"
"""The role that the page gives a file that was left out."""
# It stands for the file's own digits, which most paths and names hold. No printable text has it.
_DIGITS = "\n"


class Traits(NamedTuple):
    """What many files have in common."""

    path: str
    """Empty if the file was left out."""
    role: str
    file_class: str | None
    ground: str | None
    bound_by: tuple[str, ...]
    media_type: str = ""
    canonical: bool = True
    labels: tuple[str, ...] = ()
    contracts: tuple[str, ...] = ()
    mapping: str | None = None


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


def _traits(file: Member | LimitationRow) -> Traits:
    classed = file.file_class, GROUND_WORDS.get(file.ground or "", file.ground), tuple(file.bound_by)
    if isinstance(file, LimitationRow):
        return Traits("", OMITTED, *classed)
    labels = (
        None if file.file_class else file.sensitivity,
        file.visibility,
        *("loss disclosed" if each == "loss" else each for each in file.disclosures if each != file.file_class),
        "after the run" if file.sealed_after_run else None,
    )
    return Traits(
        file.path.replace(hex_of(file.digest), _DIGITS),
        file.role,
        *classed,
        file.media_type,
        file.canonical,
        tuple(dict.fromkeys(filter(None, labels))),
        tuple(file.contracts),
        file.mapping,
    )


class Inventory:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._ids: dict[str, list[str]] = defaultdict(list)
        self._files: list[Member | LimitationRow] = [*bundle.members(), *bundle.omitted()]
        self.numbers: dict[str, int] = {}
        """Each checksum's row. Where a generated file has the same bytes as an original, the original's."""
        for number, file in enumerate(self._files):
            for checksum in filter(None, (file.digest, *file.checksums)):
                if checksum not in self.numbers or isinstance(file, LimitationRow) or file.canonical:
                    self.numbers[checksum] = number

    def add(self, document: Document) -> None:
        if identity := identity_of(document.value):
            self._ids[document.member.digest].append(printable(identity.id))

    def numbers_of(self, digests: Iterable[str]) -> list[int]:
        return [self.numbers[digest] for digest in digests if digest in self.numbers]

    def table(self) -> Table:
        shared, rows = dict[Traits, int](), []
        for file in self._files:
            digest = file.digest or ""
            digits = hex_of(digest)
            names = self._bundle.names.of(file, pointed=False)
            rows.append(
                Row(
                    digits,
                    file.size or 0,
                    shared.setdefault(_traits(file), len(shared)),
                    self._ids.get(digest, ()),
                    [printable(name).replace(digits, _DIGITS) for name in names],
                    self.numbers_of(file.referrers),
                    file.checksums,
                )
            )
        return Table(list(shared), rows)

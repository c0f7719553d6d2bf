"""x"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.metadata.limitations import OMISSIONS
from evibag.bundle.metadata.rows import LimitationRow, Member, RunRow, parse_limitations, parse_runs
from evibag.bundle.profiles import limits
from evibag.bundle.reader.bag import HELD_BYTES, Bag, SealedFiles
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base import strict_json
from evibag.cas.base.errors import shown
from evibag.cas.base.strict_json import Json

_OUTCOME = "trial-outcome/v1"


class Document(NamedTuple):
    """One RAES document, with the member that holds it and, in an array file, its position."""

    member: Member
    position: int | None
    contract: str
    value: Json


class Contents:
    def __init__(self, bag: Bag, verified: Verified | None) -> None:
        self.bag = bag
        self.root, self.envelope = bag.head.root, bag.head.envelope
        self._verified = verified

    @cached_property
    def by_checksum(self) -> Mapping[str, Member | LimitationRow]:
        """The sealed files, shipped or omitted, by every checksum that binds them."""
        return SealedFiles(self.bag.inventory, self.omitted)

    def files(self) -> Iterator[tuple[str, int]]:
        """The path and size of every file in the bag, tag files included, in the archive's order."""
        return ((extent.path, extent.size) for extent in self.bag)

    def members(self, *roles: str) -> Iterator[Member]:
        """The inventory: every file in `data/`, or those with one of these roles, by path."""
        rows = self.bag.inventory.near(*(f'"role":"{role}"' for role in roles))
        return (member for member, _ in rows if not roles or member.role in roles)

    def member(self, path: str) -> Member:
        if placed := self.bag.inventory.get(path):
            return placed.member
        raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.")

    def stream(self, path: str) -> Iterator[bytes]:
        """A file's bytes, in chunks. If it was changed, this raises before the first, or above 8 MiB the last."""
        return self.bag.stream(path)

    def read(self, path: str) -> bytes:
        return b"".join(self.stream(path))

    @cached_property
    def _runs(self) -> tuple[RunRow, ...]:
        if self._verified:
            return self._verified.runs
        return tuple(parse_runs(self._rows(paths.RUNS), self.envelope.profile)) if self.envelope.runs else ()

    def runs(self) -> tuple[RunRow, ...]:
        """A study's row for each run that was expected, by label."""
        return self._runs

    def _rows(self, path: str) -> Iterator[bytes]:
        """A file that is parsed as it comes. If that is before it can be checked, it is checked in a pass before."""
        if self.member(path).size > HELD_BYTES:
            deque(self.stream(path), 0)
        return self.stream(path)

    def limitations(self) -> Iterator[LimitationRow]:
        return parse_limitations(self._rows(paths.LIMITATIONS), self.envelope.profile)

    def omitted(self) -> Iterator[LimitationRow]:
        """The row of each sealed file that was left out."""
        if any(stated.code in OMISSIONS for stated in self.envelope.limitations):
            yield from (row for row in self.limitations() if row.code in OMISSIONS)

    def _whole(self, member: Member) -> bytes:
        limits.require(member.size, limits.DOCUMENT_BYTES, f"The size of {member.path}")
        return self.read(member.path)

    def _packaging(self, path: str, name: str) -> Json:
        data = self._whole(self.member(path))
        if not self.envelope.profile.shape(name).fullmatch(data.decode("latin-1")):
            raise Code.BUNDLE_MALFORMED(f"{path} does not follow its packaging schema.")
        return strict_json.parse(data)

    def dictionary(self) -> Json:
        """`data/dictionary.json`: the schema of each contract, and every column of each projection."""
        return self._packaging(paths.DICTIONARY, "dictionary")

    def validation(self) -> Json:
        """`data/validation.json`: each check, as passed, failed or not run."""
        return self._packaging(paths.VALIDATION, "validation")

    def documents(self, contract: str | None = None, *, holding: Sequence[bytes] = (b"",)) -> Iterator[Document]:
        """The RAES documents, or those whose `schema_version` is `contract`, in files `holding` one of these texts.

        Asked for evidence records, it also gives those inside a trial's outcome, at that document's position.
        """
        wanted = {contract, _OUTCOME} if contract == paths.RECORD else {contract}
        for member, _ in self.bag.inventory.near(*(name or '"raes/' for name in wanted)):
            if member.role.startswith("raes/") and not wanted.isdisjoint((None, *member.contracts)):
                data = self._whole(member)
                if not any(text in data for text in holding):
                    continue
                for each in self._parse(member, data):
                    if contract in (None, each.contract):
                        yield each
                    elif each.contract in wanted:
                        nested = documents.records_in(each.contract, each.value)
                        yield from (Document(member, each.position, paths.RECORD, record) for record in nested)

    def _parse(self, member: Member, data: bytes) -> list[Document]:
        try:
            found = documents.raes_documents(strict_json.parse_lenient(data), self.envelope.profile.contracts)
        except strict_json.JsonError as error:
            raise Code.BUNDLE_MALFORMED(f"{member.path} {error}.") from None
        return [Document(member, int(at[0]) if at else None, contract, value) for at, contract, value in found]

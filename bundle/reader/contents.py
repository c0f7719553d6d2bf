"""Reading an open bundle by path: its inventory, files, rows and documents. `Bundle` adds lookup by name."""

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
    """One RAES document of a bundle.

    `member` is its file, `position` its index if that file is an array, `contract` its `schema_version`, and
    `value` its parsed JSON.
    """

    member: Member
    position: int | None
    contract: str
    value: Json


class Contents:
    """The part of `Bundle` that reads by path. Every byte is checked against the trusted root.

    Any method that reads raises `EvibagError` if the bytes were changed (`bundle.damaged`), are cut off
    (`bundle.truncated`) or break the format (`bundle.malformed`).
    """

    def __init__(self, bag: Bag, verified: Verified | None) -> None:
        self.bag = bag
        self.root, self.envelope = bag.head.root, bag.head.envelope
        self._verified = verified

    @cached_property
    def by_checksum(self) -> Mapping[str, Member | LimitationRow]:
        """A mapping from any checksum of a sealed file to its `Member`, or its `LimitationRow` if it was omitted."""
        return SealedFiles(self.bag.inventory, self.omitted)

    def files(self) -> Iterator[tuple[str, int]]:
        """Yield the (path, size) of every file in the bag, tag files included, in the archive's order."""
        return ((extent.path, extent.size) for extent in self.bag)

    def members(self, *roles: str) -> Iterator[Member]:
        """Yield the inventory's rows in path order: all, or only those with one of `roles`, such as "raes/run"."""
        rows = self.bag.inventory.scan(*(f'"role":"{role}"' for role in roles))
        return (member for member, _ in rows if not roles or member.role in roles)

    def member(self, path: str) -> Member:
        """Return the inventory's row for a path. Raises `EvibagError` (`bundle.no-such-member`) if it has none."""
        if placed := self.bag.inventory.get(path):
            return placed.member
        raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.")

    def stream(self, path: str) -> Iterator[bytes]:
        """Return the bytes of the file at a path in the bundle, as an iterator of chunks.

        Raises `EvibagError` (`bundle.no-such-member`) if there is no such file. If the file was changed, the iterator
        raises before its first chunk or, for a file over 8 MiB, before its last.
        """
        return self.bag.stream(path)

    def read(self, path: str) -> bytes:
        """Return all the bytes of the file at a path in the bundle. Raises as `stream` does."""
        return b"".join(self.stream(path))

    @cached_property
    def _runs(self) -> tuple[RunRow, ...]:
        if self._verified:
            return self._verified.runs
        return tuple(parse_runs(self._rows(paths.RUNS), self.envelope.profile)) if self.envelope.runs else ()

    def runs(self) -> tuple[RunRow, ...]:
        """Return a study's row for each expected run, sorted by label. A single run's bundle has none."""
        return self._runs

    def _rows(self, path: str) -> Iterator[bytes]:
        """Stream a JSON Lines file. A large one is checked in an earlier pass, so that no unchecked row is parsed."""
        if self.member(path).size > HELD_BYTES:
            deque(self.stream(path), 0)
        return self.stream(path)

    def limitations(self) -> Iterator[LimitationRow]:
        """Yield the rows of `data/limitations.jsonl`: each gap or fault that the bundle discloses."""
        return parse_limitations(self._rows(paths.LIMITATIONS), self.envelope.profile)

    def omitted(self) -> Iterator[LimitationRow]:
        """Yield the limitation row of each sealed file that was left out of this edition."""
        if any(stated.code in OMISSIONS for stated in self.envelope.limitations):
            yield from (row for row in self.limitations() if row.code in OMISSIONS)

    def _whole(self, member: Member) -> bytes:
        """Read a member that must be within the size limit of a document."""
        limits.require(member.size, limits.DOCUMENT_BYTES, f"The size of {member.path}")
        return self.read(member.path)

    def _packaging(self, path: str, name: str) -> Json:
        """Parse one of evibag's own JSON files, after checking it against the packaging schema `name`."""
        data = self._whole(self.member(path))
        if not self.envelope.profile.shape(name).fullmatch(data.decode("latin-1")):
            raise Code.BUNDLE_MALFORMED(f"{path} does not follow its packaging schema.")
        return strict_json.parse(data)

    def dictionary(self) -> Json:
        """Return `data/dictionary.json`, parsed: each contract's schema, and the columns of each projection."""
        return self._packaging(paths.DICTIONARY, "dictionary")

    def validation(self) -> Json:
        """Return `data/validation.json`, parsed: each check, as passed, failed or not run."""
        return self._packaging(paths.VALIDATION, "validation")

    def documents(self, contract: str | None = None, *, holding: Sequence[bytes] = (b"",)) -> Iterator[Document]:
        """Yield the RAES documents in path order: all, or only those whose `schema_version` is `contract`.

            for record in bundle.documents("experiment-evidence-record/v1"):
                print(record.value["evidence_record_id"])

        Asking for evidence records also yields those nested in a trial's outcome, with that document's position.
        To save parsing, `holding` skips the files that contain none of the given byte strings.
        """
        wanted = {contract, _OUTCOME} if contract == paths.RECORD else {contract}
        for member, _ in self.bag.inventory.scan(*(name or '"raes/' for name in wanted)):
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

"""Reading an open bundle by path: its inventory, files, rows and documents. `Bundle` adds lookup by name."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.archive import order, ustar
from evibag.bundle.archive.containers import changed
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.metadata.limitations import OMISSIONS
from evibag.bundle.metadata.rows import LimitationRow, Member, RunRow, parse_limitations, parse_runs
from evibag.bundle.profiles import limits
from evibag.bundle.reader.inventory import Inventory, Placed, SealedFiles, place
from evibag.bundle.reader.storage import Storage, Unpacked
from evibag.bundle.verifier.head import Head
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Blob, finish
from evibag.cas.base.errors import attempting, shown
from evibag.cas.base.strict_json import Json

HELD_BYTES = 8 << 20
"""A file of up to this size is checked against its digest before any of it is returned."""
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

    def __init__(self, head: Head, storage: Storage, verified: Verified | None) -> None:
        self.root, self.envelope = head.root, head.envelope
        self.attestation = head.attestation
        """The bytes of the bundle's DSSE attestation, or None if it is unsigned."""
        self._storage, self._verified = storage, verified
        # Finding the manifest's size takes a pass over the inventory. Only the tar's last files need it, so use 0.
        listed = Blob(self.envelope.inventory, self.envelope.inventory_size), Blob(self.envelope.manifest, 0)
        self._unsized_tag_files = order.TagFiles(head.attestation, head.data, *listed)
        self._head = place(self._unsized_tag_files.head(), 0)
        inventory = self._head[paths.INVENTORY]
        payload_start = inventory.start + ustar.entry_size(inventory.file.size)
        self.inventory = Inventory(self._checked(inventory), self.envelope, payload_start)

    @cached_property
    def _tag_files(self) -> order.TagFiles:
        return replace(self._unsized_tag_files, manifest=Blob(self.envelope.manifest, self.inventory.manifest_size()))

    @cached_property
    def _tail(self) -> dict[str, Placed[order.Entry]]:
        return place(self._tag_files.tail(), self.inventory.end)

    def _find(self, path: str) -> Placed[Member | order.Entry] | None:
        return self.inventory.get(path) or (self._tail if path in order.TAIL else self._head).get(path)

    def _require(self, path: str) -> Placed[Member | order.Entry]:
        if placed := self._find(path):
            return placed
        raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.", "`evibag ls` lists its files.")

    def _checked(self, placed: Placed[Member | order.Entry]) -> Iterator[bytes]:
        """Yield a file's bytes. All of a small file, and the last chunk of a large one, wait for the digest check."""
        file, hasher, held, count = placed.file, hashlib.sha256(), list[bytes](), 0
        with attempting("read the bundle"):
            for chunk in self._storage.read(file.path, placed.offset, file.size):
                hasher.update(chunk)
                count += len(chunk)
                if held and file.size > HELD_BYTES:
                    yield held.pop()
                held.append(bytes(chunk))
        if count < file.size:
            raise Code.BUNDLE_TRUNCATED(f"The bundle is cut off before the end of {file.path}.")
        if finish(hasher) != file.digest:
            raise changed(file.path)
        yield from held or (b"",)

    @cached_property
    def by_checksum(self) -> Mapping[str, Member | LimitationRow]:
        """A mapping from any checksum of a sealed file to its `Member`, or its `LimitationRow` if it was omitted."""
        return SealedFiles(self.inventory, self.omitted)

    def files(self) -> Iterator[tuple[str, int]]:
        """Yield the (path, size) of every file in the bag, tag files included, in the archive's order."""
        for files in (self._tag_files.head(), self.members(), self._tag_files.tail()):
            yield from ((file.path, file.size) for file in files)

    def members(self, *roles: str) -> Iterator[Member]:
        """Yield the inventory's rows in path order: all, or only those with one of `roles`, such as "raes/run"."""
        rows = self.inventory.scan(*(f'"role":"{role}"' for role in roles))
        return (member for member, _ in rows if not roles or member.role in roles)

    def member(self, path: str) -> Member:
        """Return the inventory's row for a path. Raises `EvibagError` (`bundle.no-such-member`) if it has none."""
        if placed := self.inventory.get(path):
            return placed.file
        raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.")

    def stream(self, path: str) -> Iterator[bytes]:
        """Return the bytes of the file at a path in the bundle, as an iterator of chunks.

        Raises `EvibagError` (`bundle.no-such-member`) if there is no such file. If the file was changed, the iterator
        raises before its first chunk or, for a file over 8 MiB, before its last.
        """
        return self._checked(self._require(path))

    def read(self, path: str) -> bytes:
        """Return all the bytes of the file at a path in the bundle. Raises as `stream` does."""
        return b"".join(self.stream(path))

    def read_bounded(self, member: Member, limit: int = limits.DOCUMENT_BYTES) -> bytes:
        """Return all the bytes of a member. Raises `EvibagError` if it is larger than `limit`, or as `stream` does."""
        limits.require(member.size, limit, f"The size of {member.path}")
        return self.read(member.path)

    def archive(self, attestation: bytes | None) -> Iterator[bytes]:
        """Yield the bundle as an uncompressed tar, with `attestation` (or none) in place of its own.

        Unlike other reads, these bytes are not all checked: verify the tar before relying on it.
        """
        tag_files, bag = replace(self._tag_files, attestation=attestation), self.envelope.profile.bag
        yield b"".join(ustar.entry(entry.path, entry.data, bag) for entry in tag_files.head() if entry.data)
        inventory = self._head[paths.INVENTORY]
        if isinstance(self._storage, Unpacked):
            files: list[Placed[Member | order.Entry]] = [inventory, *self.inventory.scan(), self._tail[paths.MANIFEST]]
            for placed in files:
                yield ustar.header(placed.file.path, placed.file.size, bag)
                yield from self._checked(placed)
                yield ustar.padding(placed.file.size)
        else:
            size = self._tail[paths.TAG_MANIFEST].start - inventory.start
            with attempting("read the bundle"):
                yield from map(bytes, self._storage.read("", inventory.start, size))
        yield ustar.entry(paths.TAG_MANIFEST, tag_files.tail()[-1].data or b"", bag) + ustar.END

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

    def _packaging(self, path: str, name: str) -> Json:
        """Parse one of evibag's own JSON files, after checking it against the packaging schema `name`."""
        data = self.read_bounded(self.member(path))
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
        for member, _ in self.inventory.scan(*(name or '"raes/' for name in wanted)):
            if member.role.startswith("raes/") and not wanted.isdisjoint((None, *member.contracts)):
                data = self.read_bounded(member)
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

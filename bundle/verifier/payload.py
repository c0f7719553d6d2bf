"""The pass over `data/`, as far as a run's bundle and a study share it. A member is parsed only once it is checked."""

from __future__ import annotations

import hashlib
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO

from evibag.bundle import paths
from evibag.bundle.archive.containers import Container, changed
from evibag.bundle.archive.order import manifest_line
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import LimitationRow, Member, parse_limitations
from evibag.bundle.profiles import limits
from evibag.bundle.verifier.declared_files import check_declared_files
from evibag.cas.base.digest import Chunk, algorithm_of, checksums_of, finish
from evibag.cas.base.errors import attempting
from evibag.cas.base.streams import CHUNK, file_chunks

_SPOOL_IN_MEMORY = 8 << 20


@contextmanager
def spooled(chunks: Iterable[Chunk], checksums: list[str], path: str) -> Iterator[IO[bytes]]:
    """A member that has been checked, and can be read again."""
    with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY) as spool:

        def kept() -> Iterator[Chunk]:
            for chunk in chunks:
                with attempting("write a temporary file"):
                    spool.write(chunk)
                yield chunk

        if checksums_of(kept(), map(algorithm_of, checksums)) != checksums:
            raise changed(path)
        spool.seek(0)
        yield spool


class Payload(ABC):
    def __init__(self, container: Container, envelope: Envelope) -> None:
        self.container = container
        self.envelope = envelope
        self.manifest_size = 0
        self.totals = ClassTotals()
        self.others: dict[str, Member] = {}
        """The members that are not a run's sealed files."""
        self.limitations = Counter[str]()
        self._dictionary = b""

    @abstractmethod
    def take(self, member: Member) -> None:
        """Check a member that is particular to this kind of bundle."""

    @abstractmethod
    def take_limitation(self, row: LimitationRow) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Make the checks that need every member."""

    def check(self, members: Iterable[Member]) -> None:
        envelope, manifest, count, late = self.envelope, hashlib.sha256(), 0, 0
        for count, member in enumerate(members, 1):
            if count > envelope.members:
                break
            manifest.update(line := manifest_line(member.digest, member.path))
            self.manifest_size += len(line)
            late += member.sealed_after_run
            if member.role in paths.SOURCE_ROLES:
                self.take(member)
            else:
                self._other(member)
        if (count, late, finish(manifest)) != (envelope.members, envelope.sealed_after_run, envelope.manifest):
            raise Code.BUNDLE_MALFORMED(f"{paths.INVENTORY} does not agree with {paths.ENVELOPE}.")
        check_declared_files(self.others, self._dictionary, envelope)
        if sorted(self.limitations.items()) != sorted((stated.code, stated.count) for stated in envelope.limitations):
            raise Code.BUNDLE_MALFORMED(f"{paths.LIMITATIONS} does not agree with {paths.ENVELOPE}.")
        self.finish()
        if self.totals.totals() != envelope.classes:
            raise Code.BUNDLE_MALFORMED(f"What ships of each class is not what {paths.ENVELOPE} says.")

    def _other(self, member: Member) -> None:
        self.others[member.path] = member
        if member.path == paths.LIMITATIONS:
            with self.spool(member) as spool:
                for row in parse_limitations(file_chunks(spool), self.envelope.profile):
                    self.limitations[row.code] += 1
                    self.take_limitation(row)
        elif member.path == paths.DICTIONARY:
            self._dictionary = self.read(member, limits.DOCUMENT_BYTES)
        else:
            self.take(member)

    def spool(self, member: Member) -> AbstractContextManager[IO[bytes]]:
        return spooled(self.container.stream(member.path, member.size), [member.digest, *member.checksums], member.path)

    @staticmethod
    def compare(member: Member, chunks: Iterable[Chunk]) -> None:
        expected = [member.digest, *member.checksums]
        if checksums_of(chunks, map(algorithm_of, expected)) != expected:
            raise changed(member.path)

    def read(self, member: Member, limit: int) -> bytes:
        if member.size > limit:
            limits.require(member.size, limit, f"The size of {member.path}")
        data = self.container.read(member.path, member.size)
        if member.checksums or hashlib.sha256(data).hexdigest() != member.digest[7:]:
            self.compare(member, (data,))
        return data

    def hash(self, member: Member) -> None:
        if member.size <= CHUNK:
            self.read(member, CHUNK)
        else:
            self.compare(member, self.container.stream(member.path, member.size))

"""The two forms that a bundle is read in: an archive or an unpacked folder.

An archive is never parsed. The verifier says which member comes next and how long it is, and the
bytes must be exactly that member's header, so links, aliases and odd names cannot be expressed.
"""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from copy import copy
from io import BytesIO
from itertools import accumulate, chain, product
from pathlib import Path
from typing import TypeVar

from evibag.bundle import paths
from evibag.bundle.archive import foreign_files, order, ustar, zstd
from evibag.bundle.archive.accidents import Accident
from evibag.bundle.archive.folder_check import Difference, ReceivedFolder, missing, refusal
from evibag.bundle.codes import Code
from evibag.bundle.metadata.rows import Member
from evibag.cas.base.digest import Blob, Chunk
from evibag.cas.base.errors import EvibagError
from evibag.cas.base.parallel import in_parallel, may_fork
from evibag.cas.base.streams import CHUNK, Cursor, Progress, ahead, passing_to, read_range, silent
from evibag.cas.base.tree import Tree

Part = TypeVar("Part")
Value = TypeVar("Value")

_TAIL = 1 << 16
"""The tag manifest lies within this many bytes of the end."""
_PADDING = 64 << 20
"""How far past the end of a bundle, or into another kind of file, a stream is read to explain the error."""


def changed(path: str, cause: Accident | None = None) -> EvibagError:
    """The error for a member whose bytes do not match its digest."""
    if cause:
        return Difference(f"{path} was changed", cause).error()
    return Code.BUNDLE_DAMAGED(f"{path} was changed: its bytes are not the ones that the bundle lists.")


class Container(ABC):
    """The files of a bundle, which the verifier asks for one by one, in the order of the archive."""

    bag: str | None = None
    """The top folder that the tar headers name. None for an unpacked bag."""

    @abstractmethod
    def last_bytes(self) -> bytes:
        """Return bytes that contain the tag manifest, or none if it is out of reach. This ends the reading."""

    @abstractmethod
    def size_of(self, path: str) -> int | None:
        """Return the size of `path` if it is the next member. The head needs this, since nothing declares its sizes."""

    @abstractmethod
    def stream(self, path: str, size: int) -> Iterator[Chunk]:
        """Yield the bytes of the next member, which must be `path` and exactly `size` bytes long."""

    @abstractmethod
    def finish(self) -> None:
        """Refuse any file or byte that the verifier has not asked for."""

    @abstractmethod
    def in_parts(
        self, check: Callable[[Container, Part], Value], parts: Sequence[tuple[Part, int]]
    ) -> Generator[Value, None, None]:
        """Call `check(container, part)` for each part of the next members, in parallel where possible.

        Each part comes with its length in the tar. The values, and the first error, come in the order of the parts.
        """

    def read(self, path: str, size: int) -> bytes:
        """Return all that `stream` would yield."""
        whole = BytesIO()  # It holds the bytes once, where joining would hold them twice.
        whole.writelines(self.stream(path, size))
        return whole.getvalue()

    def explain(self, failure: EvibagError, members: Iterable[Member]) -> EvibagError:
        """Return a fuller error than `failure`, if comparing every member with the inventory gives one."""
        return failure


def uncompressed(chunks: Iterable[bytes]) -> tuple[Iterator[bytes], bool]:
    """Return the tar's chunks, and whether they came from zstd."""
    rest, head = iter(chunks), b""
    while len(head) < len(zstd.MAGIC) and (chunk := next(rest, None)) is not None:
        head += chunk
    whole = chain((head,), rest)
    return (zstd.decompress(whole), True) if zstd.is_compressed(head) else (whole, False)


class Archive(Container):
    """An uncompressed tar, read from a stream of chunks."""

    skimmed_bytes = 4 << 30
    """How far a stream is read in search of the tag manifest, once the head has failed."""

    def __init__(
        self, tar: Iterable[bytes], extent: tuple[int, int, int] | None = None, progress: Progress = silent
    ) -> None:
        """Read the first header, and raise `EvibagError` if it is not a bundle's.

        If the tar is also in a file, `extent` gives its descriptor, offset and size, so that workers can read parts
        of it. `progress` is called as those parts are done.
        """
        self._extent = extent
        self._progress = progress
        self._cursor = Cursor(tar)
        self._peeked = self._cursor.take(ustar.BLOCK)
        for path, bag in product(order.HEAD[:2], paths.BAGS):
            if ustar.declared_size(self._peeked, path, bag) is not None:
                self.bag = self._bag = bag
                return
        diagnosis = foreign_files.diagnose(self._peeked + self._cursor.take(1 << 16))
        if not self._extent:
            # If these bytes came from a damaged zstd frame, reading on to its checksum raises that error instead.
            deque(self._cursor.pieces(_PADDING), 0)
        raise diagnosis

    def in_parts(
        self, check: Callable[[Container, Part], Value], parts: Sequence[tuple[Part, int]]
    ) -> Generator[Value, None, None]:
        if not self._extent or len(parts) < 2 or not may_fork():
            yield from (check(self, part) for part, _ in parts)
            return
        descriptor, offset, size = self._extent
        starts = list(accumulate((length for _, length in parts), initial=self._cursor.position))

        def between(start: int, end: int) -> Iterator[bytes]:
            return read_range(descriptor, offset + start, min(end, size) - start)

        def check_part(number: int) -> tuple[Value, int]:
            (part, length), start = parts[number], starts[number]
            chunks = between(start, start + length)
            # A part that is most of the bundle leaves a core free to read while this one hashes.
            with closing(ahead(chunks)) if length > size // 2 else nullcontext(chunks) as read:
                archive = self._reading(read, start)
                return check(archive, part), archive._cursor.position

        for next_start, (value, end) in zip(starts[1:], in_parallel(check_part, range(len(parts))), strict=True):
            self._progress("Verifying", end, size)
            yield value
            if end != next_start:
                raise Code.BUNDLE_MALFORMED(f"The members do not lie where {paths.INVENTORY} puts them.")
        self._cursor = Cursor(between(starts[-1], size), starts[-1])

    def _reading(self, chunks: Iterable[bytes], position: int) -> Archive:
        archive = copy(self)
        archive._cursor = Cursor(chunks, position)
        return archive

    def next_bytes(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes of the tar, headers and all, unchecked."""
        return map(bytes, self._cursor.pieces(size))

    def tapped(self, size: int, sink: Callable[[bytes], object]) -> Archive:
        """Return an archive of the members in the next `size` bytes. It passes those bytes to `sink` as it reads."""
        return self._reading(passing_to(self.next_bytes(size), sink), self._cursor.position)

    def last_bytes(self) -> bytes:
        if self._extent:
            descriptor, offset, size = self._extent
            return b"".join(read_range(descriptor, offset + max(size - _TAIL, 0), min(size, _TAIL)))
        tail = b""
        for piece in self._cursor.pieces(self.skimmed_bytes):
            tail = (tail + piece[-_TAIL:])[-_TAIL:]
        return b"" if self._cursor.take(1) else tail

    def size_of(self, path: str) -> int | None:
        self._peeked = self._peeked or self._take(ustar.BLOCK, f"before {path}")
        return ustar.declared_size(self._peeked, path, self._bag)

    def _cut(self, where: str) -> EvibagError:
        return Code.BUNDLE_TRUNCATED(f"The bundle is cut off {where}, after {self._cursor.position:,} bytes.")

    def _take(self, size: int, where: str) -> bytes:
        if len(data := self._cursor.take(size)) != size:
            raise self._cut(where)
        return data

    def _wrong_header(self, path: str, short: bool) -> EvibagError:
        if short:
            return self._cut(f"before {path}")
        return Code.BUNDLE_DAMAGED(f"The tar header of {path} is not the one that the inventory gives it.")

    def _wrong_padding(self, path: str, short: bool) -> EvibagError:
        return self._cut(f"in {path}") if short else Code.BUNDLE_DAMAGED(f"The padding after {path} was changed.")

    def read(self, path: str, size: int) -> bytes:
        if size > CHUNK or self._peeked:
            return super().read(path, size)
        end = ustar.BLOCK + size
        found = self._cursor.take(whole := end + -size % ustar.BLOCK)
        if not found.startswith(ustar.header(path, size, self._bag)):
            raise self._wrong_header(path, len(found) < ustar.BLOCK)
        if len(found) != whole or not ustar.END.startswith(found[end:]):
            raise self._wrong_padding(path, len(found) != whole)
        return found[ustar.BLOCK : end]

    def stream(self, path: str, size: int) -> Iterator[Chunk]:
        header, found, self._peeked = ustar.header(path, size, self._bag), self._peeked, b""
        if (found := found + self._cursor.take(len(header) - len(found))) != header:
            raise self._wrong_header(path, len(found) < len(header))
        end = self._cursor.position + size + -size % ustar.BLOCK
        yield from self._cursor.pieces(size)
        if self._cursor.take(-size % ustar.BLOCK) != ustar.padding(size) or self._cursor.position != end:
            raise self._wrong_padding(path, self._cursor.position != end)

    def finish(self) -> None:
        if self._take(len(ustar.END), "in its end marker") != ustar.END:
            raise Code.BUNDLE_DAMAGED(f"Something other than the end marker follows {paths.TAG_MANIFEST}.")
        end = self._cursor.position
        remedy = f"Cut them off the uncompressed tar, and verify that: head -c {end} BUNDLE > exact.tar"
        if any(bytes(piece).strip(b"\0") for piece in self._cursor.pieces(_PADDING)) or self._cursor.take(1):
            raise Code.BUNDLE_DAMAGED("Bytes follow the end of the bundle, which is intact up to there.", remedy)
        if zeros := self._cursor.position - end:
            raise Code.BUNDLE_PADDED(
                f"The bundle is intact, but {zeros:,} zero bytes were added after it, as tapes and dd do.",
                remedy,
            )


class Folder(Container):
    """An unpacked bag, or the folder that it was untarred in."""

    def __init__(self, tree: Tree, name: Path) -> None:
        self._tree = tree
        prefixes = [
            prefix for prefix in ("", *(f"{bag}/" for bag in paths.BAGS)) if tree.status(prefix + paths.ENVELOPE)
        ]
        if not prefixes:
            raise foreign_files.diagnose_folder(tree, name)
        self._prefix = prefixes[0]
        self._received = ReceivedFolder(tree, self._prefix)
        self._expected = {*order.HEAD, *order.TAIL}
        self.not_checked: tuple[str, ...] = ()
        """The additions that `finish` let pass."""

    def last_bytes(self) -> bytes:
        size = self.size_of(paths.TAG_MANIFEST)
        return self.read(paths.TAG_MANIFEST, size) if size and size < _TAIL else b""

    def size_of(self, path: str) -> int | None:
        status = self._tree.status(self._prefix + path)
        return status.st_size if status else None

    def stream(self, path: str, size: int) -> Iterator[Chunk]:
        self._expected.add(path)
        descriptor = self.open(path)
        try:
            if os.fstat(descriptor).st_size != size:
                raise changed(path, self._received.changed(path, self._listed_digest(path), size).accident)
            yield from read_range(descriptor, 0, size)
        finally:
            os.close(descriptor)

    def _listed_digest(self, path: str) -> str | None:
        """Look a file up in BagIt's manifests. They are not checked here, so this serves only to word an error."""
        opened = self._tree.open(self._prefix + (paths.MANIFEST if path.startswith("data/") else paths.TAG_MANIFEST))
        if opened is None:
            return None
        line = re.compile(rb"([0-9a-f]{64})  %b\s" % re.escape(path.encode()))
        with open(opened[0], "rb") as manifest:
            listed = next(filter(None, map(line.match, iter(lambda: manifest.readline(4096), b""))), None)
        return f"sha256:{listed[1].decode()}" if listed else None

    def in_parts(
        self, check: Callable[[Container, Part], Value], parts: Sequence[tuple[Part, int]]
    ) -> Generator[Value, None, None]:
        def check_part(part: Part) -> tuple[Value, set[str]]:
            folder = copy(self)
            folder._expected = set()
            return check(folder, part), folder._expected

        for value, read in in_parallel(check_part, [part for part, _ in parts]):
            self._expected |= read
            yield value

    def open(self, path: str) -> int:
        """Open a member, and return its descriptor, which the caller closes."""
        opened = self._tree.open(self._prefix + path)
        if opened is None:
            raise missing(self._tree, path, self._prefix).error()
        return opened[0]

    def finish(self) -> None:
        added, self.not_checked = self._received.additions(self._expected)
        if added:
            raise self._refusal(self._received.missing_and_added({}, added))

    def explain(self, failure: EvibagError, members: Iterable[Member]) -> EvibagError:
        files = {member.path: Blob(member.digest, member.size) for member in members}
        changes, absent = self._received.faults(files.items())
        if not changes and not absent:
            return failure
        added, _ = self._received.additions({*self._expected, *files})
        return self._refusal(changes + self._received.missing_and_added(absent, added))

    @staticmethod
    def _refusal(differences: list[Difference]) -> EvibagError:
        heading = "The folder differs from its inventory:"
        return refusal(heading, differences, "Remove what was added, or unpack the bundle again.")

"""The two forms that a bundle is read in: an archive, once and in order, or an unpacked folder.

An archive is never parsed. The verifier says which member comes next and how long it is, and the
bytes must be exactly that member's header, so links, aliases and odd names cannot be expressed.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain, product
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive import foreign_files, order, ustar, zstd
from evibag.bundle.codes import Code
from evibag.bundle.metadata.rows import Member
from evibag.bundle.profiles import limits
from evibag.cas.base.cursor import Cursor
from evibag.cas.base.digest import Chunk, digest_of_chunks
from evibag.cas.base.errors import EvibagError, first_few, shown
from evibag.cas.base.streams import read_chunks, read_range
from evibag.cas.base.tree import Tree

_TAIL = 1 << 16
_SKIMMED = 4 << 30
_PADDING = 64 << 20


def changed(path: str) -> EvibagError:
    return Code.BUNDLE_DAMAGED(f"{path} was changed: its bytes are not the ones that the bundle lists.")


class Container(ABC):
    bag: str | None = None
    """The folder that its members say they are in, if they say."""

    @abstractmethod
    def last_bytes(self) -> bytes:
        """The tag manifest, perhaps with other bytes around it; or nothing. No member can be read afterwards."""

    @abstractmethod
    def size_of(self, path: str) -> int | None:
        """The size of `path` if it is the next member, for those whose size nothing declares."""

    @abstractmethod
    def stream(self, path: str, size: int) -> Iterator[Chunk]:
        """The next member, which must be `path` and exactly `size` bytes long."""

    @abstractmethod
    def finish(self) -> None:
        """Refuse anything that was not asked for."""

    def read(self, path: str, size: int) -> bytes:
        return b"".join(self.stream(path, size))

    def explain(self, failure: EvibagError, members: Iterable[Member]) -> EvibagError:
        """Say more about a failure among the members, if more can be found out."""
        return failure


def uncompressed(chunks: Iterable[bytes]) -> tuple[Iterator[bytes], bool]:
    """Return the tar's chunks, and whether they came from zstd."""
    rest, head = iter(chunks), b""
    while len(head) < len(zstd.MAGIC) and (chunk := next(rest, None)) is not None:
        head += chunk
    whole = chain((head,), rest)
    return (zstd.decompress(whole), True) if zstd.is_compressed(head) else (whole, False)


class Archive(Container):
    def __init__(self, tar: Iterable[bytes], extent: tuple[int, int, int] | None = None) -> None:
        """`extent` is a descriptor, an offset and a size, if the tar can also be read there in any order."""
        self._cursor = Cursor(tar)
        self._extent = extent
        self._peeked = self._cursor.take(ustar.BLOCK)
        firsts = product(order.HEAD[:2], paths.BAGS)
        bags = [bag for path, bag in firsts if ustar.declared_size(self._peeked, path, bag) is not None]
        if not bags:
            raise foreign_files.diagnose(self._peeked + self._cursor.take(1 << 16))
        self.bag = self._bag = bags[0]

    def last_bytes(self) -> bytes:
        if self._extent:
            descriptor, offset, size = self._extent
            return b"".join(read_range(descriptor, offset + max(size - _TAIL, 0), min(size, _TAIL)))
        tail = b""
        for piece in self._cursor.pieces(_SKIMMED):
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

    def _padding(self, path: str, size: int, found: bytes, whole: bool) -> None:
        if not whole or len(found) < -size % ustar.BLOCK:
            raise self._cut(f"in {path}")
        if not ustar.END.startswith(found):
            raise Code.BUNDLE_DAMAGED(f"The padding after {path} was changed.")

    def read(self, path: str, size: int) -> bytes:
        header, found, self._peeked = ustar.header(path, size, self._bag), self._peeked, b""
        start, end = len(header), len(header) + size
        found += self._cursor.take(end + -size % ustar.BLOCK - len(found))
        if not found.startswith(header):
            raise self._wrong_header(path, len(found) < start)
        self._padding(path, size, found[end:], len(found) >= end)
        return found[start:end]

    def stream(self, path: str, size: int) -> Iterator[Chunk]:
        header, found, self._peeked = ustar.header(path, size, self._bag), self._peeked, b""
        if (found := found + self._cursor.take(len(header) - len(found))) != header:
            raise self._wrong_header(path, len(found) < len(header))
        end = self._cursor.position + size
        yield from self._cursor.pieces(size)
        whole = self._cursor.position == end
        self._padding(path, size, self._cursor.take(-size % ustar.BLOCK), whole)

    def finish(self) -> None:
        if self._take(len(ustar.END), "in its end marker") != ustar.END:
            raise Code.BUNDLE_DAMAGED(f"Something other than the end marker follows {paths.TAG_MANIFEST}.")
        end = self._cursor.position
        if any(bytes(piece).strip(b"\0") for piece in self._cursor.pieces(_PADDING)) or self._cursor.take(1):
            raise Code.BUNDLE_DAMAGED("Bytes follow the end of the bundle.")
        if zeros := self._cursor.position - end:
            raise Code.BUNDLE_PADDED(
                f"The bundle is intact, but {zeros:,} zero bytes were added after it, as tapes and dd do.",
                f"Cut them off the uncompressed tar, and verify that: head -c {end} BUNDLE > exact.tar",
            )


class Folder(Container):
    """An unpacked bag, or the folder that it was untarred in."""

    def __init__(self, tree: Tree, name: Path) -> None:
        self._tree = tree
        prefixes = [
            prefix for prefix in ("", *(f"{bag}/" for bag in paths.BAGS)) if tree.status(prefix + paths.ENVELOPE)
        ]
        if not prefixes:
            raise Code.NOT_A_BUNDLE(
                f"{shown(name)} holds no {paths.ENVELOPE}, so it is not an unpacked bundle.",
                "For a folder of bundles, give its files: FOLDER/*.",
            )
        self._prefix = prefixes[0]
        self._expected = {*order.HEAD, *order.TAIL}

    def last_bytes(self) -> bytes:
        return (
            self.read(paths.TAG_MANIFEST, size)
            if (size := self.size_of(paths.TAG_MANIFEST) or 0) < _TAIL and size
            else b""
        )

    def size_of(self, path: str) -> int | None:
        status = self._tree.status(self._prefix + path)
        return status.st_size if status else None

    def stream(self, path: str, size: int) -> Iterator[Chunk]:
        self._expected.add(path)
        descriptor = self.open(path)
        try:
            if os.fstat(descriptor).st_size != size:
                raise changed(path)
            yield from read_range(descriptor, 0, size)
        finally:
            os.close(descriptor)

    def open(self, path: str) -> int:
        """A member's descriptor, which the caller closes."""
        opened = self._tree.open(self._prefix + path)
        if opened is None:
            raise Code.BUNDLE_DAMAGED(f"{path} is missing.")
        return opened[0]

    def _added(self) -> list[str]:
        inside = (path.removeprefix(self._prefix) for path, _ in self._tree.walk() if path.startswith(self._prefix))
        return [f"{shown(path)} was added" for path in sorted(inside) if path not in self._expected]

    def finish(self) -> None:
        if added := self._added():
            raise self._differences(added)

    def explain(self, failure: EvibagError, members: Iterable[Member]) -> EvibagError:
        found = []
        for member in members:
            self._expected.add(member.path)
            opened = self._tree.open(self._prefix + member.path)
            if opened is None:
                found.append(f"{member.path} is missing")
                continue
            with open(opened[0], "rb") as file:
                if opened[1].st_size != member.size or digest_of_chunks(read_chunks(file.fileno())) != member.digest:
                    found.append(f"{member.path} was changed")
        return self._differences(found + self._added()) if found else failure

    @staticmethod
    def _differences(found: list[str]) -> EvibagError:
        return Code.BUNDLE_DAMAGED(
            "The folder differs from its inventory:\n  " + "\n  ".join(first_few(found)),
            "Remove what was added, or unpack the bundle again.",
        )


def read_tag_file(container: Container, path: str) -> bytes | None:
    """Read the attestation or the envelope, if it comes next."""
    size = container.size_of(path)
    if size is None:
        return None
    limits.require(size, limits.ENVELOPE_BYTES, f"The size of {path}")
    return container.read(path, size)

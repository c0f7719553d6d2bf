"""Putting the files that ship into the store: the small ones in packs, as the tar entries that they will be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing

from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import CHUNK, ahead
from evibag.cas.store import Store
from evibag.stages.values import ports
from evibag.stages.values.sealed import pack_of
from evibag.stages.values.task import Port
from evibag.stages.verify_seal.closure.intake import File, Intake
from evibag.stages.verify_seal.closure.tracing import Use


class Packing:
    """`shipped` is in the order of digests, which within one folder of the bundle is the order of paths."""

    def __init__(self, shipped: Iterable[tuple[File, Use]]) -> None:
        self._large: set[File] = set()
        folders: defaultdict[tuple[int, str], list[File]] = defaultdict(list)
        for file, use in shipped:
            if (pack := pack_of(file.size, use.is_document)) is None:
                self._large.add(file)
            else:
                folders[pack, paths.SOURCE_PATHS[use.role]].append(file)
        self._folders = dict(sorted(folders.items()))
        self._next, sizes = dict[tuple[int, str], int](), [0] * len(ports.PACKS)
        for (pack, path), files in self._folders.items():
            self._next[pack, path] = sizes[pack]
            sizes[pack] += sum([ustar.entry_size(file.size) for file in files])

    def place(self, size: int, role: str, is_document: bool) -> tuple[int, int | None]:
        """The pack and offset of each shipped file, when they are asked for in the same order."""
        if (pack := pack_of(size, is_document)) is None:
            return 0, None
        folder = pack, paths.SOURCE_PATHS[role]
        offset = self._next[folder] + ustar.BLOCK
        self._next[folder] += ustar.entry_size(size)
        return pack, offset

    def _pack(self, wanted: int, intake: Intake) -> Iterator[bytes]:
        entries, size = [], 0
        for (pack, path), files in self._folders.items():
            if pack != wanted:
                continue
            for file in files:
                entries.append(entry := ustar.entry(path % file.digest[7:], intake.whole(file)))
                size += len(entry)
                if size >= CHUNK:
                    yield b"".join(entries)
                    entries, size = [], 0
        yield b"".join([*entries, ustar.END])

    def store(self, intake: Intake, store: Store) -> Iterator[tuple[Port, Digest]]:
        intake.finish(self._large, store)
        for pack, port in enumerate(ports.PACKS):
            with closing(ahead(self._pack(pack, intake))) as chunks:
                digest = store.add(chunks).digest
            yield port, digest

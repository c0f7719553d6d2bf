"""The archive's layout. Members stay where they are in the store, so their bytes are written only twice."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cas.digest import Digest
from cas.store import Store
from cas.streams import read_range

LAYOUT = "layout.jsonl"


class Part(NamedTuple):
    digest: Digest
    offset: int
    size: int


def dump_layout(parts: Iterable[Part]) -> bytes:
    return "".join(json.dumps(part._asdict()) + "\n" for part in parts).encode()


def load_layout(data: bytes) -> list[Part]:
    return [Part(**json.loads(line)) for line in data.splitlines()]


def archive_chunks(store: Store, parts: Iterable[Part]) -> Iterator[bytes]:
    """The tar's bytes, unchecked: the caller passes them through the verifier, or compares their digest."""
    for digest, offset, size in parts:
        with store.open_unchecked(digest) as file:
            yield from read_range(file.fileno(), offset, size)

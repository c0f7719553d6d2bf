"""Telling from a file's bytes, without parsing them, whether it may be a document."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from evibag.bundle.evidence.documents import RAES_CONTRACTS
from evibag.bundle.paths import ROLE_OF_CONTRACT

HEAD = 64 << 10
_OVERLAP = 1024
JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]")
_VERSION = re.compile(rb'"schema_version"\s{0,200}:\s{0,200}("[^"]{1,600}")')


def contracts_named(data: bytes) -> list[str]:
    """Each `schema_version` in the bytes, at any depth, that is ours to read or is a later version of one."""
    found = []
    for quoted in _VERSION.findall(data):
        with suppress(ValueError):
            version = json.loads(quoted) if b"\\" in quoted else quoted[1:-1].decode()
            if version in RAES_CONTRACTS or version in ROLE_OF_CONTRACT or version.startswith("experiment-"):
                found.append(version)
    return found


def may_be_document(data: bytes) -> bool:
    return bool(JSON_START.match(data, 0, HEAD) and contracts_named(data))


class Sniffer:
    """The same question, for a file that arrives in chunks."""

    def __init__(self) -> None:
        self.head = b""
        self._tail = b""
        self._names_contract = False

    def update(self, chunk: bytes) -> None:
        if len(self.head) < HEAD:
            self.head += chunk[: HEAD - len(self.head)]
        if not self._names_contract and (JSON_START.match(self.head) or len(self.head) < HEAD):
            self._names_contract = bool(contracts_named(self._tail + chunk[:_OVERLAP]) or contracts_named(chunk))
            self._tail = (self._tail + chunk[-_OVERLAP:])[-_OVERLAP:]

    @property
    def may_be_document(self) -> bool:
        return self._names_contract and bool(JSON_START.match(self.head))

"""What can be told about a file from its name and from its bytes as they pass."""

from __future__ import annotations

import re

from stages.bundle.documents import RAES_CONTRACTS
from stages.bundle.paths import ROLE_OF_CONTRACT

_SNIFFED = 64 << 10
_OVERLAP = 256
_ENV_NAME = re.compile(r"(?:^|/)(?:\.env(?:\.[^/]*)?|\.envrc|[^/]+\.env)$", re.IGNORECASE)
_PRIVATE_KEY = re.compile(
    rb'(?:^[ \t]*(?:\xef\xbb\xbf)?|"private_key"\s*:\s*")-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY', re.MULTILINE
)
_OTHER_KEYS = (b"PuTTY-User-Key-File-", b"AGE-SECRET-KEY-")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]")
_VERSION = re.compile(rb'"schema_version"\s{0,64}:\s{0,64}"([a-z0-9./-]{1,96})"')


def is_secret(name: str, head: bytes) -> bool:
    """True for a `.env` file or a private key."""
    if "env" in name.lower() and _ENV_NAME.search(name):
        return True
    return head.startswith(_OTHER_KEYS) or (b"PRIVATE KEY" in head and bool(_PRIVATE_KEY.search(head, 0, _SNIFFED)))


def names_contract(data: bytes) -> bool:
    """True if the bytes hold a `schema_version` that is ours to read, or a later version of one."""
    for match in _VERSION.finditer(data):
        version = match[1].decode()
        if version in RAES_CONTRACTS or version in ROLE_OF_CONTRACT or version.startswith("experiment-"):
            return True
    return False


def may_be_document(data: bytes) -> bool:
    return bool(_JSON_START.match(data)) and names_contract(data)


class Sniffer:
    """The same two questions, for a file that arrives in chunks."""

    def __init__(self) -> None:
        self.head = b""
        self._tail = b""
        self._names_contract = False

    def update(self, chunk: bytes) -> None:
        if len(self.head) < _SNIFFED:
            self.head += chunk[: _SNIFFED - len(self.head)]
        if not self._names_contract and (_JSON_START.match(self.head) or len(self.head) < _SNIFFED):
            self._names_contract = names_contract(self._tail + chunk[:_OVERLAP]) or names_contract(chunk)
            self._tail = (self._tail + chunk[-_OVERLAP:])[-_OVERLAP:]

    @property
    def may_be_document(self) -> bool:
        return self._names_contract and bool(_JSON_START.match(self.head))

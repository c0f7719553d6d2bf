"""The files of a bag and their order in the archive. The writer, the verifier and the reader all go by this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle import paths
from evibag.cas.base.digest import Blob, Digest, digest_of

BAGIT_BYTES = b"BagIt-Version: 1.0\nTag-File-Character-Encoding: UTF-8\n"

# The tag files before the payload. Only the inventory's size is declared by another file.
HEAD = (paths.ATTESTATION, paths.BAGIT, paths.ENVELOPE, paths.INVENTORY)
TAIL = (paths.MANIFEST, paths.TAG_MANIFEST)


class Entry(NamedTuple):
    """A file in the archive."""

    path: str
    digest: Digest
    size: int
    data: bytes | None = None
    """Its bytes, for a tag file that follows from the others."""


def manifest_line(digest: str, path: str) -> bytes:
    """A file's line in a BagIt manifest."""
    return f"{digest[7:]}  {path}\n".encode()


def _entry_of(path: str, data: bytes) -> Entry:
    return Entry(path, digest_of(data), len(data), data)


@dataclass(frozen=True)
class TagFiles:
    """The files of a bag that lie outside `data/`. These four values determine all of them."""

    attestation: bytes | None
    envelope: bytes
    inventory: Blob
    manifest: Blob

    def head(self) -> list[Entry]:
        """The tag files before the payload."""
        held = zip(HEAD, (self.attestation, BAGIT_BYTES, self.envelope), strict=False)
        return [*(_entry_of(path, data) for path, data in held if data), Entry(HEAD[-1], *self.inventory)]

    def tail(self) -> list[Entry]:
        """The tag files after the payload: the manifest and the tag manifest."""
        manifest = Entry(TAIL[0], *self.manifest)
        lines = (manifest_line(entry.digest, entry.path) for entry in (*self.head(), manifest))
        return [manifest, _entry_of(TAIL[1], b"".join(lines))]

"""Writing a bundle: its bytes go to a private candidate, which is published once they have passed the verifier."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from evibag.bundle.archive.containers import Archive, uncompressed
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.create_once import Candidate, candidate_for
from evibag.cas.base.digest import Blob, finish
from evibag.cas.base.streams import ahead, passing_to


def write_bundle(chunks: Iterable[bytes], path: Path, trust: Trust) -> tuple[Blob, Verified]:
    """Publish a bundle at `path` if it verifies against `trust`. `chunks` are the file's bytes, compressed or not."""
    with candidate_for(path) as candidate:
        blob, verified = write_and_hash(chunks, candidate, lambda archive: verify_container(archive, trust))
        candidate.publish(blob.digest)
    assert verified
    return blob, verified


def write_and_hash(
    chunks: Iterable[bytes], candidate: Candidate, verify: Callable[[Archive], Verified] | None = None
) -> tuple[Blob, Verified | None]:
    """Write the chunks to `candidate`, and return their digest and size, and what `verify` returns for them.

    Writing, hashing and verifying each have a thread, and overlap, since each releases the GIL on large chunks.
    """
    hasher = hashlib.sha256()
    with (
        closing(ahead(passing_to(chunks, candidate.write))) as written,
        closing(ahead(passing_to(written, hasher.update))) as hashed,
    ):
        verified = verify(Archive(uncompressed(hashed)[0])) if verify else None
        deque(hashed, 0)
    return Blob(finish(hasher), candidate.size), verified

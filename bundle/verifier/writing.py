"""Writing a bundle: its bytes go to a private candidate, which is published once they have passed the verifier."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from evibag.bundle.archive.containers import Archive, uncompressed
from evibag.bundle.codes import Code
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.create_once import Candidate, candidate_for
from evibag.cas.base.digest import finish
from evibag.cas.base.errors import CasCode
from evibag.cas.base.streams import Progress, ahead, passing_to, read_chunks
from evibag.cas.objects import Blob

Value = TypeVar("Value")


def write_bundle(chunks: Iterable[bytes], path: Path, trust: Trust, *, tidy: bool = True) -> tuple[Blob, Verified]:
    """Publish `chunks`, a bundle as it is to be stored, if it verifies against `trust`."""
    with candidate_for(path, tidy=tidy) as candidate:
        blob, verified = _write(chunks, candidate, lambda tar: verify_container(Archive(uncompressed(tar)[0]), trust))
        candidate.publish(blob.digest)
    return blob, verified


def write_then_verify(chunks: Iterable[bytes], path: Path, trust: Trust, progress: Progress, *, tidy: bool) -> Blob:
    """The same, for a plain tar from the store. Reading it back costs a copy, and lets every core verify it."""
    with candidate_for(path, tidy=tidy) as candidate:
        blob, _ = _write(chunks, candidate, _drain)
        candidate.settle()
        with candidate.path.open("rb") as file:
            verify_container(Archive(read_chunks(file.fileno()), (file.fileno(), 0, blob.size), progress), trust)
        candidate.publish(blob.digest)
    return blob


def write_again(chunks: Iterable[bytes], path: Path, passed: Blob, *, tidy: bool = True) -> None:
    """Publish `chunks` if they hash to `passed`, a bundle that this same verifier has passed."""
    with candidate_for(path, tidy=tidy) as candidate:
        if _write(chunks, candidate, _drain)[0] != passed:
            raise Code.BUNDLE_DAMAGED(
                "The bundle's bytes are not the ones that were verified before.", CasCode.STORE_DAMAGED.remedy
            )
        candidate.publish(passed.digest)


def _drain(chunks: Iterable[bytes]) -> None:
    deque(chunks, 0)


def _write(
    chunks: Iterable[bytes], candidate: Candidate, consume: Callable[[Iterable[bytes]], Value]
) -> tuple[Blob, Value]:
    hasher = hashlib.sha256()
    # Writing, hashing and consuming each get a thread, and each releases the GIL on large chunks.
    with (
        closing(ahead(passing_to(chunks, candidate.write))) as written,
        closing(ahead(passing_to(written, hasher.update))) as hashed,
    ):
        outcome = consume(hashed)
    return Blob(finish(hasher), candidate.size), outcome

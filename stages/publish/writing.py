"""Writing a bundle: its bytes pass the verifier on their way to a private candidate, which is then published."""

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
from evibag.cas.base.create_once import candidate_for
from evibag.cas.base.digest import finish
from evibag.cas.base.errors import CasCode
from evibag.cas.base.streams import ahead, passing_to
from evibag.cas.objects import Blob

Value = TypeVar("Value")


def write_bundle(chunks: Iterable[bytes], path: Path, trust: Trust, *, tidy: bool = True) -> tuple[Blob, Verified]:
    """Publish `chunks`, a bundle as it is to be stored, if it verifies against `trust`."""
    return _write(chunks, path, tidy, lambda stream: verify_container(Archive(uncompressed(stream)[0]), trust), None)


def write_again(chunks: Iterable[bytes], path: Path, passed: Blob, *, tidy: bool = True) -> None:
    """Publish `chunks` if they hash to `passed`, a bundle that this same verifier has passed."""
    _write(chunks, path, tidy, lambda stream: deque(stream, 0), passed)


def _write(
    chunks: Iterable[bytes], path: Path, tidy: bool, consume: Callable[[Iterable[bytes]], Value], expected: Blob | None
) -> tuple[Blob, Value]:
    hasher = hashlib.sha256()
    with candidate_for(path, tidy=tidy) as candidate:
        # Writing, hashing and verifying each get a thread, and each releases the GIL on large chunks.
        with (
            closing(ahead(passing_to(chunks, candidate.write))) as written,
            closing(ahead(passing_to(written, hasher.update))) as hashed,
        ):
            outcome = consume(hashed)
        blob = Blob(finish(hasher), candidate.size)
        if expected not in (None, blob):
            raise Code.BUNDLE_DAMAGED(
                "The bundle's bytes are not the ones that were verified before.", CasCode.STORE_DAMAGED.remedy
            )
        candidate.publish(blob.digest)
    return blob, outcome

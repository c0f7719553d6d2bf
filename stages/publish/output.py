"""Writing a bundle: its bytes pass the verifier on their way to a private candidate, which is then published."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from cas.create_once import already_published, candidate_for, clear_litter
from cas.digest import finish
from cas.objects import Blob
from cas.streams import ahead, passing_to
from stages.bundle.codes import Code
from stages.bundle.containers import Archive, uncompressed
from stages.bundle.trust import Trust
from stages.bundle.verifier import Verified, verify_container

Value = TypeVar("Value")


def write_bundle(chunks: Iterable[bytes], path: Path, trust: Trust, *, tidy: bool = True) -> tuple[Blob, Verified]:
    """Publish `chunks`, a bundle as it is to be stored, if it verifies against `trust`."""
    return _write(chunks, path, tidy, lambda stream: verify_container(Archive(uncompressed(stream)[0]), trust), None)


def write_again(chunks: Iterable[bytes], path: Path, passed: Blob, *, tidy: bool = True) -> None:
    """Publish `chunks` if they hash to `passed`, a bundle that this same verifier has passed."""
    if not already_published(path, *passed):
        _write(chunks, path, tidy, lambda stream: deque(stream, 0), passed)
    elif tidy:
        clear_litter(path.parent)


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
            raise Code.BUNDLE_DAMAGED("The bundle's bytes are not the ones that were verified before.")
        candidate.publish(blob.digest)
    return blob, outcome

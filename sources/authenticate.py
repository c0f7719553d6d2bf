"""Authenticating a run's seal against the user's keys or pins. This happens on every export, whatever the store holds.

An attestation counts only if a trusted key signed it, and then a marker counts only if it is one of its subjects.

Finding an archive's marker can mean inflating gigabytes, so the store remembers which marker an unchanged archive
holds. That confers no trust: the remembered bytes are authenticated like any others.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Account
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import NAMES, is_marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.rules import Trust
from evibag.cas import results
from evibag.cas.base.arguments import read_bounded
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.tree import Tree
from evibag.cas.results import KeyParts, Result
from evibag.cas.store import open_store
from evibag.sources.codes import changed
from evibag.sources.run_archive import RunArchive
from evibag.sources.run_files import RunFiles, find_marker, read_small_file

_MARKERS = " or ".join(NAMES)


@dataclass(frozen=True)
class Seal:
    """An authenticated seal: the bytes of the marker and the attestation, and how they were authenticated."""

    account: Account
    marker: bytes | None
    attestation: bytes | None


def _attested_marker(files: RunFiles, subjects: Mapping[str, Digest]) -> tuple[str, bytes] | None:
    """Return the name and bytes of the marker among an attestation's subjects, after checking its digest."""
    for name in NAMES:
        if name not in subjects:
            continue
        known = None if isinstance(files, Tree) else files.known_marker
        data = known[1] if known and known[0] == name else read_small_file(files, name)
        if data is None:
            raise Code.SOURCE_ABSENT(f"{shown(name)} is sealed, but it is not in the run.")
        if digest_of(data) != subjects[name]:
            raise changed(name, subjects[name], data)
        if is_marker(name, data):
            return name, data
    return None


def _not_sealed_error(files: RunFiles, attestation_path: Path) -> EvibagError:
    """Return the error for a run in which no marker was found."""
    if attestation_path.exists():
        return Code.SEAL_ABSENT(f"The run has no sealed {_MARKERS}.", "It has an attestation: use --trust alone.")
    unknown = "".join(f" Its {name} is in no form that evibag reads." for name in NAMES if read_small_file(files, name))
    return Code.SEAL_ABSENT(f"The run has no marker ({_MARKERS}) and no attestation, so it is not sealed.{unknown}")


def authenticate(files: RunFiles, trust: Trust, attestation_path: Path) -> Seal:
    """Check a run's attestation against the trusted keys and its marker against the pins, whichever are given."""
    if trust.keys:
        if not attestation_path.exists():
            raise Code.TRUST_UNSIGNED(
                f"The run has no attestation: there is no {shown(attestation_path)}.",
                "Check the path. Sign a run, or a folder of runs, with `evibag seal RUN --key KEY`, "
                f"give --attestation FILE, or use --pin with the SHA-256 of its {_MARKERS}.",
            )
        attestation = read_bounded(attestation_path, limits.SEAL_BYTES)
        parsed = dsse.parse_attestation(attestation)
        signers = trust.check_signature(parsed, "The run's attestation")
        found = _attested_marker(files, parsed.subjects(dsse.RUN_PREDICATE))
    else:
        attestation, signers, found = None, (), find_marker(files)
    if found is None and (trust.pins or not trust.keys):
        raise _not_sealed_error(files, attestation_path)
    data = digest = None
    if found:
        name, data = found
        trust.check_pin(digest := digest_of(data), f"The digest of {name}")
    ways = tuple(way for way, given in (("attestation", trust.keys), ("pin", trust.pins)) if given)
    return Seal(Account(ways, signers, digest, digest_of(attestation) if attestation else None), data, attestation)


def _marker_key(archive: RunArchive) -> KeyParts:
    """Return the store key for an archive's marker. It covers the archive's size, times and inode."""
    return KeyParts("archive-marker", __name__, False, {"signature": archive.signature, "names": NAMES}, {}, {}, {})


def recall_marker(archive: RunArchive, root: Path) -> None:
    """Set `archive.known_marker` from the store at `root`. Any trouble with the store is only a miss."""
    if archive.signature and root.is_dir():
        with suppress(EvibagError), open_store(root) as store:
            if known := results.recall(store, _marker_key(archive).key):
                ((name, digest),) = known.outputs.items()
                archive.known_marker = name, store.read(digest)


def remember_marker(archive: RunArchive, seal: Seal, root: Path) -> None:
    """Record the archive's marker in the store at `root`, if an export has already stored those bytes."""
    digest = seal.account.marker
    if archive.signature and digest and not archive.known_marker:
        with suppress(EvibagError), open_store(root) as store:
            if store.touch(digest) and (found := find_marker(archive)) and found[1] == seal.marker:
                results.record(
                    store, Result(_marker_key(archive), {found[0]: digest}, [digest], seal.account.origin, 0.0)
                )

"""Telling a run from a bundle, opening a run's folder or archive, and finding its marker and its attestation.

Nothing here is authenticated.
"""

from __future__ import annotations

import os
import re
import stat
import zlib
from pathlib import Path
from tarfile import BLOCKSIZE

from evibag.bundle import paths
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import NAME, NAMES, is_marker
from evibag.cas.base.arguments import read_bounded
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import shown
from evibag.cas.base.tree import Tree
from evibag.sources.run_archive import RunArchive
from evibag.sources.source import ArchiveSource, FolderSource, RunSource
from evibag.sources.tar_reading import GZIP_MAGIC

RunFiles = Tree | RunArchive

ATTESTATION_SUFFIX = ".dsse.json"
_BUNDLE_HEADER = re.compile(rb"(?:\./|.{345})?evidence-(?:bundle|study)[/\0]", re.DOTALL)


def is_run_archive(path: Path) -> bool:
    """True for a tar or tar.gz that does not begin as a bundle does, and for a broken gzip file."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(1 << 17)
        if head.startswith(GZIP_MAGIC):
            inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
            head = inflater.decompress(head, BLOCKSIZE)
            if len(head) < BLOCKSIZE:
                return not inflater.eof or bool(inflater.unused_data)
    except zlib.error:
        return True
    except OSError:
        return False
    return head[257:262] == b"ustar" and not _BUNDLE_HEADER.match(head)


def open_run(path: Path) -> RunFiles:
    """Open a run's folder or archive, for use in a `with` block."""
    return RunArchive(path) if is_run_archive(path) else Tree(path)


def source_of(files: RunFiles) -> RunSource:
    """Wrap an open run as a `Source`, from which sealed files are read by name."""
    return FolderSource(files) if isinstance(files, Tree) else ArchiveSource(files)


def is_file(files: RunFiles, path: str) -> bool:
    """True if anything but a folder is at `path` in the run."""
    if isinstance(files, RunArchive):
        return path in files.members
    status = files.status(path)
    return status is not None and not stat.S_ISDIR(status.st_mode)


def read_small_file(files: RunFiles, path: str) -> bytes | None:
    """Read a whole marker, checksum list or other small file of the run. Return None if it is absent."""
    opened = source_of(files).open((path,), None)
    if opened is None:
        return None
    with opened:
        limits.require(opened.size, limits.SEAL_BYTES, f"The size of {shown(path)}")
        return b"".join(opened.chunks)


def find_marker(files: RunFiles) -> tuple[str, bytes] | None:
    """Return the name and bytes of the run's marker, unparsed, or None if it has none."""
    if isinstance(files, RunArchive) and files.known_marker:
        return files.known_marker
    for name in NAMES:
        if (data := read_small_file(files, name)) is not None and is_marker(name, data):
            return name, data
    return None


def attestation_beside(run: Path) -> Path:
    """Return the path `RUN.dsse.json`. A folder that is named by `.` or by a link goes by its real name."""
    if run.name in ("", "..") or (os.path.islink(run) and os.path.isdir(run)):
        real = os.path.realpath(run) + ATTESTATION_SUFFIX
        return Path(real if run.is_absolute() else os.path.relpath(real))
    return Path(f"{run}{ATTESTATION_SUFFIX}")


def read_marker(files: RunFiles) -> bytes | None:
    """Return the bytes of the run's marker, or None if it has none."""
    found = find_marker(files)
    return found and found[1]


def is_bundle(path: Path) -> bool:
    """True if `path` is to be read as a bundle: an unpacked bundle, or any file that is not a run's archive."""
    if not path.is_dir():
        return not is_run_archive(path)
    if os.path.lexists(path / NAME) or attestation_beside(path).exists():
        return False  # A sealed run is a run, even if it holds a bundle.
    bags = (path, *(path / name for name in paths.BAGS))
    return any((bag / paths.ENVELOPE).exists() and (bag / paths.BAGIT).exists() for bag in bags)


def seal_digests(path: Path) -> list[Digest]:
    """Return the digests of a run's marker and of the attestation beside it, for those that it has."""
    with open_run(path) as files:
        seals = [read_marker(files)]
    if (attestation := attestation_beside(path)).exists():
        seals.append(read_bounded(attestation, limits.SEAL_BYTES))
    return [digest_of(data) for data in seals if data is not None]

"""Checking a run's files against the markers and `checksums.sha256` files that its producer left anywhere in it."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping

from evibag.bundle.codes import Code, SealCode
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.seals import checksums
from evibag.bundle.seals.marker import NAMES, Listing, is_marker, parse_marker
from evibag.cas.base.digest import Digest, algorithm_of, checksums_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.tree import is_relative_path
from evibag.sources.codes import EXPLAINED_UP_TO, accident
from evibag.sources.run_files import RunFiles, is_file, read_list, source_of


def contradicted(title: str, path: str, how: str, hint: str | None = None) -> EvibagError:
    """Return the error for a file at `path` that is not as the list at `title` describes it."""
    return SealCode.CONTRADICTED(f"{shown(path)} contradicts {shown(title)}: it {how}.", hint)


def check_listed(files: RunFiles, listings: Iterable[Listing], title: str) -> None:
    """Hash each listed file, and refuse one that is missing or differs. `title` names the list in errors."""
    source = source_of(files)
    for path, checksum, size, _ in listings:
        assert checksum
        opened = source.open((path,), checksum)
        if opened is None:
            raise contradicted(title, path, "is listed there, but is missing")
        with opened:
            data = b"".join(opened.chunks) if opened.size <= EXPLAINED_UP_TO else None
            found = checksums_of(opened.chunks if data is None else (data,), (algorithm_of(checksum),))
        if found != [checksum] or size not in (None, opened.size):
            cause, hint = accident(checksum, data) or (None, None)
            raise contradicted(title, path, "has other content" + (f", since {cause}" if cause else ""), hint)


def _folders_above(paths: Iterable[str]) -> list[str]:
    """Return every folder that holds one of `paths`, at any depth. The run's own folder is the empty string."""
    folders = {""}
    for path in paths:
        while (path := posixpath.dirname(path)) not in folders:
            folders.add(path)
    return sorted(folders)


def _relative_to_list(files: RunFiles, folder: str, listings: list[Listing]) -> list[Listing]:
    """Strip leading folders from the listed paths until one names a file in the list's own folder.

    `sha256sum` may have been run from a folder above the list, and then every path begins with the way down.
    """
    shared = posixpath.commonprefix([listing.path for listing in listings]).split("/")[:-1]
    for steps in range(len(shared[:64]) + 1):
        shortened = [item._replace(path=item.path.split("/", steps)[steps]) for item in listings]
        if any(is_relative_path(item.path) and is_file(files, posixpath.join(folder, item.path)) for item in shortened):
            return shortened
    return listings


def _entries(files: RunFiles, path: str, data: bytes) -> Iterator[Listing]:
    """Parse the list at `path`, and yield its entries with paths from the top of the run."""
    folder, name = posixpath.split(path)
    if name == checksums.NAME:
        listings = _relative_to_list(files, folder, checksums.parse_checksums(data, path))
    else:
        listings = parse_marker(data, path).inventory if is_marker(name, data) else []
    for listing in listings:
        listed = posixpath.normpath(posixpath.join(folder, listing.path))
        # `sha256sum * > checksums.sha256` lists the file that it is still writing.
        if listed != path:
            yield listing._replace(path=listed)


def check_lists(files: RunFiles, signed: Mapping[str, tuple[Digest, int]], exempt: Collection[str]) -> list[str]:
    """Check each list in a folder above a file to be signed, except those `exempt`.

    `signed` has the digest and size of the files to be signed, so only a list's other files are read.
    Returns the paths of the lists that checked nothing, because they are empty or in an unknown form.
    """
    unknown = []
    candidates = (
        posixpath.join(folder, name) for folder in _folders_above(signed) for name in (*NAMES, checksums.NAME)
    )
    for path in candidates:
        if path in exempt or (data := read_list(files, path)) is None:
            continue
        try:
            entries = [item for item in _entries(files, path, data) if item.path in signed or not tool_of(item.path)]
        except EvibagError as error:
            if error.code != SealCode.UNKNOWN_FORM.code:
                raise
            unknown.append(path)
            continue
        if not data.strip() and path.endswith(checksums.NAME):
            unknown.append(path)
        if outside := [item.path for item in entries if not is_relative_path(item.path)]:
            raise Code.SOURCE_NAME(f"{shown(path)} lists {shown(outside[0])}, which is no plain path inside the run.")
        check_listed(files, (item for item in entries if not _agrees(item, signed.get(item.path))), path)
    return unknown


def _agrees(listing: Listing, known: tuple[Digest, int] | None) -> bool:
    """True if a list's entry matches the digest and size that are already known for its file."""
    return known is not None and listing.checksum == known[0] and listing.size in (None, known[1])

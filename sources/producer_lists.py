"""Checking a run's files against the lists that its producer left anywhere in it."""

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
    return SealCode.CONTRADICTED(f"{shown(path)} contradicts {shown(title)}: it {how}.", hint)


def check_listed(files: RunFiles, listings: Iterable[Listing], title: str) -> None:
    """Hash each file that the list at `title` names."""
    source = source_of(files)
    for path, checksum, size, _ in listings:
        assert checksum
        opened = source.open((path,), checksum)
        if opened is None:
            raise contradicted(title, path, "is listed there, but is missing")
        try:
            data = b"".join(opened.chunks) if opened.size <= EXPLAINED_UP_TO else None
            found = checksums_of(opened.chunks if data is None else (data,), (algorithm_of(checksum),))
        finally:
            opened.close(None)
        if found != [checksum] or size not in (None, opened.size):
            cause, hint = accident(checksum, data) or (None, None)
            raise contradicted(title, path, "has other content" + (f", since {cause}" if cause else ""), hint)


def _folders_of(paths: Iterable[str]) -> list[str]:
    folders = {""}
    for path in paths:
        while (path := posixpath.dirname(path)) not in folders:
            folders.add(path)
    return sorted(folders)


def _from_its_folder(files: RunFiles, folder: str, listings: list[Listing]) -> list[Listing]:
    """`sha256sum` may have been run from a folder above the list, and then every path begins with the way down."""
    shared = posixpath.commonprefix([listing.path for listing in listings]).split("/")[:-1]
    for steps in range(len(shared[:64]) + 1):
        shortened = [item._replace(path=item.path.split("/", steps)[steps]) for item in listings]
        if any(is_relative_path(item.path) and is_file(files, posixpath.join(folder, item.path)) for item in shortened):
            return shortened
    return listings


def _entries(files: RunFiles, path: str, data: bytes) -> Iterator[Listing]:
    folder, name = posixpath.split(path)
    if name == checksums.NAME:
        listings = _from_its_folder(files, folder, checksums.parse_checksums(data, path))
    else:
        listings = parse_marker(data, path).inventory if is_marker(name, data) else []
    for listing in listings:
        listed = posixpath.normpath(posixpath.join(folder, listing.path))
        # `sha256sum * > checksums.sha256` lists the file that it is still writing.
        if listed != path:
            yield listing._replace(path=listed)


def check_lists(files: RunFiles, signed: Mapping[str, tuple[Digest, int]], exempt: Collection[str]) -> list[str]:
    """Check every list, but those `exempt`, that lies above a file to be signed. Return any that is empty or unknown.

    `signed` has the digest and size of those files, so only the others that a list names are read.
    """
    unknown = []
    candidates = (posixpath.join(folder, name) for folder in _folders_of(signed) for name in (*NAMES, checksums.NAME))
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
    return known is not None and listing.checksum == known[0] and listing.size in (None, known[1])

"""Checking files against the lists that their producer left: markers, and `checksums.sha256` files.

A container is a folder whose marker lists several runs and has no run record of its own, as the adapters' studies do.
It may list each run's marker, each run's files, or both. The container's other files are hashed here. A run's files
are only compared with the run's own marker, since the export of that run hashes them.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from evibag.bundle.archive.accidents import EXPLAINED_UP_TO, accident
from evibag.bundle.codes import Code, SealCode
from evibag.bundle.evidence.documents import run_records
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.seals import checksums
from evibag.bundle.seals.marker import NAME, NAMES, Listing, Marker, folder_of_marker, is_marker, parse_marker
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest, algorithm_of, checksums_of, digest_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.strict_json import Json
from evibag.cas.base.tree import Tree, is_relative_path
from evibag.sources.codes import SourceCode
from evibag.sources.run_files import RunFiles, find_marker, is_file, read_small_file, source_of


def _contradicted(title: str, path: str, how: str, hint: str | None = None) -> EvibagError:
    """Return the error for a file at `path` that is not as the list at `title` describes it."""
    return SealCode.CONTRADICTED(f"{shown(path)} contradicts {shown(title)}: it {how}.", hint)


def _check_listed(files: RunFiles, listings: Iterable[Listing], title: str) -> None:
    """Hash each listed file, and refuse one that is missing or differs. `title` names the list in errors."""
    source = source_of(files)
    for path, checksum, size, _ in listings:
        assert checksum
        opened = source.open((path,), checksum)
        if opened is None:
            raise _contradicted(title, path, "is listed there, but is missing")
        with opened:
            data = b"".join(opened.chunks) if opened.size <= EXPLAINED_UP_TO else None
            found = checksums_of(opened.chunks if data is None else (data,), (algorithm_of(checksum),))
        if found != [checksum] or size not in (None, opened.size):
            cause, hint = accident(checksum, data) or (None, None)
            raise _contradicted(title, path, "has other content" + (f", since {cause}" if cause else ""), hint)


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
    folders = {above for folder in {"", *map(posixpath.dirname, signed)} for above in _folders_above(f"{folder}/")}
    for path in (posixpath.join(folder, name) for folder in sorted(folders) for name in (*NAMES, checksums.NAME)):
        if path in exempt or (data := read_small_file(files, path)) is None:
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
        _check_listed(files, (item for item in entries if not _agrees(item, signed.get(item.path))), path)
    return unknown


def _agrees(listing: Listing, known: tuple[Digest, int] | None) -> bool:
    """True if a list's entry matches the digest and size that are already known for its file."""
    return known is not None and listing.checksum == known[0] and listing.size in (None, known[1])


_BACKEND_RECORD = "aptl.run-record/v2"
_RECORD_BYTES = 16 << 20
RECORDS = ("manifest.json", "run.json")


def run_ids_in(path: Path) -> list[Json]:
    """Return the run ID of each run record, RAES's or the backend's, in a file. Other files give an empty list."""
    with suppress(OSError, strict_json.JsonError):
        if path.is_file() and path.stat().st_size <= _RECORD_BYTES:
            data = path.read_bytes()
            value = strict_json.parse_lenient(data)
            if type(value) is dict and value.get("schema_version") == _BACKEND_RECORD:
                return [value.get("run_id")]
            return [record.run_id for record in run_records(digest_of(data), value)]
    return []


def claimed_run_id(folder: Path) -> str | None:
    """Return the run ID in a folder's marker or run record, unauthenticated, to name a run that cannot be used."""
    names = [name for record in RECORDS for name in run_ids_in(folder / record)]
    with suppress(EvibagError, OSError):
        if found := marker_in(folder):
            names.insert(0, parse_marker(found[1]).run_id)
    return next((name for name in names if type(name) is str and name.isprintable() and len(name) <= 256), None)


def marker_in(folder: Path) -> tuple[str, bytes] | None:
    """Return the name and bytes of a folder's marker. A link to one counts here, though an export refuses it."""
    if not any(os.path.lexists(folder / name) for name in NAMES):
        return None
    with Tree(folder, links=True) as tree:
        return find_marker(tree)


@dataclass(frozen=True)
class Container:
    """A container's marker, with its entries split into the container's `own` files and those of each run."""

    folder: Path
    marker_path: str
    digest: Digest
    own: list[Listing]
    runs: dict[str, list[Listing]]
    """The entries under each run's folder, with paths relative to that folder."""

    def check_own_files(self) -> None:
        """Hash the listed files that belong to no run, and refuse one that is missing or differs."""
        with Tree(self.folder) as tree:
            _check_listed(tree, self.own, self.marker_path)

    def check_run(self, run: str) -> Digest | None:
        """Refuse a run that is absent or is not as listed. Return its marker's digest if the container lists that."""
        folder, listed = self.folder / run, {listing.path: listing for listing in self.runs[run]}
        found = marker_in(folder)
        if found is None:
            what = "has lost its marker" if folder.is_dir() else "is not there"
            raise Code.SOURCE_ABSENT(f"{shown(self.marker_path)} lists the run {shown(run)}, which {what}.")
        name, data = found
        own = {listing.path: listing for listing in parse_marker(data, f"{run}/{name}").inventory}
        for path in sorted(own.keys() & listed.keys()):
            if own[path][:3] != listed[path][:3]:
                raise SealCode.CONTRADICTED(
                    f"{shown(self.marker_path)} and the run's own {name} give {shown(path)} different content."
                )
        # If the container does not list the run's marker, it must list every file in that marker, except other markers.
        unlisted = [path for path in own if path not in listed and path.rpartition("/")[2] not in NAMES]
        if unlisted and name not in listed:
            how = "is not listed there, but is in the run's marker"
            raise _contradicted(self.marker_path, f"{run}/{unlisted[0]}", how)
        with Tree(self.folder) as tree:
            rest = [item._replace(path=f"{run}/{path}") for path, item in listed.items() if path not in own]
            _check_listed(tree, rest, self.marker_path)
        digest = digest_of(data)
        return digest if name in listed and listed[name].checksum == digest else None


def _folders_above(path: str) -> Iterator[str]:
    """Yield `a` and then `a/b` for the path `a/b/c`."""
    return (path[: match.start()] for match in re.finditer("/", path))


def container_of(folder: Path, data: bytes, marker: Marker) -> Container | None:
    """Return the container that `marker`, parsed from `data`, describes. Return None if it is one run's marker."""
    if marker.run_record:
        return None
    steps = [listing.path.rpartition("/") for listing in marker.inventory]
    listed = {above for above, _, last in steps if above and last in NAMES}
    named = {above for above, _, last in steps if last == NAME}

    @cache
    def is_marked(above: str) -> bool:
        """True if the subfolder has a marker, or should have one by the container's list."""
        if above in named or (above in listed and not any(os.path.lexists(folder / above / name) for name in NAMES)):
            return True
        try:
            return marker_in(folder / above) is not None
        except EvibagError:
            return True

    # The path of an adapter's run record shows which folder is a run, even if the run's marker is lost.
    lost = {above for listing in marker.inventory if (above := folder_of_marker(listing.path))}
    own, runs = [], defaultdict(list)
    for listing in marker.inventory:
        run = next((above for above in _folders_above(listing.path) if above in lost or is_marked(above)), None)
        if run is None:
            own.append(listing)
        else:
            runs[run].append(listing._replace(path=listing.path[len(run) + 1 :]))
    if not any(map(is_marked, runs)):
        return None
    if any(listing.path.endswith(".json") and run_ids_in(folder / listing.path) for listing in own):
        return None
    return Container(folder, str(folder / marker.name), digest_of(data), own, dict(runs))


def refuse_container(folder: Path, data: bytes) -> None:
    """Refuse a container given as one run: its bundle would hold the runs' markers and none of their evidence."""
    # A marker that names its run is no container, and a warm export need not parse it.
    if b'"run_record_digest"' not in data and container_of(folder, data, parse_marker(data)):
        raise SourceCode.SEVERAL_RUNS(
            f"The marker of {shown(folder)} lists other runs, and none of its own.",
            "Use `export_many`, `seal_many` or `study`, which find the runs in it.",
        )

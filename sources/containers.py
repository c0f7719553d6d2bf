"""Containers: folders whose marker lists several runs and has no run record of its own, as the adapters' studies do.

A container's marker may list each run's marker, each run's files, or both. The container's other files are hashed
here. A run's files are only compared with the run's own marker, since the export of that run hashes them.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from evibag.bundle.codes import Code, SealCode
from evibag.bundle.evidence.documents import run_records
from evibag.bundle.seals.marker import NAME, NAMES, Listing, Marker, folder_of_marker, parse_marker
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.strict_json import Json
from evibag.cas.base.tree import Tree
from evibag.sources.codes import SourceCode
from evibag.sources.producer_lists import check_listed, contradicted
from evibag.sources.run_files import find_marker

_BACKEND_RECORD = "aptl.run-record/v2"
_RECORD_BYTES = 16 << 20
RECORDS = ("manifest.json", "run.json")


def _ids_in_run_record(path: Path) -> list[Json]:
    """Return the run ID of each run record in a JSON file. Any other file gives an empty list."""
    with suppress(OSError, strict_json.JsonError):
        if path.is_file() and path.stat().st_size <= _RECORD_BYTES:
            data = path.read_bytes()
            value = strict_json.parse_lenient(data)
            if type(value) is dict and value.get("schema_version") == _BACKEND_RECORD:
                return [value.get("run_id")]
            return [record.run_id for record in run_records(digest_of(data), value)]
    return []


def holds_a_run_record(path: Path) -> bool:
    """True if the file holds a RAES run record or the backend's own."""
    return bool(_ids_in_run_record(path))


def claimed_run_id(folder: Path) -> str | None:
    """Return the run ID in a folder's marker or run record, unauthenticated, to name a run that cannot be used."""
    names = [name for record in RECORDS for name in _ids_in_run_record(folder / record)]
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
    name: str
    digest: Digest
    own: list[Listing]
    runs: dict[str, list[Listing]]
    """The entries under each run's folder, with paths relative to that folder."""

    @property
    def _title(self) -> str:
        return str(self.folder / self.name)

    def check_own_files(self) -> None:
        """Hash the listed files that belong to no run, and refuse one that is missing or differs."""
        with Tree(self.folder) as tree:
            check_listed(tree, self.own, self._title)

    def check_run(self, run: str) -> Digest | None:
        """Refuse a run that is absent or is not as listed. Return its marker's digest if the container lists that."""
        folder, listed = self.folder / run, {listing.path: listing for listing in self.runs[run]}
        found = marker_in(folder)
        if found is None:
            what = "has lost its marker" if folder.is_dir() else "is not there"
            raise Code.SOURCE_ABSENT(f"{shown(self._title)} lists the run {shown(run)}, which {what}.")
        name, data = found
        own = {listing.path: listing for listing in parse_marker(data, f"{run}/{name}").inventory}
        for path in sorted(own.keys() & listed.keys()):
            if own[path][:3] != listed[path][:3]:
                raise SealCode.CONTRADICTED(
                    f"{shown(self._title)} and the run's own {name} give {shown(path)} different content."
                )
        # A container that lists a run's files in place of its marker leaves out markers, and nothing else.
        unlisted = [path for path in own if path not in listed and path.rpartition("/")[2] not in NAMES]
        if unlisted and name not in listed:
            raise contradicted(self._title, f"{run}/{unlisted[0]}", "is not listed there, but is in the run's marker")
        with Tree(self.folder) as tree:
            rest = [item._replace(path=f"{run}/{path}") for path, item in listed.items() if path not in own]
            check_listed(tree, rest, self._title)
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
    if any(listing.path.endswith(".json") and holds_a_run_record(folder / listing.path) for listing in own):
        return None
    return Container(folder, marker.name, digest_of(data), own, dict(runs))


def refuse_container(folder: Path, data: bytes) -> None:
    """Refuse a container given as one run: its bundle would hold the runs' markers and none of their evidence."""
    # A marker that names its run is no container, and a warm export need not parse it.
    if b'"run_record_digest"' not in data and container_of(folder, data, parse_marker(data)):
        raise SourceCode.SEVERAL_RUNS(
            f"The marker of {shown(folder)} lists other runs, and none of its own.",
            "Use `export_many`, `seal_many` or `study`, which find the runs in it.",
        )

"""A container: a marker that lists other runs and none of its own, as the adapters' studies have.

It may list each run's marker, each run's files, or both. Its other files are hashed here. A run's files are only
compared with the run's own marker, since the export of that run hashes them.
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

from evibag.bundle.codes import Code
from evibag.bundle.evidence.run_records import run_records
from evibag.bundle.seals.codes import SealCode
from evibag.bundle.seals.marker import NAME, NAMES, Listing, Marker, parse_marker
from evibag.cas.base import strict_json
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.tree import Tree
from evibag.stages.verify_seal.producer_lists import check_listed, contradicted
from evibag.stages.verify_seal.run_files import find_marker

# The adapters keep a run's record two folders below its marker, which shows where a lost marker was.
_RUN_RECORD = re.compile(r"(.+)/runs/[^/]+/run\.json")
_BACKEND_RECORD = "aptl.run-record/v2"
_RECORD_BYTES = 16 << 20


def holds_a_run_record(path: Path) -> bool:
    with suppress(OSError, strict_json.JsonError):
        if path.is_file() and path.stat().st_size <= _RECORD_BYTES:
            data = path.read_bytes()
            value = strict_json.parse_lenient(data)
            is_backends = type(value) is dict and value.get("schema_version") == _BACKEND_RECORD
            return is_backends or bool(run_records(digest_of(data), value))
    return False


def marker_in(folder: Path) -> tuple[str, bytes] | None:
    """A folder's marker, even behind a link. Its export judges that; here it only shows what the folder is."""
    if not any(os.path.lexists(folder / name) for name in NAMES):
        return None
    with Tree(folder, links=True) as tree:
        return find_marker(tree)


@dataclass(frozen=True)
class Container:
    folder: Path
    name: str
    digest: Digest
    own: list[Listing]
    runs: dict[str, list[Listing]]
    """What it lists in each run's folder, by paths from there."""

    @property
    def _title(self) -> str:
        return str(self.folder / self.name)

    def check_own_files(self) -> None:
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
        return digest if name in listed and listed[name].checksum == (digest := digest_of(data)) else None


def _folders_above(path: str) -> Iterator[str]:
    """From the outermost inwards."""
    return (path[: match.start()] for match in re.finditer("/", path))


def container_of(folder: Path, data: bytes, marker: Marker) -> Container | None:
    if marker.run_record:
        return None
    steps = [listing.path.rpartition("/") for listing in marker.inventory]
    listed = {above for above, _, last in steps if above and last in NAMES}
    named = {above for above, _, last in steps if last == NAME}

    @cache
    def is_marked(above: str) -> bool:
        if above in named or (above in listed and not any(os.path.lexists(folder / above / name) for name in NAMES)):
            return True
        try:
            return marker_in(folder / above) is not None
        except EvibagError:
            return True

    lost = {match[1] for listing in marker.inventory if (match := _RUN_RECORD.fullmatch(listing.path))}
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
